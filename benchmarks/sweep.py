"""Looks for cliffs: times seeded random workloads and lists the worst, against the limit and the eager peers."""

import argparse
import sys

from benchmarks.random_cases import KINDS, draw
from benchmarks.results import factor, percent, summarise_kinds, worst
from benchmarks.runner import parse, run


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=80, help="cases in all, the kinds taking turns")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--megabytes", type=float, default=48, help="moved by a typical case; 8 times that on a GPU")
    parser.add_argument("--worst", type=int, default=8, help="the length of each list of worst cases")
    parser.add_argument("--all", action="store_true", help="list every case")
    args, settings = parse(parser, ("eager", "none"), argv)

    results = run(draw(args.seed, args.count, args.kinds, args.megabytes * 1e6), settings, "sweep", table=False)
    # A warp computes too much to come near a copy, and would crowd the others out of one list.
    warps = [result for result in results if "warps.warp" in result.description or "augment" in result.description]
    others = [result for result in results if result not in warps]
    if args.all:
        show("Every case", results)
    show("Broken", [result for result in results if result.broken])
    show("Furthest from the limit", worst(others, "share", args.worst))
    show("Furthest from the limit, warps", worst(warps, "share", args.worst // 2))
    show("Worst against the peers", worst(results, "speedup", args.worst))
    for kind, summary in summarise_kinds(results).items():
        print(f"{kind:<10}{summary}")
    return int(any(result.broken for result in results))


def show(title, results):
    if not results:
        return
    print(title)
    for result in results:
        rival = f", {factor(result.speedup)} {result.rival}" if result.rival else ""
        print(f"  {result.name}: {percent(result.share)} of the limit{rival}, {result.schedule}")
        print(f"      {result.description}")
    print()


if __name__ == "__main__":
    sys.exit(main())
