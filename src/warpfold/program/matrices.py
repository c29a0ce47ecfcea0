"""Affine matrices: the algebra that the host and the kernels share, and the check of those in host memory."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = Sequence[Sequence[Any]]  # of floats, arrays or generated values
_OTHERS = (1, 2), (2, 0), (0, 1)  # than each of three rows or columns
_TAME = 1 << 17  # up to which a determinant of integers is exact in floats too
_COMPLAINTS = (
    "is not finite",
    "is not affine: the last row of a square matrix must be (0, ..., 0, 1)",
    "is singular: it must have an inverse, unless inverse=True says that it already maps destination to source",
)


def determinant(matrix: Matrix) -> Any:
    """Of a 2-D or 3-D affine matrix."""
    if len(matrix[0]) == 3:
        return matrix[0][0] * matrix[1][1] - matrix[0][1] * matrix[1][0]
    a, b, c = [_minor(matrix, rows, (1, 2)) * matrix[k][0] for k, rows in enumerate(_OTHERS)]
    return a + b + c


def adjugate(matrix: Matrix) -> tuple[Matrix, Any]:
    """The inverse of a 2×3 or 3×4 affine matrix times its determinant, and that determinant."""
    if len(matrix) == 2:
        (a, b, x), (c, d, y) = matrix
        return [[d, -b, b * y - d * x], [-c, a, c * x - a * y]], determinant(matrix)
    linear = [[_minor(matrix, rows, columns) for rows in _OTHERS] for columns in _OTHERS]
    rows = [[*row, -(row[0] * matrix[0][3] + row[1] * matrix[1][3] + row[2] * matrix[2][3])] for row in linear]
    return rows, determinant(matrix)


def is_plainly_usable(given: list[Any], invert: bool) -> bool:
    """Whether `check` is sure to pass these nested lists."""
    if type(given[0][0]) is not list:
        return sum(starmap(math.hypot, given)) < _TAME and True not in _faults(given, invert)
    for each in given:  # noqa: SIM110  # `all` would take half as long again
        if not is_plainly_usable(each, invert):
            return False
    return True


def are_upright(given: NDArray[Any]) -> bool:
    """Whether a stack is of 2-D matrices that only scale and shift. Most that are not are found out at once."""
    if given.shape[-1] != 3 or not given.size or given.item(1):
        return False
    return not (np.count_nonzero(given[..., 0, 1]) or np.count_nonzero(given[..., 1, 0]))


def check(given: NDArray[Any], invert: bool) -> None:
    """Refuse the first matrix of a stack that a warp cannot use."""
    shape = given.shape
    stack = given.astype(float, copy=False).reshape(-1, shape[-2], shape[-1])
    with np.errstate(all="ignore"):
        faults = ~np.isfinite(stack), *_faults(stack.transpose(1, 2, 0), invert)
    for wrong, complaint in zip(faults, _COMPLAINTS):
        if np.count_nonzero(wrong):
            index = tuple(map(int, np.unravel_index(np.nonzero(wrong)[0][0], shape[:-2])))
            raise ValueError(f"warp_affine: matrix{list(index) if index else ''} = {given[index].tolist()} {complaint}")


def _faults(matrix: Any, invert: bool) -> tuple[Any, Any]:
    """Whether a matrix, or each of an array of them, is projective; and whether it is singular."""
    rank, is_projective = len(matrix[0]) - 1, False
    if len(matrix) > rank:
        for k, entry in enumerate(matrix[rank]):
            is_projective |= abs(entry - (k == rank)) > 1e-6
    return is_projective, invert and abs(determinant(matrix)) < sys.float_info.min


def _minor(matrix: Matrix, rows: tuple[int, int], columns: tuple[int, int]) -> Any:
    upper, lower, (left, right) = matrix[rows[0]], matrix[rows[1]], columns
    return upper[left] * lower[right] - upper[right] * lower[left]
