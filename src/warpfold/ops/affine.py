"""`affine_matrix`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from warpfold.errors import blame
from warpfold.ops import arguments as read
from warpfold.ops.arguments import Integers, show

Floats = NDArray[np.float64]


def affine_matrix(
    size: Integers,
    out_size: Integers | None = None,
    *,
    angle: ArrayLike = 0,
    scale: ArrayLike = 1,
    shear: ArrayLike = 0,
    translate: ArrayLike = (0, 0),
) -> Floats:
    """The 2×3 matrix for `warp_affine` that puts the centre of `size` on that of `out_size`, both (height, width).

    It scales, shears (degrees; x += tan(shear)·y), rotates (degrees, counter-clockwise as displayed), then translates
    by (x, y). A tuple `scale` is (x, y). Arrays or lists of M angles, scales or shears, or of M pairs for `scale` and
    `translate`, give a stack of M matrices.

    >>> wf.affine_matrix((3, 3), angle=90)
    array([[ 0.,  1.,  0.],
           [-1.,  0.,  2.]])
    """
    with blame("affine_matrix"):
        source = _centre(size, "size")
        destination = source if out_size is None else _centre(out_size, "out_size")
        turn, slant = _numbers(angle, "angle", (), "(M,)"), _numbers(shear, "shear", (), "(M,)")
        is_pair = isinstance(scale, tuple) or np.ndim(scale) > 1
        zoom = _numbers(scale, "scale", (2,), "(M, 2)") if is_pair else _numbers(scale, "scale", (), "(M,)")[..., None]
        shift = _numbers(translate, "translate", (2,), "(M, 2)")
        counts = {"angle": turn.shape, "shear": slant.shape, "scale": zoom.shape[:-1], "translate": shift.shape[:-1]}
        if len(set(counts.values()) - {(), (1,)}) > 1:
            lengths = {name: n[0] for name, n in counts.items() if n}
            raise ValueError(f"stacks must be of one length, not {lengths}")
    cos, sin = _cos_and_sin(turn)
    tangent = np.tan(np.radians(slant))
    matrix = np.empty((*np.broadcast_shapes(*counts.values()), 2, 3))
    matrix[..., 0, 0], matrix[..., 0, 1] = cos, cos * tangent + sin
    matrix[..., 1, 0], matrix[..., 1, 1] = -sin, cos - sin * tangent
    matrix[..., :2] *= zoom[..., None, :]
    matrix[..., 2] = destination + shift - matrix[..., :2] @ source
    return matrix + 0.0  # no negative zeros


def _centre(size: Any, name: str) -> Floats:
    return (np.array(read.per_axis(size, name, 2, 0)[::-1], np.float64) - 1) / 2


def _numbers(value: Any, name: str, item: tuple[int, ...], stack: str) -> Floats:
    """One item of this shape, or a stack of them."""
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be real numbers, not {show(value)}")
    if item not in (numbers.shape, numbers.shape[1:]) or not np.isfinite(numbers).all():
        raise ValueError(
            f"{name} must be finite, and {'a pair' if item else 'a number'} or of shape {stack}, not {show(value)}"
        )
    return numbers.astype(np.float64)


def _cos_and_sin(degrees: Floats) -> tuple[Floats, Floats]:
    """Exact at multiples of 90."""
    radians = np.radians(degrees % 360)
    is_exact = degrees % 90 == 0
    cos, sin = (np.where(is_exact, np.round(value), value) for value in (np.cos(radians), np.sin(radians)))
    return cos, sin
