"""Families of random calls. A new structure costs a compile and a new size next to nothing, so each has many sizes.

A family takes two generators. `fixed` starts afresh for each of its cases, and so draws the same structure every time:
dtype, layout, small axes and options. `free` runs on, and draws the sizes, shifts, matrices and values.
"""

import functools
import math

import numpy as np

import warpfold as wf
from tests import chains, generate, reference
from tests.compare import assert_same, assert_warped
from tests.generate import chance, integer, pick


def sides(fixed, free, rank, limit):
    """Axes that stay short, and axes that vary within an octave, at times as multiples of a vector or a cache line."""
    least = generate.shape(fixed, rank, limit)
    units = [pick(fixed, [1, 1, 1, 4, 16, 64]) for _ in least]
    return tuple(
        n if n <= 8 else integer(free, n, 2 * n) // (step := unit if unit <= n else 1) * step
        for n, unit in zip(least, units)
    )


def images(fixed, free, rank, limit):
    """A batch's shape, its spatial size, its channel count and whether they come last."""
    batch, channels, is_last = pick(fixed, [1, 2, 3]), pick(fixed, [1, 1, 2, 3, 3, 4, 5, 8, 19]), chance(fixed)
    size = sides(fixed, free, rank, max(limit // (batch * channels), 100))
    return (batch, *size, channels) if is_last else (batch, channels, *size), size, channels, is_last


def placed(fixed, values):
    """`values` in any layout; or, with strides that no slice has, a field of records or rows that overlap."""
    if chance(fixed, 0.85):
        return generate.in_layout(fixed, values)
    if chance(fixed):
        records = generate.beside_protected_page(values.shape, [("gap", "u1"), ("field", values.dtype)], at_end=True)
        records["field"] = values
        return records["field"]
    steps = [pick(fixed, [0, 1, 1, 2, 3, 5]) for _ in values.shape]
    cells = np.resize(values, 1 + sum((n - 1) * step for n, step in zip(values.shape, steps)))
    strides = [step * values.itemsize for step in steps]
    return np.ndarray(values.shape, values.dtype, generate.in_layout(fixed, cells, "page-end").view("u1"), 0, strides)


def moved(backend, fixed, free, shape):
    return placed(fixed, generate.bits(free, shape, pick(fixed, backend.dtypes(generate.MOVED))))


def run(backend, fixed, function, x, shape, *args, **options):
    """The call's result, at times through an `out` that has gaps or lies against a protected page."""
    layout = pick(fixed, [None, None, None, "offset", "sliced", "page-start", "page-end", "permuted"])
    out = layout and generate.blank_in_layout(fixed, shape, x.dtype, layout)
    return backend(function, x, *args, out=out, **options)


def check(backend, fixed, name, x, *args, **options):
    expected = getattr(reference, name)(x, *args, **options)
    assert_same(run(backend, fixed, getattr(wf, name), x, expected.shape, *args, **options), expected)


def permute(backend, fixed, free):
    x = moved(backend, fixed, free, sides(fixed, free, integer(fixed, 2, 5), 20_000))
    check(backend, fixed, "permute", x, generate.permutation(fixed, x.ndim), conj=chance(fixed, 0.2))


def roll(backend, fixed, free):
    x = moved(backend, fixed, free, sides(fixed, free, integer(fixed, 1, 4), 10_000))
    axes = generate.axes(fixed, x.ndim)
    check(backend, fixed, "roll", x, [integer(free, -700, 700) for _ in axes], axes)


def long_rows(backend, fixed, free):
    x = moved(backend, fixed, free, (pick(fixed, [1, 3, 9]), integer(free, 1024, 2000)))
    name, argument = pick(fixed, [("roll", integer(free, -3000, 3000)), ("flip", 0), ("flip", 1), ("pad", (0, 3))])
    check(backend, fixed, name, x, argument, *[-1] * (name == "roll"))


def long_pixel_rows(backend, fixed, free):
    """An axis of many tiles, of which only a few meet a seam or a border."""
    length, channels = integer(free, 700, 4000), pick(fixed, [1, 2, 3, 3, 5])
    name, shape = pick(fixed, ["roll", "pad", "unfold", "fold"]), (2, length, channels)
    border = pick(fixed, reference.BORDERS)
    if name == "roll":
        check(backend, fixed, name, moved(backend, fixed, free, shape), (integer(free, -4000, 4000), 1), (1, 2))
    elif name == "pad":
        widths = (0, 0), (integer(free, 0, 900), integer(free, 0, 9)), (0, integer(fixed, 0, 1))
        check(backend, fixed, name, moved(backend, fixed, free, shape), widths, border=border)
    else:
        kernel, stride = pick(fixed, [(3, 1), (3, 2), (4, 4), (5, 3), (2, 3), (50, 13), (75, 37)])
        options = {"stride": stride, "padding": integer(free, 0, 9), "dilation": pick(fixed, [1, 1, 2, 3])}
        is_last = chance(fixed, 0.7)
        shape, options = (
            shape if is_last else (2, channels, length),
            options | {"border": border, "channels_last": is_last},
        )
        x = moved(backend, fixed, free, shape)
        if name == "fold":
            shape = reference.unfold(np.zeros(shape, bool), (kernel,), **options).shape
            x = placed(fixed, generate.whole_numbers(free, shape, pick(fixed, ["uint8", "float16", "float32"])))
        check(backend, fixed, name, x, *[(length,)] * (name == "fold"), (kernel,), **options)


def pixels(backend, fixed, free):
    """Transpositions of whole pixels, at times with a flip or a gap between them."""
    channels = pick(fixed, [3, 3, 5, 6, 7, 15])
    x = moved(backend, fixed, free, (*sides(fixed, free, 2, 3_000), channels))
    check(backend, fixed, "permute", x[:, :: pick(fixed, [1, -1])], pick(fixed, [(1, 0, 2), (1, 0, 2), (2, 1, 0)]))


def flip(backend, fixed, free):
    x = moved(backend, fixed, free, sides(fixed, free, integer(fixed, 1, 4), 10_000))
    check(backend, fixed, "flip", x, generate.axes(fixed, x.ndim))


def pad(backend, fixed, free):
    x = moved(backend, fixed, free, sides(fixed, free, integer(fixed, 1, 4), 5_000))
    widths = [[n if n < 16 else integer(free, 9, 40) for n in pair] for pair in generate.pad_width(fixed, x.ndim)]
    check(backend, fixed, "pad", x, widths, border=pick(fixed, reference.BORDERS), fill=generate.fill(free, x.dtype))


def unfold(backend, fixed, free):
    shape, size, channels, is_last = images(fixed, free, pick(fixed, [1, 2, 2, 2, 3]), 2_000)
    x, (kernel, options) = moved(backend, fixed, free, shape), generate.window(fixed, size, channels)
    fill = generate.fill(fixed, x.dtype, channels)
    check(backend, fixed, "unfold", x, kernel, fill=fill, channels_last=is_last, **options)


def fold(backend, fixed, free):
    shape, size, channels, is_last = images(fixed, free, pick(fixed, [1, 2, 2, 2, 3]), 1_000)
    kernel, options = generate.window(fixed, size, channels)
    dtype = pick(fixed, backend.dtypes(["uint8", "int32", "float32", *generate.INEXACT]))
    shape = reference.unfold(np.zeros(shape, bool), kernel, channels_last=is_last, **options).shape
    cols = placed(fixed, generate.whole_numbers(free, shape, dtype))
    check(backend, fixed, "fold", cols, size, kernel, channels_last=is_last, **options)


def warp(backend, fixed, free):
    rank = pick(fixed, [2, 2, 2, 2, 3])
    shape, size, channels, is_last = images(fixed, free, rank, 6_000)
    dtype = pick(fixed, backend.dtypes(["uint8", "uint8", "uint8", "float32", "float32", *generate.BLENDED]))
    x = placed(fixed, generate.numbers(free, shape, dtype))
    out_size = (*[2] * (rank - 2), integer(free, 4, 9), integer(free, 16, 24) if chance(fixed, 0.8) else 3)
    matrix = np.array([generate.matrix(free, size, out_size) for _ in range(pick(fixed, [1, len(x)]))])
    options = {
        "inverse": True,
        "interpolation": pick(fixed, ["linear", *reference.INTERPOLATIONS[: 5 - rank]]),
        "border": pick(fixed, ["constant", "constant", *reference.BORDERS]),
        "fill": generate.fill(fixed, x.dtype, channels),
        "channels_last": is_last,
    }
    out_shape = (len(x), *out_size, channels) if is_last else (len(x), channels, *out_size)
    result = run(backend, fixed, wf.warp_affine, x, out_shape, matrix, out_size, **options)
    assert_warped(result, x, matrix, out_size, **options)


def wild_warp(backend, fixed, free):
    """Entries of any magnitude. Whatever a coordinate comes to, every tap must be a cell of the image or the fill."""
    shape, _, _, is_last = images(fixed, free, 2, 6_000)
    x = placed(fixed, np.full(shape, 5, pick(fixed, ["uint8", "uint8", "int16", "float32", "float64"])))
    matrix = generate.matrix(free, (20, 20), (8, 40))
    powers = free.choice([-1074, 15, 22, 28, 29, 30, 31, 32, 42, 52, 63, 64, 1023], (2, 3))
    matrix = np.where(free.random((2, 3)) < 0.3, free.choice([-1.0, 1.0, 1.5], (2, 3)) * 2.0**powers, matrix)
    options = {"interpolation": pick(fixed, reference.INTERPOLATIONS), "border": pick(fixed, reference.BORDERS)}
    result = backend(wf.warp_affine, x, matrix, (8, 40), inverse=True, fill=5, channels_last=is_last, **options)
    np.testing.assert_allclose(result, 5, rtol=1e-5)


def crop(free, ops, x):
    """Half of each axis, from anywhere."""
    return x[tuple(slice(at := int(part * (n - n // 2)), at + max(n // 2, 1)) for part, n in zip(free, x.shape))]


def chain(backend, fixed, free):
    x = moved(backend, fixed, free, sides(fixed, free, integer(fixed, 2, 3), 2_000))
    makers = [pick(fixed, [chains.permute, chains.roll, chains.flip, chains.pad]) for _ in range(integer(fixed, 1, 3))]
    steps, _ = chains.random_chain(fixed, x, makers)
    cropped = functools.partial(crop, free.random(x.ndim))
    is_flat = chance(fixed, 0.3)

    def whole(ops, x):
        y = cropped(ops, steps(ops, x))
        return y.reshape(math.prod(y.shape))[1:] if is_flat else y

    expected = whole(reference, x)
    assert_same(run(backend, fixed, chains.fuse(whole), x, expected.shape), expected)


FAMILIES = [permute, roll, long_rows, flip, pad, unfold, fold, warp, wild_warp, chain, long_pixel_rows, pixels]
