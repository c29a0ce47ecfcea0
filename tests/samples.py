"""One call of each structure, for promises that hold for every operation. All have exact references."""

from typing import NamedTuple

import pytest

import warpfold as wf
from tests import generate, reference

# Destination to source, in halves. NUDGE, with an output one larger, reads every corner of the source.
NUDGE = [[1, 0, -0.5], [0, 1, -0.5]]
SHEAR = [[1, 0.5, -7.5], [-0.5, 1, 12]]
NUDGE_3D = [[1, 0, 0, -0.5], [0, 1, 0, -0.5], [0, 0, 1, -0.5]]


class Sample(NamedTuple):
    operation: str
    dtype: str
    shape: tuple  # The first axis is a batch axis of any length.
    args: tuple
    options: dict

    def input(self, rng, batch=None):
        return generate.whole_numbers(rng, (batch or self.shape[0], *self.shape[1:]), self.dtype)

    def call(self, x, **out):
        """The bare call, on an array of any library."""
        return getattr(wf, self.operation)(x, *self.args, **self.options, **out)

    def run(self, backend, x, **out):
        return backend(getattr(wf, self.operation), x, *self.args, **self.options, **out)

    def expected(self, x):
        return getattr(reference, self.operation)(x, *self.args, **self.options)


def sample(operation, dtype, shape, *args, **options):
    return Sample(operation, dtype, shape, args, options)


def warp(dtype, shape, matrix, size, **options):
    return sample("warp_affine", dtype, shape, matrix, size, inverse=True, **options)


ONE_OF_EACH = {
    "permute": sample("permute", "float32", (2, 37, 75), (0, 2, 1)),
    "roll": sample("roll", "uint8", (2, 21, 151), (3, -5), (1, 2)),
    "pad": sample("pad", "int16", (2, 19, 77), ((0, 0), (2, 1), (3, 5)), border="reflect"),
    "flip": sample("flip", "float16", (2, 19, 131), 2),
    "rearrange": sample("rearrange", "float32", (2, 3, 28, 42), "n c (h a) (w b) -> n (h w) (c a b)", a=14, b=14),
    "unfold": sample("unfold", "float32", (2, 3, 13, 71), (3, 3), padding=1),
    "fold": sample("fold", "float32", (2, 27, 13 * 71), (13, 71), (3, 3), padding=1),
    "warp_affine": warp("float32", (2, 3, 21, 75), NUDGE, (22, 76), border="edge"),
}
SAMPLES = ONE_OF_EACH | {
    "transpose-bytes": sample("permute", "uint8", (2, 67, 131), (0, 2, 1)),
    "split-channels": sample("permute", "uint8", (2, 11, 73, 3), (0, 3, 1, 2)),
    "join-channels": sample("permute", "float16", (2, 3, 11, 73), (0, 2, 3, 1)),
    "short-rows": sample("permute", "uint8", (2, 23, 29, 5), (0, 2, 1, 3)),
    "unfold-strided": sample("unfold", "uint8", (2, 2, 13, 151), (3, 3), stride=2),
    "unfold-last": sample("unfold", "uint8", (2, 13, 41, 3), (3, 3), padding=1, border="wrap", channels_last=True),
    "fold-last": sample("fold", "float16", (2, 6 * 20, 45), (13, 41), (3, 3), stride=2, channels_last=True),
    "warp-rgb": warp("uint8", (2, 21, 75, 3), NUDGE, (22, 76), channels_last=True),
    "warp-cubic": warp("uint8", (2, 1, 21, 75), NUDGE, (22, 76), interpolation="cubic", border="reflect"),
    "warp-nearest": warp("int16", (2, 2, 21, 75), SHEAR, (40, 80), interpolation="nearest", border="wrap"),
    "warp-volume": warp("float32", (2, 1, 5, 7, 37), NUDGE_3D, (6, 8, 38)),
}

each_operation = pytest.mark.parametrize("sample", ONE_OF_EACH.values(), ids=list(ONE_OF_EACH))
each_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=list(SAMPLES))
