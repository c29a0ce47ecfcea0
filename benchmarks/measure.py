"""Checks one workload's contenders against the reference, and times those that are right."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import torch

import warpfold as wf
from benchmarks.libraries import LIBRARIES, library
from benchmarks.results import Result
from benchmarks.timing import Contender, copies, race


class WrongResult(Exception):
    pass


def measure(name, case, settings):
    """A failure goes into the result's `problems`, so that one bad contender does not cost the whole run."""
    kind = "chain" if case.factory.__module__.endswith("chains") else case.factory.__name__
    result = Result(name, case.describe(settings.device), kind)
    with _blame(result, "warpfold"):
        _measure(result, case.build(settings.device), settings)
    return result


def bind(peer, workload, x):
    """A peer's call on the input `x`."""
    lib = library(peer.library)
    return Contender(lib.bind(peer.function, _arguments(x, peer.constants or workload.constants)), lib.wait)


def _measure(result, workload, settings):
    device = settings.device
    x = workload.input.create(device)
    expected = None
    if settings.check:
        with _blame(result, "reference"):
            expected = bind(next(iter(workload.peers.values())), workload, x).call()

    def checked(contender):
        actual = contender.call()  # also compiles it, so it is called even if nothing is to be checked
        if contender.wait:
            contender.wait(actual)
        if expected is not None:
            compare(torch.from_dlpack(actual), expected, workload.tolerance, workload.outliers)
        return contender

    ours = {name: checked(contender) for name, contender in _our_calls(result, workload, x).items()}
    peers = {}
    for name, peer in workload.peers.items():
        if settings.includes(LIBRARIES[peer.library]):
            with _blame(result, name):
                peers[name] = checked(bind(peer, workload, x))
    limits = copies(result.nbytes, device)

    groups = {"ours": ours, "limit": limits, "peers": peers}
    contenders = {(group, name): contender for group in groups for name, contender in groups[group].items()}
    times = race(contenders, device, result.small, settings.rounds)
    result.ours = {name: times["ours", name] for name in ours}
    result.peers = {name: times["peers", name] for name in peers}
    result.limit = min(times["limit", name] for name in limits)


def _our_calls(result, workload, x):
    """warpfold's call for each array library and with `out=`. Notes the bytes moved and the schedule on the way."""
    tensors = _arguments(x, workload.constants)
    if workload.model_bytes:
        result.nbytes = workload.model_bytes
        return {"PyTorch": Contender(partial(workload.function, *tensors))}

    def call_for(name):
        return partial(workload.function, *map(library(name).adopt, tensors), **workload.options)

    calls = {name: call_for(name) for name in (["PyTorch"] if x.is_cuda else ["NumPy", "PyTorch"])}
    first = next(iter(calls.values()))
    # The library's own, as users pass it: NumPy's memory does not start on a cache line, where warpfold's does.
    out = (torch if x.is_cuda else np).empty_like(first())
    out[...] = 0  # or a call that ignored `out=` would pass its check
    result.nbytes = x.nbytes + out.nbytes
    if x.is_cuda and result.small:
        with _blame(result, "CuPy"):
            calls["CuPy"] = call_for("CuPy")
    with _blame(result, "explain"):
        plan = wf.explain(workload.function, *first.args, **workload.options)
        result.schedule = " + ".join(str(kernel.schedule) for kernel in plan.kernels)
    calls["out="] = partial(first, out=out)
    return {name: Contender(call) for name, call in calls.items()}


def _arguments(x, constants):
    return [x, *(torch.from_numpy(constant).to(x.device) for constant in constants)]


def compare(actual, expected, tolerance, outliers):
    found, wanted = (f"{t.dtype} {tuple(t.shape)} on {t.device}" for t in (actual, expected))
    if found != wanted:
        raise WrongResult(f"{found}, not {wanted}")
    if not actual.is_contiguous():
        raise WrongResult("not contiguous")
    if torch.equal(actual, expected):
        return
    if tolerance:
        expected = expected.float()
        right = (actual.float() - expected).abs_() <= tolerance * expected.abs().max()
    else:
        right = actual == expected
    wrong = right.numel() - int(right.count_nonzero())
    if wrong > outliers * right.numel():
        raise WrongResult(f"{wrong} of {right.numel()} cells differ")


@contextmanager
def _blame(result, name):
    try:
        yield
    except Exception as error:
        result.problems[name] = " ".join(f"{type(error).__name__}: {error}".split())[:300]
