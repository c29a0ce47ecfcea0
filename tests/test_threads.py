"""The thread pool, calls from many threads, and forks."""

import concurrent.futures
import multiprocessing
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import warpfold as wf
from tests import generate
from tests.compare import assert_same
from tests.samples import ONE_OF_EACH, each_sample

pytestmark = pytest.mark.backends("numpy")

HANG = 60  # Seconds after which a process is taken to be stuck. No test measures speed.
LARGE = 4_000_000  # Bytes of input: small calls run on the calling thread alone.


def large_batch(sample):
    return LARGE // (np.prod(sample.shape[1:]) * np.dtype(sample.dtype).itemsize) | 1


@pytest.fixture
def restore_threads():
    before = wf.get_num_threads()
    yield
    wf.set_num_threads(before)


def in_new_process(function, **variables):
    """Runs a function of this module in a fresh interpreter, where a hang or a crash cannot take pytest with it."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    environment |= {"PYTHONPATH": os.pathsep.join(sys.path), **variables}
    command = [sys.executable, "-c", f"from {__name__} import {function.__name__} as main; main()"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=3 * HANG)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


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


def prepared(name, seed=0):
    """A check of one operation. The reference runs now, since NumPy's lazy imports and BLAS can hang in a fork."""
    sample = ONE_OF_EACH[name]
    x = sample.input(np.random.default_rng(seed))
    # Repeating a small input makes the call large enough for the pool, and keeps the reference cheap.
    x, expected = (np.concatenate([a] * (large_batch(sample) // len(x))) for a in (x, sample.expected(x)))
    return lambda: assert_same(sample.call(x), expected)


def run_all(checks):
    for check in checks:
        check()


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


def run_in_a_fork(*checks):
    child = multiprocessing.get_context("fork").Process(target=run_all, args=(checks,))
    child.start()
    child.join(HANG)
    print(child.exitcode, flush=True)  # None if it hangs.
    child.kill()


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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork on this platform")
@pytest.mark.parametrize("scenario", [fork_after_use, fork_while_another_thread_compiles])
def test_a_forked_child_finishes(scenario, tmp_path):
    assert set(in_new_process(scenario, WARPFOLD_CACHE_DIR=str(tmp_path), WARPFOLD_NUM_THREADS="3")) == {"0"}


def print_cache_info():
    prepared("roll")()
    print(wf.cache_info().compiled, wf.cache_info().loaded)


def test_a_second_process_loads_what_the_first_compiled(tmp_path):
    assert in_new_process(print_cache_info, WARPFOLD_CACHE_DIR=str(tmp_path))[1] == "0"
    compiled, loaded = map(int, in_new_process(print_cache_info, WARPFOLD_CACHE_DIR=str(tmp_path)))
    assert compiled == 0
    assert loaded > 0
