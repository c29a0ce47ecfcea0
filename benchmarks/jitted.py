"""Times warpfold inside `jax.jit` against its eager JAX call and the copy limit. Exits with 1 if a result differs."""

import argparse
import sys
from functools import partial

import jax
import torch

from benchmarks import catalog
from benchmarks.libraries import library
from benchmarks.results import SMALL, duration, percent
from benchmarks.timing import Contender, copies, race

DEFAULT = ("permute-nchw-nhwc", "roll-nhwc", "unfold-3x3", "fold-3x3", "warp-nchw", "chain-swin", "small-permute")
ROW = "{:<20}{:>10}{:>11}{:>10}{:>10}{:>10}{:>10}"


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jitted", description=__doc__)
    parser.add_argument("globs", nargs="*", metavar="GLOB", default=DEFAULT)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, default=4)
    args = parser.parse_args(argv)

    print(ROW.format("warpfold on", "PyTorch", "eager JAX", "jax.jit", "limit", "of eager", "of limit"))
    for name, case in catalog.select(args.globs).items():
        *calls, limit = times = measure(case.build(args.device), args.device, args.rounds)
        print(ROW.format(name, *map(duration, times), percent(calls[1] / calls[2]), percent(limit / calls[2])))


def measure(workload, device, rounds):
    """Seconds for the call on PyTorch tensors, on JAX arrays and under `jit`, and for the fastest plain copy."""
    tensors = [workload.input.create(device), *(torch.from_numpy(each).to(device) for each in workload.constants)]
    function, lib = partial(workload.function, **workload.options), library("jax.jit")
    with jax.enable_x64():  # or a float64 matrix would be rounded on its way in
        arrays, expected = list(map(lib.adopt, tensors)), function(*tensors)
        ours = {
            "PyTorch": Contender(partial(function, *tensors)),
            "eager": Contender(partial(function, *arrays), lib.wait),
            "jit": Contender(partial(jax.jit(function), *arrays), lib.wait),
        }
        if not all(torch.equal(torch.from_dlpack(each.call()), expected) for each in ours.values()):
            sys.exit("the results on JAX arrays and on PyTorch tensors differ")
        nbytes = tensors[0].nbytes + expected.nbytes
        limits = copies(nbytes, device)
        times = race(ours | limits, device, nbytes < SMALL, rounds)
    return *[times[name] for name in ours], min(times[name] for name in limits)


if __name__ == "__main__":
    main()
