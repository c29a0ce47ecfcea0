"""The chains that people write kernels for by hand: each is one kernel on a tuned schedule."""

import numpy as np
import pytest

from tests import chains, generate, reference
from tests.backends import DEFAULT
from tests.compare import COORDINATE_ERROR, assert_close, assert_same, epsilon

pytestmark = pytest.mark.backends(*DEFAULT, "torch-cpu")

PATCHIFY = "n c (h a) (w b) -> n (h w) (c a b)"


def run_as_one_kernel(backend, chain, *args):
    fused = chains.fuse(chain)
    plan = backend.explain(fused, *args)
    assert len(plan.kernels) == 1, plan
    assert plan.kernels[0].schedule != "general", plan
    return backend(fused, *args)


def swin(ops, x):
    return ops.rearrange(ops.roll(x, (-3, -3), (1, 2)), "n (h a) (w b) c -> (n h w) (a b) c", a=7, b=7)


def swin_reverse(ops, x):
    return ops.roll(ops.rearrange(x, "(n h w) (a b) c -> n (h a) (w b) c", h=2, w=3, a=7), (3, 3), (1, 2))


def padded_swin(ops, x):
    return swin(ops, ops.pad(x, [(0, 0), (0, -x.shape[1] % 7), (0, -x.shape[2] % 7), (0, 0)]))


def padded_swin_reverse(ops, x):
    return swin_reverse(ops, x)[:, :12, :17]


def patchify(ops, x):
    return ops.rearrange(x, PATCHIFY, a=14, b=14).astype("float16")


def unpatchify(ops, x):
    return ops.rearrange(x.astype("float32"), "n (h w) (c a b) -> n c (h a) (w b)", h=3, a=14, b=14)


def pixel_shuffle(ops, x):
    return ops.rearrange(x, "n (c a b) h w -> n c (h a) (w b)", a=2, b=2).astype("float16")


def split_heads(ops, x):
    return ops.rearrange(x, "n t (qkv h d) -> qkv n h t d", qkv=3, h=4).astype("float16")


def merge_heads(ops, x):
    return ops.permute(x, (0, 2, 1, 3)).reshape(x.shape[0], x.shape[2], -1).astype("float32")


@pytest.mark.parametrize(
    ("chain", "shape", "dtype"),
    [
        (swin, (2, 14, 21, 96), "float16"),
        (swin_reverse, (12, 49, 96), "float16"),
        (padded_swin, (2, 12, 17, 96), "float16"),
        (padded_swin_reverse, (12, 49, 96), "float16"),
        (patchify, (2, 3, 42, 224), "float32"),
        (unpatchify, (2, 48, 588), "float16"),
        (pixel_shuffle, (2, 12, 20, 72), "float32"),
        (split_heads, (2, 50, 768), "float32"),
        (merge_heads, (2, 4, 50, 64), "float16"),
    ],
)
def test_moves_with_a_cast(backend, rng, chain, shape, dtype):
    x = generate.numbers(rng, shape, dtype)
    assert_same(run_as_one_kernel(backend, chain, x), chain(reference, x))


@pytest.fixture
def photos(rng):
    mean, std = np.array([124, 116, 104], "float32"), np.array([58, 57, 59], "float32")
    return generate.bits(rng, (3, 64, 96, 3), "uint8"), mean, std


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("patch", [None, 4, 14])
def test_augment(backend, rng, photos, patch, dtype):
    def augment(ops, images, mean, std, matrices):
        y = ops.warp_affine(images.astype("float32"), matrices, (56, 84), channels_last=True)
        y = ops.permute(((y - mean) / std).astype(dtype), (0, 3, 1, 2))
        return ops.rearrange(y, PATCHIFY, a=patch, b=patch) if patch else y

    backend.require(dtype)
    args = (*photos, np.array([[0.92, 0.24, -4.31], [-0.2, 0.88, 3.09]]) + rng.uniform(-0.1, 0.1, (3, 2, 3)))
    tolerance = {"atol": 2 * COORDINATE_ERROR * 255 / 57, "rtol": epsilon(dtype)}
    assert_close(run_as_one_kernel(backend, augment, *args), augment(reference, *args), **tolerance)


@pytest.mark.parametrize("size", [(40, 64), (20, 32)])
@pytest.mark.backends("cpu-checked", "cuda-on-host")
def test_a_warp_of_rolled_channels_reads_nothing_past_the_last_plane(backend, rng, size):
    def chain(ops, x, matrices):
        return ops.warp_affine(ops.roll(x, -1, 1), matrices, size, inverse=True)

    x = generate.bits(rng, (1, 3, 41, 66), "uint8")
    for shift in range(1, 36, 3):
        matrix = np.array([[1.0, 0, shift], [0, 1, shift % 22]])
        assert_same(run_as_one_kernel(backend, chain, x, matrix), chain(reference, x, matrix))


@pytest.mark.backends("numpy")
def test_seams_that_cancel_in_a_long_run(backend):
    def chain(ops, x):
        return ops.roll(ops.roll(ops.pad(x, [(1 << 19, 0)], border="wrap"), 50)[: 1 << 20], 100)

    x = np.arange(1 << 20, dtype="int32")
    assert_same(run_as_one_kernel(backend, chain, x), chain(reference, x))


def test_crop_flip_normalise_permute(backend, photos):
    def chain(ops, images, mean, std):
        y = ops.flip(images[:, 5:61, 7:91], 2).astype("float32")
        return ops.permute((y - mean) / std, (0, 3, 1, 2))

    assert_close(run_as_one_kernel(backend, chain, *photos), chain(reference, *photos), atol=1e-6)


def test_windowed_frames(backend, rng):
    def chain(ops, signal, window):
        padded = ops.pad(signal, [(0, 0), (200, 200)], border="reflect")
        return ops.unfold(padded[..., None], (400,), stride=160, channels_last=True) * window

    args = generate.numbers(rng, (2, 4000), "float32"), np.hanning(400).astype("float32")
    assert_close(run_as_one_kernel(backend, chain, *args), chain(reference, *args), atol=1e-6)


def test_fold_scale_cast(backend, rng):
    def chain(ops, cols):
        return (ops.fold(cols, (13, 71), (3, 3), padding=1) * 0.25).astype("float16")

    cols = generate.whole_numbers(rng, (2, 27, 13 * 71), "float32")
    assert_same(run_as_one_kernel(backend, chain, cols), chain(reference, cols))
