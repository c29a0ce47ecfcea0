"""Factories for unfold and fold. Both take the shape of the image, with one batch axis and one channel axis."""

import itertools
import math
from dataclasses import replace

import numpy as np
import torch.nn.functional as F

import warpfold as wf
from benchmarks.workload import Peer, Workload, everywhere


def unfold(x, kernel, **options):
    window = Window(x.shape, kernel, **options)
    peers = everywhere(window.copy_of_view) | {"jax.jit": Peer("jax.jit", window.stack_of_slices)}
    peers = {"Tensor.unfold": peers.pop("PyTorch"), **peers}
    if builtin := window.torch_arguments(x.dtype):
        flat = len(kernel) == 1
        peers["PyTorch"] = Peer("PyTorch", lambda lib, a: F.unfold(a[:, :, None] if flat else a, *builtin))
    return Workload(x, wf.unfold, window.options, peers)


def fold(x, kernel, **options):
    window = Window(x.shape, kernel, **options)
    peers = everywhere(window.sum_into_slices) | {"jax.jit": Peer("jax.jit", window.sum_of_pads)}
    peers = {"Tensor.add_": peers.pop("PyTorch"), **peers}
    if builtin := window.torch_arguments(x.dtype):
        size = (1, *window.size)[-2:]
        peers["PyTorch"] = Peer("PyTorch", lambda lib, cols: F.fold(cols, size, *builtin).view(x.shape))
        peers["torch.compile"] = replace(peers["PyTorch"], library="torch.compile")
    if window.stride == 1:  # a gather is faster, but PyTorch cannot pad between cells
        peers["torch.compile"] = Peer("torch.compile", window.sum_of_pads)
    tolerance = 0.05 if x.itemsize == 2 else 1e-4  # the peers round after every addition
    cols = replace(x, shape=window.cols_shape)
    return Workload(cols, wf.fold, {"size": window.size, **window.options}, peers, tolerance=tolerance)


class Window:
    """A window sliding over a batch of images, and the ways to unfold and fold it with general array operations."""

    def __init__(self, shape, kernel, stride=1, padding=0, dilation=1, channels_last=False):
        self.kernel, self.stride, self.padding, self.dilation = kernel, stride, padding, dilation
        self.channels_last = channels_last
        self.options = {"kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation}
        self.options["channels_last"] = channels_last

        rank, first = len(kernel), 1 if channels_last else 2
        self.batch, self.channels = shape[0], shape[-1 if channels_last else 1]
        self.axes, self.size = range(first, first + rank), shape[first : first + rank]
        self.widths = self._per_axis((0, 0), [(padding, padding)] * rank, (0, 0))
        self.positions = [(n + 2 * padding - (k - 1) * dilation - 1) // stride + 1 for n, k in zip(self.size, kernel)]
        self.taps = list(itertools.product(*(range(0, k * dilation, dilation) for k in kernel)))

        length, features, taps = (
            math.prod(self.positions),
            self.channels * len(self.taps),
            range(rank + 2, 2 * rank + 2),
        )
        self.cols_shape = (self.batch, length, features) if channels_last else (self.batch, features, length)
        self.cols_order = (0, *self.axes, *taps, rank + 1) if channels_last else (0, 1, *taps, *self.axes)
        self.tap_axis = rank + 1 if channels_last else 2

    def torch_arguments(self, dtype):
        """The window as `F.unfold` and `F.fold` take it, or None if they cannot."""
        if self.channels_last or len(self.kernel) > 2 or np.dtype(dtype).kind != "f":
            return None
        if len(self.kernel) == 1:
            return (1, *self.kernel), (1, self.dilation), (0, self.padding), (1, self.stride)
        return self.kernel, self.dilation, self.padding, self.stride

    def copy_of_view(self, lib, x):
        x = self._padded(lib, x)
        for axis, size in zip(self.axes, self.kernel):
            x = lib.slide(x, axis, size, self.stride, self.dilation)
        return lib.permute(x, self.cols_order).reshape(self.cols_shape)

    def stack_of_slices(self, lib, x):
        x = self._padded(lib, x)
        return lib.xp.stack([x[self._reach(tap)] for tap in self.taps], self.tap_axis).reshape(self.cols_shape)

    def sum_into_slices(self, lib, cols):
        total = lib.zeros(self._per_axis(self.batch, [n + 2 * self.padding for n in self.size], self.channels), cols)
        for tap, values in self._by_tap(cols):
            reached = total[self._reach(tap)]
            reached += values
        return total[self._index([slice(self.padding, self.padding + n) for n in self.size])]

    def sum_of_pads(self, lib, cols):
        def spread(tap, values):
            before = [offset - self.padding for offset in tap]
            after = [
                n - low - (count - 1) * self.stride - 1 for n, low, count in zip(self.size, before, self.positions)
            ]
            widths = self._per_axis((0, 0, 0), [(*ends, self.stride - 1) for ends in zip(before, after)], (0, 0, 0))
            if lib.module == "torch":
                return lib.pad(values, [width[:2] for width in widths])
            return lib.jax.lax.pad(values, cols.dtype.type(0), widths)

        return sum(spread(tap, values) for tap, values in self._by_tap(cols))

    def _per_axis(self, batch, spatial, channel):
        return (batch, *spatial, channel) if self.channels_last else (batch, channel, *spatial)

    def _index(self, spatial):
        return self._per_axis(slice(None), spatial, slice(None))

    def _padded(self, lib, x):
        return lib.pad(x, self.widths) if self.padding else x

    def _reach(self, tap):
        """The cells of the padded image that one tap visits."""
        step = self.stride
        return self._index([slice(start, start + (n - 1) * step + 1, step) for start, n in zip(tap, self.positions)])

    def _by_tap(self, cols):
        shape = self._per_axis(self.batch, self.positions, self.channels)
        cols = cols.reshape(*shape[: self.tap_axis], len(self.taps), *shape[self.tap_axis :])
        return [(tap, cols[(slice(None),) * self.tap_axis + (i,)]) for i, tap in enumerate(self.taps)]
