"""einops reads a pattern, and its reshapes and permutation become steps."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import einops
from einops._backends import AbstractBackend

from warpfold.program import build
from warpfold.program.steps import Step


def rearranged(x: Step, pattern: str, lengths: Mapping[str, int]) -> Step:
    try:
        return einops.rearrange(x, _renamed(pattern), **{_renamed(k): n for k, n in lengths.items()})
    except (einops.EinopsError, ZeroDivisionError) as error:
        raise ValueError(
            f"pattern {pattern!r} with lengths {lengths} does not fit: {str(error).splitlines()[-1].strip()}"
        ) from None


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


def _renamed(text: str) -> str:
    """Without the axis names that einops uses for its own parameters."""
    return re.sub(r"\b(tensor|pattern|reduction)\b", r"\1_axis", text)
