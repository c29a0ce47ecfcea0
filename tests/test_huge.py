"""Past 2³¹ elements, where 32-bit offsets fail. Opt in with WARPFOLD_TEST_HUGE=1; a test takes up to 10 GB."""

import fcntl
import os
import pathlib

import numpy as np
import pytest

import warpfold as wf
from tests import generate, reference
from tests.backends import GPU
from tests.compare import assert_same
from tests.samples import each_operation

pytestmark = [
    pytest.mark.skipif(os.environ.get("WARPFOLD_TEST_HUGE") != "1", reason="set WARPFOLD_TEST_HUGE=1"),
    pytest.mark.backends("numpy", "cuda-on-host", *GPU),
]

HUGE = 2**31 + 2**24
SIDE = 46_523  # Its square is past HUGE.
PERIOD = 1_000_003  # A prime, so that an offset that is wrong by a power of two finds another value.


@pytest.fixture(autouse=True)
def one_at_a_time():
    """Keeps xdist's workers from multiplying the memory needed."""
    with pathlib.Path(__file__).open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def huge_bytes(rng, *shape):
    return np.resize(generate.bits(rng, (PERIOD,), "uint8"), shape)


@each_operation
def test_a_huge_batch(backend, rng, sample):
    few = generate.bits(rng, (7, *sample.shape[1:]), "uint8")
    expected = sample.expected(few)
    repeats = HUGE // max(few.size, expected.size) + 1
    result = sample.run(backend, np.resize(few, (7 * repeats, *few.shape[1:])))
    for repeat in (0, repeats // 2, repeats - 1):
        assert_same(result[7 * repeat : 7 * repeat + 7], expected)


def test_transpose(backend, rng):
    x = huge_bytes(rng, SIDE, SIDE)
    result = backend(wf.permute, x)
    assert_same(result[-70:], x.T[-70:])
    assert_same(result[:, -70:], x.T[:, -70:])


def test_roll_one_long_axis(backend, rng):
    x = huge_bytes(rng, HUGE)
    result = backend(wf.roll, x, 2**31 + 5)
    assert_same(result[2**31 + 5 :], x[: HUGE - 2**31 - 5])
    assert_same(result[2**31 - 995 : 2**31 + 5], x[-1000:])


def test_flip_one_long_axis(backend, rng):
    x = huge_bytes(rng, HUGE)
    result = backend(wf.flip, x)
    assert_same(result[:1000], x[::-1][:1000])
    assert_same(result[-1000:], x[::-1][-1000:])


def test_pad_one_long_axis(backend, rng):
    x = huge_bytes(rng, HUGE)
    assert_same(backend(wf.pad, x, 300, border="reflect")[-1000:], np.pad(x[-700:], (0, 300), "reflect"))


def test_unfold_one_long_axis(backend, rng):
    x = huge_bytes(rng, HUGE)
    assert_same(backend(wf.unfold, x, 3, stride=64)[:, -100:], reference.unfold(x[-6400:], (3,), stride=64))


def test_fold_one_long_axis(backend, rng):
    cols = huge_bytes(rng, 4, HUGE // 64)
    result = backend(wf.fold, cols, (HUGE,), 4, stride=64)
    assert_same(result[:, -6400:], reference.fold(cols[:, -100:], (6400,), 4, stride=64))


def test_warp_one_huge_image(backend, rng):
    x = huge_bytes(rng, SIDE, SIDE)
    result = backend(wf.warp_affine, x, [[1, 0, 3], [0, 1, 2]], border="wrap")
    assert_same(result[:2], np.roll(x[-2:], 3, 1))
    assert_same(result[-70:], np.roll(x[-72:-2], 3, 1))


def test_a_small_view_with_a_stride_past_32_bits(backend, rng):
    x = np.zeros((2, 2**32 + 64), "uint8")[:, :100]
    x[...] = generate.bits(rng, x.shape, "uint8")
    assert_same(backend(wf.permute, x), x.T)
    assert_same(backend(wf.warp_affine, x, np.eye(2, 3)), x)


def test_28_axes_reversed(backend, rng):
    x = np.arange(2**28, dtype="uint64").view("complex64").reshape((2,) * 28)
    result = backend(wf.permute, x).reshape(-1).view("uint64")
    cells = [0, 2**28 - 1, *rng.integers(2**28, size=10_000).tolist()]
    assert result[cells].tolist() == [int(f"{cell:028b}"[::-1], 2) for cell in cells]
