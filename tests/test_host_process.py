"""Living in someone else's process: interrupts, exit, workers, other users of LLVM, and a crowded address space."""

import concurrent.futures
import contextlib
import faulthandler
import gc
import importlib.util
import itertools
import mmap
import signal
import sys
import tempfile
import threading
import types

import llvmlite.binding as llvm
import numpy as np
import pytest

import warpfold as wf
from tests.compare import assert_same
from tests.processes import HANG, in_new_process, prepared, run_all
from tests.samples import ONE_OF_EACH
from warpfold.jit import cache
from warpfold.jit.function import Function
from warpfold.runtime import cuda


def needs(module):
    return pytest.mark.skipif(importlib.util.find_spec(module) is None, reason=f"no {module}")


def interrupted(call, delay):
    """Repeats `call` until Ctrl-C's handler runs, `delay` seconds from now."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        while True:
            if not signal.getitimer(signal.ITIMER_REAL)[0]:  # Python drops an interrupt that lands in a finalizer.
                signal.setitimer(signal.ITIMER_REAL, delay)
            call()
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)


def interrupt_long_calls():
    x, matrix = np.ones((1500, 1500)), wf.affine_matrix((1500, 1500), angle=30)
    out = wf.warp_affine(x, matrix, interpolation="cubic")
    expected = out.copy()
    for turn in range(1, 9):
        interrupted(lambda: wf.warp_affine(x, matrix, interpolation="cubic", out=out), turn / 500)
        out[...] = 7
        assert_same(wf.warp_affine(x, matrix, interpolation="cubic"), expected)
        print((out == 7).all())  # No worker went on writing.


def interrupt_compiles():
    checks = [prepared(name) for name in ONE_OF_EACH]
    for turn in range(1, 13):
        interrupted(lambda: run_all(checks), turn / 400)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:  # Another thread would wait for a lock that was left held.
        print(pool.submit(run_all, checks).result(HANG) is None)


def interrupt_each_call_of_llvm():
    def build(key):
        return cache.host_function(key, lambda module, name: Function(module, name, []).finish())

    def count_down():
        nonlocal calls_left
        if (calls_left := calls_left - 1) == 0:
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
    llvm.ffi.register_lock_callback(count_down, lambda: None)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for key in itertools.count(1):
            calls_left = key
            with contextlib.suppress(KeyboardInterrupt):
                build(key)
                break
            assert pool.submit(build, -key).result(HANG)
    print(key > 20, calls_left > 0)  # It ran out of calls, and lost no interrupt.
    print(signal.getsignal(signal.SIGINT) is signal.default_int_handler, gc.isenabled())


@pytest.mark.parametrize("scenario", [interrupt_long_calls, interrupt_compiles, interrupt_each_call_of_llvm])
def test_ctrl_c(scenario, tmp_path):
    assert set(in_new_process(scenario, WARPFOLD_CACHE_DIR=str(tmp_path), WARPFOLD_NUM_THREADS="3")) == {"True"}


def compile_under_a_native_handler():
    calls = []
    signal.signal(signal.SIGTERM, lambda *_: calls.append(1))
    with tempfile.TemporaryFile() as dump:
        faulthandler.register(signal.SIGTERM, dump, chain=True)
        wf.flip(np.arange(9))
        signal.raise_signal(signal.SIGTERM)
        print(dump.tell() > 0, len(calls))


def test_native_signal_handlers_stay_in_place():
    assert in_new_process(compile_under_a_native_handler) == ["True", "1"]


def exit_while_daemons_work():
    x, running = np.ones((3000, 3000), "float32"), threading.Barrier(3, timeout=HANG)

    def work(calls):
        wf.permute(x)
        running.wait()
        while True:
            run_all(calls)

    for calls in ([lambda: wf.permute(x)], [prepared("fold"), prepared("warp_affine")]):  # The second compiles.
        threading.Thread(target=work, args=(calls,), daemon=True).start()
    running.wait()
    print("done")


def test_a_clean_exit(tmp_path):
    assert in_new_process(exit_while_daemons_work, WARPFOLD_CACHE_DIR=str(tmp_path), WARPFOLD_NUM_THREADS="3") == [
        "done"
    ]


def load_kernels_between_large_arrays():
    """Leaves one free page above 4 GB of reserved addresses, so that a kernel's code and constants are parted."""
    wf.flip(np.arange(99))
    held = []
    for dtype in ("uint8", "uint16", "uint32"):
        pages = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(3000)]
        held += [pages, mmap.mmap(-1, 4 << 30, prot=0), *[mmap.mmap(-1, mmap.PAGESIZE) for _ in range(6000)]]
        pages[-1].close()
        x = np.arange(300).astype(dtype)
        print(np.array_equal(wf.flip(x), x[::-1]))


def test_kernels_load_in_a_crowded_address_space():
    assert in_new_process(load_kernels_between_large_arrays) == ["True"] * 3


class Checks:
    """A data set whose items are the thread count of the worker that checked an operation."""

    def __len__(self):
        return 2

    def __getitem__(self, index):
        prepared(["permute", "roll"][index])()
        return wf.get_num_threads()


def load_in_workers(method):
    from torch.utils.data import DataLoader

    prepared("permute")()
    workers = 2 if method == "fork" else 1  # A spawned one imports PyTorch again.
    print(*DataLoader(Checks(), None, num_workers=workers, multiprocessing_context=method, timeout=2 * HANG))
    print(wf.get_num_threads())


@needs("torch")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_dataloader_workers_use_one_thread(method):
    assert in_new_process(load_in_workers, method, WARPFOLD_NUM_THREADS="3") == ["1", "1", "3"]


def compile_beside_numba(ours_first):
    if ours_first:
        prepared("roll")()
    import numba

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        ours = pool.submit(run_all, [prepared(name) for name in ONE_OF_EACH])
        print(*[int(numba.njit(lambda x: (x * 2).sum())(np.arange(5, dtype=dtype))) for dtype in ("f4", "f8", "i8")])
        ours.result()


@needs("numba")
@pytest.mark.parametrize("ours_first", [False, True])
def test_numba_in_the_same_process(ours_first, tmp_path):
    assert in_new_process(compile_beside_numba, ours_first, WARPFOLD_CACHE_DIR=str(tmp_path)) == ["20"] * 3


def no_library(flags):
    raise OSError("libcuda.so.1")


@pytest.mark.parametrize(
    ("start", "error", "advice"),
    [
        (None, ImportError, r"pip install 'warpfold\[cuda\]'"),
        (no_library, RuntimeError, "no NVIDIA driver .* install release"),
        (lambda flags: (types.SimpleNamespace(name="CUDA_ERROR_NO_DEVICE"),), RuntimeError, "CUDA_ERROR_NO_DEVICE"),
    ],
    ids=["bindings", "driver", "device"],
)
def test_what_is_missing_for_a_gpu_is_named(monkeypatch, start, error, advice):
    bindings = start and types.SimpleNamespace(driver=types.SimpleNamespace(cuInit=start))
    monkeypatch.setitem(sys.modules, "cuda.bindings", bindings)
    with pytest.raises(error, match=advice):
        cuda.driver.__wrapped__()
