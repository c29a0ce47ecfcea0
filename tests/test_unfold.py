import numpy as np
import pytest

import warpfold as wf
from tests import generate, reference
from tests.backends import LIBRARIES
from tests.compare import assert_same
from tests.generate import chance, pick


def check(backend, x, kernel, **options):
    assert_same(backend(wf.unfold, x, kernel, **options), reference.unfold(x, kernel, **options))


@pytest.mark.seeded(50)
def test_random_unfold(backend, rng):
    channels_last = chance(rng)
    shape, size, channels = generate.image_shape(rng, pick(rng, [1, 1, 2, 2, 2, 2, 3, 4]), channels_last, 12_000)
    x = generate.movable(rng, backend, shape)
    kernel, options = generate.window(rng, size, channels)
    check(backend, x, kernel, fill=generate.fill(rng, x.dtype, channels), channels_last=channels_last, **options)


@pytest.mark.parametrize("channels_last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize(
    ("dtype", "channels", "size", "kernel", "options"),
    [
        pytest.param("float16", 16, (14, 64), (3, 3), {"padding": 1}, id="3x3"),
        pytest.param("float32", 3, (20, 150), (7, 7), {"stride": 2, "padding": 3}, id="stem"),
        pytest.param("uint8", 3, (32, 160), (16, 16), {"stride": 16}, id="patches"),
        pytest.param("float32", 1, (3000,), (400,), {"stride": 160, "padding": 200, "border": "reflect"}, id="frames"),
        pytest.param("float16", 24, (130,), (5,), {"padding": ((4, 0),)}, id="causal"),
        pytest.param("float32", 4, (5, 6, 35), (3, 3, 3), {"padding": "same", "groups": 2}, id="volume"),
    ],
)
def test_common_windows(backend, rng, dtype, channels, size, kernel, options, channels_last):
    x = generate.bits(rng, (2, *size, channels) if channels_last else (2, channels, *size), dtype)
    check(backend, x, kernel, channels_last=channels_last, **options)


@pytest.mark.parametrize("border", reference.BORDERS)
def test_padding_wider_than_the_image(backend, rng, border):
    check(backend, generate.bits(rng, (2, 3), "int16"), (3, 2), padding=(9, (0, 70)), border=border)


@pytest.mark.parametrize("shape", [(0, 3, 5, 6), (2, 0, 5, 6)], ids=str)
def test_empty_batch_or_no_channels(backend, shape):
    assert backend(wf.unfold, np.zeros(shape, "float32"), (2, 3)).shape == (shape[0], shape[1] * 6, 16)


@pytest.mark.backends(*LIBRARIES)
class TestArguments:
    def test_equals_pytorch(self, backend, rng):
        torch = pytest.importorskip("torch")
        x = rng.random((2, 3, 11, 13), dtype=np.float32)
        window = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}
        expected = torch.nn.functional.unfold(torch.from_numpy(x), (2, 3), **window)
        assert_same(backend(wf.unfold, x, (2, 3), **window), expected.numpy())

    @pytest.mark.parametrize(("shape", "kernel"), [((9,), (2,)), ((2, 3, 5, 6), (2, 2)), ((1, 2, 3, 5, 6), (2, 2, 2))])
    def test_bare_kernel_size(self, backend, rng, shape, kernel):
        x = generate.bits(rng, shape, "float32")
        assert_same(backend(wf.unfold, x, 2), reference.unfold(x, kernel))

    @pytest.mark.parametrize("shape", [(8, 9), (3, 8, 9)], ids=str)
    def test_ambiguous_kernel_size_shows_both_spellings(self, backend, shape):
        with pytest.raises((ValueError, TypeError), match="kernel_size") as error:
            backend(wf.unfold, np.zeros(shape, "float32"), 5)
        assert "(5,)" in str(error.value)
        assert "(5, 5)" in str(error.value)

    @pytest.mark.parametrize(
        ("padding", "rows"),
        [
            ("valid", [[1, 4], [2, 5]]),
            ("same", [[1, 4, 7], [2, 5, 0]]),
            ("cover", [[1, 4, 7], [2, 5, 0]]),
            (1, [[0, 3, 6], [1, 4, 7]]),
            ([[2, 0]], [[0, 2, 5], [0, 3, 6]]),
        ],
    )
    def test_padding(self, backend, padding, rows):
        assert backend(wf.unfold, np.arange(1, 8), 2, stride=3, padding=padding).tolist() == rows

    def test_numpy_integers_and_sequences(self, backend, rng):
        x = generate.bits(rng, (2, 3, 5, 6), "float32")
        result = backend(wf.unfold, x, kernel_size=np.array([2, 2]), stride=np.uint8(1), dilation=[1, np.int64(1)])
        assert_same(result, reference.unfold(x, (2, 2)))

    @pytest.mark.parametrize(
        ("shape", "kernel", "channels_last"),
        [
            ((5, 5, 4), (2, 2), False),  # Looks channels-last, but the caller has spoken.
            ((5, 5, 5), (2, 2), None),
            ((4, 5, 4), (2, 2), None),
            ((5, 4, 4), (2, 2), None),
            ((9, 3), (2, 2), None),
            ((9, 9, 3), (2,), None),
        ],
    )
    def test_layout_guard_lets_through(self, backend, rng, shape, kernel, channels_last):
        check(backend, generate.bits(rng, shape, "float32"), kernel, channels_last=channels_last)
