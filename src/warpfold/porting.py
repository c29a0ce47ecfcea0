"""Conversions from other libraries' conventions. The matrices that they return are for `inverse=True`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from warpfold.errors import blame
from warpfold.fusion.fuse import fuse
from warpfold.ops import arguments as read
from warpfold.ops.arguments import ArrayT, Integers, show
from warpfold.ops.patches import unfold
from warpfold.ops.windows import geometry

__all__ = ["extract_patches", "from_affine_grid", "from_nibabel", "from_scipy"]


def from_affine_grid(
    theta: Any, size: Integers, out_size: Integers | None = None, *, align_corners: bool = False
) -> Any:
    """The matrices in pixels for PyTorch's `theta`, (..., 2, 3) or (..., 3, 4), which works from −1 to 1.

    `size` and `out_size` are the spatial shapes of the input and the grid. A tensor gives a tensor, with gradients.

    >>> from warpfold.porting import from_affine_grid
    >>> from_affine_grid([[1, 0, 0.5], [0, 1, 0]], (4, 8))
    array([[1., 0., 2.],
           [0., 1., 0.]])
    """
    is_tensor = hasattr(theta, "new_tensor")
    theta = theta.double() if is_tensor else np.asarray(theta, np.float64)
    with blame("from_affine_grid"):
        if theta.shape[-2:] not in ((2, 3), (3, 4)):
            raise ValueError(f"theta must be (..., 2, 3) or (..., 3, 4), not {tuple(theta.shape)}")
        rank = theta.shape[-2]
        source = np.array(read.per_axis(size, "size", rank, 1)[::-1])
        grid = source if out_size is None else np.array(read.per_axis(out_size, "out_size", rank, 1)[::-1])
        inset = int(read.flag(align_corners, "align_corners"))
    normalise, to_pixels, centre = np.eye(rank + 1), (source[:, None] - inset) / 2, np.zeros((rank, rank + 1))
    steps = 2 / np.maximum(grid - inset, 1)
    normalise[:rank] = np.column_stack([np.diag(steps), steps * (1 - grid) / 2])
    centre[:, rank] = (source - 1) / 2
    convert = theta.new_tensor if is_tensor else np.asarray
    return theta @ convert(normalise) * convert(to_pixels) + convert(centre)


def from_scipy(matrix: ArrayLike, offset: ArrayLike = 0) -> NDArray[np.float64]:
    """The matrix for these arguments of `scipy.ndimage.affine_transform`, which counts axes in array order.

    As there, `matrix` is a diagonal, (d, d), (d, d + 1) or homogeneous, and the last two override `offset`. A 3×3
    matrix is taken to be for a volume; for an image, pass its first two rows.

    >>> from warpfold.porting import from_scipy
    >>> from_scipy([2, 3], offset=(10, 20))
    array([[ 3.,  0., 20.],
           [ 0.,  2., 10.]])
    """
    given = np.asarray(matrix, np.float64)
    rows = np.diag(given) if given.ndim == 1 else given
    with blame("from_scipy"):
        if rows.shape in ((2, 2), (3, 3)):
            if np.shape(offset) not in ((), (len(rows),)):
                raise ValueError(f"offset must be one number or {len(rows)}, not {show(offset)}")
            rows = np.column_stack([rows, np.broadcast_to(offset, len(rows))])
        elif given.shape not in ((2, 3), (3, 4), (4, 4)):
            raise ValueError(f"matrix must be for two or three axes, not of shape {given.shape}")
        elif len(rows) == 4 and not np.allclose(rows[3], (0, 0, 0, 1)):
            raise ValueError(f"the last row of a 4×4 matrix must be (0, 0, 0, 1), not {rows[3].tolist()}")
    axes = list(range(rows.shape[1] - 1))[::-1]
    return rows[axes][:, [*axes, -1]]


def from_nibabel(source_affine: ArrayLike, target_affine: ArrayLike) -> NDArray[np.float64]:
    """The matrix that resamples a volume onto another's voxels, given the 4×4 voxel-to-world `affine` of each.

    >>> from warpfold.porting import from_nibabel
    >>> from_nibabel(np.diag([1, 1, 4, 1]), np.eye(4))
    array([[0.25, 0.  , 0.  , 0.  ],
           [0.  , 1.  , 0.  , 0.  ],
           [0.  , 0.  , 1.  , 0.  ]])
    """
    source, target = np.asarray(source_affine, np.float64), np.asarray(target_affine, np.float64)
    with blame("from_nibabel"):
        if source.shape != (4, 4) or target.shape != (4, 4):
            raise ValueError(f"both affines must be 4×4, not {source.shape} and {target.shape}")
        return from_scipy(np.linalg.solve(source, target))


def extract_patches(
    images: ArrayT, sizes: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str
) -> ArrayT:
    """`tf.image.extract_patches`: (N, H, W, C) to (N, rows, columns, K·C). Each list is [1, height, width, 1].

    >>> from warpfold.porting import extract_patches
    >>> extract_patches(np.zeros((1, 10, 10, 3)), [1, 3, 3, 1], [1, 5, 5, 1], [1, 1, 1, 1], "VALID").shape
    (1, 2, 2, 27)
    """
    with blame("extract_patches"):
        spatial = _spatial(sizes, "sizes"), _spatial(strides, "strides"), _spatial(rates, "rates")
        padding = read.choice(padding, "padding", ("VALID", "SAME")).lower()
    return _patch_grid(images, *spatial, padding)  # type: ignore[no-any-return]


@fuse
def _patch_grid(images: Any, kernel: tuple[int, ...], stride: Any, dilation: Any, padding: str) -> Any:
    if images.ndim != 4:
        raise ValueError(f"extract_patches: images must be (N, H, W, C), not of shape {images.shape}")
    cols = unfold(images, kernel, stride=stride, dilation=dilation, padding=padding, channels_last=True)
    positions = geometry(images.shape[1:3], kernel, stride, padding, dilation).positions
    return cols.reshape(len(images), *positions, cols.shape[2])


def _spatial(value: Any, name: str) -> tuple[int, ...]:
    entries = read.integers(value, name, 1)
    if len(entries) != 4 or entries[::3] != (1, 1):
        raise ValueError(f"{name} must be [1, height, width, 1], not {show(value)}")
    return entries[1:3]
