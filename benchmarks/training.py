"""Factories that put another factory's workload in a PyTorch model: with a backward pass, or inside torch.compile."""

from dataclasses import replace
from functools import partial

import torch

from benchmarks.workload import Peer


def train(x, core, constants_too=False, **options):
    """Forward and backward, against eager PyTorch. The result is its own cotangent; the input's gradient is checked."""
    workload = core(x, **options)
    peer = workload.peers["PyTorch"]

    def step(forward, *tensors):
        leaves = [tensor.detach().requires_grad_() for tensor in tensors[: None if constants_too else 1]]
        result = forward(*leaves, *tensors[len(leaves) :])
        return torch.autograd.grad(result, leaves, result.detach())[0]

    def theirs(lib, *tensors):
        return step(lambda *arrays: lib.dense(peer.function(lib, *arrays)), *tensors)

    ours = partial(step, _forward(workload))
    workload = replace(workload, tolerance=max(workload.tolerance, 1e-5))  # the adjoint of a move may be a sum
    return _in_model(workload, ours, {"PyTorch": replace(peer, function=theirs)}, passes=2)


def compiled(x, core, calls=1, **options):
    """Calls inside torch.compile, each on the result of the last, against the same calls outside it.

    The second peer also calls a compiled function that does nothing, to show what PyTorch's own entry costs.
    """
    workload = core(x, **options)
    once = _forward(workload)

    def forward(x, *constants):
        for _ in range(calls):
            x = once(x, *constants)
        return x

    torch.compiler.reset()  # workloads share code objects, and after eight variants of one it would run eagerly
    enter = torch.compile(lambda x: x.new_empty(0), fullgraph=True, dynamic=False)
    peers = {
        "not compiled": Peer("PyTorch", lambda lib, *tensors: forward(*tensors)),
        "after an empty graph": Peer("PyTorch", lambda lib, *tensors: (enter(tensors[0]), forward(*tensors))[1]),
    }
    return _in_model(workload, torch.compile(forward, fullgraph=True, dynamic=False), peers, passes=calls)


def _forward(workload):
    return lambda *tensors: workload.function(*tensors, **workload.options)


def _in_model(workload, function, peers, passes):
    x = torch.empty(workload.input.shape, dtype=getattr(torch, workload.input.dtype), device="meta")
    nbytes = passes * (x.nbytes + _forward(workload)(x, *workload.constants).nbytes)
    return replace(workload, function=function, options={}, peers=peers, model_bytes=nbytes)
