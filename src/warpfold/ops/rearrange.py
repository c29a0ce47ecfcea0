"""`rearrange`: einops reads the pattern, and its reshapes and permutation become steps."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, SupportsIndex

from einops import EinopsError, array_api

from warpfold.arrays.dispatch import call
from warpfold.ops import arguments as read
from warpfold.ops.arguments import ArrayT, operation
from warpfold.program import build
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


class _Recorder:
    """Just enough of an array and its namespace for einops."""

    def __init__(self, step: Step) -> None:
        self.step, self.shape, self.ndim = step, step.shape, len(step.shape)

    def __array_namespace__(self) -> type[_Recorder]:
        return _Recorder

    def reshape(self, shape: Sequence[int]) -> _Recorder:
        return _Recorder(build.reshape(self.step, shape))

    def permute_dims(self, axes: Sequence[int]) -> _Recorder:
        return _Recorder(build.permute(self.step, axes))


@operation
def _rearrange(x: Step, pattern: Any, lengths: dict[str, Any]) -> Step:
    if not isinstance(pattern, str):
        raise TypeError(f"pattern must be a string such as 'h w c -> c h w', not {read.show(pattern)}")
    if len(pattern) > MAX_PATTERN or pattern.count("->") != 1:
        raise ValueError(f"pattern must have one '->' and at most {MAX_PATTERN} characters, not {read.show(pattern)}")
    sizes = {name: read.integer(length, f"length {name}", 0) for name, length in lengths.items()}
    try:
        return array_api.rearrange(_Recorder(x), _renamed(pattern), **{_renamed(k): n for k, n in sizes.items()}).step
    except (EinopsError, ZeroDivisionError) as error:
        raise ValueError(
            f"pattern {pattern!r} with lengths {sizes} does not fit: {str(error).splitlines()[-1].strip()}"
        ) from None


def _renamed(text: str) -> str:
    """Without the axis names that einops uses for its own parameters."""
    return re.sub(r"\b(tensor|pattern|reduction)\b", r"\1_axis", text)
