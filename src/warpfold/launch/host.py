"""Launches on the CPU: its own kernels, and either target's in the checked mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from warpfold.jit import targets
from warpfold.jit.cache import host_function
from warpfold.kernels.abstraction import abstract
from warpfold.kernels.cpu import frame
from warpfold.kernels.cuda import frame as cuda_frame
from warpfold.kernels.memory import FAULT_BYTES
from warpfold.kernels.schedule import Schedule
from warpfold.program.lowering import Buffer
from warpfold.program.statement import Statement
from warpfold.runtime import pool
from warpfold.runtime.threads import MAX_THREADS, get_num_threads

Launch = Callable[..., object]  # takes every buffer of the program, as a NumPy array or an address
_WORK_FOR_A_THREAD = 128 << 10  # bytes copied in the time that it takes to hand work to a thread and wait for it


def launch(statement: Statement, schedule: Schedule, buffers: Sequence[Buffer]) -> Launch:
    kernel = abstract(schedule, buffers, targets.host())
    address = host_function(kernel.template, partial(frame.generate, kernel.template, targets.host(), False))
    shares = statement.work() // _WORK_FOR_A_THREAD
    threads = max(min(shares, kernel.tasks, MAX_THREADS), 1)
    run = pool.launcher(
        address, kernel.numbers, schedule.table, kernel.buffers, kernel.tasks, threads, unlocks=shares > 0
    )
    return run if threads == 1 else lambda *arguments: run(*arguments, get_num_threads())


def checked_launch(schedule: Schedule, buffers: Sequence[Buffer], *, gpu: bool) -> Launch:
    """A launch in which every access tests its bounds and alignment. GPU schedules run on the host."""
    kernel, target = abstract(schedule, buffers, targets.cuda(90) if gpu else targets.host()), targets.host()
    template = kernel.template
    generate = (
        partial(cuda_frame.generate_for_host, template, target)
        if gpu
        else partial(frame.generate, template, target, True)
    )
    address = host_function(("checked", gpu, template), generate, optimizes=False)
    run = pool.launcher(
        address, kernel.numbers, schedule.table, [*kernel.buffers, len(buffers)], kernel.tasks, 1, unlocks=True
    )

    def run_and_check(*arguments: object) -> None:
        fault = np.zeros(FAULT_BYTES, np.uint8)
        run(*arguments, fault)
        if fault[0]:
            raise AssertionError(f"a {schedule.name} kernel made an access out of bounds or out of alignment")

    return run_and_check
