import math

import numpy as np
import pytest

import warpfold as wf
from tests import backends, generate, reference
from tests.backends import LIBRARIES
from tests.compare import assert_close, assert_same, epsilon
from tests.generate import chance, integer, pick
from tests.same_bits import check_against_gpu
from warpfold.kernels.cpu import passes


def cols_shape(shape, kernel, **options):
    return reference.unfold(np.zeros(shape, "uint8"), kernel, **options).shape


def check(backend, cols, size, kernel, **options):
    result, expected = backend(wf.fold, cols, size, kernel, **options), reference.fold(cols, size, kernel, **options)
    if options.get("reduce") == "mean":
        assert_close(result, expected, rtol=2 * epsilon(cols.dtype))
    else:
        assert_same(result, expected)


@pytest.mark.seeded(50)
def test_random_fold(backend, rng):
    channels_last = chance(rng)
    shape, size, channels = generate.image_shape(rng, pick(rng, [1, 1, 2, 2, 2, 2, 3, 4]), channels_last, 8_000)
    kernel, options = generate.window(rng, size, channels)
    options["channels_last"] = channels_last
    dtype = pick(rng, backend.dtypes(generate.INTEGERS + 2 * generate.INEXACT))
    cols = generate.in_layout(rng, generate.whole_numbers(rng, cols_shape(shape, kernel, **options), dtype))
    check(backend, cols, size, kernel, reduce="sum" if dtype.kind in "iu" else pick(rng, ["sum", "mean"]), **options)


@pytest.mark.parametrize("channels_last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize(
    ("dtype", "channels", "size", "kernel", "options"),
    [
        pytest.param("float16", 16, (14, 64), (3, 3), {"padding": 1}, id="3x3"),
        pytest.param("float32", 3, (20, 150), (4, 4), {"stride": 2, "padding": 1}, id="transposed-convolution"),
        pytest.param("uint8", 3, (32, 160), (16, 16), {"stride": 16}, id="patches"),
        pytest.param("float32", 1, (3000,), (400,), {"stride": 160, "padding": "cover"}, id="overlap-add"),
    ],
)
def test_common_windows(backend, rng, dtype, channels, size, kernel, options, channels_last):
    options = {**options, "channels_last": channels_last}
    shape = cols_shape((2, *size, channels) if channels_last else (2, channels, *size), kernel, **options)
    check(backend, generate.whole_numbers(rng, shape, dtype), size, kernel, **options)


@pytest.mark.parametrize(
    ("dtype", "size", "kernel", "options"),
    [
        ("float32", (61, 300), (5, 5), {"padding": 2}),
        ("float16", (83, 131), (7, 7), {"stride": 2, "padding": 3, "reduce": "mean"}),
        ("float32", (9600,), (400,), {"stride": 80}),
        ("float16", (21_001,), (150,), {"stride": 37, "padding": 75}),
        ("complex64", (6, 9, 21), (3, 3, 3), {"dilation": 2, "padding": 2}),
    ],
)
def test_a_sum_in_passes_has_the_same_bits(rng, dtype, size, kernel, options):
    shape = cols_shape((1, 2, *size), kernel, **{key: value for key, value in options.items() if key != "reduce"})
    cols = rng.standard_normal(shape).astype(dtype)
    with backends.planning_with((passes, "MANY_STREAMS", math.inf)):
        expected = wf.fold(cols, size, kernel, **options)
    with backends.all_large(), backends.schedules_chosen() as chosen:
        assert_same(wf.fold(cols, size, kernel, **options), expected)
    assert any(schedule.phases[0].passes for schedule in chosen)


@pytest.mark.seeded(24)
@pytest.mark.backends("numpy", "cpu-checked")
def test_terms_dealt_out_in_rounds_keep_their_order(backend, rng):
    rank, channels = pick(rng, [1, 2, 2]), pick(rng, [1, 2, 3, 3, 5])
    kernel, size = (integer(rng, 2, 7),) * rank, (*[integer(rng, 13, 17)] * (rank - 1), integer(rng, 13, 150))
    options = {"stride": integer(rng, 1, 3), "padding": integer(rng, 0, 3), "dilation": pick(rng, [1, 1, 2])}
    options["channels_last"] = chance(rng, 0.8)
    shape = cols_shape((4, *size, channels) if options["channels_last"] else (4, channels, *size), kernel, **options)
    cols = generate.in_layout(rng, rng.standard_normal(shape).astype(pick(rng, ["float16", "float32", "float64"])))
    check_against_gpu(backend, backends.all_large, wf.fold, cols, size, kernel, **options)


@pytest.mark.parametrize(("kernel", "stride", "padding"), [(3, 1, 1), (7, 2, 3), (5, 1, 0), (8, 4, 2)])
def test_a_sweep_stays_a_few_rows_of_patches_ahead_of_the_loads(kernel, stride, padding):
    options = {"stride": stride, "padding": padding, "channels_last": True}
    side = (120 + 2 * padding - kernel) // stride + 1
    cols = np.zeros((16, side, side, kernel * kernel * 3), "float32")
    with backends.schedules_chosen() as chosen:
        result = wf.fold(cols.reshape(16, side * side, -1), (120, 120), (kernel, kernel), **options)
    ((_, pace, lead, width),) = [schedule.sweep for schedule in chosen]
    image, y, x = np.indices(result.shape[:3])
    last_y, last_x = [np.minimum((at + padding) // stride, side - 1) for at in (y, x)]
    asked = pace * np.dot(np.stack([image, y, x], axis=-1), result.strides[:3]) + lead
    ahead = asked - np.dot(np.stack([image, last_y, last_x], axis=-1), cols.strides[:3])
    assert pace <= width and ahead.min() > 0 and ahead.max() < kernel * cols.strides[1]


@pytest.mark.parametrize("border", reference.BORDERS)
def test_is_the_adjoint_of_unfold(backend, rng, border):
    # The padding spans several periods of the short axis, so one cell gathers from many halo positions.
    options = {"stride": (1, 2), "padding": ((7, 11), (2, 3)), "dilation": (2, 1), "border": border}
    x = rng.normal(size=(2, 3, 37))
    unfolded = backend(wf.unfold, x, (2, 3), **options)
    cols = rng.normal(size=unfolded.shape)
    folded = backend(wf.fold, cols, (3, 37), (2, 3), **options)
    assert np.vdot(x, folded) == pytest.approx(np.vdot(unfolded, cols), abs=1e-10)


@pytest.mark.parametrize("border", ["constant", "reflect"])
def test_mean_undoes_unfold_and_leaves_gaps_zero(backend, rng, border):
    x = rng.random((2, 11, 70), dtype=np.float32)
    options = {"stride": (4, 1), "padding": (0, 2), "border": border}
    result = backend(wf.fold, reference.unfold(x, (2, 3), **options), (11, 70), (2, 3), reduce="mean", **options)
    x[:, np.arange(11) % 4 >= 2] = 0
    assert_close(result, x, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_rounds_once(backend, dtype):
    # A 16-bit accumulator would stall at 2048 or at 256.
    result = backend(wf.fold, np.ones((2500, 2500), dtype), (4999,), (2500,))
    assert_same(result[0], np.minimum(np.arange(1, 5000), np.arange(4999, 0, -1)).astype(dtype))


def test_integer_sums_wrap(backend):
    assert backend(wf.fold, np.full((2, 3), 100, "int8"), (4,), (2,)).tolist() == [[100, -56, -56, 100]]


def test_non_finite_entries_reach_only_their_own_cell(backend, rng):
    cols = generate.whole_numbers(rng, (2, 27, 13 * 71), "float32")
    cols[0, 0, :71] = np.nan  # All of these lie in the padding.
    cols[1, 4, 100] = np.inf
    result = backend(wf.fold, cols, (13, 71), (3, 3), padding=1)
    assert_same(result, reference.fold(cols, (13, 71), (3, 3), padding=1))


@pytest.mark.parametrize(("shape", "result"), [((0, 12, 6), (0, 3, 3, 4)), ((2, 0, 6), (2, 0, 3, 4))], ids=str)
def test_empty_batch_or_no_channels(backend, shape, result):
    assert backend(wf.fold, np.zeros(shape, "float32"), (3, 4), (2, 2)).shape == result


@pytest.mark.backends(*LIBRARIES)
class TestArguments:
    def test_equals_pytorch(self, backend, rng):
        torch = pytest.importorskip("torch")
        window = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}
        cols = rng.random(cols_shape((2, 3, 11, 13), (2, 3), **window), dtype=np.float32)
        expected = torch.nn.functional.fold(torch.from_numpy(cols), (11, 13), (2, 3), **window)
        assert_close(backend(wf.fold, cols, (11, 13), (2, 3), **window), expected.numpy(), rtol=1e-6)

    @pytest.mark.parametrize(("size", "kernel"), [((4, 4), 2), (4, (2, 2)), ([4, 4], [2, 2])])
    def test_either_sequence_gives_the_rank(self, backend, rng, size, kernel):
        cols = generate.whole_numbers(rng, (4, 9), "float32")
        assert_same(backend(wf.fold, cols, size, kernel), reference.fold(cols, (4, 4), (2, 2)))

    def test_result_always_has_a_channel_axis(self, backend):
        assert backend(wf.fold, np.ones((4, 9), "float32"), (4, 4), 2).shape == (1, 4, 4)
        assert backend(wf.fold, np.ones((9, 4), "float32"), (4, 4), 2, channels_last=True).shape == (4, 4, 1)
