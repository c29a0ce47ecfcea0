"""A whole program as one callable."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from warpfold.jit import targets
from warpfold.kernels.cpu import schedules as cpu_schedules
from warpfold.kernels.cpu.lines import is_large
from warpfold.kernels.cuda import schedules as cuda_schedules
from warpfold.kernels.schedule import Schedule
from warpfold.launch import gpu, host
from warpfold.program.lowering import Program
from warpfold.runtime import cuda, numpy_blocks

# Takes the results and the inputs: addresses, or on the host NumPy arrays. Beside a GPU, host inputs are bytes.
Executable = Callable[..., object]


class Gpu(NamedTuple):
    """What an array library provides for running on one of its GPUs."""

    ordinal: int
    stream: Callable[[], int]
    scratch: Callable[[int], tuple[object, int]]  # bytes, usable on that stream: their owner, and their address


def schedules(program: Program, *, for_gpu: bool) -> list[Schedule]:
    if for_gpu:
        return [cuda_schedules.schedule(statement, program.buffers) for statement in program.statements]
    return [cpu_schedules.schedule(each, targets.host(), program.is_upright) for each in program.statements]


def gains_if_upright(program: Program) -> bool:
    """Whether on a CPU it repays a look at its matrices, and a second kernel for those that only scale and shift."""
    return any(each.sample and is_large(each) for each in program.statements)


def on_host(program: Program, checked: str | None = None) -> Executable:
    """`checked` names the target, "cpu" or "cuda", whose schedules are to run in the checked mode."""
    buffers, chosen = program.buffers, schedules(program, for_gpu=checked == "cuda")
    if checked:
        from warpfold.launch.checked import checked_launch

        launches = [checked_launch(schedule, buffers, gpu=checked == "cuda") for schedule in chosen]
    else:
        launches = [host.launch(*pair, buffers) for pair in zip(program.statements, chosen)]
    own = [
        (program.constants.get(k), numpy_blocks.allocator((buffers[k].span,), np.dtype(np.uint8))) for k in program.own
    ]
    if len(launches) == 1 and not own:
        return launches[0]

    def execute(*arguments: object) -> None:
        extra = [allocate() if constant is None else constant for constant, allocate in own]
        for launch in launches:
            launch(*arguments, *extra)

    return execute


def on_gpu(program: Program, where: Gpu, host_inputs: Collection[int]) -> Executable:
    buffers, device = program.buffers, cuda.device(where.ordinal)
    inline = gpu.choose_inline([*host_inputs, *program.constants], buffers)
    launches = [gpu.launch(schedule, buffers, inline, device) for schedule in schedules(program, for_gpu=True)]
    own = [program.constants[k].tobytes() if k in program.constants else None for k in program.own]
    allocated = [k for k in (*host_inputs, *program.own) if k not in inline]

    def execute(*given: object) -> None:
        stream, owners = where.stream(), []
        arguments: list[Any] = [*given, *own]
        for k in allocated:
            owner, pointer = where.scratch(buffers[k].span)
            if arguments[k]:
                device.upload(pointer, arguments[k], stream)
            arguments[k] = pointer
            owners.append(owner)
        for launch in launches:
            launch(stream, arguments)

    return execute
