"""Tasks in worker processes on this machine, one of which dies."""

import os
import signal

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import warpfold as wf
from tests.compare import assert_same


def test_a_killed_worker_changes_nothing(rng, tmp_path):
    def die_once(chunk, block_id):
        if block_id == (2, 2) and not (tmp_path / "killed").exists():
            (tmp_path / "killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    def pipeline(x, between):
        turned = between(wf.warp_affine(x, wf.affine_matrix(x.shape, angle=25), border="reflect"))
        return wf.fold(wf.unfold(wf.roll(turned, 9, 0), (3, 3), stride=2), x.shape, (3, 3), stride=2)

    image = rng.random((96, 96), np.float32)
    lazy = pipeline(da.from_array(image, 32), lambda x: x.map_blocks(die_once, meta=x._meta))
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster, Client(cluster) as client:
        workers = client.run(os.getpid).values()
        result = client.compute(lazy).result(timeout=120)
    assert int((tmp_path / "killed").read_text()) in workers
    assert_same(result, pipeline(image, lambda x: x))
