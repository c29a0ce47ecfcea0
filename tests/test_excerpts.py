"""Warps that a CPU samples from copies of parts of the source."""

import numpy as np
import pytest

import warpfold as wf
from tests import generate
from tests.backends import excerpting, recording
from tests.compare import assert_warped
from tests.generate import integer
from tests.same_bits import check_against_gpu, image, random_warp
from tests.test_derivatives import ODD_MATRICES
from warpfold.jit import targets
from warpfold.kernels.cpu import schedules

pytestmark = pytest.mark.backends("cpu-checked")


def matrices(rng, size, count=40):
    """Most fit an excerpt, and some only just do not. In float32 many coordinates are ties in their last place."""
    angles = rng.uniform(0, 2 * np.pi, count)
    angles = np.where(rng.random(count) < 0.2, np.round(angles / np.pi * 2) * np.pi / 2, angles)
    turns = np.stack([np.cos(angles), np.sin(angles), -np.sin(angles), np.cos(angles)], axis=1).reshape(-1, 2, 2)
    largest = 2 / abs(turns[:, :1]).sum(axis=2, keepdims=True)  # for a square strip
    scales = largest * rng.choice([0.1, 0.5, 0.5, 0.6, 0.7, 0.96, 1.03], (count, 1, 1))
    shifts = rng.uniform(-0.2, 1.2, (count, 2, 1)) * np.reshape(size[::-1], (2, 1))
    shifts *= rng.choice([1, 1, 1, 1, 1, 1e4, 2**22], (count, 1, 1))
    return np.concatenate([ODD_MATRICES, np.concatenate([turns * scales, shifts], axis=2).astype("float32")])


def check(backend, function, *args, **options):
    """Gives whether the last kernel had excerpts."""
    inner = check_against_gpu(backend, excerpting, function, *args, **options).inner
    return inner and inner.excerpt


# Each has its own layout: pairs of rows, woven planes, planes, pixels as they lie, padded pixels, pixels in lanes.
@pytest.mark.parametrize(
    ("dtype", "channels", "channels_last", "interpolation"),
    [
        ("uint8", 1, False, "linear"),
        ("uint8", 3, False, "cubic"),
        ("float64", 5, False, "linear"),
        ("uint8", 3, True, "linear"),
        ("uint8", 3, True, "nearest"),
        ("float32", 3, True, "cubic"),
    ],
)
@pytest.mark.parametrize(("border", "fill"), [("constant", 0), ("constant", 7.3), ("edge", 0), ("symmetric", 0)])
def test_each_layout(backend, rng, dtype, channels, channels_last, interpolation, border, fill):
    x = image(rng, (75, 141), dtype, channels, channels_last)
    options = {"interpolation": interpolation, "border": border, "channels_last": channels_last}
    options["fill"] = fill if x.dtype.kind == "f" else round(fill)
    assert check(backend, wf.warp_affine, x, matrices(rng, (75, 141), 24), (67, 139), inverse=True, **options)


@pytest.mark.parametrize("fill", [0, (1, 2, 3)])
def test_planes_that_are_enlarged(backend, rng, fill):
    x = generate.numbers(rng, (3, 22, 41), "float32")
    assert check(backend, wf.warp_affine, x, matrices(rng, (22, 41)), (67, 139), inverse=True, fill=fill)


@pytest.mark.seeded(16)
def test_random_warps(backend, rng):
    size = integer(rng, 1, 150), integer(rng, 2, 200)
    x, options = random_warp(rng, size)
    check(backend, wf.warp_affine, x, matrices(rng, size), (integer(rng, 16, 140), integer(rng, 16, 300)), **options)


@pytest.mark.parametrize("fill", [0, 0.3, (1, 2, 3)])
def test_steps_before_and_after(backend, rng, fill):
    @wf.fuse
    def augment(x, matrix, other):
        x = wf.flip(x, -1).astype("float32")
        y = wf.warp_affine(x, matrix, (32, 80), inverse=True, fill=fill, channels_last=True) * other
        return wf.rearrange(y, "n (h a) (w b) c -> n (h w) (c a b)", a=4, b=4)

    x, other = generate.numbers(rng, (50, 70, 3), "uint8"), rng.random((32, 80, 1), np.float32)
    assert check(backend, augment, x, matrices(rng, (50, 70)), other)


@pytest.mark.parametrize(("shape", "dtype"), [((3, 512, 512), "float32"), ((1, 600, 500), "uint8")])
@pytest.mark.backends("numpy")
def test_a_large_image_turned_on_its_side(backend, rng, shape, dtype):
    x, matrix = generate.numbers(rng, shape, dtype), wf.affine_matrix(shape[1:], angle=87)
    assert_warped(backend(wf.warp_affine, x, matrix), x, matrix, None)


def test_rows_that_compete_more_are_excerpted_at_smaller_turns():
    without_patches = targets.host()._replace(permutes_bytes=False)

    def steep(*shape):
        with recording("cpu") as programs:
            wf.warp_affine(np.empty(shape, np.float32), np.eye(2, 3))
        excerpt = schedules.schedule(programs[0].statements[0], without_patches).inner.excerpt
        return excerpt and excerpt.steep

    assert steep(1, 1080, 1920) > steep(1, 1080, 512) > steep(1, 1080, 1024) > steep(3, 1080, 1024)
    assert steep(1, 1080, 1900) is None
