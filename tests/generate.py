"""Seeded random shapes, arrays, memory layouts and arguments."""

import ctypes
import math
import mmap

import ml_dtypes  # noqa: F401  (teaches NumPy the names "bfloat16" and "float8_...")
import numpy as np

from tests import reference

INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
INEXACT = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
BLENDED = ["uint8", "int8", "uint16", "int16", "int32", *INEXACT]
ITEM_SIZES = ["uint8", "float16", "float32", "int64", "complex128"]
RECORD = np.dtype([("position", "f4", (2,)), ("id", ">u4")])
EXOTIC = ["bool", "float8_e4m3fn", "float8_e5m2", ">f4", ">i2", "datetime64[ns]", "timedelta64[s]", "V3", "V40", RECORD]
# The item sizes that have tuned schedules are drawn most often.
MOVED = ITEM_SIZES * 6 + INTEGERS + INEXACT + EXOTIC

LAYOUTS = [
    *("contiguous", "offset", "unaligned", "sliced", "stepped", "flipped", "fortran", "permuted", "broadcast"),
    *("page-start", "page-end"),
]
# Fills the gaps around and inside arrays. It is NaN in every float type, so that a stray read shows in a blend.
POISON = 0xFF


def pick(rng, options):
    """Like `rng.choice`, but leaves the option as the Python object that it is."""
    return options[rng.integers(len(options))]


def integer(rng, low, high):
    """A Python integer from low to high, both included."""
    return int(rng.integers(low, high + 1))


def chance(rng, probability=0.5):
    return bool(rng.random() < probability)


def shape(rng, rank, limit=40_000):
    """Mixes sides that fill no vector, a few vectors and several tiles, since structure picks the schedule."""
    sides = [
        pick(
            rng, [integer(rng, 1, 8), pick(rng, [7, 9, 13, 17, 31, 33]), 2 ** integer(rng, 3, 7), integer(rng, 70, 300)]
        )
        for _ in range(rank)
    ]
    while math.prod(sides) > limit:
        axis = rng.integers(rank)
        sides[axis] = min(sides[axis], integer(rng, 1, 5))
    return tuple(sides)


def bits(rng, shape, dtype):
    """Any bit pattern, so that NaN payloads and signalling NaNs are in every test of a move."""
    dtype = np.dtype(dtype)
    raw = rng.integers(0, 2 if dtype.kind == "b" else 256, math.prod(shape) * dtype.itemsize, dtype=np.uint8)
    return np.ndarray(shape, dtype, raw)


def numbers(rng, shape, dtype, draw=None):
    """Integers over their whole range; floats and the parts of complex numbers from -1 to 1, or from `draw`."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iub":
        return bits(rng, shape, dtype)
    real, imaginary = draw((2, *shape)) if draw else rng.uniform(-1, 1, (2, *shape))
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def whole_numbers(rng, shape, dtype):
    """Numbers whose float32 sums are exact in any order, so that results can be compared bit for bit."""
    return numbers(rng, shape, dtype, lambda shape: rng.integers(1, 101, shape))


def blank(shape, dtype, offset=0):
    """A poisoned C-contiguous array that starts `offset` bytes past a 64-byte boundary. Its base has margins."""
    buffer = np.full(math.prod(shape) * np.dtype(dtype).itemsize + offset + 192, POISON, np.uint8)
    return np.ndarray(shape, dtype, buffer, 64 + -buffer.ctypes.data % 64 + offset)


def beside_protected_page(shape, dtype, at_end):
    """An array that starts or ends at a page that cannot be read or written."""
    page, size = mmap.PAGESIZE, math.prod(shape) * np.dtype(dtype).itemsize
    usable = math.ceil(size / page) * page
    memory = mmap.mmap(-1, usable + 2 * page)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (start, start + page + usable):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0) == 0  # PROT_NONE
    return np.ndarray(shape, dtype, memory, page + (usable - size if at_end else 0))


def blank_in_layout(rng, shape, dtype, layout):
    rank, itemsize = len(shape), np.dtype(dtype).itemsize
    if layout in ("page-start", "page-end"):
        return beside_protected_page(shape, dtype, at_end=layout == "page-end")
    if layout in ("fortran", "permuted"):
        order = rng.permutation(rank) if layout == "permuted" else np.arange(rank)[::-1]
        return blank([shape[axis] for axis in order], dtype).transpose(np.argsort(order))
    if layout in ("sliced", "stepped", "flipped") and rank:
        # One axis for certain, and few others, or the allocation would grow exponentially with the rank.
        chosen = set(rng.integers(rank, size=2).tolist())
        sides, index = list(shape), [slice(None)] * rank
        for axis in chosen:
            n, margin = shape[axis], integer(rng, 1, 3)
            sides[axis], index[axis] = {
                "sliced": (n + 3, slice(margin, margin + n)),
                "stepped": (2 * n, slice(None, None, pick(rng, [2, 2, -2]))),
                "flipped": (n, slice(None, None, -1)),
            }[layout]
        return blank(sides, dtype)[tuple(index)]
    return blank(shape, dtype, {"offset": itemsize * integer(rng, 1, 3), "unaligned": 1}.get(layout, 0))


def in_layout(rng, values, layout=None):
    """`values` in the named layout, or a random one. "broadcast" alone changes them: it repeats one slice."""
    layout = layout or pick(rng, ["contiguous"] * 6 + LAYOUTS)
    if layout == "broadcast" and values.ndim:
        return np.broadcast_to(values.take([0], axis=rng.integers(values.ndim)), values.shape)
    array = blank_in_layout(rng, values.shape, values.dtype, layout)
    array[...] = values
    return array


def movable(rng, backend, shape):
    """Random bits of any dtype that the backend has, in any layout."""
    return in_layout(rng, bits(rng, shape, pick(rng, backend.dtypes(MOVED))))


def fill(rng, dtype, channels=None):
    """A fill that `dtype` holds exactly; at times one for each channel, where `channels` is given."""
    if dtype.kind not in "iuf" and dtype.name not in INEXACT:
        return 0
    if channels and chance(rng, 0.4):
        return [integer(rng, 0, 2) for _ in range(channels)]
    return integer(rng, 0, 2)


def permutation(rng, rank):
    return tuple(rng.permutation(rank).tolist())


def axes(rng, rank):
    """Some distinct axes, positive or negative."""
    return tuple(axis - pick(rng, [0, rank]) for axis in permutation(rng, rank)[: integer(rng, 1, rank)])


def pad_width(rng, rank):
    """Widths for up to two axes, at times several periods of a short axis."""
    padded = rng.integers(rank, size=2)
    return [(pick(rng, [0, 1, 3, 16]), pick(rng, [0, 1, 2, 19])) if axis in padded else (0, 0) for axis in range(rank)]


def divisor(rng, n, most=16):
    return pick(rng, [d for d in range(2, most + 1) if n % d == 0] or [1])


def pattern(rng, shape):
    """A rearrange pattern that splits, permutes and merges axes, and the lengths that it needs."""
    left, names, lengths = [], [], {}
    for axis, side in enumerate(shape):
        group = [f"a{axis}", f"b{axis}"] if chance(rng) else [f"a{axis}"]
        if len(group) == 2:
            lengths[pick(rng, group)] = divisor(rng, side)
        left.append(group)
        names += group
    right = []
    for index in permutation(rng, len(names)):
        if not right or chance(rng, 0.6):
            right.append([])
        right[-1].append(names[index])
    return " -> ".join(" ".join(f"({' '.join(group)})" for group in side) for side in (left, right)), lengths


def image_shape(rng, rank, channels_last, limit):
    """The shape of a bare image, an image or a batch, its spatial size and its channel count."""
    leading = pick(rng, [None, (), (1,), (2,), (3,), (2, 2)])
    if leading is None:
        size = shape(rng, rank, limit)
        return size, size, 1
    channels = pick(rng, [1, 2, 3, 3, 4, 5, 6, 8, 12, 32, 70])
    size = shape(rng, rank, max(limit // (channels * math.prod(leading)), 40))
    return (*leading, *size, channels) if channels_last else (*leading, channels, *size), size, channels


def window(rng, size, channels):
    """A kernel size that fits `size`, and the options that unfold and fold share."""
    kernel = tuple(pick(rng, [1, 2, 3, 3, *{1: [5, 16, 67], 2: [4, 7]}.get(len(size), [])]) for _ in size)
    stride = tuple(pick(rng, [1, 1, 1, 2, 3, k]) for k in kernel)
    dilation = tuple(pick(rng, [1, 1, 1, 2, 3]) for _ in size)
    missing = [max(d * (k - 1) + 1 - n, 0) for n, k, d in zip(size, kernel, dilation)]
    pairs = tuple((integer(rng, 0, 4), least + integer(rng, 0, 4)) for least in missing)
    choices = ["same", "cover", pairs, pairs, tuple(least + 1 for least in missing)]
    return kernel, {
        "stride": stride,
        "dilation": dilation,
        "padding": pick(rng, choices if any(missing) else [*choices, "valid", 0, 1]),
        "groups": pick(rng, [None, None, None, 1, divisor(rng, channels)]),
        "border": pick(rng, ["constant", *reference.BORDERS]),
    }


def matrix(rng, size, out_size):
    """A well-conditioned destination-to-source matrix that looks at the image, its edge or well past it."""
    rank = len(size)
    rotation = np.linalg.qr(rng.normal(size=(rank, rank)))[0]
    scale = np.diag(np.exp(rng.uniform(-1, 1, rank)))
    slight = np.eye(rank) + rng.uniform(-0.1, 0.1, (rank, rank))
    linear = pick(rng, [rotation, rotation @ scale, scale, slight, np.eye(rank), 9 * rotation])
    source, destination = (np.array(size[::-1]) - 1) / 2, (np.array(out_size[::-1]) - 1) / 2
    target = source + (source + 1) * rng.uniform(-1, 1, rank) * pick(rng, [0.1, 0.1, 0.5, 1, 5])
    return np.column_stack([linear, target - linear @ destination])


def halves_matrix(rng, rank):
    """A destination-to-source matrix of whole numbers and halves, for which coordinates are exact."""
    linear = np.eye(rank) + rng.integers(-1, 2, (rank, rank)) / 2 * (1 - np.eye(rank))
    return np.column_stack([linear * pick(rng, [1, 1, 2]), rng.integers(-7, 4, rank) / 2])
