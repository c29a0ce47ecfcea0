"""Times a CPU call where it runs inside a torch.compile graph, apart from what it costs to enter that graph."""

import argparse
import statistics
import time
from functools import partial
from unittest import mock

import torch

import warpfold.torch  # noqa: F401  (registers the operator)
from benchmarks import catalog
from benchmarks.libraries import match_threads
from benchmarks.results import duration, factor

DEFAULT = ("permute-2d", "roll-fftshift", "unfold-3x3", "fold-3x3", "chain-swin")
ROW = "{:<20}{:>10}{:>10}{:>10}{:>10}{:>10}"


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.in_graph", description=__doc__)
    parser.add_argument("globs", nargs="*", metavar="GLOB", default=DEFAULT)
    parser.add_argument("--rounds", type=int, default=31)
    args = parser.parse_args(argv)

    match_threads()
    print(ROW.format("", "eager", "in graph", "of eager", "whole", "of eager"))
    for name, case in catalog.select(args.globs).items():
        rounds = measure(case.build("cpu"), args.rounds)
        eager, inside, whole = (duration(statistics.median(column)) for column in zip(*rounds))
        shares = [factor(statistics.median(times[0] / times[k] for times in rounds)) for k in (1, 2)]
        print(ROW.format(name, eager, inside, shares[0], whole, shares[1]), flush=True)


def measure(workload, rounds):
    """For each round, seconds for the eager call, for the operator in the graph, and for the compiled function."""
    tensors = [workload.input.create("cpu"), *map(torch.from_numpy, workload.constants)]
    function, operator = partial(workload.function, **workload.options), torch.ops.warpfold.run.default
    torch.compiler.reset()
    compiled = torch.compile(lambda *arrays: function(*arrays), fullgraph=True, dynamic=False)
    assert torch.equal(compiled(*tensors), function(*tensors))
    eager, inside, whole = Timed(function), Timed(operator._op), Timed(compiled)
    times = []
    with mock.patch.object(operator, "_op", inside):
        for _ in range(rounds):
            for call in [eager] * 8 + [whole] * 8:
                call(*tensors)
            times.append([statistics.median(each.seconds[-5:]) for each in (eager, inside, whole)])
    return times


class Timed:
    def __init__(self, function):
        self.function, self.seconds = function, []

    def __call__(self, *arguments):
        start = time.perf_counter()
        result = self.function(*arguments)
        self.seconds.append(time.perf_counter() - start)
        return result


if __name__ == "__main__":
    main()
