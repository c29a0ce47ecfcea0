"""Far more random calls than could be compiled, planned for each kind of CPU."""

import contextlib
import math

import numpy as np
import pytest

from tests import backends, chains, generate
from tests.generate import integer, pick
from warpfold.jit import targets
from warpfold.kernels.abstraction import abstract
from warpfold.kernels.cpu import schedules

CPUS = ["x86-64", "znver3", "skylake-avx512", "sapphirerapids"]


def random_programs(rng):
    """Of a chain of one or two steps, on an array whose axes lie in any order and are often a vector or two long."""
    shape = [pick(rng, [2, 3, 4, 8, 16, 32, integer(rng, 1, 40)]) for _ in range(integer(rng, 2, 3))]
    x = np.zeros(shape, pick(rng, ["uint8", "float16", "float32", "float64"]))
    x = x.transpose(generate.permutation(rng, x.ndim))
    makers = [pick(rng, [*chains.MOVES, chains.pad, chains.cast]) for _ in range(integer(rng, 1, 2))]
    if x.dtype.kind == "f" and generate.chance(rng, 0.2):
        makers[0] = chains.fold
    with np.errstate(all="ignore"), backends.recording("cpu") as found:
        chains.fuse(chains.random_chain(rng, x, makers)[0])(x)
    return found


@pytest.mark.skipif(not targets.host().triple.startswith("x86"), reason="names CPUs of this architecture")
@pytest.mark.seeded(2)
@pytest.mark.parametrize("size", [contextlib.nullcontext, backends.all_large, backends.no_caches])
def test_every_schedule_covers_its_statement(rng, size, monkeypatch):
    programs = [program for _ in range(200) for program in random_programs(rng)]
    for target in [targets.named_cpu(targets.host().triple, cpu) for cpu in CPUS]:
        monkeypatch.setattr(targets, "host", lambda target=target: target)
        with size():
            for program in programs:
                for statement in program.statements:
                    schedule = schedules.schedule(statement, target)
                    (phase,) = schedule.phases
                    tiles = math.prod([loop.count for loop in schedule.loops])
                    each = math.prod([var.extent for var in (phase.lane, *phase.unrolled)])
                    cells = math.prod([var.extent for var in statement.vars])
                    assert tiles * each * phase.statement.target.format.size >= cells * statement.target.format.size
                    assert 0 < abstract(schedule, program.buffers, target).tasks <= tiles
