"""Draws large random cases, leaning towards the shapes on which simple kernels fall off."""

import math
import random

import numpy as np

from benchmarks import chains, moves, warps, windows
from benchmarks.workload import Case

ITEMS = ("uint8", "uint8", "float16", "float16", "float32", "float32", "float64", "complex128")
GPU = 8


def draw(seed, count, kinds, nbytes=48e6):
    """Cases that move about `nbytes`, the kinds taking turns. A name and a seed always give the same case."""
    cases = {}
    for number in range(count):
        kind, index = kinds[number % len(kinds)], number // len(kinds)
        name = f"{kind}-{seed}.{index}"
        cases[name] = KINDS[kind](Dice(name, nbytes))
    return cases


class Dice(random.Random):
    def __init__(self, seed, nbytes):
        super().__init__(seed)
        self.nbytes = nbytes * self.uniform(0.7, 1.4)

    def pick(self, *choices):
        return self.choice(choices)

    def near(self, length):
        """A side of about this length: a power of two, odd, prime, or anything."""
        side = max(round(length), 2)
        match self.pick("power", "odd", "prime", "any"):
            case "power":
                return 2 ** round(math.log2(side))
            case "odd":
                return side | 1
            case "prime":
                return next(n for n in range(side, 2 * side) if all(n % d for d in range(2, math.isqrt(n) + 1)))
        return side

    def side(self, low, high):
        return self.near(low * (high / low) ** self.random())

    def channels(self):
        return self.pick(1, 3, 4, self.randint(2, 8), self.side(12, 128))

    def layout(self, *others):
        return self.pick(*["dense"] * 6, "cropped", "cropped", "stepped", *others)

    def shape(self, dtype, rank):
        """The sides of an array that is read and written once, some of them narrow."""
        narrow = [self.randint(2, 8) for _ in range(self.randint(0, min(rank - 1, 2)))]
        cells = self.nbytes / 2 / np.dtype(dtype).itemsize / math.prod(narrow)
        weights, sides = [self.uniform(1, 2) for _ in range(rank - len(narrow))], []
        while weights:  # each side takes its share of what the earlier ones left
            sides.append(self.near((cells / math.prod(sides)) ** (weights[-1] / sum(weights))))
            weights.pop()
        return tuple(self.sample(narrow + sides, rank))

    def batch(self, factory, dtype, sample, traffic=2, **options):
        """A case with as many samples as fill the budget, when `traffic` items move for each of their cells."""
        count = max(round(self.nbytes / (math.prod(sample) * np.dtype(dtype).itemsize * traffic)), 1)
        return Case(factory, dtype, (count, *sample), gpu=GPU, **options)


def permute(dice):
    dtype, rank = dice.choice(ITEMS), dice.pick(2, 2, 3, 3, 4, 4, 5, 6, dice.randint(8, 12))
    axes = identity = tuple(range(rank))
    while axes == identity:
        axes = tuple(dice.sample(identity, rank))
    conj = {"conj": True} if dtype == "complex128" and dice.pick(True, False) else {}
    return Case(moves.permute, dtype, dice.shape(dtype, rank), layout=dice.layout(), gpu=GPU, axes=axes, **conj)


def roll(dice):
    dtype, shape, axis = _array_and_axes(dice)
    shift = tuple(dice.pick(1, -1) * dice.randint(1, shape[i] - 1) for i in axis)
    return Case(moves.roll, dtype, shape, layout=dice.layout("transposed"), gpu=GPU, shift=shift, axis=axis)


def flip(dice):
    dtype, shape, axis = _array_and_axes(dice)
    return Case(moves.flip, dtype, shape, layout=dice.layout("transposed"), gpu=GPU, axis=axis)


def _array_and_axes(dice):
    dtype, rank = dice.choice(ITEMS), dice.randint(1, 5)
    axes = tuple(sorted(dice.sample(range(rank), dice.randint(1, rank))))
    return dtype, dice.shape(dtype, max(rank, 2)), axes


def pad(dice):
    border = dice.pick("constant", "constant", "edge", "reflect", "wrap")
    size, widths = [dice.side(16, 512) for _ in range(2)], [(dice.randint(1, 7), dice.randint(0, 7)) for _ in range(2)]
    if border == "constant" and dice.pick(True, False):  # PyTorch has the other borders only for the last axes
        sample, widths = (*size, dice.randint(1, 8)), ((0, 0), *widths, (0, 0))
    else:
        sample, widths = (dice.randint(1, 8), *size), ((0, 0), (0, 0), *widths)
    return dice.batch(moves.pad, dice.choice(ITEMS), sample, layout=dice.layout(), widths=widths, border=border)


def unfold(dice):
    return _windowed(dice, windows.unfold, dice.pick("uint8", "float16", "float32", "float32", "float64"))


def fold(dice):
    return _windowed(dice, windows.fold, dice.pick("float16", "float32", "float32", "float64"))


def _windowed(dice, factory, dtype):
    rank, channels, dilation = dice.pick(1, 1, 2, 2, 2, 2, 3), dice.channels(), dice.pick(1, 1, 1, 2, 3)
    if rank == 1 and dice.pick(True, False):  # frames of a signal
        taps, channels, dilation = dice.side(64, 1024), dice.pick(1, 2), 1
        stride = taps // dice.pick(2, 3, 4)
    else:
        taps = dice.pick(2, 3, 3) if rank == 3 else dice.pick(2, 3, 3, 3, 4, 5, 7, 8)
        stride = min(dice.pick(1, 1, 2, 2, 3, 4), taps)
    span, traffic = (taps - 1) * dilation + 1, 1 + (taps / stride) ** rank
    longest = (dice.nbytes / traffic / channels / np.dtype(dtype).itemsize) ** (1 / rank)
    shortest = 4 * span if rank == 1 else 5  # tiny feature maps too
    size = [max(dice.side(shortest, max(longest, shortest)), span + stride) for _ in range(rank)]
    last = dice.pick(False, True)
    options = {"kernel": (taps,) * rank, "stride": stride, "padding": dice.pick(0, span // 2), "dilation": dilation}
    window = windows.Window((1, channels, *size), **options)
    traffic = 1 + math.prod(window.cols_shape) / channels / math.prod(size)
    sample = (*size, channels) if last else (channels, *size)
    return dice.batch(factory, dtype, sample, traffic, layout=dice.layout(), channels_last=last, **options)


def warp(dice):
    dtype, last = dice.pick("uint8", "uint8", "float16", "float32", "float32", "float64"), dice.pick(False, True)
    rank, channels = dice.pick(2, 2, 2, 2, 2, 3), dice.channels()
    longest = (dice.nbytes / 2 / channels / np.dtype(dtype).itemsize) ** (1 / rank)
    side = dice.pick(longest, dice.side(min(32, longest), longest))  # one large image, or a batch
    size = [dice.near(side * dice.uniform(0.7, 1.3)) for _ in range(rank)]
    options = {
        "angle": dice.pick((0, 0), (0, 3), (6, 30), (6, 30), (40, 50), (85, 95), (0, 180)),
        **dice.pick({}, {}, {}, {"zoom": 0.3}, {"zoom": 4}, {"shift": 0.6}),
        "interpolation": dice.pick("linear", "linear", "linear", "nearest", "cubic" if rank == 2 else "linear"),
        "border": dice.pick("constant", "constant", "constant", "edge", "symmetric"),
    }
    sample = (*size, channels) if last else (channels, *size)
    return dice.batch(warps.warp, dtype, sample, layout=dice.layout(), channels_last=last, **options)


def chain(dice):
    dtype, other = dice.sample(("float16", "float32"), 2)
    to, channels, patch = dice.pick(None, other), dice.pick(1, 3, 3, 4), dice.pick(2, 4, 8, 14, 16)
    image = dice.side(64, 640), dice.side(64, 640)
    size = tuple(side * 7 // 8 // patch * patch for side in image)
    window, factor, heads, frame = dice.pick(4, 7, 8, 12), dice.randint(2, 4), dice.randint(2, 16), dice.side(64, 1024)
    features = dice.side(14, 128), dice.side(14, 128), dice.side(16, 256)
    return dice.pick(
        dice.batch(dice.pick(chains.swin, chains.unswin), dtype, features, window=window, shift=window // 2),
        dice.batch(dice.pick(chains.patchify, chains.unpatchify), dtype, (channels, *size), patch=patch, to=to),
        dice.batch(chains.pixel_shuffle, dtype, (channels * factor**2, *features[:2]), factor=factor, to=to),
        dice.batch(chains.split_heads, dtype, (dice.side(50, 2048), heads * dice.side(8, 128)), heads=heads, to=to),
        dice.batch(chains.crop_flip, "uint8", (*image, channels), 4, size=size),
        dice.batch(chains.augment, "uint8", (*image, channels), 4, size=size, patch=dice.pick(None, patch), to=to),
        dice.batch(chains.frame, "float32", (dice.side(8000, 200_000),), 5, size=frame, hop=frame // 4),
        dice.batch(chains.fold_scale, "float32", features[::-1], 10, kernel=(3, 3), padding=1, to="float16"),
    )


KINDS = {kind.__name__: kind for kind in (permute, roll, flip, pad, unfold, fold, warp, chain)}
