"""Factories for chains of steps, which warpfold fuses and the peers run as they best can."""

from dataclasses import replace
from functools import partial

import numpy as np

import warpfold as wf
from benchmarks import warps, windows
from benchmarks.libraries import Fused
from benchmarks.workload import Peer, Workload, everywhere

ROUNDING = 2e-3  # two units in float16's last place


def swin(x, window, shift):
    """NHWC: pad to whole windows if need be, roll, and partition."""
    n, height, width, c = x.shape
    below, right = -height % window, -width % window
    rows, columns = (height + below) // window, (width + right) // window

    def steps(lib, a):
        a = lib.pad(a, ((0, 0), (0, below), (0, right), (0, 0))) if below or right else a
        a = lib.roll(a, (-shift, -shift), (1, 2)).reshape(n, rows, window, columns, window, c)
        return lib.permute(a, (0, 1, 3, 2, 4, 5)).reshape(-1, window * window, c)

    return _chain(x, steps)


def unswin(x, window, shift):
    """The reverse of `swin`, given the shape of its result."""
    n, height, width, c = x.shape
    rows, columns = -(-height // window), -(-width // window)

    def steps(lib, a):
        a = lib.permute(a.reshape(n, rows, columns, window, window, c), (0, 1, 3, 2, 4, 5))
        return lib.roll(a.reshape(n, rows * window, columns * window, c), (shift, shift), (1, 2))[:, :height, :width]

    return _chain(replace(x, shape=(n * rows * columns, window * window, c)), steps)


def patchify(x, patch, to=None):
    """n c (h a) (w b) -> n (h w) (a b c)"""
    n, c, height, width = x.shape
    split = (n, c, height // patch, patch, width // patch, patch)
    return _chain(x, partial(_regroup, split, (0, 2, 4, 3, 5, 1), (n, -1, patch * patch * c), to))


def unpatchify(x, patch, to=None):
    """The reverse of `patchify`, given the shape of its result."""
    n, c, height, width = x.shape
    rows, columns = height // patch, width // patch
    steps = partial(_regroup, (n, rows, columns, patch, patch, c), (0, 5, 1, 3, 2, 4), x.shape, to)
    return _chain(replace(x, shape=(n, rows * columns, patch * patch * c)), steps)


def pixel_shuffle(x, factor, to=None):
    """n (c a b) h w -> n c (h a) (w b)"""
    n, _, height, width = x.shape
    split, merged = (n, -1, factor, factor, height, width), (n, -1, height * factor, width * factor)
    return _chain(x, partial(_regroup, split, (0, 1, 4, 2, 5, 3), merged, to))


def split_heads(x, heads, to=None):
    """n t (h d) -> n h t d"""
    n, tokens, _ = x.shape
    return _chain(x, partial(_regroup, (n, tokens, heads, -1), (0, 2, 1, 3), (n, heads, tokens, -1), to))


def crop_flip(x, size):
    """NHWC: crop the centre, mirror, and normalise to float32 NCHW."""
    (_, height, width, c), (rows, columns) = x.shape, size
    top, left = (height - rows) // 2, (width - columns) // 2

    def steps(lib, a, mean, std):
        a = lib.flip(a[:, top : top + rows, left : left + columns], (2,))
        return (lib.cast(lib.permute(a, (0, 3, 1, 2)), "float32") - mean) / std

    return _chain(x, steps, _statistics(c), ROUNDING)


def frame(x, size, hop):
    """The front of a short-time Fourier transform: reflect-pad each row, cut it into frames and taper them."""
    widths = ((0, 0), (size // 2, size // 2))

    def ours(a, taper):
        a = wf.pad(a, widths, border="reflect")
        return wf.unfold(a.reshape(*a.shape, 1), (size,), stride=hop, channels_last=True) * taper

    peers = everywhere(lambda lib, a, taper: lib.slide(lib.pad(a, widths, "reflect"), 1, size, hop) * taper)
    return Workload(x, wf.fuse(ours), {}, peers, (np.hanning(size).astype(x.dtype),), ROUNDING)


def augment(x, size, patch=None, to=None):
    """NHWC: cast to float32, warp and normalise; then NCHW, or patches as n (h w) (c a b)."""
    n, c = x.shape[0], x.shape[-1]

    def finish(lib, y, mean, std):
        # Planes first, because NumPy crawls when it broadcasts over a last axis of three.
        y = (lib.dense(lib.permute(y, (0, 3, 1, 2))) - mean) / std
        if patch:
            split = (n, c, size[0] // patch, patch, size[1] // patch, patch)
            return _regroup(split, (0, 2, 4, 1, 3, 5), (n, -1, c * patch * patch), to, lib, y)
        return lib.cast(y, to) if to else y

    return _around(warps.warp(replace(x, dtype="float32"), size, channels_last=True), x.dtype, finish, _statistics(c))


def fold_scale(x, kernel, to, **options):
    """Fold, scale and cast, given the shape of the result."""
    return _around(windows.fold(x, kernel, **options), x.dtype, lambda lib, y: lib.cast(y * 0.125, to))


def _regroup(split, axes, merged, to, lib, x):
    x = lib.permute(x.reshape(split), axes)
    return (lib.cast(x, to) if to else x).reshape(merged)


def _statistics(channels):
    ramp = np.linspace(0.9, 1.1, channels, dtype="float32").reshape(-1, 1, 1)
    return 115 * ramp, 58 / ramp


def _chain(x, steps, constants=(), tolerance=0):
    """The workload of `steps(lib, x, *constants)`."""
    return Workload(x, wf.fuse(lambda *arrays: steps(Fused(), *arrays)), {}, everywhere(steps), constants, tolerance)


def _around(core, dtype, finish, constants=()):
    """Extends a workload: it takes `dtype` and casts it, and ends with `finish(lib, result, *constants)`."""
    count = len(core.constants)

    def extend(function):
        def steps(lib, x, *rest):
            x = x if dtype == core.input.dtype else lib.cast(x, core.input.dtype)
            return finish(lib, function(lib, x, *rest[:count]), *rest[count:])

        return steps

    ours = extend(lambda lib, *arrays: core.function(*arrays, **core.options))
    peers = {
        name: Peer(peer.library, extend(peer.function), (peer.constants or core.constants) + constants)
        for name, peer in core.peers.items()
    }
    chain = _chain(
        replace(core.input, dtype=dtype), ours, core.constants + constants, max(2 * core.tolerance, ROUNDING)
    )
    return replace(chain, peers=peers)
