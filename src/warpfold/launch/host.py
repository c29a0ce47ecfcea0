"""Launches on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from warpfold.jit import targets
from warpfold.jit.cache import host_function
from warpfold.kernels.abstraction import abstract
from warpfold.kernels.schedule import Schedule
from warpfold.kernels.template import Template
from warpfold.program.lowering import Buffer
from warpfold.program.statement import Statement
from warpfold.runtime import pool
from warpfold.runtime.threads import MAX_THREADS, get_num_threads

Launch = Callable[..., object]  # takes every buffer of the program, as a NumPy array or an address
_WORK_FOR_A_THREAD = 128 << 10  # bytes copied in the time that it takes to hand work to a thread and wait for it


def launch(statement: Statement, schedule: Schedule, buffers: Sequence[Buffer]) -> Launch:
    kernel = abstract(schedule, buffers, targets.host())
    address = host_function(kernel.template, partial(_generate, kernel.template))
    shares = statement.work() // _WORK_FOR_A_THREAD
    threads = max(min(shares, kernel.tasks, MAX_THREADS), 1)
    run = pool.launcher(
        address, kernel.numbers, schedule.table, kernel.buffers, kernel.tasks, threads, unlocks=shares > 0
    )
    return run if threads == 1 else lambda *arguments: run(*arguments, get_num_threads())


def _generate(template: Template, module: Any, name: str) -> None:
    from warpfold.kernels.cpu import frame  # a process whose kernels are on disk is spared importing the generators

    frame.generate(template, targets.host(), False, module, name)
