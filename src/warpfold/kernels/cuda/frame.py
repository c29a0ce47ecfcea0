"""The function around a GPU kernel, for the GPU and, to test it without one, for the host."""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from warpfold.jit.function import Function
from warpfold.jit.targets import Target
from warpfold.jit.value import BOOL, I8, I32, I64, Value, where
from warpfold.kernels.cpu import frame as host_frame
from warpfold.kernels.cuda.hardware import THREADS, WARP
from warpfold.kernels.indexing import Indexer, Point
from warpfold.kernels.memory import Buffers
from warpfold.kernels.nest import cells_back, first_iterations, loop_variable, tile_evaluator
from warpfold.kernels.template import Body, Counter, Template, interpolation

_GLOBAL, _SHARED = 1, 3  # LLVM's address spaces


def generate(template: Template, target: Target, inline: tuple[int, ...], module: Any, name: str) -> None:
    """A kernel with one argument, of 64-bit slots: the threads, a pointer a buffer, the numbers, then inline buffers.

    `inline` gives each buffer's length in slots if it travels in the argument itself, else 0.
    """
    slots = 1 + template.buffers + template.slots
    slots += slots % 2
    code = Function(module, name, [ir.ArrayType(I64, slots + sum(inline)).as_pointer()])
    code.ir.calling_convention = "ptx_kernel"
    code.ir.args[0].add_attribute("byval")
    code.ir.args[0].attributes.align = 16
    (block,) = code.arguments
    pointers = []
    for k, length in enumerate(inline):

        def pointer(k: int = k, length: int = length, slots: int = slots) -> Value:
            if length:
                return code.offset(block, 8 * slots)
            return code.load(code.offset(block, 8 + 8 * k), ir.PointerType(addrspace=_GLOBAL), 8)

        pointers.append(code.at_entry(("pointer", k), pointer))
        slots += length
    shared = None
    if template.shared_bytes:
        variable = ir.GlobalVariable(module, ir.ArrayType(I8, template.shared_bytes), "tile", _SHARED)
        variable.linkage, variable.align, variable.initializer = "internal", 16, variable.value_type(ir.Undefined)
        variable.type = ir.PointerType(addrspace=_SHARED)
        shared = Value(code, variable)
    numbers = code.at_entry("numbers", lambda: code.offset(block, 8 + 8 * template.buffers))
    indexer = Indexer(code, template, numbers, gpu=True)
    group, thread = (code.intrinsic(f"nvvm.read.ptx.sreg.{register}.x", result=I32) for register in ("ctaid", "tid"))
    threads = code.load_constant(block, indexer.scalar_type, 8)
    for k, body in enumerate(template.bodies):
        if k:
            code.call("llvm.nvvm.barrier0", ir.VoidType())
        _emit_thread(indexer, Buffers(pointers, shared), body, target, group, thread, threads)
    code.finish()


def generate_for_host(template: Template, target: Target, module: Any, name: str) -> None:
    """The same kernel in the checked mode, with a loop for each block's threads, as a CPU kernel of one task.

    Shared memory starts poisoned, and every other block runs its threads backwards, which exposes races.
    """
    indexer, buffers = host_frame.begin(module, name, template, gpu=True, checked=True)
    code = indexer.code
    threads = code.arguments[3].to(indexer.scalar_type)
    buffers = buffers._replace(shared=code.stack(template.shared_bytes))
    groups = threads if template.thread is not None else (threads + (THREADS - 1)) >> _log2(THREADS)
    with code.loop(0, groups) as group:
        if buffers.shared is not None and template.shared_bytes:
            with code.loop(0, indexer.number(template.shared_bytes)) as byte:
                code.store(code.offset(buffers.shared, byte), code.constant(I8, 0xA5))
        for body in template.bodies:
            with code.loop(0, indexer.number(THREADS)) as turn:
                thread = where((group & 1).equals(0), turn, THREADS - 1 - turn)
                _emit_thread(indexer, buffers, body, target, group, thread, threads)
    code.finish(code.has_memory())


def _emit_thread(
    indexer: Indexer, buffers: Buffers, body: Body, target: Target, group: Value, thread: Value, threads: Value
) -> None:
    """A task belongs to a block if its threads share memory. Otherwise it is a few threads: a box of iterations."""
    template, code = indexer.template, indexer.code
    group, thread = group.to(indexer.scalar_type), thread.to(indexer.scalar_type)
    evaluator = tile_evaluator(indexer, buffers, body, target, gpu=True)
    if template.thread is not None:
        variables, _ = _variables(indexer, buffers, first_iterations(indexer, group), thread)
        evaluator.tile(Point({**variables, template.thread: thread}))
        return
    box = _box(template.counters)
    thread += group * THREADS
    with code.when(thread < threads):
        firsts, place = first_iterations(indexer, thread >> _log2(box)), thread & box - 1
        if (sample := interpolation(body.value)) and box > WARP:
            variables, _ = _variables(indexer, buffers, firsts, place)
            is_steep = evaluator.sampler(sample, Point(variables).or_zero()).climb > 0.85
            width = _box(template.counters[-1:])
            # Narrower stores would cost more than the loads save. Atomic adds have no such limit.
            narrow = min(width, 8 if sample.scattered else max(width // 2, 8))
            place = where(is_steep, _upright(place, box, width, narrow), place)
        variables, is_inside = _variables(indexer, buffers, firsts, place)
        with code.when(is_inside):
            evaluator.tile(Point(variables))


def _variables(
    indexer: Indexer, buffers: Buffers, firsts: Sequence[Value], place: Value
) -> tuple[dict[int, Value], Value]:
    """The loops' variables at a place in a task's box, and whether the loops get that far."""
    variables, is_inside, inner = dict[int, Value](), indexer.code.constant(BOOL, 1), _box(indexer.template.counters)
    for k, (counter, iteration) in enumerate(zip(indexer.template.counters, firsts)):
        assert isinstance(counter.block, int)
        if counter.block:
            inner //= counter.block
            iteration += place >> _log2(inner) & counter.block - 1
            is_inside &= iteration < indexer.number(counter.iterations)
        variables[k] = loop_variable(indexer, counter, iteration, cells_back(indexer, buffers, counter, variables))
    return variables, is_inside


def _box(counters: Sequence[Counter]) -> int:
    """The threads of one task."""
    return math.prod([counter.block or 1 for counter in counters if isinstance(counter.block, int)])


def _upright(place: Value, box: int, width: int, narrow: int) -> Value:
    """Places dealt in narrow columns instead of rows. Where a warp turns rows into columns, fewer lines are read."""
    row, column = place >> _log2(narrow) & box // width - 1, place >> _log2(narrow * box // width)
    return row * width + column * narrow + (place & narrow - 1)


def _log2(power: int) -> int:
    return power.bit_length() - 1
