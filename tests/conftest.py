"""The `backend` and `rng` fixtures, and the markers that steer them.

WARPFOLD_TEST_SCALE=N runs N times as many seeded cases, WARPFOLD_TEST_SEED=S starts their seeds at S, and
WARPFOLD_TEST_HUGE=1 adds the tests past 2³¹ elements.
"""

import collections
import gc
import os
import shutil
import tempfile
import zlib

import numpy as np
import pytest

from tests import backends

SCALE = int(os.environ.get("WARPFOLD_TEST_SCALE", "1"))
FIRST_SEED = int(os.environ.get("WARPFOLD_TEST_SEED", "0"))


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on a GPU (set by the backend fixture)")
    config.addinivalue_line("markers", "backends(*names): run on these backends instead of the default ones")
    config.addinivalue_line("markers", "seeded(count): run once for each of count * WARPFOLD_TEST_SCALE seeds")
    # xdist's workers inherit the variable, so each kernel is compiled once a run and the user's cache is left alone.
    if "WARPFOLD_CACHE_DIR" not in os.environ:
        folder = os.environ["WARPFOLD_CACHE_DIR"] = tempfile.mkdtemp(prefix="warpfold-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("backends")
        names = filter(backends.is_available, marker.args if marker else backends.DEFAULT)
        params = [pytest.param(name, marks=[pytest.mark.gpu] if name in backends.GPU else []) for name in names]
        metafunc.parametrize("backend", params, indirect=True)
    if marker := metafunc.definition.get_closest_marker("seeded"):
        seeds = range(FIRST_SEED, FIRST_SEED + marker.args[0] * SCALE)
        metafunc.parametrize("rng", seeds, indirect=True, ids="seed{}".format)


def pytest_collection_finish():
    gc.freeze()  # or an eighth of the run goes to scanning the objects of PyTorch and JAX


def pytest_terminal_summary(terminalreporter):
    cases = collections.Counter()
    for report in terminalreporter.stats.get("passed", []):
        if count := dict(report.user_properties).get("cases"):
            cases[next(name for name in backends.DEFAULT if name in report.nodeid)] += count
    if cases:
        terminalreporter.write_line("random cases passed: " + ", ".join(f"{n:,} {name}" for name, n in cases.items()))


@pytest.fixture(autouse=True, scope="session")
def small_arrays_take_the_tuned_gpu_schedules():
    with backends.few_cells(0):
        yield


@pytest.fixture
def backend(request):
    """`backend(wf.roll, x, 1)` takes and returns NumPy arrays, wherever the call runs."""
    with backends.use(request.param) as chosen:
        yield chosen


@pytest.fixture
def rng(request):
    """A generator that depends on the test's name and seed alone, so that every backend sees the same case."""
    return np.random.default_rng(
        [zlib.crc32(request.node.originalname.encode()), getattr(request, "param", FIRST_SEED)]
    )
