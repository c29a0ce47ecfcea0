"""Runs CPU kernels on a pool of native threads, without the GIL.

The launcher and the workers are generated code too. The launcher is a Python builtin, so that a small call costs
next to nothing, and it returns only when every worker has let go: an interrupt cannot leave one writing.
"""

from __future__ import annotations

import array
import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from warpfold.jit import cache as code_cache
from warpfold.jit import targets
from warpfold.jit.function import VOID, Function
from warpfold.jit.value import BOOL, I32, I64, POINTER, Value, maximum, minimum, where
from warpfold.runtime.threads import MAX_THREADS
from warpfold.runtime.words import Words

MAX_BUFFERS = 256
_SPINS = 4000  # about 0.1 ms: a worker stays awake that long, since calls come in runs and waking costs as much
# Among this many threads, the caller gets no share of a job that would empty its caches, and only helps if the job
# is long. Python would take longer to fill them again than the others take over that share.
_MANY = 12

# A job is a bytes object of 64-bit words: these, an argument number for each buffer, the kernel's numbers, its table.
_POOL, _INT_TYPE, _KERNEL, _TASKS, _CHUNK, _THREADS, _UNLOCKS, _BUFFERS, _TABLE, _HEADER = range(10)
# The pool is a row of seats, the caller's first. Words that different threads write lie in different cache lines.
_STATE, _LOCK, _NUMBER, _NEXT, _SEAT_WORDS = 0, 1, 2, 16, 32
_BUSY, _STARTED, _JOB, _POINTERS, _SHARES, _RESTS, _FAILED = range(3, 10)  # in the caller's seat
_IDLE, _ASLEEP, _OFFERED, _WORKING = range(4)

_seats = (ctypes.c_int64 * (_SEAT_WORDS * MAX_THREADS))()
os.register_at_fork(after_in_child=lambda: ctypes.memset(_seats, 0, ctypes.sizeof(_seats)))  # workers do not fork


def launcher(
    kernel: int,
    numbers: Sequence[int],
    table: bytes,
    arguments: Sequence[int],
    tasks: int,
    threads: int,
    *,
    unlocks: bool,
) -> Callable[..., object]:
    """A builtin that runs `tasks` of `kernel` on the `arguments` that it picks: NumPy arrays or addresses.
    Argument −1 is `table`. If `threads` is above 1, the builtin's last argument is how many of them it may use.
    `unlocks` releases the GIL.
    """
    chunk = max(tasks // (threads * 8), 1)
    words = [
        ctypes.addressof(_seats),
        id(int),
        kernel,
        tasks,
        chunk,
        threads,
        unlocks,
        len(arguments),
        8 * (_HEADER + len(arguments) + len(numbers)),
        *arguments,
        *numbers,
    ]
    job = array.array("Q", [word & (1 << 64) - 1 for word in words]).tobytes() + table
    return _new_builtin(_definition(), job, None)  # type: ignore[no-any-return]


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


@cache
def _definition() -> Any:
    """The launcher's PyMethodDef."""
    key = "launcher", object.__basicsize__, bytes.__basicsize__
    address = code_cache.support_function(key, _generate)
    fast_call = 0x80
    definition = (ctypes.c_void_p * 4)(
        ctypes.cast(ctypes.c_char_p(b"launch"), ctypes.c_void_p), address, fast_call, None
    )
    for immortal in (definition, _seats):  # builtins and workers point to them, even while Python exits
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(immortal))
    return definition


def _seat(pool: Words, number: Value) -> Words:
    return Words(pool.at(number * _SEAT_WORDS))


def _generate(module: Any, name: str) -> None:
    worker = _generate_worker(module)
    code = Function(module, name, [POINTER, POINTER, I64], POINTER)
    holder, arguments, count = code.arguments[0], Words(code.arguments[1]), code.arguments[2]
    job, pointers = Words(code.offset(holder, bytes.__basicsize__ - 1)), Words(code.stack(8 * MAX_BUFFERS))
    with code.loop(0, job[_BUFFERS]) as k:
        position = job[k + _HEADER]
        (pointers[k],) = code.choose(
            position < 0,
            lambda: [code.address(job.pointer) + job[_TABLE]],
            lambda: _data(arguments.follow(position), job),
        )
    (threads,) = code.choose(
        job[_THREADS] > 1,
        lambda: [minimum(code.call("PyLong_AsVoidPtr", I64, arguments.follow(count - 1).pointer), job[_THREADS])],
        lambda: [job[_THREADS]],
    )
    (state,) = code.choose(job[_UNLOCKS] > 0, lambda: [code.call("PyEval_SaveThread", I64)], lambda: [job[_UNLOCKS]])
    pool = job.follow(_POOL)
    # A caller that finds the pool busy works alone: the cores are taken anyway.
    (has_pool,) = code.choose(threads > 1, lambda: [pool.change(_BUSY, 0, 1)], lambda: [threads > 1])
    (has_run,) = code.choose(
        has_pool,
        lambda: [_share_out(pool, job, pointers, threads, worker)],
        lambda: [_run(job, pointers, code.constant(I64, 0), job[_TASKS])],
    )
    with code.when(job[_UNLOCKS] > 0):
        code.call("PyEval_RestoreThread", VOID, state)
    with code.when(~has_run):
        code.finish(code.call("PyErr_NoMemory", POINTER))
    code.call("Py_IncRef", VOID, holder)
    code.finish(holder)


def _data(argument: Words, job: Words) -> list[Value]:
    """The address that an integer holds, or a NumPy array's."""
    after_header = object.__basicsize__ // 8  # an object's type ends its header, and an array's data follows that
    return job.code.choose(
        argument[after_header - 1].equals(job[_INT_TYPE]),
        lambda: [job.code.call("PyLong_AsVoidPtr", I64, argument.pointer)],
        lambda: [argument[after_header]],
    )


def _run(job: Words, pointers: Words, first: Value, last: Value) -> Value:
    """Whether the kernel had the memory to run these tasks."""
    numbers = job.at(job[_BUFFERS] + _HEADER)
    return job.code.call(job.follow(_KERNEL).pointer, BOOL, numbers, pointers.pointer, first, last)


def _share_out(pool: Words, job: Words, pointers: Words, threads: Value, worker: Value) -> Value:
    """Whether every task ran."""
    code = pool.code
    pool[_JOB], pool[_POINTERS], pool[_SHARES], pool[_FAILED] = job.pointer, pointers.pointer, threads, 0
    rests = (threads >= _MANY) & (threads * 4 <= job[_THREADS])  # work for four times as many fills the caches
    pool[_RESTS] = rests.to(I64, signed=False)
    with code.loop(0, threads) as number:
        _seat(pool, number)[_NEXT] = _share_start(pool, number)
    with code.loop(1, threads) as number:
        seat = _seat(pool, number)
        with code.when(pool[_STARTED] < number):
            pool[_STARTED] = seat[_NUMBER] = number
            seat[_LOCK] = lock = code.call("PyThread_allocate_lock", I64)
            code.call("PyThread_acquire_lock", I32, lock, code.constant(I32, 1))
            code.call("PyThread_start_new_thread", I64, worker, seat.pointer)  # if this fails, others take its share
        with code.when(seat.atomic("xchg", _STATE, _OFFERED).equals(_ASLEEP)):
            code.call("PyThread_release_lock", VOID, seat[_LOCK])
    with code.when(rests):
        _spin(code, 10 * _SPINS, lambda: _seat(pool, code.constant(I64, 1)).peek(_STATE) < _OFFERED)
    _work(pool, code.constant(I64, 0))
    with code.loop(1, threads) as number:
        seat = _seat(pool, number)
        seat.change(_STATE, _OFFERED, _IDLE)  # a worker that has not begun is not waited for

        def is_working() -> Value:
            working = seat.peek(_STATE).equals(_WORKING)
            with code.when(working):
                code.call("sched_yield", I32)
            return working

        code.repeat(is_working)
    has_run = pool[_FAILED].equals(0)
    pool.atomic("xchg", _BUSY, 0)
    return has_run


def _share_start(pool: Words, share: Value) -> Value:
    before, shares = maximum(share - pool[_RESTS], 0), pool[_SHARES] - pool[_RESTS]
    return pool.code.pure("udiv", pool.follow(_JOB)[_TASKS] * before, shares)


def _spin(code: Function, most: Value | int, is_over: Callable[[], Value]) -> None:
    spins = Words(code.stack(8))
    spins[0] = most

    def keeps_waiting() -> Value:
        if targets.host().triple.startswith("x86"):
            code.call("llvm.x86.sse2.pause", VOID)
        spins[0] -= 1
        return (spins[0] > 0) & ~is_over()

    code.repeat(keeps_waiting)


def _work(pool: Words, number: Value) -> None:
    """Do one's own contiguous share of the tasks, a chunk at a time, then help with the others'."""
    code, job, shares = pool.code, pool.follow(_JOB), pool[_SHARES]
    with code.loop(number, number + shares) as turn:
        share = where(turn < shares, turn, turn - shares)
        seat, end = _seat(pool, share), _share_start(pool, share + 1)
        length = end - _share_start(pool, share)

        def take_chunk() -> Value:
            # Taking one waits until all streamed stores are in memory, so chunks are only small near the end.
            chunk = maximum(minimum(length >> 4, end - seat.peek(_NEXT) >> 2), job[_CHUNK])
            first = seat.atomic("add", _NEXT, chunk)
            with code.when(first < end):
                has_run = _run(job, pool.follow(_POINTERS), first, minimum(first + chunk, end))
                with code.when(~has_run):
                    pool.atomic("xchg", _FAILED, 1)
            return first < end

        code.repeat(take_chunk)


def _generate_worker(module: Any) -> Value:
    code = Function(module, "worker", [POINTER], internal=True)
    seat = Words(code.arguments[0])
    pool = _seat(seat, -seat[_NUMBER])

    def serve() -> Value:
        _spin(code, _SPINS, lambda: seat.peek(_STATE).equals(_OFFERED))
        has_job = seat.change(_STATE, _OFFERED, _WORKING)
        with code.when(has_job):
            _work(pool, seat[_NUMBER])
            seat.atomic("xchg", _STATE, _IDLE)
        with code.when(~has_job), code.when(seat.change(_STATE, _IDLE, _ASLEEP)):
            code.call("PyThread_acquire_lock", I32, seat[_LOCK], code.constant(I32, 1))
        return code.constant(BOOL, 1)

    code.repeat(serve)
    return code.finish()
