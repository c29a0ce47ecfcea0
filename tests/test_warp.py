import functools
import itertools

import numpy as np
import pytest

import warpfold as wf
from tests import generate, peers, reference
from tests.backends import GPU, LIBRARIES
from tests.compare import COORDINATE_ERROR, assert_close, assert_same, assert_warped
from tests.generate import chance, pick
from tests.test_derivatives import ODD_MATRICES
from warpfold.checking import checked

IDENTITY = np.eye(2, 3)
TILT = np.array([[0.92, 0.24, -4.31], [-0.2, 0.88, 3.09]])


def check(backend, x, matrix, size=None, **options):
    assert_warped(backend(wf.warp_affine, x, matrix, size, **options), x, matrix, size, **options)


def matrices(rng, leading, size, out_size):
    stack = [generate.matrix(rng, size, out_size) for _ in np.ndindex(leading)]
    return np.reshape(stack, (*leading, len(size), len(size) + 1))


@pytest.mark.seeded(56)
def test_random_warp(backend, rng):
    rank, channels_last = pick(rng, [2, 2, 2, 3]), chance(rng)
    interpolation = pick(rng, ["linear", *reference.INTERPOLATIONS])
    shape, size, channels = generate.image_shape(rng, rank, channels_last, 30_000)
    if interpolation == "nearest":
        x = generate.movable(rng, backend, shape)
    else:
        dtype = pick(rng, backend.dtypes(generate.BLENDED + 2 * ["uint8", "float32"]))
        x = generate.in_layout(rng, generate.numbers(rng, shape, dtype))
    out_size = generate.shape(rng, rank, max(8_000 // channels, 200))

    batch, inverse = shape[: -rank - 1], chance(rng)
    cycle = bool(batch) and chance(rng, 0.2)
    matrix = matrices(rng, (generate.integer(rng, 1, 4),) if cycle else pick(rng, [(), batch]), size, out_size)
    if not inverse:
        matrix = np.linalg.inv(reference.homogeneous(matrix))[..., :rank, :]
    options = {"interpolation": interpolation, "border": pick(rng, reference.BORDERS), "channels_last": channels_last}
    fill = generate.fill(rng, x.dtype, channels)
    check(backend, x, matrix, out_size, inverse=inverse, cycle=cycle, fill=fill, **options)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("border", reference.BORDERS)
@pytest.mark.parametrize("interpolation", reference.INTERPOLATIONS)
def test_every_border_near_and_far(backend, rng, interpolation, border, rank):
    shape, near, size = peers.GEOMETRY[rank]
    x = generate.numbers(rng, shape, "float32")
    for matrix in (near, 13 * near):
        check(backend, x, matrix, size, inverse=True, interpolation=interpolation, border=border, channels_last=False)


@pytest.mark.backends("numpy", *GPU)
@peers.each_peer
def test_equals_other_libraries(backend, rng, peer, rank, interpolation, border):
    difference = peers.difference(functools.partial(backend, wf.warp_affine), rng, peer, rank, interpolation, border)
    assert difference < (1e-7 if interpolation == "nearest" else 5 * COORDINATE_ERROR)


@pytest.mark.backends("numpy", *GPU)
def test_forward_matrix_is_opencvs(backend, rng):
    cv2 = pytest.importorskip("cv2")
    x, matrix = generate.bits(rng, (60, 90, 3), "uint8"), cv2.getRotationMatrix2D((40, 25), 25, 1.2)
    result = backend(wf.warp_affine, x, matrix, (70, 100), fill=(9, 99, 199), channels_last=True)
    assert_close(result, cv2.warpAffine(x, matrix, (100, 70), borderValue=(9, 99, 199)), atol=1)


@pytest.mark.parametrize("dtype", generate.BLENDED)
def test_every_blended_dtype(backend, rng, dtype):
    check(backend, generate.numbers(rng, (2, 23, 75), dtype), TILT, fill=[1, 2])


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 19])
def test_interleaved_channels(backend, rng, channels):
    x = generate.numbers(rng, (2, 23, 75, channels), "uint8")
    check(backend, x, TILT, fill=list(range(100, 100 + channels)), channels_last=True)


@pytest.mark.parametrize(
    ("interpolation", "dtype"),
    [("nearest", "int32"), ("linear", "uint8"), ("linear", "int16"), ("linear", "int32"), ("cubic", "int8")],
)
def test_halves_are_exact(backend, rng, interpolation, dtype):
    # Every other sample is a tie: "nearest" goes up, blends round to even, and the cubic's overshoot saturates.
    x = generate.numbers(rng, (2, 23, 75), dtype)
    options = {"inverse": True, "interpolation": interpolation, "fill": [1, 2]}
    for _ in range(5):
        matrix = generate.halves_matrix(rng, 2)
        assert_same(backend(wf.warp_affine, x, matrix, **options), reference.warp_affine(x, matrix, **options))


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_taps_of_weight_zero_add_nothing(backend, rng, interpolation):
    x = generate.numbers(rng, (2, 23, 75), "float32")
    x[0, ::5, ::7], x[1, ::4, ::9], x[1, 1::6, 3::11] = np.nan, np.inf, -np.inf
    options = {"interpolation": interpolation, "fill": np.nan}
    assert_close(backend(wf.warp_affine, x, IDENTITY, **options), x)
    # Half a pixel along x alone: the rows above and below still weigh nothing.
    result = backend(wf.warp_affine, x, np.array([[1, 0, 0.5], [0, 1, 0]]), **options)
    assert np.isfinite(result[0, np.arange(23) % 5 != 0, 2:-2]).all()


@pytest.mark.parametrize("axis", [0, 1], ids=["tall", "wide"])
def test_coordinates_stay_precise_on_the_longest_side(backend, axis):
    # Stripes have slope one, so the error of a value is the error of its coordinate.
    x = np.expand_dims(np.arange(2**19, dtype="float32") % 2, 1 - axis)
    matrix = np.eye(2, 3)
    matrix[1 - axis, [1 - axis, 2]] = 0.99987654321, 0.3
    expected = reference.warp_unrounded(x, matrix, inverse=True)
    result = backend(wf.warp_affine, x, matrix, inverse=True)
    assert_close(result, expected, atol=COORDINATE_ERROR + 1e-6, dtype=x.dtype)


@pytest.mark.parametrize(("shape", "size"), [((0, 3, 5, 6), (5, 6)), ((2, 3, 5, 6), (0, 6))], ids=str)
def test_empty_results(backend, shape, size):
    assert backend(wf.warp_affine, np.zeros(shape, "float32"), IDENTITY, size).shape == (*shape[:2], *size)


@pytest.mark.parametrize(
    ("shape", "leading", "result"),
    [
        ((4, 2, 9, 11), (1,), (4, 2, 9, 11)),
        ((2, 9, 11), (3,), (3, 2, 9, 11)),
        ((9, 11), (3,), (3, 1, 9, 11)),
        ((4, 3, 2, 9, 11), (3,), (4, 3, 2, 9, 11)),
        ((3, 2, 9, 11), (4, 1), (4, 3, 2, 9, 11)),
        ((2, 9, 11), (0,), (0, 2, 9, 11)),
    ],
    ids=str,
)
def test_matrices_broadcast_against_the_batch(backend, rng, shape, leading, result):
    x, matrix = generate.numbers(rng, shape, "float32"), matrices(rng, leading, (9, 11), (9, 11))
    warped = backend(wf.warp_affine, x, matrix, inverse=True)
    assert warped.shape == result
    assert_warped(warped, x, matrix, inverse=True)


def test_cycle_counts_through_the_flattened_batch(backend, rng):
    x = generate.numbers(rng, (2, 3, 2, 9, 11), "float32")
    for count in (1, 4, 7):
        check(backend, x, matrices(rng, (count,), (9, 11), (9, 11)), inverse=True, cycle=True)


@pytest.mark.backends(*LIBRARIES)
class TestMatrixForms:
    @pytest.fixture
    def x(self, rng):
        return generate.numbers(rng, (3, 2, 9, 11), "float32")

    @pytest.mark.parametrize("form", [list, np.array], ids=["list", "array"])
    @pytest.mark.parametrize("last_row", [[], [[0, 0, 1]], [[1e-8, 0, 1 - 1e-8]]], ids=["none", "exact", "nearly"])
    def test_on_the_host(self, backend, x, form, last_row):
        assert_warped(backend(wf.warp_affine, x, matrix=form(TILT.tolist() + last_row)), x, TILT)

    def test_a_long_host_stack(self, backend, rng):
        # Too big to travel among a GPU kernel's parameters.
        x, matrix = generate.numbers(rng, (300, 2, 5, 6), "float32"), matrices(rng, (300,), (5, 6), (5, 6))
        assert_warped(backend(wf.warp_affine, x, matrix=matrix), x, matrix)

    @pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8", "int64"])
    def test_any_real_dtype(self, backend, x, dtype):
        check(backend, x, (2 * TILT).astype(dtype))

    @pytest.mark.parametrize("layout", ["sliced", "flipped", "fortran", "unaligned"])
    def test_any_strides(self, backend, rng, x, layout):
        check(backend, x, generate.in_layout(rng, matrices(rng, (3,), (9, 11), (9, 11)), layout))

    def test_new_values_in_the_same_array_are_seen(self, backend, x):
        matrix = TILT.copy()
        for _ in range(2):
            matrix[0, 2] += 1.5
            assert_warped(backend(wf.warp_affine, x, matrix=matrix), x, matrix)

    def test_singular_is_fine_when_nothing_inverts_it(self, backend, x):
        check(backend, x, np.array([[0, 0, 2.0], [0, 0, 3.0]]), inverse=True)

    def test_a_tiny_determinant_is_not_singular(self, backend, x):
        check(backend, x, np.array([[1e-4, 0, 0], [0, 1e-4, 0]]), border="edge")


@pytest.mark.backends(*GPU)
@pytest.mark.parametrize("interpolation", reference.INTERPOLATIONS)
def test_a_bad_matrix_on_the_gpu_gives_fill(backend, rng, interpolation):
    x = generate.numbers(rng, (3, 2, 9, 11), "float32")
    bad = [(False, np.ones((2, 3))), (False, TILT * np.nan), (True, TILT * np.nan), (True, TILT * [1, 1, np.inf])]
    for (inverse, matrix), border in itertools.product(bad, ["constant", "wrap"]):
        options = {"inverse": inverse, "interpolation": interpolation, "border": border, "fill": 7}
        result = backend(wf.warp_affine, x, np.stack([IDENTITY, matrix, IDENTITY]), **options)
        assert_close(result, np.stack([x[0], np.full_like(x[1], 7), x[2]]))


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
def test_no_layout_or_batch_changes_a_bit(backend, rng, interpolation):
    """Each of these takes another path through the kernels: patches, gathers, or lanes along the channels."""
    x = rng.random((2, 6, 45, 70), np.float32)
    matrix = wf.affine_matrix((45, 70), angle=17, scale=0.9).astype(np.float32)
    options = {"interpolation": interpolation, "fill": 0.3}
    expected = backend(wf.warp_affine, x, matrix, **options)
    assert (expected[:, :, 0, 0] == np.float32(0.3)).all()
    assert_same(backend(wf.warp_affine, np.asfortranarray(x), matrix, **options), expected)
    assert_same(backend(wf.warp_affine, x[1, 2], matrix, (40, 51), **options), expected[1, 2, :40, :51])
    interleaved = backend(wf.warp_affine, x.transpose(0, 2, 3, 1).copy(), matrix, channels_last=True, **options)
    assert_same(interleaved, expected.transpose(0, 2, 3, 1))


# Each takes another way through a CPU's rows: wide loads of taps, whole pixels, odd pixels, and float64 fractions.
@pytest.mark.parametrize(
    ("dtype", "channels", "interpolation", "border"),
    [
        ("uint16", 3, "linear", "constant"),
        ("uint8", 5, "cubic", "reflect"),
        ("float32", 3, "nearest", "constant"),
        ("float64", 1, "linear", "constant"),
    ],
)
@pytest.mark.backends("cpu-checked")
def test_rows_are_cut_into_regions_at_the_right_cells(backend, rng, dtype, channels, interpolation, border):
    """A GPU's kernel tests each sample, and so is the reference. Most of these put samples right on a boundary."""
    linear = rng.choice([0, 0, 1, 1, -1, 0.5, -0.25, 1e-9, 3, 1e5], (400, 2, 2))
    shifts = rng.integers(-8, 60, (400, 2, 1)) / 2 + rng.choice([0, 0, 1e-7, -1e-7, 1e-3, -1e-3], (400, 2, 1))
    matrix = np.concatenate([ODD_MATRICES, np.concatenate([linear, shifts], axis=2)])
    x = generate.numbers(rng, (19, 29, channels), dtype)
    options = {"inverse": True, "interpolation": interpolation, "border": border, "fill": 7, "channels_last": True}
    for image in (x, x[::-1, ::-1]):
        with checked("cuda"):
            expected = wf.warp_affine(image, matrix, (6, 37), **options)
        assert_same(backend(wf.warp_affine, image, matrix, (6, 37), **options), expected)


@pytest.mark.parametrize("border", ["edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize(
    ("dtype", "channels", "interpolation"),
    [("uint8", 1, "cubic"), ("float16", 1, "linear"), ("uint8", 3, "linear"), ("float32", 1, "nearest")],
)
@pytest.mark.backends("cpu-checked")
def test_patches_follow_the_border(backend, rng, dtype, channels, interpolation, border):
    """With AVX-512, each of these pixel sizes has its own patch. A GPU's kernel maps each tap, so is the reference."""
    shifts = rng.uniform(-1, 1, (120, 2, 1)) * rng.choice([20, 90, 1e4, 2**28, 2**30], (120, 1, 1))
    matrix = np.concatenate([ODD_MATRICES, np.concatenate([rng.uniform(-1, 1, (120, 2, 2)), shifts], axis=2)])
    options = {"inverse": True, "interpolation": interpolation, "border": border, "channels_last": True}
    for height, width in (23, 29), (40, 5):
        x = generate.numbers(rng, (height, width, channels), dtype)
        with checked("cuda"):
            expected = wf.warp_affine(x, matrix, (9, 35), **options)
        assert_same(backend(wf.warp_affine, x, matrix, (9, 35), **options), expected)


def test_a_matrix_of_a_subclass_is_read_as_plain_numbers(rng):
    class WithUnits(np.ndarray):
        def tolist(self):
            raise NotImplementedError

    x = rng.random((4, 5))
    assert_same(wf.warp_affine(x, np.eye(3).view(WithUnits)), x)
