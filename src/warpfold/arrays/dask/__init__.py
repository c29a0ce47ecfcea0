"""Dask arrays. A call becomes a layer of tasks, each of which runs the recipe cut down to one chunk of the result.

`chunking` chooses the result's chunks, `cutting` pulls each back through the steps to the input cells that it reads,
`layer` makes tasks of that, and `task` is what a worker runs.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from warpfold.arrays.dask.evaluation import Evaluation
from warpfold.arrays.library import Array, Library, Plan, library_of
from warpfold.program.dtypes import DType
from warpfold.program.recipe import Recipe
from warpfold.program.steps import Shape


class Dask(Library):
    precedence = 100  # one lazy array makes the whole call lazy

    def signature(self, x: Array) -> Hashable:
        return self, x.shape, x.dtype, x._meta.__class__

    def shape_and_dtype(self, x: Array) -> tuple[Shape, DType]:
        if any(map(math.isnan, x.shape)):
            raise ValueError(f"the Dask array of shape {x.shape} has unknown chunk sizes; call compute_chunk_sizes()")
        if (library := library_of(x._meta)) is None:
            raise TypeError(f"a Dask array's chunks must be NumPy or CuPy arrays, not {type(x._meta).__name__}")
        return tuple(map(int, x.shape)), library.shape_and_dtype(x._meta)[1]

    def intercept(self, recipe: Recipe, arrays: Sequence[Array], out: Array | None) -> Plan:
        if out is not None:
            raise TypeError("out= cannot be used with Dask arrays, which are lazy; pass the result to dask.array.store")
        return partial(_defer, recipe)


def _defer(recipe: Recipe, arrays: Sequence[Array], out: None) -> Any:
    results = Evaluation(recipe, arrays).results()
    return results if recipe.is_tuple else results[0]


LIBRARY = Dask()
