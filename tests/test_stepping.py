"""A CPU adds a row's coordinates up from tables. They must round as a GPU's multiply-adds do."""

from contextlib import nullcontext

import numpy as np
import pytest

import warpfold as wf
from tests import generate
from tests.generate import integer
from tests.same_bits import check_against_gpu, random_warp
from tests.test_excerpts import matrices

pytestmark = pytest.mark.backends("cpu-checked")


@pytest.mark.seeded(8)
def test_random_warps(backend, rng):
    size, result = (integer(rng, 4, 60), integer(rng, 4, 200)), (integer(rng, 1, 20), integer(rng, 1, 700))
    x, options = random_warp(rng, size)
    check_against_gpu(backend, nullcontext, wf.warp_affine, x, matrices(rng, size, 24), result, **options)


@pytest.mark.parametrize("interpolation", ["nearest", "linear"])
def test_a_volume_whose_coordinates_are_often_ties(backend, rng, interpolation):
    x = generate.numbers(rng, (1, 9, 11, 70), "float32")
    matrix = np.eye(3, 4) + rng.integers(-(2**18), 2**18, (16, 3, 4)) * 2.0**-23
    check_against_gpu(backend, nullcontext, wf.warp_affine, x, matrix, inverse=True, interpolation=interpolation)


@pytest.mark.parametrize("slope", [2.0**16, -(2.0**16)])
def test_a_row_that_starts_far_outside_and_has_one_pixel_inside(backend, rng, slope):
    x, matrix = (
        generate.numbers(rng, (6, 9, 16), "float32"),
        np.array([[slope, 0, 3.5 - 12_000 * slope], [1e-9, 1, 2.5]]),
    )
    options = {"inverse": True, "channels_last": True}
    check_against_gpu(backend, nullcontext, wf.warp_affine, x, matrix, (2, 12_050), **options)
