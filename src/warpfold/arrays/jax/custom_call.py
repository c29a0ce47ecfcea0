"""A recipe as an XLA custom call: what is emitted, and what runs it.

XLA owns every buffer: a program's constants are extra operands, and its temporaries extra results. The call carries
the recipe's text, so a computation that another process compiled means the same here.
"""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NoReturn

import jax
import numpy as np
from jax.interpreters import mlir

from warpfold.arrays.jax import ffi
from warpfold.launch import executable
from warpfold.program.lowering import MAX_ALIGNMENT, Buffer, Program, lower
from warpfold.program.recipe import Recipe
from warpfold.program.text import loads
from warpfold.runtime import recycling

TARGET = "warpfold"
_current = threading.local()  # the stream of the call that this thread is serving

_libm = ctypes.PyDLL(None)  # Python itself is linked to it
_FloatEnvironment = ctypes.c_uint64 * 8  # more than any platform's fenv_t
_libm.fegetenv(_ieee := _FloatEnvironment())


def emit(context: mlir.LoweringRuleContext, operands: Sequence[Any], text: str) -> Sequence[Any]:
    program = _program(loads(text), for_gpu="cuda" in (context.platforms or context.module_context.platforms))
    constants = [np.frombuffer(items.tobytes(), np.uint8) for items in program.constants.values()]
    temporaries = [jax.core.ShapedArray((program.buffers[k].span,), np.uint8) for k in _temporaries(program)]
    extended = context.replace(
        avals_in=[*context.avals_in, *[jax.core.ShapedArray(items.shape, np.uint8) for items in constants]],
        avals_out=[*context.avals_out, *temporaries],
    )
    rule: Any = jax.ffi.ffi_lowering(TARGET)
    results = rule(extended, *operands, *map(mlir.ir_constant, constants), buffers=_summary(program), recipe=text)
    return list(results)[: len(context.avals_out)]


def _program(recipe: Recipe, *, for_gpu: bool) -> Program:
    results, inputs = ([Buffer.contiguous(x.shape, x.dtype) for x in side] for side in (recipe.outputs, recipe.inputs))
    return lower(recipe, results, inputs, for_gpu=for_gpu)


def _temporaries(program: Program) -> list[int]:
    return [k for k in program.own if k not in program.constants]


def _summary(program: Program) -> str:
    """The extra buffers, which a saved computation could have from a release that lowers the recipe differently."""
    return " ".join([f"{'ct'[k not in program.constants]}{program.buffers[k].span}" for k in program.own])


@lru_cache(maxsize=1024)
def _prepared(summary: bytes, text: bytes, gpu: int | None, alignment: int) -> Callable[[list[int]], None]:
    """A function of the addresses of XLA's results, then of its operands."""
    recipe = loads(text.decode())
    program, outputs = _program(recipe, for_gpu=gpu is not None), len(recipe.outputs)
    if _summary(program) != summary.decode():
        raise RuntimeError(f"{recipe.name} was compiled with another release of warpfold; compile it again")
    numbers = [*range(outputs), *_temporaries(program), *range(outputs, program.arguments), *program.constants]
    places = sorted(range(len(numbers)), key=numbers.__getitem__)
    buffers = [Buffer.contiguous(buffer.shape, buffer.dtype, alignment) for buffer in program.buffers]
    written = [buffers[k].span for k in numbers[: outputs + len(_temporaries(program))]]
    large = [(k, size) for k, size in enumerate(written) if gpu is None and size >= recycling.LARGE]
    program = Program(buffers, len(buffers), {}, program.statements)
    if gpu is None:
        execute = executable.on_host(program)
    else:
        execute = executable.on_gpu(program, executable.Gpu(gpu, lambda: _current.stream, _no_scratch), ())

    def run(addresses: list[int]) -> None:
        for k, size in large:
            recycling.prefer_huge_pages(addresses[k], size)
        execute(*[addresses[k] for k in places])

    return run


def _no_scratch(size: int) -> NoReturn:
    raise AssertionError("every buffer is an argument")


def _run(frame: ffi.Frame, gpu: int | None) -> None:
    addresses = frame.results() + frame.operands()
    _prepared(*frame.attributes(), gpu, math.gcd(MAX_ALIGNMENT, *addresses))(addresses)


def _run_on_host(frame: ffi.Frame) -> None:
    # XLA's threads flush subnormal numbers to zero. Ours do not, and which thread takes a task must not matter.
    _libm.fegetenv(theirs := _FloatEnvironment())
    try:
        _libm.fesetenv(_ieee)
        _run(frame, None)
    finally:
        _libm.fesetenv(theirs)


def _run_on_gpu(frame: ffi.Frame) -> None:
    _current.stream = frame.stream()
    _run(frame, frame.ordinal())


for _platform, _runner in ("cpu", _run_on_host), ("CUDA", _run_on_gpu):
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(ffi.handler(f"warpfold_xla_{_platform}", _runner)), _platform)
