"""Writing into an array that the caller gives."""

import numpy as np
import pytest

import warpfold as wf
from tests import generate, reference
from tests.backends import DEFAULT, GPU, LIBRARIES, TORCH
from tests.compare import assert_same, assert_warped
from tests.samples import ONE_OF_EACH, each_operation, each_sample


def check(backend, rng, sample, layout):
    x = sample.input(rng)
    expected = sample.expected(x)
    out = generate.blank_in_layout(rng, expected.shape, expected.dtype, layout)
    assert_same(sample.run(backend, x, out=out), expected)
    out[...] = generate.blank(out.shape, out.dtype)
    assert (out.base == generate.POISON).all(), "bytes around or between the cells of out were written"


@pytest.mark.backends(*DEFAULT, "torch-cpu")
@each_sample
@pytest.mark.parametrize("layout", ["contiguous", "offset"])
def test_writes_every_cell_and_nothing_else(backend, rng, sample, layout):
    check(backend, rng, sample, layout)


@each_operation
@pytest.mark.seeded(2)
def test_strided_out(backend, rng, sample):
    check(backend, rng, sample, generate.pick(rng, ["sliced", "stepped", "flipped", "fortran", "unaligned"]))


@each_operation
@pytest.mark.parametrize("shift", [0, 16, -16])
def test_out_may_overlap_the_input(backend, rng, sample, shift):
    values = sample.input(rng)
    expected = sample.expected(values)
    memory = generate.blank((max(values.size, expected.size) + 32,), values.dtype)
    x = memory[16:][: values.size].reshape(values.shape)
    x[...] = values
    out = memory[16 + shift :][: expected.size].reshape(expected.shape)
    assert_same(sample.run(backend, x, out=out), expected)


@pytest.mark.backends(*LIBRARIES)
class TestAdapters:
    def test_in_place(self, backend, rng):
        x = generate.bits(rng, (150, 150), "float32")
        expected = np.roll(x, 1).T
        backend(wf.roll, x, 1, out=x)
        assert_same(backend(wf.permute, x, out=x), expected)

    def test_overlap_is_noticed_after_a_call_without_it(self, backend, rng):
        x = generate.in_layout(rng, generate.bits(rng, (9000,), "int32"), "contiguous")
        expected = backend(wf.flip, x, out=generate.blank(x.shape, x.dtype))
        assert_same(expected, x[::-1])
        assert_same(backend(wf.flip, x, out=x), expected)

    def test_overlap_through_a_negative_stride(self, backend, rng):
        memory = generate.bits(rng, (9000,), "int32")
        x = memory[:2999:-1]  # Its first cell lies past the end of out.
        expected = np.roll(x, 5)
        assert_same(backend(wf.roll, x, 5, out=memory[:6000]), expected)

    def test_out_may_overlap_the_matrix(self, backend, rng):
        x, matrix = rng.random((3, 1, 20, 30)), np.stack([generate.matrix(rng, (20, 30), (20, 30))] * 3)
        out = np.zeros_like(x)
        inside = out.reshape(-1)[:18].reshape(3, 2, 3)
        inside[...] = matrix
        assert_warped(backend(wf.warp_affine, x, inside, out=out), x, matrix)

    def test_axes_of_length_one_may_have_any_stride(self, backend):
        out = np.zeros(5, "int64")[None]
        assert backend(wf.flip, np.arange(5).reshape(1, 5), out=out).tolist() == [[4, 3, 2, 1, 0]]

    def test_empty_and_zero_dimensional(self, backend):
        assert backend(wf.permute, np.zeros((0, 3)), out=np.zeros((3, 0))).shape == (3, 0)
        assert backend(wf.permute, np.array(2.5), out=np.zeros(())) == 2.5

    @each_operation
    @pytest.mark.parametrize("fault", ["shape", "rank", "dtype", "broadcast", "self-overlap"])
    def test_unsuitable_out_is_refused(self, backend, rng, sample, fault):
        x = sample.input(rng)
        good = generate.blank(sample.expected(x).shape, x.dtype)
        out = {
            "shape": good[..., 1:],
            "rank": good[None],
            "dtype": good.view("int8" if x.itemsize == 1 else f"uint{8 * x.itemsize}"),
            "broadcast": np.lib.stride_tricks.as_strided(good, strides=(0, *good.strides[1:])),
            "self-overlap": np.lib.stride_tricks.as_strided(good, strides=(x.itemsize, *good.strides[1:])),
        }[fault]
        with pytest.raises((ValueError, TypeError), match=r"\bout\b") as error:
            sample.run(backend, x, out=out)
        assert sample.operation in str(error.value)
        assert (good.base == generate.POISON).all()

    def test_a_list_is_refused(self, backend):
        with pytest.raises((ValueError, TypeError), match=r"\bout\b"):
            backend(wf.flip, np.arange(3), out=[0, 0, 0])


@pytest.mark.backends("numpy")
def test_read_only_out_is_refused_even_after_a_writable_one(backend):
    out = np.zeros(3, "int64")
    backend(wf.flip, np.arange(3), out=out)
    out.flags.writeable = False
    with pytest.raises((ValueError, TypeError), match=r"\bout\b"):
        backend(wf.flip, np.full(3, 7), out=out)
    assert out.tolist() == [2, 1, 0]


@pytest.mark.backends(*GPU)
def test_out_on_another_device_is_refused(backend):
    host, device = np.zeros(3), backend.to_library(np.zeros(3))
    for x, out in [(host, device), (device, host)]:
        with pytest.raises((ValueError, TypeError), match=r"\bout\b"):
            wf.flip(x, out=out)


@pytest.mark.backends(*TORCH)
@each_operation
def test_bumps_the_version_counter(backend, rng, sample):
    # Autograd relies on it to notice that a tensor saved for the backward pass has changed.
    x = sample.input(rng)
    x, out = backend.to_library(x), backend.to_library(sample.expected(x).copy())
    for _ in range(2):
        x_version, out_version = x._version, out._version
        sample.call(x, out=out)
        assert out._version > out_version
        assert x._version == x_version


@pytest.mark.backends(*TORCH)
def test_inference_tensors_have_no_version_counter(backend, rng):
    sample = ONE_OF_EACH["roll"]
    x = sample.input(rng)
    with backend.torch.inference_mode():
        assert_same(sample.run(backend, x, out=np.zeros_like(x)), sample.expected(x))


@pytest.mark.backends(*TORCH)
def test_lazily_conjugated_out_is_right_or_refused(backend, rng):
    x = generate.numbers(rng, (5, 7), "complex64")
    out = backend.to_library(np.zeros((7, 5), "complex64")).conj()
    try:
        wf.permute(backend.to_library(x), out=out)
    except (ValueError, TypeError):
        assert not out.any()
    else:
        assert_same(backend.to_numpy(out.resolve_conj()), reference.permute(x))
