"""The references and the test machinery, checked against other libraries. Nothing here calls warpfold."""

import numpy as np
import pytest

from tests import generate, peers, reference
from tests.backends import LIBRARIES
from tests.compare import assert_close, assert_same, assert_warped


@pytest.mark.parametrize("border", reference.BORDERS)
def test_pad_is_numpys(rng, border):
    for n in (1, 2, 3, 7):
        x = rng.random((n, 5))
        assert_same(reference.pad(x, [(23, 23), (1, 4)], border=border), np.pad(x, [(23, 23), (1, 4)], border))


@pytest.mark.seeded(10)
def test_rearrange_is_einops(rng):
    einops = pytest.importorskip("einops")
    x = rng.random(generate.shape(rng, 3))
    pattern, lengths = generate.pattern(rng, x.shape)
    assert_same(reference.rearrange(x, pattern, **lengths), einops.rearrange(x, pattern, **lengths))


@pytest.mark.seeded(10)
def test_unfold_and_fold_are_pytorchs(rng):
    torch = pytest.importorskip("torch")
    kernel, stride, padding, dilation = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(4))
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    x = rng.random((2, 3, 9, 11))
    cols = torch.nn.functional.unfold(torch.from_numpy(x), kernel, **window)
    assert_same(reference.unfold(x, kernel, **window), cols.numpy())
    cols = torch.from_numpy(rng.random(cols.shape))
    expected = torch.nn.functional.fold(cols, (9, 11), kernel, **window).numpy()
    assert_close(reference.fold(cols.numpy(), (9, 11), kernel, **window), expected, atol=1e-12)


@pytest.mark.parametrize("channels_last", [False, True])
def test_grouped_unfold_feeds_a_convolution(rng, channels_last):
    torch = pytest.importorskip("torch")
    x, weights = rng.random((2, 6, 5, 6, 7)), rng.random((4, 3, 3, 1, 3))
    expected = torch.nn.functional.conv3d(torch.from_numpy(x), torch.from_numpy(weights), padding="same", groups=2)
    if channels_last:
        x, weights = np.moveaxis(x, 1, -1), np.moveaxis(weights, 1, -1)
    cols = reference.unfold(x, (3, 1, 3), padding="same", groups=2, channels_last=channels_last)
    product = weights.reshape(2, 2, -1) @ (cols.mT if channels_last else cols)
    assert_close(product.reshape(expected.shape), expected.numpy(), atol=1e-12)


@pytest.mark.parametrize(
    ("padding", "n", "span", "stride", "pair"),
    [
        ("same", 10, 4, 1, (1, 2)),
        ("same", 10, 3, 2, (0, 1)),
        ("same", 10, 1, 4, (0, 0)),
        ("cover", 10, 4, 4, (0, 2)),
        ("cover", 10, 4, 3, (0, 0)),
        ("cover", 2, 5, 2, (0, 3)),
    ],
)
def test_named_padding(padding, n, span, stride, pair):
    assert reference.padding_pairs(padding, [n], [span], [stride]) == [pair]


@peers.each_peer
def test_warp_is_the_peers(rng, peer, rank, interpolation, border):
    assert peers.difference(reference.warp_affine, rng, peer, rank, interpolation, border) < 1e-4


@pytest.mark.parametrize("interpolation", reference.INTERPOLATIONS)
def test_assert_warped_notices_a_small_shift(rng, interpolation):
    x, matrix = rng.random((40, 50), dtype=np.float32), np.array([[0.913, 0.207, 1.3], [-0.211, 0.87, 2.1]])
    assert_warped(reference.warp_affine(x, matrix, interpolation=interpolation), x, matrix, interpolation=interpolation)
    shifted = reference.warp_affine(x, matrix, interpolation=interpolation, nudge=0.005)
    with pytest.raises(AssertionError):
        assert_warped(shifted, x, matrix, interpolation=interpolation)


@pytest.mark.backends(*LIBRARIES)
@pytest.mark.parametrize("layout", ["offset", "sliced", "fortran", "permuted", "broadcast", "page-end"])
def test_backends_keep_strides(backend, rng, layout):
    x = generate.in_layout(rng, generate.numbers(rng, (3, 4, 5), "float32"), layout)
    theirs = backend.to_library(x)
    assert (tuple(4 * step for step in theirs.stride()) if hasattr(theirs, "stride") else theirs.strides) == x.strides
    assert_same(backend.to_numpy(theirs), x)
