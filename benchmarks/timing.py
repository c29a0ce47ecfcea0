"""Times several calls against each other, and the plain copy that bounds them all."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch

import warpfold as wf

PAUSE = 0.015  # thread pools spin after a call, and would take the cores from whoever is timed next
BURST = 0.01
MANY = 8  # bursts
HOPELESS = 0.25  # a call this slow gets one burst


@dataclass(frozen=True)
class Contender:
    call: Callable
    wait: Callable | None = None  # waits for a result, if its work is not on PyTorch's stream


def race(contenders, device, small, rounds):
    """Seconds a call for each contender, from bursts that take turns so that all meet the same noise.

    Of a few bursts the best counts. Of many, the best would be one contender's luck, so the median does.
    """
    burst = _queued_calls if device == "cuda" and not small else _whole_calls
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            if min(times[name], default=0) > HOPELESS:
                continue
            if device == "cpu":
                time.sleep(PAUSE)
            times[name].append(burst(contender, device))
    return {name: (statistics.median if rounds >= MANY else min)(bursts) for name, bursts in times.items()}


def copies(nbytes, device):
    """Ways to read and write `nbytes` in all between existing buffers. The fastest is the limit."""
    count = max(nbytes // 8, 1)
    if device == "cuda":
        source, target = (torch.ones(count, dtype=torch.float32, device=device) for _ in range(2))
        return {"copy_": Contender(partial(target.copy_, source))}
    source, target = (np.ones(count, np.float32) for _ in range(2))
    threads = wf.get_num_threads() if nbytes > 4e6 else 1  # below that, waking Python's threads costs more
    first, *others = zip(np.array_split(target, threads), np.array_split(source, threads))

    def copyto():
        tasks = [_pool(threads).submit(np.copyto, *pair) for pair in others]
        np.copyto(*first)
        for task in tasks:
            task.result()

    return {
        "copy_": Contender(partial(torch.from_numpy(target).copy_, torch.from_numpy(source))),
        "copyto": Contender(copyto if others else partial(np.copyto, target, source)),
    }


@cache
def _pool(threads):
    return ThreadPoolExecutor(threads)


def _finished(contender, device):
    """The contender's call, made to return only when its result is ready."""
    call, wait = contender.call, contender.wait
    if wait:
        return lambda: wait(call())
    if device == "cpu":
        return call
    synchronize = torch.cuda.current_stream().synchronize
    return lambda: (call(), synchronize())


def _wall_time(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _whole_calls(contender, device):
    """The median wall time of a call, after one that wakes the threads and fills the caches."""
    finished = _finished(contender, device)
    # A first call may be slow just because a virtual machine has yet to back its pages.
    if _wall_time(finished) > HOPELESS and (second := _wall_time(finished)) > HOPELESS:
        return second
    times, end = [], time.perf_counter() + BURST
    while len(times) < 3 or time.perf_counter() < end:
        times.append(_wall_time(finished))
    return statistics.median(times)


def _queued_calls(contender, device):
    """The GPU's time a call, when calls are queued back to back."""
    call, wait, finished = contender.call, contender.wait, _finished(contender, device)
    finished()
    if (single := _wall_time(finished)) > HOPELESS:
        return single
    count = min(max(round(BURST / single), 2), 100)

    def burst():
        for _ in range(count - 1):
            call()
        return call()

    if wait:  # events would not see its stream; over a whole burst, the one wait adds well under 1%
        return _wall_time(lambda: wait(burst())) / count
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()  # keeps the GPU busy while the first timed call is launched
    start.record()
    burst()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / count
