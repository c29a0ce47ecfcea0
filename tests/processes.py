"""Scenarios that run in a process of their own, where a hang or a crash cannot take pytest with it."""

import multiprocessing
import os
import subprocess
import sys

import numpy as np

from tests.compare import assert_same
from tests.samples import ONE_OF_EACH

HANG = 60  # Seconds after which a process is taken to be stuck. No test measures speed.
LARGE = 4_000_000  # Bytes of input: small calls run on the calling thread alone.


def large_batch(sample):
    return LARGE // (np.prod(sample.shape[1:]) * np.dtype(sample.dtype).itemsize) | 1


def in_new_process(function, *args, **variables):
    """Runs a module's function in a fresh interpreter, with these environment variables. Gives the words it printed."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    environment |= {"PYTHONPATH": os.pathsep.join(sys.path), **variables}
    command = [sys.executable, "-c", f"from {function.__module__} import {function.__name__} as main; main(*{args!r})"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=3 * HANG)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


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


def run_in_a_fork(*checks):
    child = multiprocessing.get_context("fork").Process(target=run_all, args=(checks,))
    child.start()
    child.join(HANG)
    print(child.exitcode, flush=True)  # None if it hangs.
    child.kill()
