"""What is absurd is refused under a cap on memory, and below the limits neither work nor memory runs away."""

import functools
import gc
import itertools
import os
import resource
import sys
from pathlib import Path

import numpy as np
import pytest

import warpfold as wf
from tests import backends, chains, generate, reference
from tests.compare import assert_close, assert_same
from tests.processes import in_new_process
from warpfold.jit import cache, targets
from warpfold.jit.function import Function

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
ROW, SQUARE, ENDLESS = np.ones(3), np.ones((4, 4)), range(10**12)


def repeated(count, step):
    return lambda ops, x: functools.reduce(lambda y, k: step(ops, y, k), range(count), x)


def far_slice(ops, x):
    """A few cells of a vast padded axis, whose index is then multiplied and divided."""
    return ops.pad(ops.permute(x).reshape(-1)[:: 2**17 + 2], 2**55)[2**55 - 4 :: 2**50]


ABSURD = [
    lambda: wf.pad(ROW, 10**12),
    lambda: wf.pad(ROW, 10**100),
    lambda: wf.pad(np.ones((1,) * 64), 1),
    lambda: wf.pad(ROW, ENDLESS),
    lambda: wf.pad(ROW, 1, fill=range(10**8)),
    lambda: wf.pad(ROW, 1, fill=np.broadcast_to(1, (10**4, 10**4))),
    lambda: wf.permute(ROW, ENDLESS),
    lambda: wf.roll(ROW, itertools.count(), 0),
    lambda: wf.flip(np.broadcast_to(ROW, (2**50, 3))),
    lambda: wf.unfold(SQUARE, (2**31, 2**31), padding=2**32),
    lambda: wf.unfold(ROW, 2, padding=ENDLESS),
    lambda: wf.fold(SQUARE, ENDLESS, 2),
    lambda: wf.fold(np.ones((1, 3)), (8,), 1, padding=2**40, stride=2**40, border="wrap"),
    lambda: wf.warp_affine(SQUARE, np.eye(2, 3), (2**28, 2**28)),
    lambda: wf.warp_affine(SQUARE, np.eye(2, 3), (1, 2**32)),
    lambda: wf.rearrange(ROW, "a -> a" + " 1" * 10**6),
    lambda: chains.fuse(repeated(10_001, lambda ops, x, k: ops.flip(x)))(ROW),
    lambda: chains.fuse(far_slice)(np.ones((3, 2**18))),
]


def megabytes(kind):
    pages = Path("/proc/self/statm").read_text().split()[["mapped", "resident"].index(kind)]
    return int(pages) * resource.getpagesize() / 2**20


def refuse_under_a_cap():
    before = megabytes("resident")
    resource.setrlimit(resource.RLIMIT_AS, (int(megabytes("mapped") + 2048) << 20,) * 2)
    for call in ABSURD:
        with pytest.raises((ValueError, MemoryError)):
            call()
        assert int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024 < before + 200
        print("refused")


@on_linux
def test_absurd_calls_are_refused_before_they_use_memory():
    assert in_new_process(refuse_under_a_cap) == ["refused"] * len(ABSURD)


def test_vast_padding_that_is_stepped_over(backend):
    x, far = np.arange(1, 9), 2**55
    assert backend(wf.unfold, x, 3, padding=far, dilation=far).tolist() == [[0] * 8, x.tolist(), [0] * 8]
    assert backend(wf.unfold, x, 1, padding=far + 3, stride=far + 1, border="wrap").tolist() == [[6, 7, 8]]
    assert backend(wf.fold, np.stack([x] * 3), (8,), 3, padding=far, dilation=far).tolist() == [x.tolist()]


def regroup(ops, x, k):
    """No two of these cancel, and each uses the index before it several times."""
    return ops.permute(x.reshape([(6, 35, 11), (15, 14, 11), (7, 10, 33)][k % 3]))


LONG_CHAINS = {
    "rolls": repeated(210, lambda ops, x, k: ops.roll(x, k, 0)),
    "regroupings": repeated(70, regroup),
    "regroupings-twice": lambda ops, x: repeated(30, regroup)(ops, x) + repeated(30, regroup)(ops, x),
    "sums": repeated(2000, lambda ops, x, k: x + 1),
    "doublings": repeated(100, lambda ops, x, k: (x + x) / 2),  # As a tree, it has 2**100 leaves.
}


@pytest.mark.parametrize("name", LONG_CHAINS)
def test_long_chains(backend, rng, name):
    x = generate.whole_numbers(rng, (30, 77), "float64")
    assert_same(backend(chains.fuse(LONG_CHAINS[name]), x), np.asarray(LONG_CHAINS[name](reference, x)))


@pytest.mark.backends("numpy")
def test_a_fold_s_edge_costs_only_the_cells_on_it(backend):
    """Were every cell to try the whole halo, this would be 10¹³ additions and never end."""
    result = backend(wf.fold, np.ones((1, 3000**2), "int32"), (1000, 1000), 1, padding=1000, border="edge")
    counts = np.array([1001, *[1] * 998, 1001], "int32")
    assert_close(result[0], np.outer(counts, counts))


def print_growth_over_compiles():
    def after(keys):
        for key in keys:
            cache.machine_code(key, targets.host(), lambda *place: Function(*place, []).finish())
        gc.collect()
        return megabytes("resident")

    before = after(range(20))
    print(after(range(20, 120)) - before)


@on_linux
def test_compiles_leak_no_memory():
    assert float(*in_new_process(print_growth_over_compiles, WARPFOLD_CACHE_DIR="/dev/null")) < 3


def call_with_many_shapes(count):
    """Prints the resident megabytes after each tenth of the shapes."""
    rng, memory, matrix = np.random.default_rng(0), np.zeros(1 << 21, "uint8"), np.eye(2, 3)
    calls = [
        lambda x: wf.permute(x, (2, 0, 1)),
        lambda x: wf.permute(x, (1, 0, 2)),
        lambda x: wf.roll(x, (5, 7), (0, 1)),
        lambda x: wf.pad(x, ((1, 1), (2, 2), (0, 0)), border="reflect"),
        lambda x: wf.unfold(x, (3, 3), padding=1, channels_last=True),
        lambda x: wf.fold(x, (x.shape[1] + 2,), 3, channels_last=True),
        lambda x: wf.warp_affine(x, matrix, channels_last=True),
    ]
    for done, number in enumerate(rng.permutation(400**2)[:count].tolist(), 1):
        height, width = number // 400 + 3, number % 400 + 3
        calls[done % len(calls)](memory[: height * width * 3].reshape(height, width, 3))
        if done % (count // 10) == 0:
            print(round(megabytes("resident")))


@on_linux
@pytest.mark.skipif(os.environ.get("WARPFOLD_TEST_HUGE") != "1", reason="set WARPFOLD_TEST_HUGE=1")
def test_memory_is_flat_over_100_000_shapes():
    tenths = list(map(int, in_new_process(call_with_many_shapes, 100_000)))
    assert max(tenths[5:]) < max(tenths[:5]) + 20, tenths


def run_without_scratch():
    heap, x = Function.heap, np.ones((4, 512, 512), "float32")
    Function.heap = lambda code, size: heap(code, 1 << 60)
    for threads in 1, 3:
        wf.set_num_threads(threads)
        with backends.excerpting(), pytest.raises(MemoryError):
            wf.warp_affine(x, np.eye(2, 3))
        print(wf.flip(x).all())


def test_a_kernel_that_gets_no_scratch_raises_and_leaves_the_pool_usable(tmp_path):
    assert in_new_process(run_without_scratch, WARPFOLD_CACHE_DIR=str(tmp_path)) == ["True", "True"]
