"""Runs a set of cases: the shared options, progress, the table and the JSON file."""

import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from benchmarks import records
from benchmarks.libraries import match_threads
from benchmarks.measure import measure
from benchmarks.results import duration, factor, percent

ROW = "{:<20}{:>10}{:>10}{:>10}{:>10}{:>9}  {:<14}{:>10}{:>9}  {:<7} {}"
ERASE = "\r\x1b[K"


@dataclass
class Settings:
    device: str = "cpu"
    peers: str = "all"  # or "eager" or "none"
    check: bool = True
    rounds: int | None = None
    json: Path | None = None

    def __post_init__(self):
        self.rounds = self.rounds or (2 if self.peers == "none" else 4)

    def includes(self, library):
        return self.device in library.devices and (self.peers == "all" or (self.peers == "eager" and library.eager))


def parse(parser, peers, argv):
    """Adds the shared options, with the first of `peers` as the default, and returns the arguments and settings."""
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--peers", choices=peers, default=peers[0], help="eager leaves out torch.compile and jax.jit")
    parser.add_argument("--no-check", action="store_true", help="do not compare results with the reference")
    parser.add_argument("--rounds", type=int, help="bursts of calls for each contender (default 4; 2 without peers)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure, for benchmarks.report")
    args = parser.parse_args(argv)
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU and a CUDA build of PyTorch")
    return args, Settings(args.device, args.peers, not args.no_check, args.rounds, args.json)


def run(cases, settings, suite="workloads", table=True):
    """Measures named cases. Each is printed and saved as it ends, so that a run cut short keeps what it has."""
    match_threads()
    gpu = torch.cuda.get_device_name() if settings.device == "cuda" else None
    libraries = ("PyTorch", "CuPy") if gpu else ("NumPy", "PyTorch")
    if table:
        titles = ("out=", "limit", "of limit", "fastest peer", "its time", "speed-up", "target", "schedule")
        print(ROW.format("warpfold on", *libraries, *titles), flush=True)
    results = []
    for number, (name, case) in enumerate(cases.items(), 1):
        _progress(f"[{number}/{len(cases)}] {name}")
        results.append(result := measure(name, case, settings))
        _progress("")
        if table:
            print(_row(result, libraries), flush=True)
        for culprit, problem in result.problems.items():
            print(f"  ! {name}, {culprit}: {problem}", flush=True)
        if settings.json:
            rows = [asdict(result) for result in results]
            records.save(settings.json, suite, settings.device, gpu, checked=settings.check, results=rows)
    return results


def _row(result, libraries):
    times = [duration(result.ours.get(name)) for name in (*libraries, "out=")]
    limit = duration(result.limit), percent(result.share)
    rival = result.rival or "-", duration(result.peers.get(result.rival)), factor(result.speedup)
    return ROW.format(result.name, *times, *limit, *rival, result.verdict, " ".join(result.schedule.split()))[:149]


def _progress(text):
    if sys.stderr.isatty():
        print(ERASE + text, end="", file=sys.stderr, flush=True)
    elif text:
        print(text, file=sys.stderr, flush=True)
