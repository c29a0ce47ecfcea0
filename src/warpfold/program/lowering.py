"""From a recipe and the strides of its inputs to the fewest statements that compute it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpfold.program import build
from warpfold.program import index as ix
from warpfold.program.dtypes import DType, Format, format_of, unit_size
from warpfold.program.index import Index, Var
from warpfold.program.recipe import Recipe, in_order
from warpfold.program.statement import Statement, simplify
from warpfold.program.steps import Constant, Coordinates, Elementwise, Input, Pad, Reshape, Roll, Shape, Step
from warpfold.program.sums import Total, Unpad, Unslice
from warpfold.program.values import Apply, Literal, Read, Sample, Sum, Value
from warpfold.program.warp import Resampling, Warp
from warpfold.program.warp_adjoint import Scatter, WarpAdjoint

MAX_ALIGNMENT = 16  # no access needs more
MAX_WEIGHT = 200  # steps in one kernel; longer chains are cut, which bounds compile time and recursion
MAX_DEPTH = 100  # likewise, of divisions and borders inside each other
MAX_SUMMED_CHANNELS = 4  # that a warp's kernel adds up itself, unrolled


class Buffer(NamedTuple):
    """An array in memory. Addresses count bytes from its lowest cell."""

    shape: Shape
    strides: tuple[int, ...]
    dtype: DType
    alignment: int  # of the lowest cell
    origin: int  # the address of the first cell, which negative strides put above the lowest
    span: int  # bytes from the lowest cell to the end of the highest

    @staticmethod
    def strided(shape: Shape, strides: Sequence[int], dtype: DType, pointer: int = 0) -> Buffer:
        origin, span = 0, dtype.itemsize
        for size, stride in zip(shape, strides):
            span += (size - 1) * abs(stride)
            if stride < 0:
                origin -= (size - 1) * stride
        if 0 in shape:
            origin = span = 0
        return Buffer(shape, tuple(strides), dtype, math.gcd(pointer - origin, MAX_ALIGNMENT), origin, span)

    @staticmethod
    def contiguous(shape: Shape, dtype: DType, pointer: int = 0) -> Buffer:
        return Buffer.strided(shape, ix.row_major(shape, dtype.itemsize), dtype, pointer)

    def overlaps_itself(self) -> bool:
        """Whether an axis steps by less than the faster axes cover, as no slice of a plain array does."""
        covered = self.dtype.itemsize
        for stride, size in sorted([(abs(stride), size) for stride, size in zip(self.strides, self.shape) if size > 1]):
            if stride < covered and self.span:
                return True
            covered += (size - 1) * stride
        return False


class Program(NamedTuple):
    """Statements to run in order. Buffers are numbered: results, inputs, then constants and temporaries."""

    buffers: list[Buffer]
    arguments: int  # how many of the buffers are results and inputs
    constants: dict[int, NDArray[Any]]
    statements: list[Statement]
    is_upright: bool = False  # whether it is run only with 2-D matrices that just scale and shift

    @property
    def own(self) -> range:
        """The numbers of the constants and temporaries."""
        return range(self.arguments, len(self.buffers))


def lower(recipe: Recipe, results: Sequence[Buffer], inputs: Sequence[Buffer], *, for_gpu: bool) -> Program:
    lowering = _Lowering([*results, *inputs], for_gpu)
    lowering.stored = {step: number for number, step in enumerate(recipe.inputs, len(results))}
    lowering.cut_long_chains(recipe.outputs)
    for number, step in enumerate(recipe.outputs):
        lowering.compute(step, number)
    return lowering.program


class _Lowering:
    def __init__(self, buffers: list[Buffer], for_gpu: bool) -> None:
        self.for_gpu = for_gpu
        self.program = Program(buffers, len(buffers), {}, [])
        self.stored: dict[Step, int] = {}  # the buffers of the steps that are in memory

    def cut_long_chains(self, outputs: Sequence[Step]) -> None:
        weights: dict[Step, int] = {}
        depths: dict[Step, int] = {}
        for step in in_order(outputs):
            weight = 1 + sum([weights[operand] for operand in step.operands]) * (4 if type(step) is Unpad else 1)
            depth = max([depths[operand] for operand in step.operands], default=0) + _nesting(step)
            if (weight > MAX_WEIGHT or depth > MAX_DEPTH) and step not in outputs:
                self.store(step)
                weight, depth = 1, 0
            weights[step], depths[step] = weight, depth

    def store(self, step: Step) -> int:
        """The buffer that holds `step`, which is computed into a temporary if it is in none."""
        if step not in self.stored:
            number = len(self.program.buffers)
            self.program.buffers.append(Buffer.contiguous(step.shape, step.dtype))
            if type(step) is Constant and step.items.shape == step.shape:
                self.program.constants[number] = np.ascontiguousarray(step.items)
            else:
                self.compute(step, number)
            self.stored[step] = number
        return self.stored[step]

    def compute(self, step: Step, number: int) -> None:
        buffer = self.program.buffers[number]
        if not buffer.span:
            return
        if type(step) is WarpAdjoint and step not in self.stored:
            step = step.expanded(in_any_order=self.for_gpu)
        if type(step) is Scatter:
            self._scatter(step, number)
            return
        if type(step) is Reshape and buffer.strides == ix.row_major(step.shape, step.dtype.itemsize):
            step = step.operands[0]  # the same bytes, with no division to undo
            buffer = Buffer.contiguous(step.shape, step.dtype)
        *after, first = self._path_to_warp(step) or [step]
        unit = Var(step.dtype.itemsize // unit_size(step.dtype))
        variables = [Var(size) for size in first.shape]
        at: Coordinates = [ix.term(var) for var in variables]
        puller = _Puller(self, unit)
        is_sampled = isinstance(first, Resampling) and first not in self.stored
        value = puller.sample(first, at) if is_sampled else puller(first, at)
        # A warp loops in its own order, so what follows it is pushed forward to the store instead.
        for later in reversed(after):
            if type(later) is Elementwise:
                operands = [value if operand is first else puller(operand, at) for operand in later.operands]
                value = Apply(later.operation, tuple(operands), format_of(later.dtype))
            elif type(later) is Total:
                (channel,) = at[later.axis].vars
                variables.remove(channel)
                value, at = Sum(channel, None, value, value.format), [*at[: later.axis], *at[later.axis :][1:]]
            else:
                at = later.destination(at) or at
            first = later
        target = puller.read(number, buffer, at)
        variables = [var for var in (*variables, unit) if var.extent > 1]
        variables.sort(key=lambda var: -abs(target.address.terms.get(var, math.inf)))
        self.program.statements.append(simplify(Statement(tuple(variables), target, value)))

    def _scatter(self, step: Scatter, number: int) -> None:
        """Run the warp's own taps on a cleared buffer, adding instead of reading. A CPU clears planes as it goes."""
        assert self.program.buffers[number].strides == ix.row_major(step.shape, step.dtype.itemsize)
        if self.for_gpu:
            self.compute(build.full(step.shape, 0, step.dtype), number)
        samples, _, *grids = step.operands
        self.stored[sums := Input(step.shape, step.dtype, ())] = number
        variables = [Var(size) for size in samples.shape]
        at, puller = [ix.term(var) for var in variables], _Puller(self, Var(1), repeated=True)
        plane = [*at[: -step.rank], *[ix.ZERO] * step.rank]
        scattered = puller(samples, at), *[puller.from_memory(grid, plane) for grid in grids]
        sample = step.sample(sums, Literal(0, format_of(step.dtype)), at, puller)._replace(scattered=scattered)
        variables = [var for var in variables if var.extent > 1]
        self.program.statements.append(Statement(tuple(variables), sample.source, sample))

    def _path_to_warp(self, step: Step) -> list[Step] | None:
        """The steps from `step` down to a warp, if each of the warp's cells goes into one cell of `step`."""
        if step in self.stored or not step.operands:
            return None
        if type(step) is Warp:
            return [step]
        if type(step) is Elementwise:
            path = next(filter(None, map(self._path_to_warp, step.operands)), None)
        else:
            path = self._path_to_warp(step.operands[0])
            if (
                path
                and step.destination([ix.ZERO] * len(step.operands[0].shape)) is None
                and not _adds_channels(step, path)
            ):
                return None
        return [step, *path] if path else None


def _adds_channels(step: Step, path: Sequence[Step]) -> bool:
    """Whether `step` sums the few channels of the warp that `path` ends in, as the gradient of its matrix does."""
    *between, warp = path
    if type(step) is not Total or type(warp) is not Warp or any(type(x) not in (Reshape, Elementwise) for x in between):
        return False
    summed, image = step.operands[0].shape[step.axis :], warp.shape[-warp.rank - 1 :]
    return 1 < summed[0] == image[0] <= MAX_SUMMED_CHANNELS and math.prod(summed) == math.prod(image)


def _nesting(step: Step) -> int:
    """The most divisions and borders that a step wraps an index in."""
    if type(step) is Reshape:
        return sum([size > 1 for size in step.operands[0].shape[1:]])
    return 3 if step.sums else int(type(step) in (Roll, Pad, Unslice))


class _Puller:
    """Gives the value of a step's cell, inlining steps where it can and reading them from memory where not."""

    def __init__(self, lowering: _Lowering, unit: Var, repeated: bool = False) -> None:
        self.lowering, self.unit, self.repeated = lowering, unit, repeated

    def __call__(self, step: Step, at: Coordinates) -> Value:
        lowering = self.lowering
        if type(step) is Constant and step.items.ndim == 0:
            return self._scalar(step)
        is_stored = step in lowering.stored or type(step) in (Constant, Warp, WarpAdjoint, Scatter)
        if is_stored or (step.sums and self.repeated):
            return self.from_memory(step, at)
        return step.value(at, _Puller(lowering, self.unit, repeated=True) if step.repeats else self)

    def sample(self, warp: Step, at: Coordinates) -> Value:
        """A warp's cell. Taps read memory directly, so a source that is more than a cast of a view is stored."""
        puller = _Puller(self.lowering, self.unit, repeated=True)
        value = warp.value(at, puller)
        assert type(value) is Sample
        source = value.interior
        while type(source) is Apply and len(source.operands) == 1:
            source = source.operands[0]
        cells = frozenset(axis.cell for axis in value.axes)
        if type(source) is Read and all(atom in cells or cells.isdisjoint(atom.vars) for atom in source.address.terms):
            return value
        self.lowering.store(warp.operands[0])
        return warp.value(at, puller)

    def from_memory(self, step: Step, at: Coordinates) -> Read:
        number = self.lowering.store(step)
        return self.read(number, self.lowering.program.buffers[number], at)

    def read(self, number: int, buffer: Buffer, at: Coordinates) -> Read:
        address: Index = ix.flatten(at, buffer.strides) + buffer.origin
        size = unit_size(buffer.dtype)
        if size == buffer.dtype.itemsize:
            return Read(number, address, format_of(buffer.dtype))
        return Read(number, address + ix.term(self.unit, size), Format("opaque", size))

    def _scalar(self, step: Constant) -> Value:
        if unit_size(step.dtype) == step.dtype.itemsize:
            return Literal(int.from_bytes(step.items.tobytes(), "little"), format_of(step.dtype))
        return self.from_memory(Constant((), step.dtype, (), step.items), [])
