"""The adjoint of a warp. Any number of samples may touch one cell, so in general it scatters rather than gathers.

A CPU thread owns whole planes, and adds in a fixed order. A GPU's threads add atomically, in any order. To give the
same bits regardless, each term is first rounded to a grid on which all sums of a plane are exact in float64. For
float64 data, what that rounding drops is summed in the same way on a finer grid.

Atomics are slow, so a GPU gathers where each cell's samples are easy to find: in 2-D, with no border that leads
far samples back into the image.
"""

from __future__ import annotations

import math

from warpfold.program import build
from warpfold.program.dtypes import FLOAT64, format_of, real_part
from warpfold.program.steps import Coordinates, Pull, Step
from warpfold.program.values import Literal, Value
from warpfold.program.warp import Resampling

_HEADROOM = 1024.0  # more than the weights of one sample's taps, or their derivatives, add up to
_MAX_FAN_IN = 16  # samples for each cell, beyond which a gather has too few threads for its work


class Scatter(Resampling):
    """Operands: samples, matrices, then for each plane up to two numbers whose last place is a grid.

    With two, each term is what rounding to the first grid drops. The result is always stored.
    """


class Gather(Resampling):
    """Operands: samples and matrices."""

    taps = 1

    def value(self, at: Coordinates, pull: Pull) -> Value:
        return self.sample(self.operands[0], Literal(0, format_of(self.dtype)), at, pull)._replace(is_adjoint=True)


class WarpAdjoint(Resampling):
    """Operands: samples (..., C, *size) and the matrices of the warp that took them."""

    def expanded(self, *, in_any_order: bool) -> Step:
        samples, real = self.operands[0], real_part(self.dtype)
        has_few_samples = math.prod(samples.shape) <= _MAX_FAN_IN * math.prod(self.shape)
        if in_any_order and self.rank == 2 and self.border == "constant" and has_few_samples:
            return Gather(self.shape, self.dtype, self.operands, *self.settings)
        scattered = self._exactly if in_any_order else self._in_order
        if self.dtype.kind != "c":
            return scattered(samples)
        parts = build.cast(samples, real), build.elementwise("imaginary", samples, dtype=real)
        return build.elementwise("complex", *map(scattered, parts), dtype=self.dtype)

    def _in_order(self, samples: Step) -> Step:
        return Scatter(self.shape, samples.dtype, (samples, self.operands[1]), *self.settings)

    def _exactly(self, samples: Step) -> Step:
        planes = (*samples.shape[: -self.rank], *[1] * self.rank)
        cells = math.prod(samples.shape[-self.rank :])
        terms = build.cast(samples, FLOAT64)
        sizes = build.reshape(build.elementwise("finite size", terms), (*planes[: -self.rank], cells))
        coarse = build.multiply(build.reshape(build.total(sizes, -1), planes), build.full(planes, _HEADROOM, FLOAT64))
        total: Step = Scatter(self.shape, FLOAT64, (terms, self.operands[1], coarse), *self.settings)
        if samples.dtype == FLOAT64:
            fineness = build.full(planes, cells * 2.0**-45, FLOAT64)  # each sample has up to 64 taps
            dropped = Scatter(self.shape, FLOAT64, (*total.operands, build.multiply(coarse, fineness)), *self.settings)
            total = build.elementwise("add", total, dropped)
        return build.cast(total, samples.dtype)
