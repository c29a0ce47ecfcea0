"""Assertions that hold results to what the library promises, and no tighter."""

import itertools

import ml_dtypes
import numpy as np

from tests import reference

COORDINATE_ERROR = 2**-12
COORDINATE_ERROR_FLOAT64 = 2**-36  # float64 rounding, for coordinates in the thousands and an inverted matrix


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def same_bits(actual, expected):
    a, b = (np.frombuffer(x.tobytes(), np.uint8).reshape(*x.shape, x.itemsize) for x in (actual, expected))
    return (a == b).all(axis=-1)


def assert_everywhere(right, actual, expected):
    if not right.all():
        first = tuple(map(int, np.unravel_index(np.argmin(right), right.shape)))
        wrong = right.size - np.count_nonzero(right)
        raise AssertionError(
            f"{wrong} of {right.size} cells are wrong; at {first}, got {actual[first]!r} for {expected[first]!r}"
        )


def assert_kind(actual, shape, dtype):
    assert (actual.shape, actual.dtype) == (shape, dtype), f"got {actual.dtype} {actual.shape} for {dtype} {shape}"


def assert_same(actual, expected):
    """The same shape, dtype and bits."""
    assert_kind(actual, expected.shape, expected.dtype)
    if actual.tobytes() != expected.tobytes():
        assert_everywhere(same_bits(actual, expected), actual, expected)


def assert_close(actual, expected, *, atol=0, rtol=0, dtype=None):
    """The same shape, dtype (or `dtype`, for a wider `expected`) and values. NaN equals NaN."""
    assert_kind(actual, expected.shape, dtype or expected.dtype)
    right = np.isclose(reference.widen(actual), reference.widen(expected), rtol=rtol, atol=atol, equal_nan=True)
    assert_everywhere(np.asarray(right), actual, expected)


def assert_warped(actual, x, matrix, size=None, **options):
    """`actual` is `warp_affine(x, matrix, size, **options)`, but for the coordinate error allowed and rounding."""
    rank = np.shape(matrix)[-1] - 1
    expected = reference.warp_unrounded(x, matrix, size, **options)
    assert_kind(actual, expected.shape, x.dtype)
    interpolation = options.get("interpolation", "linear")

    if interpolation == "nearest":
        right = same_bits(actual, expected)
        for nudge in itertools.product((-COORDINATE_ERROR, COORDINATE_ERROR), repeat=rank):
            right |= same_bits(actual, reference.warp_unrounded(x, matrix, size, nudge=nudge, **options))
        assert_everywhere(right, actual, expected)
        return

    wide = x.dtype.name in ("int32", "float64", "complex128")
    peak = max(np.abs(reference.widen(x)).max(), np.abs(options.get("fill", 0)).max())
    # The most that the weights' absolute derivatives along one axis add up to.
    slope = 2 if interpolation == "linear" else 3 * 1.375 ** (rank - 1)
    atol = peak * (rank * slope * (COORDINATE_ERROR_FLOAT64 if wide else COORDINATE_ERROR))
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        assert_close(actual, np.clip(expected, limits.min, limits.max), atol=atol + 0.5, dtype=x.dtype)
    else:
        assert_close(actual, expected, atol=atol, rtol=epsilon(x.dtype) / 2, dtype=x.dtype)
