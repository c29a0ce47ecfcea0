"""Launches in the checked mode, which runs either target's kernels on the CPU."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from warpfold.jit import targets
from warpfold.jit.cache import host_function
from warpfold.kernels.abstraction import abstract
from warpfold.kernels.cpu import frame
from warpfold.kernels.cuda import frame as cuda_frame
from warpfold.kernels.memory import FAULT_BYTES
from warpfold.kernels.schedule import Schedule
from warpfold.launch.host import Launch
from warpfold.program.lowering import Buffer
from warpfold.runtime import pool


def checked_launch(schedule: Schedule, buffers: Sequence[Buffer], *, gpu: bool) -> Launch:
    """A launch in which every access tests its bounds and alignment."""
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
