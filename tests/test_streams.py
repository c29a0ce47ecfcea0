"""GPU calls are ordered on the caller's stream, never wait for it, and can be captured in CUDA graphs."""

import concurrent.futures

import numpy as np
import pytest

import warpfold as wf
from tests import generate
from tests.backends import GPU
from tests.compare import assert_same, assert_warped
from tests.samples import ONE_OF_EACH, each_operation

BUSY_CYCLES = 200_000_000  # About a tenth of a second: a launch on another stream would run long before it ends.


@pytest.mark.backends("torch-cuda")
class TestPyTorch:
    @each_operation
    def test_side_stream(self, backend, rng, sample):
        cuda, values = backend.torch.cuda, sample.input(rng)
        x, new = backend.to_library(sample.input(rng)), backend.to_library(values)
        sample.call(x)  # Compiling would outlast the delay.
        cuda.synchronize()
        with cuda.stream(cuda.Stream()):
            cuda._sleep(BUSY_CYCLES)
            x.copy_(new)
            assert_same(backend.to_numpy(sample.call(x)), sample.expected(values))

    @each_operation
    def test_graph_replay_sees_new_input(self, backend, rng, sample):
        # A capture also fails if the call waits for the GPU or launches on another stream.
        x = backend.to_library(sample.input(rng))
        graph = backend.torch.cuda.CUDAGraph()
        with backend.torch.cuda.graph(graph):
            result = sample.call(x)
        for _ in range(2):
            values = sample.input(rng)
            x.copy_(backend.to_library(values))
            graph.replay()
            assert_same(backend.to_numpy(result), sample.expected(values))

    def test_graph_replay_sees_new_matrices(self, backend, rng):
        values = generate.numbers(rng, (3, 2, 20, 30), "float32")
        x, matrices = backend.to_library(values), backend.to_library(np.tile(np.eye(2, 3), (3, 1, 1)))
        graph = backend.torch.cuda.CUDAGraph()
        with backend.torch.cuda.graph(graph):
            result = wf.warp_affine(x, matrices)
        new = wf.affine_matrix((20, 30), angle=[10, 50, 200])
        matrices.copy_(backend.to_library(new))
        graph.replay()
        assert_warped(backend.to_numpy(result), values, new)

    @pytest.mark.parametrize("count", [1, 300])
    def test_host_matrices_are_read_before_the_call_returns(self, backend, rng, count):
        values = generate.numbers(rng, (count, 1, 6, 7), "float32")
        x, matrices = backend.to_library(values), wf.affine_matrix((6, 7), angle=rng.uniform(0, 360, count))
        reused = matrices.copy()
        wf.warp_affine(x, reused)
        backend.torch.cuda._sleep(BUSY_CYCLES)
        result = wf.warp_affine(x, reused)
        reused[...] = np.eye(2, 3)
        wf.warp_affine(x, reused)
        assert_warped(backend.to_numpy(result), values, matrices)


@pytest.mark.backends("cupy")
@each_operation
class TestCuPy:
    def test_side_stream(self, backend, rng, sample):
        cupy, values = backend.cupy, sample.input(rng)
        x, new = backend.to_library(sample.input(rng)), backend.to_library(values)
        scratch = cupy.empty(2**28, "uint8")
        sample.call(x)
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=True) as stream:
            for _ in range(500):  # Keeps the stream busy.
                scratch.data.memset_async(0, scratch.nbytes, stream)
            x.data.copy_from_device_async(new.data, x.nbytes, stream)
            assert_same(backend.to_numpy(sample.call(x)), sample.expected(values))

    def test_graph_replay_sees_new_input(self, backend, rng, sample):
        x, values = backend.to_library(sample.input(rng)), sample.input(rng)
        out = sample.call(x)
        backend.cupy.cuda.Device().synchronize()
        with backend.cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            sample.call(x, out=out)
            graph = stream.end_capture()
            x.set(values, stream)
            graph.launch(stream)
            assert_same(backend.to_numpy(out), sample.expected(values))


@pytest.mark.backends(*GPU)
def test_a_new_thread_has_no_current_context(backend, rng):
    sample = ONE_OF_EACH["permute"]
    values = sample.input(rng)
    x, out = backend.to_library(values), backend.to_library(np.zeros(sample.expected(values).shape, values.dtype))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(sample.call, x, out=out).result()  # With out=, the array library does nothing in that thread.
    assert_same(backend.to_numpy(out), sample.expected(values))
