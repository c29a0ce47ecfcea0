"""Slow, plain NumPy versions of the operations, with the library's signatures and none of its code.

They trust their arguments. `test_reference.py` checks them against other libraries.
"""

import itertools
import math
import re

import numpy as np

BORDERS = ("constant", "edge", "reflect", "symmetric", "wrap")
INTERPOLATIONS = ("nearest", "linear", "cubic")

roll = np.roll
flip = np.flip


def permute(x, axes=None, *, conj=False):
    return np.transpose(np.asarray(x.conj()) if conj and x.dtype.kind == "c" else x, axes)


def rearrange(x, pattern, /, **lengths):
    """Patterns of names and parentheses only."""
    left, right = (
        [(inside or name).split() for inside, name in re.findall(r"\(([^)]*)\)|(\w+)", side)]
        for side in pattern.split("->")
    )
    for group, side in zip(left, x.shape, strict=True):
        known = math.prod(lengths.get(name, 1) for name in group)
        lengths |= {name: side // known for name in group if name not in lengths}
    names = list(itertools.chain(*left))
    x = x.reshape([lengths[name] for name in names]).transpose([names.index(name) for name in itertools.chain(*right)])
    return x.reshape([math.prod(lengths[name] for name in group) for group in right])


def source_index(index, n, border):
    """The cell that each index reads on an axis of length n, or -1 for the fill."""
    if border == "constant":
        return np.where((index >= 0) & (index < n), index, -1)
    if border == "edge":
        return np.clip(index, 0, n - 1)
    forwards = np.arange(n)
    backwards = {"wrap": forwards[:0], "symmetric": forwards[::-1], "reflect": forwards[-2:0:-1]}[border]
    period = np.concatenate([forwards, backwards])
    return period[index % len(period)]


def filled(shape, dtype, fill):
    # Zero is all zero bits, also for dtypes that cannot be assigned a number.
    return np.zeros(shape, dtype) if type(fill) is int and fill == 0 else np.full(shape, fill, dtype)


def pad(x, pad_width, *, border="constant", fill=0):
    widths = np.broadcast_to(pad_width, (x.ndim, 2))
    if border == "constant":
        result = filled(np.add(x.shape, widths.sum(1)), x.dtype, fill)
        result[tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, widths))] = x
        return result
    return x[np.ix_(*(source_index(np.arange(-a, n + b), n, border) for n, (a, b) in zip(x.shape, widths)))]


def per_axis(value, rank):
    return [value] * rank if isinstance(value, int) else list(value)


def padding_pairs(padding, size, spans, strides):
    if not isinstance(padding, str):
        return [tuple(per_axis(entry, 2)) for entry in per_axis(padding, len(size))]
    pairs = []
    for n, span, stride in zip(size, spans, strides):
        if padding == "same":
            total = max((math.ceil(n / stride) - 1) * stride + span - n, 0)
            pairs.append((total // 2, total - total // 2))
        elif padding == "cover":
            pairs.append((0, next(p for p in itertools.count() if n + p >= span and (n + p - span) % stride == 0)))
        else:
            pairs.append((0, 0))
    return pairs


def to_channels_last(x, rank, channels_last):
    if x.ndim == rank:
        return x[..., None]
    return x if channels_last else np.moveaxis(x, -rank - 1, -1)


def unfold(
    x, kernel_size, *, stride=1, padding=0, dilation=1, groups=None, border="constant", fill=0, channels_last=None
):
    rank = len(kernel_size)
    x = to_channels_last(x, rank, channels_last)
    batch, size, channels = x.shape[: -rank - 1], x.shape[-rank - 1 : -1], x.shape[-1]
    strides, dilations = per_axis(stride, rank), per_axis(dilation, rank)
    spans = [d * (k - 1) + 1 for k, d in zip(kernel_size, dilations)]
    pairs = padding_pairs(padding, size, spans, strides)
    x = pad(x, [(0, 0)] * len(batch) + pairs + [(0, 0)], border=border, fill=fill)
    starts = [n + sum(pair) - span + 1 for n, pair, span in zip(size, pairs, spans)]

    taps, positions = math.prod(kernel_size), math.prod(math.ceil(n / s) for n, s in zip(starts, strides))
    cols = np.empty((*batch, positions, taps, channels), x.dtype)
    for number, tap in enumerate(np.ndindex(*kernel_size)):
        window = [slice(t * d, t * d + n, s) for t, d, n, s in zip(tap, dilations, starts, strides)]
        cols[..., number, :] = x[..., *window, :].reshape(*batch, positions, channels)

    count = groups or 1
    lengths = {"n": math.prod(batch), "g": count, "c": channels // count}
    pattern = "n l k (g c) -> " + ("n g l (k c)" if channels_last else "n g (c k) l")
    cols = rearrange(cols.reshape(lengths["n"], positions, taps, channels), pattern, **lengths)
    return cols.reshape(*batch, *cols.shape[1 if groups else 2 :])


def widen(x):
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def narrow(values, dtype):
    """Integers round to nearest, ties to even, and saturate."""
    if dtype.kind in "iu":
        values = np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)


def fold(cols, size, kernel_size, *, reduce="sum", groups=None, channels_last=None, **window):
    """Unfolds an image of cell numbers to learn where each column entry came from, and adds it there."""
    kernel_size = per_axis(kernel_size, len(size))
    batch = cols.shape[: -3 if groups else -2]
    channels = cols.shape[-1 if channels_last else -2] // math.prod(kernel_size) * (groups or 1)
    shape = (*batch, *size, channels) if channels_last else (*batch, channels, *size)
    cells = math.prod(shape)
    numbers = np.arange(cells).reshape(shape)
    # The fill points at one spare cell, which is dropped.
    sources = unfold(numbers, kernel_size, groups=groups, channels_last=channels_last, fill=cells, **window)
    assert sources.shape == cols.shape
    values = cols if cols.dtype.kind in "iu" else widen(cols)
    sums = np.zeros(cells + 1, values.dtype)
    np.add.at(sums, sources, values)
    if reduce == "mean":
        sums /= np.maximum(np.bincount(sources.ravel(), minlength=cells + 1), 1)
    return sums[:-1].reshape(shape).astype(cols.dtype)


def keys(distance, a=-0.75):
    near = (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    far = a * (distance**3 - 5 * distance**2 + 8 * distance - 4)
    return np.where(distance <= 1, near, far)


def sample(image, coordinates, interpolation, border, fill):
    """Reads a channels-last image at coordinates that are given in array order."""
    outside = filled(image.shape[-1], image.dtype, fill)

    def read(cells):
        indices = [source_index(cell.astype(np.int64), n, border) for cell, n in zip(cells, image.shape)]
        values = image[tuple(indices)]
        values[np.min(indices, axis=0) < 0] = outside
        return values

    if interpolation == "nearest":
        return read(np.floor(coordinates + 0.5))
    total = 0
    for tap in itertools.product((0, 1) if interpolation == "linear" else (-1, 0, 1, 2), repeat=len(coordinates)):
        cells = np.array([np.floor(axis) + offset for axis, offset in zip(coordinates, tap)])
        distances = np.abs(coordinates - cells)
        weight = np.prod(1 - distances if interpolation == "linear" else keys(distances), axis=0)[..., None]
        total = total + weight * np.where(weight == 0, 0, widen(read(cells)))
    return total


def homogeneous(matrix):
    matrix = np.asarray(matrix).astype(np.float64)
    rank = matrix.shape[-1] - 1
    square = np.tile(np.eye(rank + 1), (*matrix.shape[:-2], 1, 1))
    square[..., :rank, :] = matrix[..., :rank, :]
    return square


def warp_unrounded(
    x,
    matrix,
    size=None,
    *,
    inverse=False,
    cycle=False,
    interpolation="linear",
    border="constant",
    fill=0,
    channels_last=None,
    nudge=0,
):
    """The warp in float64 (in x's dtype for "nearest"), with `nudge` added to each source coordinate."""
    matrix = homogeneous(matrix) if inverse else np.linalg.inv(homogeneous(matrix))
    rank = matrix.shape[-1] - 1
    images = to_channels_last(x, rank, channels_last)
    batch, image_shape = images.shape[: -rank - 1], images.shape[-rank - 1 :]
    size = tuple(image_shape[:-1] if size is None else size)
    if cycle:
        matrix = matrix[np.arange(math.prod(batch)).reshape(batch) % len(matrix)]
    batch = np.broadcast_shapes(batch, matrix.shape[:-2])
    images = np.broadcast_to(images, batch + image_shape)
    matrix = np.broadcast_to(matrix, batch + matrix.shape[-2:])

    points = np.stack([*np.indices(size)[::-1], np.ones(size)], axis=-1)
    result = np.empty((*batch, *size, image_shape[-1]), x.dtype if interpolation == "nearest" else widen(x).dtype)
    for n in np.ndindex(batch):
        coordinates = np.moveaxis(points @ matrix[n][:rank].T + nudge, -1, 0)[::-1]
        result[n] = sample(images[n], coordinates, interpolation, border, fill)
    if x.ndim == rank and not batch:
        return result[..., 0]
    return result if channels_last else np.moveaxis(result, -1, -rank - 1)


def warp_affine(x, *args, **kwargs):
    result = warp_unrounded(x, *args, **kwargs)
    return result if result.dtype == x.dtype else narrow(result, x.dtype)
