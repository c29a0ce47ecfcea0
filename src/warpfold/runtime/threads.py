"""How many threads a call may use."""

import contextlib
import math
import operator
import os
import sys
from functools import cache
from pathlib import Path

MAX_THREADS = 256
_QUOTA_V1 = "cpu.cfs_quota_us", "cpu.cfs_period_us"
_chosen: int | None = None


def set_num_threads(n: int) -> None:
    """Let each call on the CPU use up to `n` threads, at most 256. Results do not depend on it.

    >>> before = wf.get_num_threads()
    >>> wf.set_num_threads(1)
    >>> wf.get_num_threads()
    1
    >>> wf.set_num_threads(before)
    """
    global _chosen
    if not hasattr(n, "__index__"):
        raise TypeError(f"set_num_threads: n must be an integer, not {n!r}")
    if operator.index(n) < 1:
        raise ValueError(f"set_num_threads: n must be at least 1, not {n}")
    _chosen = min(operator.index(n), MAX_THREADS)


def get_num_threads() -> int:
    """The most threads that a call on the CPU uses.

    Unless `set_num_threads` was called: WARPFOLD_NUM_THREADS, else OMP_NUM_THREADS, else the CPUs that this process
    may use. In a PyTorch DataLoader worker it is no more than PyTorch's own count there, which starts as 1.
    """
    count = _chosen or _default()
    if (loading := sys.modules.get("torch.utils.data._utils.worker")) and loading.get_worker_info():
        return min(count, int(sys.modules["torch"].get_num_threads()))
    return count


@cache
def _default() -> int:
    for name in ("WARPFOLD_NUM_THREADS", "OMP_NUM_THREADS"):
        first = os.environ.get(name, "").split(",")[0].strip()  # OpenMP allows a list, one for each level of nesting
        if first.isdecimal() and int(first):
            return min(int(first), MAX_THREADS)
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cpus, container_quota(), MAX_THREADS)


def container_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The CPUs that this process's cgroups, and those above them, may keep busy, under either version of cgroups."""
    groups, cpus = {Path()}, MAX_THREADS
    with contextlib.suppress(OSError, ValueError):
        for _, controllers, path in (line.split(":", 2) for line in membership.read_text().splitlines()):
            if {"", "cpu"} & set(controllers.split(",")):
                groups |= {Path(path.lstrip("/")), *Path(path.lstrip("/")).parents}
    for group in groups:
        for files in ([root / group / "cpu.max"], [root / "cpu" / group / name for name in _QUOTA_V1]):
            with contextlib.suppress(OSError, ValueError):  # no such file, or no limit
                quota, period = (int(word) for file in files for word in file.read_text().split())
                cpus = min(cpus, math.ceil(quota / period)) if quota > 0 else cpus
    return cpus


os.register_at_fork(after_in_child=_default.cache_clear)  # a child may be given other CPUs
