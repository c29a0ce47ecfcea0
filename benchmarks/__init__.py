"""Times warpfold beside its peers and beside a plain copy, the limit that memory sets.

    python -m benchmarks [GLOB ...]      the named workloads ("hptt-*" only when asked for)
    python -m benchmarks.sweep           seeded random workloads, to find cliffs
    python -m benchmarks.startup         import, first-call and planning times
    python -m benchmarks.jitted          calls inside jax.jit, beside eager ones
    python -m benchmarks.report *.json   docs/performance.md, from the others' --json files

Every workload is a `Case`, and prints as the expression that builds it. To time one of your own:

    from benchmarks import chains, moves, warps, windows
    from benchmarks.runner import Settings, run
    from benchmarks.workload import Case

    run({"mine": Case(moves.permute, "uint8", (4001, 2999), axes=(1, 0))}, Settings(peers="eager"))
"""

import os

# These are read when the peers are imported.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes three quarters of the GPU
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # a pool takes longer to start than one kernel to build
