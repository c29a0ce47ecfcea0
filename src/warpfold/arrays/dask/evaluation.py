"""A recipe on particular arrays, as Dask arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.tokenize import tokenize
from numpy.typing import NDArray

from warpfold.arrays import dispatch
from warpfold.arrays.dask.boxes import Grid, chunks_of, edges_at
from warpfold.arrays.dask.chunking import grid_of
from warpfold.arrays.dask.cutting import Cutter, Known
from warpfold.arrays.dask.footprints import Floats, to_source
from warpfold.arrays.dask.layer import Layer
from warpfold.arrays.library import Array
from warpfold.program.recipe import Recipe, in_order
from warpfold.program.steps import Input, Step
from warpfold.program.text import dumps
from warpfold.program.warp import Matrices, Warp

MAX_DEPTH = 100  # steps in one layer; longer chains are cut, which bounds recursion


class Evaluation:
    def __init__(self, recipe: Recipe, arrays: Sequence[Array]) -> None:
        self.recipe = recipe
        self.like = next(x._meta for x in arrays if isinstance(x, da.Array))
        self.in_memory: dict[Step, Array] = {
            step: np.asarray(x) for step, x in zip(recipe.inputs, arrays) if not isinstance(x, da.Array)
        }
        self.arrays: dict[Step, Array] = {
            step: da.from_array(self.in_memory[step], chunks=-1) if step in self.in_memory else x
            for step, x in zip(recipe.inputs, arrays)
        }
        self.grids: dict[Step, Grid] = {
            step: tuple([edges_at(itertools.accumulate(map(int, sizes)), n) for sizes, n in zip(x.chunks, step.shape)])
            for step, x in self.arrays.items()
        }
        self.matrices: dict[Step, Floats] = {}
        self.token = tokenize(dumps(recipe)[0], [x.name for x in self.arrays.values()])
        self.numbers = {step: number for number, step in enumerate(in_order(recipe.outputs))}

    def results(self) -> tuple[Array, ...]:
        depths: dict[Step, int] = {}
        for step in self.numbers:
            if type(step) is Matrices and self._is_in_memory(step):
                step.check(self._value(step.operands[0]))
            if step not in self.grids:
                self.grids[step] = grid_of(step, self.grids, self._matrices)
            depths[step] = (1 + max([depths[x] for x in step.operands], default=0)) % MAX_DEPTH
            if not depths[step]:
                self.arrays[step] = self._deferred(step)
        return tuple(map(self._deferred, self.recipe.outputs))

    def _deferred(self, step: Step) -> Array:
        layer = Layer(self.recipe.name, tokenize(self.token, self.numbers[step], step in self.arrays), self.like)
        known, chunks = Known(self.arrays, self.grids, self.matrices), list(map(chunks_of, self.grids[step]))
        for index in np.ndindex(*map(len, chunks)):
            layer.add(Cutter(known, layer).take(step, tuple([axis[k] for axis, k in zip(chunks, index)])), index)
        sources = [self.arrays[x] for x in in_order([step]) if x in self.arrays]
        graph = HighLevelGraph.from_collections(layer.name, layer.tasks, sources)
        meta = np.empty_like(self.like, step.dtype, shape=(0,) * len(chunks))
        return da.Array(graph, layer.name, tuple([tuple(map(len, axis)) for axis in chunks]), meta=meta)

    def _matrices(self, warp: Warp) -> Floats:
        """They say which chunks a task depends on, so even lazy ones must be computed now."""
        self.matrices[warp] = to_source(warp, self._value(warp.operands[1]))
        return self.matrices[warp]

    def _is_in_memory(self, step: Step) -> bool:
        return all(x in self.in_memory for x in in_order([step]) if type(x) is Input)

    def _value(self, step: Step) -> NDArray[Any]:
        if step in self.in_memory:
            return np.asarray(self.in_memory[step])
        if not self._is_in_memory(step):
            return np.asarray(self._deferred(step).compute())
        inputs = {Input((0,), step.dtype, ()): np.empty(0, step.dtype)}  # a call needs an array, though it be unused
        inputs |= {x: self.in_memory[x] for x in self.recipe.inputs if x in self.in_memory}
        return np.asarray(dispatch.run(dumps(Recipe(self.recipe.name, (*inputs,), (step,)))[0], [*inputs.values()]))
