"""Launches on a GPU."""

from __future__ import annotations

import array
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import Any

from warpfold.jit import targets
from warpfold.jit.cache import machine_code
from warpfold.jit.targets import Target
from warpfold.kernels.abstraction import abstract
from warpfold.kernels.cuda.hardware import THREADS
from warpfold.kernels.schedule import Schedule
from warpfold.kernels.structure import ceil_power
from warpfold.kernels.template import Template
from warpfold.program.lowering import Buffer
from warpfold.runtime.cuda import Device

# Takes a stream and every buffer of the program: an address on the GPU, or the bytes of an inline one.
Launch = Callable[[int, Sequence[Any]], None]
_INLINE_BYTES = 2048  # of a kernel's argument, which is copied at each launch
_functions: dict[Hashable, Any] = {}


def choose_inline(on_host: Collection[int], buffers: Sequence[Buffer]) -> set[int]:
    """The host buffers that travel in a kernel's argument, which costs no transfer and suits CUDA graphs."""
    chosen, room = set(), _INLINE_BYTES
    for number in sorted(on_host, key=lambda number: buffers[number].span):
        room -= 8 * _slots(buffers[number])
        if room >= 0:
            chosen.add(number)
    return chosen


def launch(schedule: Schedule, buffers: Sequence[Buffer], inline: Collection[int], device: Device) -> Launch:
    target = targets.cuda(device.capability)
    kernel = abstract(schedule, buffers, target)
    lengths = tuple([_slots(buffers[number]) if number in inline else 0 for number in kernel.buffers])
    key = device, kernel.template, lengths
    if (function := _functions.get(key)) is None:
        code = machine_code(key[1:], target, partial(_generate, kernel.template, target, lengths))
        function = _functions.setdefault(key, device.load(*code))

    # The first word is the driver's list of arguments: a pointer to the only one, which follows.
    words = [0, kernel.tasks, *[0] * len(lengths), *kernel.numbers]
    words += [0] * (1 - len(words) % 2)
    pointers, contents = [], []
    for slot, (number, length) in enumerate(zip(kernel.buffers, lengths), 2):
        if length:
            contents.append((slice(8 * len(words), 8 * len(words) + buffers[number].span), number))
            words += [0] * length
        else:
            pointers.append((slot, number))
    blank = array.array("Q", [word & (1 << 64) - 1 for word in words])
    blocks = kernel.tasks if schedule.thread else -(-kernel.tasks // THREADS)

    def run(stream: int, arguments: Sequence[Any]) -> None:
        block = blank[:]  # a copy, since other threads may be launching the same plan
        address = block.buffer_info()[0]
        block[0] = address + 8
        for slot, number in pointers:
            block[slot] = arguments[number]
        for place, number in contents:
            memoryview(block).cast("B")[place] = arguments[number]
        device.launch(function, blocks, THREADS, stream, address)

    return run


def _generate(template: Template, target: Target, inline: tuple[int, ...], module: Any, name: str) -> None:
    from warpfold.kernels.cuda import frame  # a process whose kernels are on disk is spared importing it

    frame.generate(template, target, inline, module, name)


def _slots(buffer: Buffer) -> int:
    """Rounded up coarsely, since the length is compiled in."""
    return 8 if buffer.span <= 64 else max(ceil_power(buffer.span), 512) // 8
