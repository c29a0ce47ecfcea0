"""The tasks of one result, and the inputs that they gather from chunks and from each other."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from dask.array.chunk import getitem
from dask.task_spec import Task, TaskRef

from warpfold.arrays.dask.boxes import Box, overlaps, shape_of, shifted, slices, whole
from warpfold.arrays.dask.task import Gather, Kernels
from warpfold.arrays.library import Array
from warpfold.program.recipe import Recipe, in_order
from warpfold.program.steps import Input, Shape, Step
from warpfold.program.text import dumps

Key = tuple[Any, ...]
MAX_EXCESS = 4  # a task may be sent this many times the cells that it needs


class Piece(NamedTuple):
    place: Box  # in the input that is being gathered
    key: Key  # of a chunk or a task
    cells: Box  # in that
    size: int  # of all of that


class Layer:
    def __init__(self, operation: str, token: str, like: Array) -> None:
        self.operation, self.like = operation, like
        self.name, self._part_name = f"{operation}-{token}", f"{operation}-part-{token}"
        self.tasks: dict[Any, Task] = {}
        self._pieces: dict[Step, list[Piece]] = {}
        self._edges: dict[str, list[list[int]]] = {}

    def scratch(self) -> Layer:
        """A layer for finding out what something would read, whose tasks are thrown away."""
        layer = copy.copy(self)
        layer.tasks, layer._pieces = {}, {}
        return layer

    def read(self, array: Array, box: Box, like: Step, only: Collection[Key] | None) -> Step:
        """An input that holds a box of a Dask array, or what some of its chunks have of it."""
        if array.name not in self._edges:
            self._edges[array.name] = [[0, *itertools.accumulate(map(int, sizes))] for sizes in array.chunks]
        grid, pieces = self._edges[array.name], []
        for parts in itertools.product(*map(overlaps, box, grid)):
            key = array.name, *[k for k, _ in parts]
            if only is None or key in only:
                place = tuple([shifted(held, -cells.start) for (_, held), cells in zip(parts, box)])
                held = tuple([shifted(held, -edges[k]) for (k, held), edges in zip(parts, grid)])
                size = math.prod([edges[k + 1] - edges[k] for (k, _), edges in zip(parts, grid)])
                pieces.append(Piece(place, key, held, size))
        return self._input(shape_of(box), like, pieces)

    def join(self, shape: Shape, tiles: Sequence[tuple[Shape, Step]]) -> Step:
        """An input that holds each tile from its corner on. A tile that needs a kernel becomes a task of its own."""
        if len(tiles) == 1:
            return tiles[0][1]
        pieces = []
        for corner, tile in tiles:
            box = whole(tile.shape)
            own = self._pieces.get(tile) or [Piece(box, self.add(tile), box, math.prod(tile.shape))]
            pieces += [piece._replace(place=tuple(map(shifted, piece.place, corner))) for piece in own]
        return self._input(shape, tiles[0][1], pieces)

    def keys_read(self, step: Step) -> set[Key]:
        """Of the chunks and tasks that `step` reads, however indirectly."""
        pending = [piece.key for x in in_order([step]) for piece in self._pieces.get(x, ())]
        for key in pending:
            if key in self.tasks:
                pending += self.tasks[key].dependencies
        return set(pending)

    def add(self, step: Step, index: Shape | None = None) -> Key:
        """A task that computes `step`: the result's chunk at `index`, or else a part of one."""
        inputs = [x for x in in_order([step]) if type(x) is Input]
        pieces = [self._trimmed(self._pieces[x]) for x in inputs]
        gathers = [
            Gather(x.shape, x.dtype, tuple([(piece.place, piece.cells) for piece in own]))
            for x, own in zip(inputs, pieces)
        ]
        is_gathered = type(step) is Input and len(pieces[0]) > 1  # a new array already
        recipe = Recipe(self.operation, (Input(self.like.shape, self.like.dtype, ()), *inputs), (step,))
        kernels = Kernels(None if is_gathered else dumps(recipe)[0], self.like, tuple(gathers))
        return self._task(index, kernels, *[TaskRef(piece.key) for own in pieces for piece in own])

    def _trimmed(self, pieces: list[Piece]) -> list[Piece]:
        """Halos and other slivers are cut out by tasks of their own, so that whole chunks need not travel."""
        needed = [math.prod(shape_of(piece.cells)) for piece in pieces]
        if len(pieces) == 1 or sum([piece.size for piece in pieces]) <= MAX_EXCESS * sum(needed):
            return pieces
        return [self._cut_out(piece) if piece.size > 2 * count else piece for piece, count in zip(pieces, needed)]

    def _cut_out(self, piece: Piece) -> Piece:
        shape = shape_of(piece.cells)
        key = self._task(None, getitem, TaskRef(piece.key), slices(piece.cells))
        return Piece(piece.place, key, whole(shape), math.prod(shape))

    def _task(self, index: Shape | None, function: Any, *arguments: Any) -> Key:
        key = (self._part_name, len(self.tasks)) if index is None else (self.name, *index)
        self.tasks[key] = Task(key, function, *arguments)
        return key

    def _input(self, shape: Shape, like: Step, pieces: list[Piece]) -> Step:
        self._pieces[step := Input(shape, like.dtype, ())] = pieces
        return step
