"""`rearrange`: the call and its arguments. `patterns` reads the pattern."""

from __future__ import annotations

from typing import Any, SupportsIndex

from warpfold.arrays.dispatch import call
from warpfold.ops import arguments as read
from warpfold.ops.arguments import ArrayT, operation
from warpfold.program.steps import Step

MAX_PATTERN = 4096  # characters


def rearrange(x: ArrayT, pattern: str, /, *, out: ArrayT | None = None, **lengths: SupportsIndex) -> ArrayT:
    """`einops.rearrange` as a new contiguous array, in one pass. `lengths` gives the sizes of axes that are split.

    >>> wf.rearrange(np.arange(6), "(rows columns) -> columns rows", rows=2)
    array([[0, 3],
           [1, 4],
           [2, 5]])
    """
    return call(_rearrange, (x,), (pattern, lengths), out)  # type: ignore[no-any-return]


@operation
def _rearrange(x: Step, pattern: Any, lengths: dict[str, Any]) -> Step:
    from warpfold.ops.patterns import rearranged  # einops would add a twentieth to importing warpfold

    if not isinstance(pattern, str):
        raise TypeError(f"pattern must be a string such as 'h w c -> c h w', not {read.show(pattern)}")
    if len(pattern) > MAX_PATTERN or pattern.count("->") != 1:
        raise ValueError(f"pattern must have one '->' and at most {MAX_PATTERN} characters, not {read.show(pattern)}")
    return rearranged(x, pattern, {name: read.integer(n, f"length {name}", 0) for name, n in lengths.items()})
