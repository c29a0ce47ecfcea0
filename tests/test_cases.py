"""Inputs that other libraries have got wrong.

Those that need a set-up of their own are in `test_huge.py`, `test_threads.py` and `test_streams.py`.
"""

import tracemalloc

import numpy as np
import pytest

import warpfold as wf
from tests import generate, reference
from tests.compare import assert_close, assert_same, assert_warped, epsilon
from tests.samples import ONE_OF_EACH

IDENTITY = np.eye(2, 3)


def translation(x, y=0):
    return np.array([[1, 0, x], [0, 1, y]], "float64")


def test_dilation(backend):
    cols = backend(wf.unfold, np.arange(10), (3,), dilation=2)
    assert cols.tolist() == [list(range(6)), list(range(2, 8)), list(range(4, 10))]
    assert backend(wf.fold, cols, (10,), (3,), dilation=2).tolist() == [[0, 1, 4, 6, 12, 15, 12, 14, 8, 9]]


@pytest.mark.parametrize("padding", [0, 2])
def test_input_and_output_sizes_are_not_confused(backend, rng, padding):
    x = generate.in_layout(rng, generate.bits(rng, (5, 5, 3), "float32"), "page-end")
    options = {"padding": padding, "channels_last": True}
    assert_same(backend(wf.unfold, x, (3, 3), **options), reference.unfold(x, (3, 3), **options))


def test_pixel_stride(backend, rng):
    x = generate.bits(rng, (2, 9, 11, 12), "float32")
    sliced = backend(wf.unfold, x[..., 4:8], (3, 3), channels_last=True)
    assert_same(sliced, reference.unfold(x[..., 4:8], (3, 3), channels_last=True))
    assert_same(sliced, backend(wf.unfold, x, (3, 3), groups=3, channels_last=True)[:, 1])


@pytest.mark.backends("numpy")
def test_pixel_stride_makes_no_copy(backend):
    x = np.zeros((2, 150, 150, 12), "float32")[..., 4:8]
    out = np.zeros((2, 148 * 148, 36), "float32")
    backend(wf.unfold, x, (3, 3), channels_last=True, out=out)
    tracemalloc.start()
    try:
        backend(wf.unfold, x, (3, 3), channels_last=True, out=out)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 4


@pytest.mark.parametrize("dtype", generate.ITEM_SIZES)
@pytest.mark.parametrize("axes", [(1, 2, 0), (2, 0, 1)], ids=str)
def test_a_permutation_is_not_its_inverse(backend, rng, axes, dtype):
    x = generate.bits(rng, (3, 4, 5), dtype)
    assert_same(backend(wf.permute, x, axes), x.transpose(axes))


def test_floor_is_not_truncation(backend):
    row = np.array([[10, 20, 30, 40]], "float32")
    result = backend(wf.warp_affine, row, translation(-1.5), (1, 6), inverse=True)
    assert result.tolist() == [[0, 5, 15, 25, 35, 20]]


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_float64_keeps_its_precision(backend, rng, interpolation):
    x, matrix = rng.random((40, 50)), wf.affine_matrix((40, 50), angle=17, scale=1.1)
    expected = reference.warp_affine(x, matrix, interpolation=interpolation)
    assert_close(backend(wf.warp_affine, x, matrix, interpolation=interpolation), expected, atol=1e-12)


def test_cycling_matrices(backend, rng):
    x, matrices = generate.numbers(rng, (5, 1, 6, 7), "float32"), np.stack([translation(1), translation(0, 2)])
    assert_close(backend(wf.warp_affine, x, matrices, cycle=True), reference.warp_affine(x, matrices[[0, 1, 0, 1, 0]]))
    with pytest.raises(ValueError, match="matri"):
        backend(wf.warp_affine, x, matrices)


def test_non_finite_pixels(backend):
    x = np.ones((4, 4), "float32")
    x[1, 2] = np.inf
    assert_same(backend(wf.unfold, x, (3, 3)), reference.unfold(x, (3, 3)))
    assert_same(backend(wf.warp_affine, x, IDENTITY), x)


def test_padding_in_fold(backend):
    result = backend(wf.fold, np.ones((64, 12, 45), "float32"), (4, 8), 2, padding=1)
    assert_same(result, np.full((64, 3, 4, 8), 4, "float32"))


def test_wrong_patch_count(backend):
    with pytest.raises(ValueError, match=r"\b9\b"):
        backend(wf.fold, np.ones((1, 6, 10), "float32"), (4, 5), (2, 3))


@pytest.mark.parametrize("arguments", [{"kernel_size": 2**63 - 2}, {"kernel_size": 3, "padding": 10**12}], ids=str)
def test_absurd_arguments(backend, arguments):
    with pytest.raises((ValueError, MemoryError)):
        backend(wf.unfold, np.ones((1, 1, 8, 8), "float32"), **arguments)


def test_large_integers_are_copied_exactly(backend, rng):
    x = generate.bits(rng, (2, 1, 1, 128), "int64")
    assert_same(backend(wf.unfold, x, (1, 7), padding=(0, 3)), reference.unfold(x, (1, 7), padding=(0, 3)))
    x = np.uint64(2**64 - 1) - np.arange(30, dtype="uint64").reshape(5, 6)
    assert_same(backend(wf.warp_affine, x, translation(1), interpolation="nearest", border="wrap"), np.roll(x, 1, 1))


def test_high_rank(backend, rng):
    # With all 28 axes of length 2 it takes gigabytes, and is in test_huge.py.
    x = generate.bits(rng, (2,) * 18 + (1,) * 10, "complex64")
    assert_same(backend(wf.permute, x), x.T)


def test_past_the_gpu_grid_limits(backend, rng):
    x = generate.bits(rng, (1048561, 4), "float32")
    assert_same(backend(wf.permute, x), x.T)
    x = generate.bits(rng, (65536, 1, 16, 16), "uint8")
    assert_same(backend(wf.warp_affine, x, translation(3, 1), border="wrap"), np.roll(x, (1, 3), (2, 3)))


def test_degenerate_shapes(backend, rng):
    assert_same(backend(wf.permute, np.array(1 + 2j), conj=True), np.array(1 - 2j))
    for axis in (None, 0, 1):
        assert backend(wf.roll, np.zeros((0, 3)), 1, axis).shape == (0, 3)
    assert backend(wf.warp_affine, np.zeros((2, 0, 224, 224), "float32"), IDENTITY).shape == (2, 0, 224, 224)
    for shape in [(1, 7), (7, 1), (1, 1)]:
        x = generate.numbers(rng, shape, "float32")
        assert_same(backend(wf.warp_affine, x, IDENTITY), x)
        assert_same(backend(wf.warp_affine, x, IDENTITY, border="reflect"), x)


def test_odd_integers(backend):
    assert backend(wf.roll, np.arange(10), np.uint64(1)).tolist() == [9, *range(9)]
    assert backend(wf.roll, np.arange(10), -(10**30) - 1).tolist() == [*range(1, 10), 0]


@pytest.mark.parametrize("border", reference.BORDERS)
@pytest.mark.parametrize("interpolation", reference.INTERPOLATIONS)
def test_far_coordinates(backend, rng, interpolation, border):
    # Under the other borders any pixel will do, so they all equal the fill. The memory around them is NaN.
    x = generate.in_layout(rng, np.full((2, 23, 41), 3 if border == "constant" else 7, "float32"), "contiguous")
    options = {"inverse": True, "interpolation": interpolation, "border": border, "fill": 7, "channels_last": False}
    for far in (5.4e9, -5.4e9, 2**32, -(2**63), 1e300, -1e300):
        for matrix in (translation(far), translation(0, far), np.array([[far, 0, far], [0, far, far]], "float64")):
            result = backend(wf.warp_affine, x, matrix, (27, 45), **options)
            assert_close(result, np.full((2, 27, 45), 7, "float32"), rtol=1e-5)


def test_long_sides(backend, rng):
    x = generate.bits(rng, (3000, 33000), "uint8")
    assert_same(backend(wf.warp_affine, x, translation(32771, -5), border="wrap"), np.roll(x, (-5, 32771), (0, 1)))


def test_half_precision_has_full_precision_coordinates(backend, rng):
    x, matrix = rng.random((1024, 1024)).astype("float16"), wf.affine_matrix((1024, 1024), angle=30)
    wide = backend(wf.warp_affine, x.astype("float32"), matrix)
    result = backend(wf.warp_affine, x, matrix)
    assert_close(result, wide, rtol=epsilon("float16") / 2, atol=1e-6, dtype=x.dtype)


def test_many_channels(backend, rng):
    x, matrix = generate.bits(rng, (256, 256, 20), "uint16") | 1, wf.affine_matrix((256, 256), angle=30)
    options = {"interpolation": "nearest", "fill": 0, "channels_last": True}
    result = backend(wf.warp_affine, x, matrix, **options)
    assert not result[:20, :20].any()
    assert_warped(result, x, matrix, **options)


def test_edges_are_not_lost(backend):
    ones = np.ones((4, 4), "float32")
    assert_same(backend(wf.warp_affine, ones, IDENTITY, interpolation="nearest"), ones)
    volume = np.full((3, 3, 3), 5, "float32")
    assert_same(backend(wf.warp_affine, volume, [[-1, 0, 0, 2], [0, -1, 0, 2], [0, 0, 1, 0]]), volume)


def test_no_seam_between_image_and_fill(backend):
    x = np.full((90, 120), 128, "uint8")
    assert_same(backend(wf.warp_affine, x, wf.affine_matrix((90, 120), angle=30), fill=128), x)


@pytest.mark.parametrize("operation", ["permute", "roll", "unfold", "fold", "warp_affine"])
def test_negative_strides(backend, rng, operation):
    sample = ONE_OF_EACH[operation]
    x = np.flip(sample.input(rng))
    assert_same(sample.run(backend, x), sample.expected(x.copy()))
