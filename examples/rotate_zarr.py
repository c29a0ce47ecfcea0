"""Rotates a Zarr volume of any size about its first axis, a few chunks at a time.

python examples/rotate_zarr.py SOURCE.zarr DESTINATION.zarr DEGREES
"""

import sys

import dask.array as da
from dask.diagnostics import ProgressBar

import warpfold as wf


def rotate(source, destination, degrees):
    volume = da.from_zarr(source)
    # Under a 2×3 matrix the first axis is the channels, so every slice turns alike.
    turned = wf.warp_affine(volume, wf.affine_matrix(volume.shape[1:], angle=degrees), channels_last=False)
    with ProgressBar():
        turned.to_zarr(destination)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    rotate(sys.argv[1], sys.argv[2], float(sys.argv[3]))
