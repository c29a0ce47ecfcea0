"""Drop-ins for PyTorch's `unfold` and `fold`. Importing this also registers the operator that exported graphs hold."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import warpfold.arrays.torch  # noqa: F401
from warpfold.ops import patches

__all__ = ["Fold", "Unfold", "fold", "unfold"]
Pair = int | Sequence[int]


def unfold(input: Tensor, kernel_size: Pair, dilation: Pair = 1, padding: Pair = 0, stride: Pair = 1) -> Tensor:
    """`torch.nn.functional.unfold`: (N, C, H, W) to (N, C·K, L), or the same without N."""
    if input.ndim not in (3, 4):
        raise ValueError(f"unfold: input must have shape (N, C, H, W) or (C, H, W), not {tuple(input.shape)}")
    kernel_size = _pair(kernel_size, "unfold: kernel_size")
    return patches.unfold(input, kernel_size, stride=stride, padding=padding, dilation=dilation, channels_last=False)


def fold(
    input: Tensor, output_size: Pair, kernel_size: Pair, dilation: Pair = 1, padding: Pair = 0, stride: Pair = 1
) -> Tensor:
    """`torch.nn.functional.fold`: (N, C·K, L) to (N, C, H, W), or the same without N."""
    if input.ndim not in (2, 3):
        raise ValueError(f"fold: input must have shape (N, C·K, L) or (C·K, L), not {tuple(input.shape)}")
    if input.dtype == torch.bool:  # PyTorch adds these with "or"
        return fold(input.int(), output_size, kernel_size, dilation, padding, stride).bool()
    size = _pair(output_size, "fold: output_size")
    return patches.fold(input, size, kernel_size, stride=stride, padding=padding, dilation=dilation)


class Unfold(torch.nn.Unfold):
    """`torch.nn.Unfold`."""

    def forward(self, input: Tensor) -> Tensor:
        return unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(torch.nn.Fold):
    """`torch.nn.Fold`."""

    def forward(self, input: Tensor) -> Tensor:
        return fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)


def _pair(value: Any, name: str) -> tuple[Any, ...]:
    pair = tuple(value) if hasattr(value, "__iter__") else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} must be one integer or two, not {value}")
    return pair
