"""The kinds of array that are taken, and those that are refused."""

import array
import warnings

import numpy as np
import pytest

import warpfold as wf
from tests import generate, reference
from tests.backends import LIBRARIES, TORCH
from tests.compare import assert_close, assert_same
from tests.samples import NUDGE, ONE_OF_EACH, each_operation

pytestmark = pytest.mark.backends("numpy")


@pytest.mark.backends(*LIBRARIES)
@pytest.mark.parametrize("operation", ["permute", "fold", "warp_affine"])
def test_any_layout(backend, rng, operation):
    # In one test, because arrays that differ in strides or alignment alone must not share a cached plan.
    sample = ONE_OF_EACH[operation]
    for layout in generate.LAYOUTS:
        x = generate.in_layout(rng, sample.input(rng), layout)
        assert_same(sample.run(backend, x), sample.expected(x))


@pytest.mark.backends(*LIBRARIES)
@pytest.mark.parametrize("dtype", generate.INTEGERS + generate.INEXACT + generate.EXOTIC, ids=str)
def test_moves_keep_the_bits_of_any_dtype(backend, rng, dtype):
    x = generate.bits(rng, (19, 37), dtype)
    assert_same(backend(wf.permute, x), x.T)
    assert_same(backend(wf.unfold, x, (2, 2), padding=1), reference.unfold(x, (2, 2), padding=1))
    options = {"inverse": True, "interpolation": "nearest", "border": "wrap"}
    assert_same(backend(wf.warp_affine, x, NUDGE, (20, 40), **options), np.pad(x, [(0, 1), (0, 3)], "wrap"))


@pytest.mark.parametrize("dtype", ["S5", "U3"])
def test_fixed_width_strings(backend, dtype):
    x = np.arange(120).reshape(8, 15).astype(dtype)
    assert_same(backend(wf.permute, x), x.T)


@pytest.mark.parametrize("dtype", [">c8", ">c16"])
def test_conjugating_the_other_byte_order(backend, rng, dtype):
    x = generate.numbers(rng, (5, 37), dtype)
    assert_same(backend(wf.permute, x, conj=True), x.conj().T.astype(dtype))


@pytest.mark.parametrize("operation", ["fold", "warp_affine"])
def test_arithmetic_on_the_other_byte_order_is_right_or_refused(backend, rng, operation):
    sample = ONE_OF_EACH[operation]
    x = sample.input(rng)
    try:
        result = sample.run(backend, x.astype(">f4"))
    except TypeError as error:
        assert operation in str(error)
    else:
        assert_same(result, sample.expected(x).astype(">f4"))


def test_a_field_of_packed_records(backend, rng):
    x = generate.bits(rng, (19, 37), [("flag", "u1"), ("value", "f4")])["value"]  # Strides of 5 bytes.
    assert_same(backend(wf.permute, x), x.T)


def test_overlapping_windows(backend, rng):
    x = np.lib.stride_tricks.sliding_window_view(generate.bits(rng, (200,), "int16"), 70)
    assert_same(backend(wf.permute, x), x.T)


@each_operation
def test_read_only_memory_map(backend, rng, sample, tmp_path):
    x = sample.input(rng)
    np.save(tmp_path / "x.npy", x)
    assert_same(sample.run(backend, np.load(tmp_path / "x.npy", mmap_mode="r")), sample.expected(x))


def test_memory_mapped_out(backend, tmp_path):
    out = np.memmap(tmp_path / "out", "int64", "w+", shape=(4,))
    backend(wf.flip, np.arange(4), out=out).flush()
    assert np.fromfile(tmp_path / "out", "int64").tolist() == [3, 2, 1, 0]


class Convertible:
    def __array__(self, dtype=None, copy=None):
        return np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "x",
    [[[1, 2, 3], [4, 5, 6]], (1.5, 2.5), range(5), 3.5, np.float32(2), array.array("h", [1, 2, 3]), Convertible()],
    ids=lambda x: type(x).__name__,
)
def test_whatever_asarray_takes(backend, x):
    assert_same(backend(wf.permute, x), np.asarray(x).T)


@each_operation
@pytest.mark.parametrize("kind", ["masked", "object", "object-field", "variable-strings"])
def test_refused_numpy_arrays(backend, rng, sample, kind):
    x = sample.input(rng)
    sample.run(backend, x)  # A plan cached for the plain array must not let its masked twin through.
    dtypes = {"object": object, "object-field": [("a", "i4"), ("b", object)], "variable-strings": "T"}
    with pytest.raises(TypeError, match=sample.operation):
        sample.call(np.ma.masked_less(x, 50) if kind == "masked" else np.zeros(x.shape, dtypes[kind]))


def test_scipy_sparse_is_refused():
    sparse = pytest.importorskip("scipy.sparse")
    with pytest.raises(TypeError, match="permute"):
        wf.permute(sparse.csr_array(np.eye(3)))


@pytest.mark.backends(*TORCH)
class TestPyTorch:
    @pytest.mark.parametrize("kind", ["coo", "csr", "quantized"])
    def test_refused_tensors(self, backend, kind):
        dense = backend.to_library(np.eye(4, dtype="float32"))
        with warnings.catch_warnings(action="ignore"):  # PyTorch calls these beta or deprecated.
            x = {
                "coo": dense.to_sparse,
                "csr": dense.to_sparse_csr,
                "quantized": lambda: backend.torch.quantize_per_tensor(dense, 0.1, 0, backend.torch.qint8),
            }[kind]()
        with pytest.raises(TypeError, match="permute"):
            wf.permute(x)

    @pytest.mark.parametrize("conj", [False, True])
    def test_conjugating_a_lazy_conjugate(self, backend, rng, conj):
        x = generate.numbers(rng, (5, 37), "complex64")
        result = backend(lambda tensor: wf.permute(tensor.conj(), conj=conj), x)
        assert_same(result, x.T if conj else x.conj().T)

    @pytest.mark.parametrize("operation", ["permute", "fold", "warp_affine"])
    def test_lazy_bits_are_honoured(self, backend, rng, operation):
        sample = ONE_OF_EACH[operation]
        x = generate.whole_numbers(rng, sample.shape, "complex64")
        # Each lazy view follows the plain one with the same strides. `conj().imag` carries the negative bit.
        for view in (lambda x: x, lambda x: x.conj(), lambda x: x.imag, lambda x: x.conj().imag):
            assert_close(backend(lambda tensor, view=view: sample.call(view(tensor)), x), sample.expected(view(x)))

    def test_fill_is_not_conjugated_with_the_input(self, backend, rng):
        x = generate.numbers(rng, (5,), "complex64")
        result = backend(lambda tensor: wf.pad(tensor.conj(), 1, fill=1 + 2j), x)
        assert_same(result, np.pad(x.conj(), 1, constant_values=1 + 2j))

    def test_a_frozen_parameter(self, backend):
        result = backend(lambda x: wf.flip(backend.torch.nn.Parameter(x, requires_grad=False)), np.arange(3.0))
        assert result.tolist() == [2, 1, 0]
