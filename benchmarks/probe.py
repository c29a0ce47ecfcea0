"""What `benchmarks.startup` runs in a fresh process: `python -m benchmarks.probe OPERATION DEVICE`.

It imports next to nothing, so that warpfold pays for every module that it needs.
"""

import sys
from time import perf_counter

import numpy as np

# The input's shape for a side n, and the call.
OPERATIONS = {
    "permute": (lambda n: (2, n, 72), lambda wf, x: wf.permute(x, (0, 2, 1))),
    "roll": (lambda n: (2, n, 72), lambda wf, x, shift=3: wf.roll(x, (shift, shift), (1, 2))),
    "unfold": (lambda n: (1, 3, n, 72), lambda wf, x: wf.unfold(x, (3, 3), padding=1)),
    "fold": (lambda n: (1, 27, n * 72), lambda wf, x: wf.fold(x, (x.shape[2] // 72, 72), (3, 3), padding=1)),
    "warp_affine": (lambda n: (1, 3, n, 72), lambda wf, x: wf.warp_affine(x, [[0.9, 0.2, 1], [-0.2, 0.9, 2]])),
}


def timed(function, *args):
    start = perf_counter()
    function(*args)
    return perf_counter() - start


def probe(operation, device):
    figures = {"import": timed(__import__, "warpfold")}
    wf, xp = sys.modules["warpfold"], np if device == "cpu" else __import__("cupy")
    shape, call = OPERATIONS[operation]
    x, *resized = (xp.zeros(shape(n), "float32") for n in range(64, 144, 8))
    figures["first call"] = timed(call, wf, x)
    figures["compiled"] = wf.cache_info().compiled

    def planning(variants):
        """What the first call of a variant costs over the second."""
        return float(np.median([timed(call, wf, *args) - timed(call, wf, *args) for args in variants]))

    figures["new size"] = planning([(array,) for array in resized])
    if operation == "roll":
        figures["new shift"] = planning([(x, shift) for shift in range(4, 13)])
    figures["recompiled"] = wf.cache_info().compiled - figures["compiled"]
    return figures


if __name__ == "__main__":
    figures = probe(*sys.argv[1:])
    print(__import__("json").dumps(figures))
