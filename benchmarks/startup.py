"""Times the import, each operation's first call (cold, and from the disk cache) and planning, in fresh processes."""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import warpfold
from benchmarks import records
from benchmarks.probe import OPERATIONS
from benchmarks.results import duration


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS, default=list(OPERATIONS))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="cuda uses CuPy arrays")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure, for benchmarks.report")
    args = parser.parse_args(argv)

    compileall.compile_dir(Path(warpfold.__file__).parent, quiet=1)  # as an installer does
    rows, imports = [], []
    for operation in args.operations:
        print(operation, file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (probe(operation, args.device, cache) for _ in range(2))
        imports += [cold["import"], warm["import"]]
        rows.append(row(f"{operation}: first call", cold["first call"], 0.3))
        rows.append(row(f"{operation}: from the disk cache", warm["first call"], 0.02, warm["compiled"]))
        for change in ("new size", "new shift"):
            if change in cold:
                rows.append(row(f"{operation}: planning a {change}", cold[change], 3e-4, cold["recompiled"]))
    rows.insert(0, row("import, after NumPy's", statistics.median(imports), 0.1))

    for step, seconds, target, verdict in rows:
        print(f"{step:<36}{duration(seconds):>10}   under {duration(target):<9} {verdict}")
    if args.json:
        records.save(args.json, "startup", args.device, gpu_name() if args.device == "cuda" else None, rows=rows)


def probe(operation, device, cache):
    command = [sys.executable, "-m", "benchmarks.probe", operation, device]
    # The driver keeps a cache of its own, which would make a cold call look warm.
    caches = {"WARPFOLD_CACHE_DIR": cache, "CUDA_CACHE_PATH": os.path.join(cache, "driver")}
    environment = os.environ | caches | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def row(step, seconds, target, compiled=0):
    verdict = f"MISSED: compiled {compiled}" if compiled else "met" if seconds < target else "MISSED"
    return step, seconds, target, verdict


def gpu_name():
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()


if __name__ == "__main__":
    main()
