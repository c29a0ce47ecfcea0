"""How much memory the CPU's caches hold."""

import contextlib
import os
from functools import cache
from pathlib import Path

_USUAL_BYTES = 32 << 20


@cache
def last_level_bytes(root: Path = Path("/sys/devices/system/cpu")) -> int:
    """Of all the level 3 caches that this process's CPUs use, if the system says."""
    sizes = {}
    with contextlib.suppress(AttributeError, OSError, ValueError):
        for cpu in os.sched_getaffinity(0):
            folder = root / f"cpu{cpu}/cache/index3"
            sizes[(folder / "shared_cpu_list").read_text()] = int((folder / "size").read_text().rstrip("K\n")) << 10
    return sum(sizes.values()) or _USUAL_BYTES
