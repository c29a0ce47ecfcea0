"""The JSON file of a run: its figures, and the machine and software that gave them."""

import json
import os
import platform
import re
import sys
from pathlib import Path

import warpfold as wf

MODULES = ("numpy", "llvmlite", "torch", "cv2", "scipy", "jax", "cupy")


def save(path, suite, device, gpu=None, **contents):
    versions = {name: sys.modules[name].__version__ for name in MODULES if name in sys.modules}
    record = {
        "suite": suite,
        "device": device,
        "hardware": gpu or f"{_processor()}, {wf.get_num_threads()} threads{_compiled_for()}",
        "software": {"python": platform.python_version(), **versions},
        **contents,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record, indent=1) + "\n")


def _compiled_for():
    return f", compiled for {name}" if (name := os.environ.get("WARPFOLD_CPU")) else ""


def _processor():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.processor() or platform.machine()
