"""The thread pool, calls from many threads, and forks."""

import concurrent.futures
import os
import platform
import threading

import llvmlite.binding as llvm
import numpy as np
import pytest

import warpfold as wf
from tests import backends, generate
from tests.compare import assert_same
from tests.processes import HANG, in_new_process, large_batch, prepared, run_all, run_in_a_fork
from tests.samples import each_sample
from warpfold.arrays import eager
from warpfold.runtime import threads

pytestmark = pytest.mark.backends("numpy")


@pytest.fixture
def restore_threads():
    before = wf.get_num_threads()
    yield
    wf.set_num_threads(before)


@pytest.mark.usefixtures("restore_threads")
class TestThreadCount:
    def test_is_settable(self):
        for count in (3, 1):
            wf.set_num_threads(count)
            assert wf.get_num_threads() == count

    @pytest.mark.parametrize("count", [0, -1, 1.5, "2"])
    def test_must_be_a_positive_integer(self, count):
        with pytest.raises((ValueError, TypeError), match="set_num_threads"):
            wf.set_num_threads(count)

    @each_sample
    def test_does_not_change_the_bits(self, backend, rng, sample):
        # Fractions, unlike the samples' whole numbers, show any change in the order of a sum.
        x = generate.numbers(rng, (large_batch(sample), *sample.shape[1:]), sample.dtype)
        self.check(lambda: sample.run(backend, x))

    @pytest.mark.parametrize("interpolation", ["nearest", "linear"])
    def test_does_not_change_the_coordinates(self, backend, rng, interpolation):
        x, matrix = generate.numbers(rng, (1001, 1103), "float32"), wf.affine_matrix((1001, 1103), angle=31, scale=1.1)
        self.check(lambda: backend(wf.warp_affine, x, matrix, interpolation=interpolation))

    def test_does_not_change_one_long_sum(self, backend, rng):
        cols = generate.numbers(rng, (512, 2001), "float32")
        self.check(lambda: backend(wf.fold, cols, (2512,), (512,)))

    def test_may_be_so_high_that_the_caller_takes_no_share(self, rng):
        x = generate.bits(rng, (1501, 1703), "float32")
        wf.set_num_threads(16)
        results = [wf.roll(x, shift, 1) for shift in range(5)]
        for shift, result in enumerate(results):
            assert_same(result, np.roll(x, shift, 1))

    @staticmethod
    def check(call):
        results = []  # Kept alive, or a skipped part could inherit the right values from freed memory.
        for count in (1, 2, 3, 7):
            wf.set_num_threads(count)
            results.append(call())
            assert_same(results[-1], results[0])


def print_thread_count():
    print(wf.get_num_threads())


@pytest.mark.parametrize(
    ("variables", "count"),
    [({"WARPFOLD_NUM_THREADS": "3", "OMP_NUM_THREADS": "5"}, "3"), ({"OMP_NUM_THREADS": "5"}, "5")],
    ids=["ours-first", "openmp"],
)
def test_thread_count_from_the_environment(variables, count):
    assert in_new_process(print_thread_count, **variables) == [count]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity on this platform")
def test_thread_count_follows_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert in_new_process(print_thread_count) == ["1"]
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, threads.MAX_THREADS),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, threads.MAX_THREADS),
        ({"job/cpu.max": "200000 100000", "job/step/cpu.max": "max 100000", "other/cpu.max": "1 100000"}, 2),
        ({"cpu/job/step/cpu.cfs_quota_us": "400000", "cpu/job/step/cpu.cfs_period_us": "100000"}, 4),
        ({}, threads.MAX_THREADS),
    ],
)
def test_the_quota_is_the_least_of_the_process_s_cgroups(tmp_path, files, cpus):
    for name, content in {"membership": "1:cpu,cpuacct:/job/step\n0::/job/step", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert threads.container_quota(tmp_path, tmp_path / "membership") == cpus


def test_two_threads_plan_one_call_in_place(monkeypatch):
    """Both are held inside the planner, so each finds the plans for the temporary missing."""
    together, plan, arrays = threading.Barrier(2, timeout=HANG), eager.plan, [np.arange(977), np.arange(977)]
    wf.roll(arrays[0], 5, out=arrays[1].copy())
    monkeypatch.setattr(eager, "plan", lambda *args: (plan(*args), args[2] is None and together.wait())[0])
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda x: wf.roll(x, 5, out=x), arrays))
    assert_same(np.stack(arrays), np.roll([np.arange(977)] * 2, 5, 1))


def call_from_many_threads():
    names, start = ["permute", "roll", "fold", "warp_affine"], threading.Barrier(8, timeout=HANG)

    def work(number):
        checks = [prepared(name, seed=number) for name in names]
        start.wait()
        run_all(checks if number % 2 else reversed(checks))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        print(len(list(pool.map(work, range(8)))))


def test_many_threads_from_a_cold_cache(tmp_path):
    assert in_new_process(call_from_many_threads, WARPFOLD_CACHE_DIR=str(tmp_path), WARPFOLD_NUM_THREADS="3") == ["8"]


def fork_after_use():
    permute, roll = prepared("permute"), prepared("roll")
    permute()
    run_in_a_fork(permute, roll)  # The first needs the pool, and the second the compiler too.
    permute()


def fork_while_another_thread_compiles():
    roll, *others = map(prepared, ["roll", "fold", "warp_affine", "unfold", "pad"])
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(run_all, others)
        for _ in range(2):
            run_in_a_fork(roll)
        compiling.result()


def fork_while_another_library_is_inside_llvm():
    roll, inside, forked = prepared("roll"), threading.Event(), threading.Event()

    def linger():
        if threading.current_thread().name == "other":
            inside.set()
            forked.wait(0.5)  # The fork must wait for this thread, so this times out.

    llvm.ffi.register_lock_callback(linger, lambda: None)
    threading.Thread(target=llvm.get_process_triple, name="other").start()
    inside.wait(HANG)
    run_in_a_fork(roll)
    forked.set()


def fork_during_a_call():
    permute, stop = prepared("permute"), threading.Event()
    permute()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        calling = pool.submit(run_all, (permute for _ in iter(stop.is_set, True)))
        for _ in range(5):
            run_in_a_fork(permute)
        stop.set()
        calling.result()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork on this platform")
@pytest.mark.parametrize(
    "scenario",
    [fork_after_use, fork_while_another_thread_compiles, fork_while_another_library_is_inside_llvm, fork_during_a_call],
)
def test_a_forked_child_finishes(scenario, tmp_path):
    assert set(in_new_process(scenario, WARPFOLD_CACHE_DIR=str(tmp_path), WARPFOLD_NUM_THREADS="3")) == {"0"}


def move_on_a_small_stack():
    x, cols = np.arange(2048 * 3072, dtype="float32").reshape(3072, 2048), np.ones((4, 25, 200 * 200), "float32")
    calls = [lambda: wf.permute(x), lambda: wf.fold(cols, (200, 200), 5, padding=2)]
    with backends.staging_rows() as chosen:
        expected = [call() for call in calls]  # LLVM has needs of its own
        assert chosen[0].inner.stage
        assert chosen[1].phases[0].passes
        threading.stack_size(64 << 10)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            print(*[np.array_equal(pool.submit(call).result(), each) for call, each in zip(calls, expected)])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other systems refuse so small a stack")
def test_kernels_keep_large_stages_off_the_stack():
    assert in_new_process(move_on_a_small_stack) == ["True", "True"]
