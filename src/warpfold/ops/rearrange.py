"""`rearrange`: einops reads the pattern, and its reshapes and permutation become steps."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, SupportsIndex

import einops
from einops._backends import AbstractBackend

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


class _Steps(AbstractBackend):
    """Lets einops, which finds this class by itself, take a step for an array."""

    framework_name = "warpfold"

    def is_appropriate_type(self, tensor: Any) -> bool:
        return isinstance(tensor, Step)

    def reshape(self, x: Step, shape: Sequence[int]) -> Step:
        if math.prod(shape) != math.prod(x.shape):  # einops does not check symbolic sizes
            raise einops.EinopsError(f"cannot regroup {x.shape} as {tuple(shape)}")
        return build.reshape(x, shape)

    def transpose(self, x: Step, axes: Sequence[int]) -> Step:
        return build.permute(x, axes)


@operation
def _rearrange(x: Step, pattern: Any, lengths: dict[str, Any]) -> Step:
    if not isinstance(pattern, str):
        raise TypeError(f"pattern must be a string such as 'h w c -> c h w', not {read.show(pattern)}")
    if len(pattern) > MAX_PATTERN or pattern.count("->") != 1:
        raise ValueError(f"pattern must have one '->' and at most {MAX_PATTERN} characters, not {read.show(pattern)}")
    sizes = {name: read.integer(length, f"length {name}", 0) for name, length in lengths.items()}
    try:
        return einops.rearrange(x, _renamed(pattern), **{_renamed(k): n for k, n in sizes.items()})
    except (einops.EinopsError, ZeroDivisionError) as error:
        raise ValueError(
            f"pattern {pattern!r} with lengths {sizes} does not fit: {str(error).splitlines()[-1].strip()}"
        ) from None


def _renamed(text: str) -> str:
    """Without the axis names that einops uses for its own parameters."""
    return re.sub(r"\b(tensor|pattern|reduction)\b", r"\1_axis", text)
