"""The JSON file of a run: its figures, and the machine and software that gave them."""

import json
import os
import platform
import re
import sys
from datetime import date
from pathlib import Path

import warpfold as wf
from warpfold.jit import targets

MODULES = ("numpy", "llvmlite", "torch", "cv2", "scipy", "jax", "cupy")


def save(path, suite, device, gpu=None, **contents):
    versions = {name: sys.modules[name].__version__ for name in MODULES if name in sys.modules}
    record = {
        "suite": suite,
        "device": device,
        "hardware": gpu or f"{_processor()}, {wf.get_num_threads()} threads, {_code()}",
        "date": date.today().isoformat(),
        "software": {"python": platform.python_version(), **versions},
        **contents,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record, indent=1) + "\n")


def _code():
    """A virtual machine may give every generation of a processor one name."""
    name = os.environ.get("WARPFOLD_CPU")
    return f"compiled for {name}" if name else f"{8 * targets.host().vector_bytes}-bit vectors"


def _processor():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.processor() or platform.machine()
