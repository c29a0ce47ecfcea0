"""Warps that only scale and shift have a CPU kernel of their own."""

import numpy as np
import pytest

import warpfold as wf
from tests import generate
from tests.backends import all_large, schedules_chosen
from tests.compare import assert_same, assert_warped
from tests.generate import integer, pick
from tests.same_bits import check_against_gpu, image, random_warp

pytestmark = pytest.mark.backends("cpu-checked")
SCALES = [1, 1, -1, 0.5, 2, 0.25, 0.93, 1.07, -0.6, 3.3, 0, 1e-9, 40, 1e5, 1e300]


def matrices(rng, size, count=48):
    matrix = np.zeros((count, 2, 3))
    matrix[:, [0, 1], [0, 1]] = rng.choice(SCALES, (count, 2))
    shifts = np.round(rng.uniform(-0.6, 1.1, (count, 2)) * size[::-1]) * rng.choice([1] * 8 + [1e4, 2**26], (count, 1))
    matrix[..., 2] = shifts + rng.choice([0, 0, 0.5, 0.3, 1e-7, -1e-7], (count, 2))
    return matrix


def kinds(chosen):
    return [bool(schedule.inner and schedule.inner.is_upright) for schedule in chosen]


def check(backend, function, *args, **options):
    """Gives whether the last kernel was an upright one."""
    return kinds([check_against_gpu(backend, all_large, function, *args, **options)]) == [True]


@pytest.mark.parametrize(
    ("dtype", "channels", "channels_last", "interpolation"),
    [
        ("uint8", 3, True, "linear"),
        ("uint8", 3, True, "nearest"),
        ("float32", 1, False, "linear"),
        ("float64", 5, False, "cubic"),
        ("float32", 4, True, "cubic"),
    ],
)
@pytest.mark.parametrize(("border", "fill"), [("constant", 0), ("constant", 7.3), ("edge", 0), ("reflect", 0)])
def test_each_layout(backend, rng, dtype, channels, channels_last, interpolation, border, fill):
    x = image(rng, (23, 61), dtype, channels, channels_last)
    options = {"interpolation": interpolation, "border": border, "channels_last": channels_last}
    options["fill"] = fill if x.dtype.kind == "f" else round(fill)
    assert check(backend, wf.warp_affine, x, matrices(rng, (23, 61)), (37, 53), inverse=True, **options)


@pytest.mark.seeded(16)
def test_random_warps(backend, rng):
    size = integer(rng, 1, 60), integer(rng, 1, 200)
    x, options = random_warp(rng, size)
    out_size = integer(rng, 1, 50), integer(rng, 1, pick(rng, [20, 200, 600]))
    check(backend, wf.warp_affine, x, matrices(rng, size, 24), out_size, **options)


def test_a_transposed_source_is_not_read_past_its_last_row(backend, rng):
    x = generate.numbers(rng, (47, 20), "int16").T
    assert check(backend, wf.warp_affine, x, matrices(rng, x.shape), (39, 149), inverse=True, border="reflect")


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_taps_of_weight_zero_add_nothing(backend, rng, interpolation):
    x = rng.choice(np.array([1, 2, np.inf, np.nan], "float32"), (1, 20, 50))
    with all_large(), schedules_chosen() as chosen:
        assert np.array_equal(backend(wf.warp_affine, x, np.eye(2, 3), interpolation=interpolation), x, equal_nan=True)
    assert kinds(chosen) == [True]


@pytest.mark.backends("numpy", "torch-cpu")
def test_each_call_looks_at_every_matrix(backend, rng):
    x, upright = rng.random((12, 1, 100, 120), np.float32), np.tile([[0.8, 0, 3], [0, 1.3, -2]], (12, 1, 1))
    with schedules_chosen() as chosen:
        for entry in (0, 0, 0), (11, 1, 0), (0, 0, 2), (5, 0, 1), (0, 0, 1):
            matrix = upright.copy()
            matrix[entry] += 0.01
            assert_warped(backend(wf.warp_affine, x, matrix), x, matrix, None)
    assert kinds(chosen) == [True, False]


@pytest.mark.parametrize("angle", [0, 30])
@pytest.mark.backends("numpy")
def test_dask_chunks_with_matrices_of_their_own(backend, rng, angle):
    da = pytest.importorskip("dask.array")
    x, matrix = rng.random((400, 400), np.float32), wf.affine_matrix((400, 400), angle=angle, scale=1.3)
    with schedules_chosen() as chosen:
        result = wf.warp_affine(da.from_array(x, chunks=200), matrix).compute(scheduler="synchronous")
    assert_same(result, wf.warp_affine(x, matrix))
    assert any(kinds(chosen)) == (angle == 0)


@pytest.mark.parametrize("shear", [0, 0.2])
def test_a_chain_with_a_constant_matrix_beside_an_upright_one(backend, rng, shear):
    @wf.fuse
    def twice(x, matrix):
        first = wf.warp_affine(x, [[1.1, shear, 0], [0, 0.9, 1]])
        return wf.rearrange(wf.warp_affine(first, matrix * 2, (32, 48)) + 1, "c (h a) (w b) -> h w c a b", a=4, b=4)

    x = rng.random((2, 30, 40), np.float32)
    assert check(backend, twice, x, np.array([[0.6, 0, 1], [0, 0.4, 0]])) == (shear == 0)
