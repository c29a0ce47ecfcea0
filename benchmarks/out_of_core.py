"""Rotates a Zarr volume that is several times the workers' memory, with warpfold and with dask-image."""

import argparse
import math
import sys
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from dask.utils import format_bytes, parse_bytes
from dask_image.ndinterp import affine_transform
from distributed import Client, LocalCluster, progress

import warpfold as wf

TARGET = 2  # times dask-image's speed


def rotation(side, degrees):
    """About the z axis, from destination to source."""
    matrix = np.eye(4)
    matrix[:2, [0, 1, 3]] = wf.affine_matrix((side, side), angle=degrees)
    return matrix


def with_warpfold(volume, matrix):
    return wf.warp_affine(volume, matrix, inverse=True, channels_last=False)


def with_dask_image(volume, matrix):
    linear, offset = matrix[2::-1, 2::-1], matrix[2::-1, 3]
    return affine_transform(volume, linear, offset, order=1, mode="grid-constant", output_chunks=volume.chunksize)


def clocks(client):
    """Seconds on the wall, and of CPU in all the cluster's processes. A busy machine disturbs the second less."""
    return np.array([time.perf_counter(), time.process_time() + sum(client.run(time.process_time).values())])


def store(client, label, make, path):
    """Both clocks' seconds, from building the graph to the last chunk's file."""
    print(label)
    start = clocks(client)
    volume = make()
    target = zarr.create_array(path, shape=volume.shape, chunks=volume.chunksize, dtype=volume.dtype, compressors=None)
    done = client.compute(da.store(volume, target, lock=False, compute=False))
    progress(done, notebook=False)
    client.gather(done)
    print()
    return clocks(client) - start


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.out_of_core", description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", type=parse_bytes, default="400MB", help="each worker's limit (default: 400MB)")
    parser.add_argument("--times", type=float, default=4, help="the volume's size over the workers' memory")
    parser.add_argument("--side", type=int, default=1024, help="of a slice")
    parser.add_argument("--chunks", type=int, nargs=3, default=(16, 256, 256))
    parser.add_argument("--angle", type=float, default=30)
    parser.add_argument("--folder", help="where three volumes may be written (default: the temporary folder)")
    args = parser.parse_args(argv)

    memory, chunks = args.workers * args.memory, tuple(args.chunks)
    slabs = math.ceil(args.times * memory / (4 * chunks[0] * args.side**2))
    noise = da.random.default_rng(0).random((slabs * chunks[0], args.side, args.side), np.float32, chunks=chunks)
    matrix = rotation(args.side, args.angle)
    print(f"float32 {noise.shape}: {format_bytes(noise.nbytes)}, {noise.nbytes / memory:.2f} times the workers' memory")

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        tempfile.TemporaryDirectory(dir=args.folder) as folder,
        LocalCluster(n_workers=args.workers, memory_limit=args.memory, local_directory=folder, **options) as cluster,
        Client(cluster) as client,
    ):
        source, ours, theirs = (Path(folder, f"{name}.zarr") for name in ("source", "warpfold", "dask-image"))
        store(client, "writing the volume", lambda: noise, source)
        seconds = store(client, "warpfold", lambda: with_warpfold(da.from_zarr(source), matrix), ours)
        client.restart()  # so that neither pays for the other's imports
        peer = store(client, "dask-image", lambda: with_dask_image(da.from_zarr(source), matrix), theirs)
        difference = abs(da.from_zarr(ours) - da.from_zarr(theirs)).max().compute()

    for clock, own, other in zip(("wall", "CPU"), seconds, peer):
        print(f"{clock}: warpfold {own:.1f} s, dask-image {other:.1f} s, {other / own:.1f}× (the target is {TARGET}×)")
    print(f"largest difference {difference:.1e}")
    return int(not difference < 1e-3)


if __name__ == "__main__":
    sys.exit(main())
