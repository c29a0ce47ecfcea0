"""permute, roll, pad, flip and rearrange."""

import numpy as np
import pytest

import warpfold as wf
from tests import generate, reference
from tests.backends import HOST, LIBRARIES
from tests.compare import assert_same
from tests.generate import chance, integer, pick


def random_input(rng, backend, most=4):
    return generate.movable(rng, backend, generate.shape(rng, integer(rng, 1, most)))


@pytest.mark.seeded(36)
def test_random_permute(backend, rng):
    x = generate.movable(rng, backend, generate.shape(rng, pick(rng, [2, 2, 3, 3, 4, 5, 6]), 100_000))
    axes, conj = generate.permutation(rng, x.ndim), x.dtype.kind == "c" and chance(rng)
    assert_same(backend(wf.permute, x, axes, conj=conj), reference.permute(x, axes, conj=conj))


@pytest.mark.seeded(20)
def test_random_roll(backend, rng):
    x = random_input(rng, backend)
    axes = generate.axes(rng, x.ndim)
    shifts = tuple(pick(rng, [1, -1, 16, integer(rng, -700, 700)]) for _ in axes)
    args = (shifts, axes) if chance(rng, 0.8) else (shifts[0], None)
    assert_same(backend(wf.roll, x, *args), np.roll(x, *args))


@pytest.mark.seeded(24)
def test_random_pad(backend, rng):
    x = random_input(rng, backend)
    widths = generate.pad_width(rng, x.ndim)
    channels = x.shape[-1] if widths[-1] == (0, 0) else None
    options = {"border": pick(rng, reference.BORDERS), "fill": generate.fill(rng, x.dtype, channels)}
    assert_same(backend(wf.pad, x, widths, **options), reference.pad(x, widths, **options))


@pytest.mark.seeded(12)
def test_random_flip(backend, rng):
    x = random_input(rng, backend)
    axes = generate.axes(rng, x.ndim)
    assert_same(backend(wf.flip, x, axes), np.flip(x, axes))


@pytest.mark.seeded(14)
def test_random_rearrange(backend, rng):
    x = random_input(rng, backend)
    pattern, lengths = generate.pattern(rng, x.shape)
    assert_same(backend(wf.rearrange, x, pattern, **lengths), reference.rearrange(x, pattern, **lengths))


@pytest.mark.parametrize("dtype", generate.ITEM_SIZES)
@pytest.mark.parametrize("shape", [(128, 256), (131, 259)], ids=["whole-tiles", "ragged-tiles"])
def test_transpose(backend, rng, shape, dtype):
    x = generate.in_layout(rng, generate.bits(rng, shape, dtype), "contiguous")
    assert_same(backend(wf.permute, x), x.T)


@pytest.mark.parametrize(
    ("channels", "dtype"),
    [(2, "float32"), (3, "float32"), (4, "uint8"), (5, "float16"), (6, "int64"), (7, "uint8"), (8, "float16")],
)
def test_interleaved_channels(backend, rng, channels, dtype):
    x = generate.bits(rng, (2, 9, 75, channels), dtype)
    planes = backend(wf.permute, x, (0, 3, 1, 2))
    assert_same(planes, x.transpose(0, 3, 1, 2))
    assert_same(backend(wf.permute, planes, (0, 2, 3, 1)), x)


def test_roll_by_every_misalignment(backend, rng):
    x = generate.bits(rng, (3, 192), "uint8")
    for shift in range(-66, 67):
        assert_same(backend(wf.roll, x, shift, 1), np.roll(x, shift, 1))


@pytest.mark.parametrize("border", reference.BORDERS)
def test_pad_far_past_the_edge(backend, rng, border):
    for n in (1, 2, 5):
        x = generate.bits(rng, (n,), "int32")
        assert_same(backend(wf.pad, x, 150, border=border), np.pad(x, 150, border))


@pytest.mark.backends(*HOST)
def test_rank_64(backend, rng):
    x = generate.bits(rng, (2, *[1] * 7) * 8, "int16")
    axes = generate.permutation(rng, 64)
    assert backend(wf.permute, x, axes).tobytes() == x.transpose(axes).squeeze().tobytes()
    assert backend(wf.flip, x).tobytes() == x.ravel()[::-1].tobytes()


@pytest.mark.backends(*LIBRARIES)
class TestSpellings:
    @pytest.fixture
    def x(self, rng):
        return generate.numbers(rng, (4, 6, 10), "float32")

    @pytest.mark.parametrize("axes", [None, (0, 1, 2), (-1, 0, -2), [2, 0, 1], np.array([2, 0, 1]), range(2, -1, -1)])
    def test_permute(self, backend, x, axes):
        assert_same(backend(wf.permute, x, axes=axes), np.transpose(x, axes))

    def test_conj_leaves_real_numbers_alone(self, backend, x):
        assert_same(backend(wf.permute, x, conj=True), x.T)

    @pytest.mark.parametrize(
        ("shift", "axis"),
        [
            (7, None),
            (0, 1),
            (10, -1),
            (2, (0, 2)),
            ((1, 3), (2, 2)),
            ((1, 3), (2, -1)),
            ([1, -23], [0, 2]),
            (np.array([1, 3]), np.array([0, 2])),
            (np.int8(-3), np.uint8(2)),
        ],
    )
    def test_roll(self, backend, x, shift, axis):
        assert_same(backend(wf.roll, x, shift=shift, axis=axis), np.roll(x, shift, axis))

    @pytest.mark.parametrize("widths", [0, 2, (2,), (1, 2), ((1, 2),), np.array([[1, 2], [3, 1], [2, 2]])])
    def test_pad(self, backend, x, widths):
        assert_same(backend(wf.pad, x, pad_width=widths, fill=1.5), np.pad(x, widths, constant_values=1.5))

    @pytest.mark.parametrize("axis", [None, (), 1, -1, [0, 2]])
    def test_flip(self, backend, x, axis):
        assert_same(backend(wf.flip, x, axis), np.flip(x, axis))

    @pytest.mark.parametrize(
        ("pattern", "lengths"),
        [
            ("a b c -> a b c", {}),
            ("... c -> c ...", {}),
            ("a ... -> (...) a", {}),
            ("a b c ... -> ... c a b", {}),
            ("a b c -> 1 a () b c", {}),
            ("(a 1) b c -> c a b", {"c": 10}),
            ("x (pattern b) c -> c (x pattern) b", {"pattern": 2, "x": 4}),  # The first two arguments reserve no names.
        ],
    )
    def test_rearrange(self, backend, x, pattern, lengths):
        einops = pytest.importorskip("einops")
        expected = einops.rearrange(x, pattern.replace("pattern", "p"), **{k[0]: n for k, n in lengths.items()})
        assert_same(backend(wf.rearrange, x, pattern, **lengths), expected)

    def test_anything_with_index_is_an_integer(self, backend, x):
        class Two:
            def __index__(self):
                return 2

        assert_same(backend(wf.roll, x, Two(), Two()), np.roll(x, 2, 2))
        assert_same(backend(wf.permute, x, (Two(), 0, 1)), x.transpose(2, 0, 1))
        assert_same(backend(wf.pad, x, Two()), np.pad(x, 2))


@pytest.mark.backends(*LIBRARIES)
@pytest.mark.parametrize(
    ("dtype", "fills"),
    [
        ("float32", [0, -0.0, 0.0, False, 1, True, np.inf, np.nan, np.float64(0.1)]),
        ("uint64", [2**64 - 1, 2**53 + 1, np.uint64(2**63)]),
        ("int64", [-(2**63), 2**63 - 1, 3.0]),
        ("complex64", [2, 1 - 2j]),
        ("bool", [False, True]),
        ("bfloat16", [1.5]),
        (">i4", [258]),
        ("datetime64[D]", [np.datetime64("2001-02-03"), np.datetime64("NaT", "D")]),
    ],
)
def test_fill_keeps_its_bits(backend, rng, dtype, fills):
    # In one test, because fills that compare equal must not share a cached plan.
    x = generate.bits(rng, (5,), dtype)
    for fill in fills:
        assert_same(backend(wf.pad, x, 2, fill=fill), reference.pad(x, 2, fill=fill))


@pytest.mark.parametrize("shape", [(), (1,), (1, 1, 1), (0,), (3, 0, 2)], ids=str)
def test_degenerate_shapes(backend, rng, shape):
    x = generate.bits(rng, shape, "int32")
    assert_same(backend(wf.permute, x), x.T)
    assert_same(backend(wf.flip, x), x)
    assert_same(backend(wf.roll, x, 3), x)


def test_padding_an_empty_array_gives_fill(backend):
    assert_same(backend(wf.pad, np.zeros((0, 3), "int32"), 1, fill=7), np.full((2, 5), 7, "int32"))


@pytest.mark.parametrize("shape", [(70, 3, 20), (9, 5, 4, 3)])
@pytest.mark.parametrize("step", [1, -1])
def test_rolls_of_a_transposed_array(backend, rng, shape, step):
    x = generate.bits(rng, shape, "uint8")[..., ::step].T
    axes = tuple(range(x.ndim))
    for shift in rng.integers(-99, 99, (3, x.ndim)).tolist():
        assert_same(backend(wf.roll, x, shift, axes), np.roll(x, shift, axes))
        flipped = wf.fuse(lambda x, shift: wf.flip(wf.roll(x, shift, axes), 0))
        assert_same(backend(flipped, x, shift), np.roll(x, shift, axes)[::-1])


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 4), ("float32", 2)])
def test_pixels_with_gaps_between_them(backend, rng, dtype, channels):
    x = generate.bits(rng, (3, 21, 37, channels + 3), dtype)[..., 1:-2]
    assert_same(backend(wf.flip, x, (1, 2)), x[:, ::-1, ::-1])
    assert_same(backend(wf.pad, x, ((0, 0), (2, 1), (3, 5), (0, 0))), np.pad(x, ((0, 0), (2, 1), (3, 5), (0, 0))))


def test_a_transposition_whose_short_axes_lead_to_a_long_one(backend, rng):
    x = generate.bits(rng, (331, 5, 19, 7, 17), "uint8")
    assert_same(backend(wf.permute, x, (4, 0, 2, 1, 3)), x.transpose(4, 0, 2, 1, 3))


@pytest.mark.parametrize(("dtype", "channels", "taken"), [("uint8", 3, 3), ("uint8", 4, 3), ("float32", 8, 2)])
def test_mirrored_pixels_are_split_into_planes(backend, rng, dtype, channels, taken):
    x = generate.bits(rng, (5, 131, channels), dtype)[:, ::-1, :taken]
    assert_same(backend(wf.permute, x, (2, 0, 1)), x.transpose(2, 0, 1))
