"""The factory for warp_affine, on a batch of images or volumes with a channel axis."""

import importlib

import cv2
import numpy as np
import torch.nn.functional as F

import warpfold as wf
from benchmarks.workload import Peer, Workload

OPENCV_INTERPOLATION = {"nearest": cv2.INTER_NEAREST, "linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC}
OPENCV_BORDER = {"constant": cv2.BORDER_CONSTANT, "edge": cv2.BORDER_REPLICATE, "symmetric": cv2.BORDER_REFLECT}
TORCH_INTERPOLATION = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
TORCH_BORDER = {"constant": "zeros", "edge": "border", "symmetric": "reflection"}
JAX_BORDER = {"constant": "constant", "edge": "nearest", "symmetric": "reflect"}
SCIPY_BORDER = JAX_BORDER | {"constant": "grid-constant"}


def warp(x, size=None, angle=(6, 30), zoom=1, shift=0, interpolation="linear", border="constant", channels_last=False):
    """One matrix an image: a turn within `angle` degrees either way, `zoom` ± 10%, and a `shift` in output sides."""
    source = x.shape[1:-1] if channels_last else x.shape[2:]
    size = size or source
    forward = _matrices(x.shape[0], source, size, angle, zoom, shift)
    backward = np.linalg.inv(forward)
    real = "float64" if x.dtype == "float64" else "float32"
    spelling = Warp(x.dtype, real, size, interpolation, border, channels_last)

    def peer(library, function, matrices):
        # Each peer is handed its matrices in the form that it wants, free of charge.
        return Peer(library, function, (matrices[:, :-1].astype(real),))

    theta = np.linalg.inv(_from_unit_cube(source)) @ backward @ _from_unit_cube(size)
    order = [*reversed(range(len(size))), len(size)]
    by_axis = backward[:, order][:, :, order]  # acts on array indices, not on (x, y)
    peers = {name: peer(name, spelling.grid_sample, theta) for name in ("PyTorch", "torch.compile")}
    if len(size) == 2 and x.dtype != "float16":
        peers["OpenCV"] = peer("NumPy", spelling.opencv, forward)
    if interpolation != "cubic":  # their cubic is a B-spline, a different filter
        peers["jax.jit"] = peer("jax.jit", spelling.map_coordinates, by_axis)
        if (len(size) == 3 or interpolation == "nearest") and x.dtype != "float16":  # elsewhere they are far behind
            peers["SciPy"] = peer("NumPy", spelling.ndimage, by_axis)
            peers["CuPy"] = peer("CuPy", spelling.ndimage, by_axis)

    options = {"size": size, "interpolation": interpolation, "border": border, "channels_last": channels_last}
    # OpenCV may round coordinates to 1/32 pixel, and near a tie "nearest" may go either way. The input is noise, so
    # a wrong result is off by far more than this.
    slack = {"outliers": 0.01} if interpolation == "nearest" else {"tolerance": 0.05}
    return Workload(x, wf.warp_affine, options, peers, (forward[:, :-1].astype(real),), **slack)


def _matrices(count, source, size, angle, zoom, shift):
    """Square source-to-destination matrices about the centre. A volume turns about two axes."""
    rng, rank = np.random.default_rng(0), len(size)
    matrices = np.tile(np.eye(rank + 1), (count, 1, 1))
    for axis in range(rank - 1):
        radians = np.radians(rng.uniform(*angle, count)) * rng.choice([-1, 1], count)
        cos, sin = np.cos(radians), np.sin(radians)
        turn = np.moveaxis(np.array([[cos, sin], [-sin, cos]]), -1, 0)
        matrices[:, axis : axis + 2] = turn @ matrices[:, axis : axis + 2]
    matrices[:, :rank] *= zoom * rng.uniform(0.9, 1.1, (count, 1, 1))
    centre, target = ((np.array(shape[::-1]) - 1) / 2 for shape in (source, size))
    matrices[:, :rank, rank] = target + shift * np.array(size[::-1]) - matrices[:, :rank, :rank] @ centre
    return matrices


def _from_unit_cube(shape):
    """Maps `affine_grid`'s coordinates, which span -1 to 1, to pixels."""
    sides = np.array(shape[::-1])
    matrix = np.diag([*sides / 2, 1])
    matrix[:-1, -1] = (sides - 1) / 2
    return matrix


class Warp:
    """One warp in each peer's spelling. Those that blend only floats do so in the dtype `real`."""

    def __init__(self, dtype, real, size, interpolation, border, channels_last):
        self.dtype, self.real, self.size = dtype, real, size
        self.interpolation, self.border, self.channels_last = interpolation, border, channels_last
        self.order = int(interpolation == "linear")
        self.range = (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) if np.dtype(dtype).kind in "iu" else None

    def grid_sample(self, lib, x, theta):
        x = x.movedim(-1, 1) if self.channels_last else x
        grid = F.affine_grid(theta, (*x.shape[:2], *self.size), align_corners=False)
        mode, border = TORCH_INTERPOLATION[self.interpolation], TORCH_BORDER[self.border]
        y = F.grid_sample(x.to(theta.dtype), grid, mode, border, align_corners=False)
        return self._narrow(lib, y.movedim(1, -1) if self.channels_last else y)

    def opencv(self, lib, x, matrices):
        out = self._empty(lib, x)
        flags, border = OPENCV_INTERPOLATION[self.interpolation], OPENCV_BORDER[self.border]
        for image, matrix, result in zip(x, matrices, out):
            for source, target in [(image, result)] if self.channels_last else zip(image, result):
                cv2.warpAffine(source, matrix, self.size[::-1], target, flags, border)
        return out

    def ndimage(self, lib, x, matrices):
        ndimage = importlib.import_module("scipy.ndimage" if lib.module == "numpy" else "cupyx.scipy.ndimage")
        out = self._empty(lib, x)
        options = {"output_shape": self.size, "order": self.order, "mode": SCIPY_BORDER[self.border]}
        planar = [lib.xp.moveaxis(array, -1, 1) if self.channels_last else array for array in (x, out)]
        for image, result, matrix in zip(*planar, matrices):
            for source, target in zip(image, result):
                ndimage.affine_transform(source, matrix, output=target, **options)
        return out

    def map_coordinates(self, lib, x, matrices):
        jax, axis = lib.jax, -1 if self.channels_last else 0

        def plane(source, matrix):
            grid = lib.xp.indices(self.size, self.real)
            coordinates = [sum(a * index for a, index in zip(row, grid)) + row[-1] for row in matrix]
            return jax.scipy.ndimage.map_coordinates(source, coordinates, self.order, JAX_BORDER[self.border])

        return self._narrow(lib, jax.vmap(jax.vmap(plane, (axis, None), axis))(x.astype(self.real), matrices))

    def _empty(self, lib, x):
        shape = (len(x), *self.size, x.shape[-1]) if self.channels_last else (*x.shape[:2], *self.size)
        return lib.xp.empty(shape, x.dtype)

    def _narrow(self, lib, y):
        if self.range and self.interpolation != "nearest":
            y = y.round().clip(*self.range) if self.interpolation == "cubic" else y.round()
        return lib.cast(y, self.dtype)
