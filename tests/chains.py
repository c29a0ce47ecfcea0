"""Chains of steps, written once over `ops`: warpfold to fuse them, or the references to run them one by one."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import warpfold as wf
from tests import generate, reference
from tests.generate import chance, integer, pick


def fuse(chain):
    @wf.fuse
    def fused(*args):
        return chain(wf, *args)

    return fused


class Step(NamedTuple):
    text: str
    apply: Callable  # (ops, x) -> x


def call(name, *args, **options):
    return Step(f"{name} {args} {options}", lambda ops, x: getattr(ops, name)(x, *args, **options))


def permute(rng, x):
    return call("permute", generate.permutation(rng, x.ndim), conj=x.dtype.kind == "c" and chance(rng))


def roll(rng, x):
    return call("roll", integer(rng, -40, 40), pick(rng, [None, generate.axes(rng, x.ndim), -1]))


def flip(rng, x):
    return call("flip", generate.axes(rng, x.ndim))


def pad(rng, x):
    border = pick(rng, ["constant", *reference.BORDERS])
    return call("pad", generate.pad_width(rng, x.ndim), border=border, fill=generate.fill(rng, x.dtype))


def rearrange(rng, x):
    pattern, lengths = generate.pattern(rng, x.shape)
    return call("rearrange", pattern, **lengths)


def reshape(rng, x):
    first = generate.divisor(rng, x.size)
    shape = pick(rng, [(-1,), (first, -1), (-1, first), (first, generate.divisor(rng, x.size // first), -1)])
    return Step(f"reshape {shape}", lambda ops, x: x.reshape(shape))


def index(rng, x):
    entries = []
    for axis, n in enumerate(x.shape):
        low, high = integer(rng, 0, n // 3), n - integer(rng, 0, n // 3)
        options = [slice(None), slice(low, high), slice(low, None, 2), slice(high - 1, None, -integer(rng, 1, 3))]
        entries.append(integer(rng, -n, n - 1) if axis and chance(rng, 0.15) else pick(rng, options))
    if chance(rng, 0.2):
        entries.insert(integer(rng, 0, len(entries)), None)
    return Step(f"index {entries}", lambda ops, x: x[tuple(entries)])


def unfold(rng, x):
    kernel, options = generate.window(rng, x.shape[-integer(rng, 1, min(x.ndim, 2)) :], channels=1)
    return call("unfold", kernel, fill=generate.fill(rng, x.dtype), channels_last=False, **options)


def cast(rng, x):
    dtype = pick(rng, ["float16", "float32", "float32", "float64"])
    return Step(f"astype {dtype}", lambda ops, x: x.astype(dtype))


def arithmetic(rng, x):
    return pick(
        rng,
        [
            Step("x + 1.5", lambda ops, x: x + 1.5),
            Step("1 - x", lambda ops, x: 1 - x),
            Step("x * -1.25", lambda ops, x: x * -1.25),
            Step("x / 3", lambda ops, x: x / 3),
            Step("x + x", lambda ops, x: x + x),
        ],
    )


def mix(rng, x):
    """Arithmetic between different cells of one array, which a fold or a warp before it has to store first."""
    return pick(
        rng, [Step("x - flip(x)", lambda ops, x: x - ops.flip(x, -1)), Step("x + x[:1]", lambda ops, x: x + x[:1])]
    )


def fold(rng, x):
    if x.ndim < 2:
        return reshape(rng, x)
    taps, stride = generate.divisor(rng, x.shape[-2], most=8), integer(rng, 1, 3)
    covered = (x.shape[-1] - 1) * stride + taps
    padding = min(integer(rng, 0, 2), (covered - 1) // 2)
    options = {"border": pick(rng, reference.BORDERS), "reduce": pick(rng, ["sum", "mean"]), "channels_last": False}
    return call("fold", (covered - 2 * padding,), (taps,), stride=stride, padding=padding, **options)


def warp(rng, x):
    if x.ndim < 2:
        return reshape(rng, x)
    # Exact coordinates leave rounding as the only difference from the reference.
    return call(
        "warp_affine",
        generate.halves_matrix(rng, 2).tolist(),
        inverse=True,
        interpolation=pick(rng, reference.INTERPOLATIONS),
        border=pick(rng, reference.BORDERS),
        fill=generate.fill(rng, x.dtype),
        channels_last=chance(rng),
    )


MOVES = [permute, roll, flip, pad, rearrange, reshape, index, unfold]
ELEMENTWISE = [cast, arithmetic]


def random_chain(rng, x, makers):
    """A chain with a step from each maker in turn, and the reference's value before and after each step."""
    steps, values = [], [x]
    for make in makers:
        step = make(rng, values[-1])
        value = np.asarray(step.apply(reference, values[-1]))
        if value.size <= 100_000 and value.ndim <= 6:  # Repeated unfolds and pads would grow without end.
            print(step.text)
            steps.append(step)
            values.append(value)
    return lambda ops, x: functools.reduce(lambda y, step: step.apply(ops, y), steps, x), values
