"""Times the named workloads beside their peers and the copy limit. Exits with 1 if warpfold fails or is wrong."""

import argparse
import sys

from benchmarks import catalog
from benchmarks.precompile import precompile
from benchmarks.results import summarise
from benchmarks.runner import parse, run


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("globs", nargs="*", metavar="GLOB", help="such as 'warp-*' (default: all but 'hptt-*')")
    args, settings = parse(parser, ("all", "eager", "none"), argv)
    try:
        cases = catalog.select(args.globs)
    except ValueError as error:
        parser.error(str(error))

    if settings.peers == "all":
        precompile(cases.values(), settings.device)
    results = run(cases, settings)
    if hptt := [result for result in results if result.name in catalog.HPTT]:
        print(f"HPTT's transpositions, {summarise(hptt)}")
    if settings.peers != "none":
        print(f"{sum(result.verdict == 'met' for result in results)} of {len(results)} targets met")
    return int(any(result.broken for result in results))


if __name__ == "__main__":
    sys.exit(main())
