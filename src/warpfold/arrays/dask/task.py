"""What a worker runs: gather the inputs from chunks, then run a recipe on them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from warpfold.arrays import dispatch
from warpfold.arrays.dask.boxes import Box, shape_of, slices
from warpfold.arrays.library import Array
from warpfold.program.dtypes import DType
from warpfold.program.steps import Shape


class Gather(NamedTuple):
    """How an input is put together. Cells that no chunk supplies are zeros that nothing reads."""

    shape: Shape
    dtype: DType
    copies: tuple[tuple[Box, Box], ...]  # for each chunk: where its cells go, and which they are

    def from_chunks(self, chunks: Iterator[Array], like: Array) -> Array:
        parts = [self._part(next(chunks), cells) for _, cells in self.copies]
        is_full = sum([part.size for part in parts]) == math.prod(self.shape)
        if is_full and len(parts) == 1:
            return parts[0]
        result = (np.empty_like if is_full else np.zeros_like)(like, self.dtype, shape=self.shape, order="C")
        for (place, _), part in zip(self.copies, parts):
            result[slices(place)] = part
        return result

    def _part(self, chunk: Array, cells: Box) -> Array:
        part = chunk[(*slices(cells), ...)]
        if (part.shape, part.dtype.newbyteorder("=")) != (shape_of(cells), self.dtype.newbyteorder("=")):
            raise ValueError(
                f"a chunk of dtype {chunk.dtype} and shape {chunk.shape} is not what its Dask array of {self.dtype} "
                "declares; give the right dtype and chunks to the call that made it"
            )
        return part.astype(self.dtype, copy=False)  # NumPy's scalars and concatenation lose the byte order


class Kernels(NamedTuple):
    """The function of a task, whose arguments are the chunks of each gather in turn."""

    text: str | None  # None if the one gather is the result
    like: Array  # the recipe's first input, which says where the result goes even if no chunk is read
    gathers: tuple[Gather, ...]

    def __call__(self, *chunks: Array) -> Array:
        remaining = iter(chunks)
        inputs = [gather.from_chunks(remaining, self.like) for gather in self.gathers]
        return inputs[0] if self.text is None else dispatch.run(self.text, [self.like, *inputs])
