"""Writes the performance page and its chart from the JSON files of benchmark runs."""

import argparse
import json
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import chart
from benchmarks.results import SMALL, Result, duration, factor, percent, summarise, summarise_kinds, worst

CHART = "![warpfold and its fastest peer, as shares of a plain copy's speed](images/performance.png)"
METHOD = f"""\
## Method

`python -m benchmarks.report` writes this page from the output of `python -m benchmarks`, `benchmarks.sweep` and
`benchmarks.startup`. The workloads are defined in [`benchmarks/catalog.py`](../benchmarks/catalog.py).
Each machine ran the code of its section's date; `--keep` replaces one section and leaves the others.

- The **limit** is the fastest plain copy between existing buffers, on all threads, that moves as many bytes as the
  input and output hold. **Of limit** is warpfold's speed with `out=` as a share of it. A workload can pass 100% if it
  skips part of its input, writes more than it reads, or uses the cache better than the copy does. On a CPU `out=` is
  from `numpy.empty`, and so starts inside a cache line; in sections dated before 2027-01-07 it starts on one.
- **Peers** are written in their best ordinary spelling, and allocate their result. `torch.compile` has static shapes.
  Compilation is never timed. Each result is first compared with eager PyTorch's, and a wrong one is not timed.
- **Speed-up** is the fastest peer's time over warpfold's, which also allocates, for the array library in which
  warpfold is slowest.
- Contenders take turns in short bursts, on the CPU with a pause between them in which idle thread pools stop
  spinning. A burst gives its median call, or on a GPU the mean of calls queued back to back. A figure is the best of
  a few bursts or, from `--rounds 8` up, their median; the two-core machines' workload tables use that.
  Calls that move under {SMALL / 1e6:.0f} MB are always timed whole, with the wait for the GPU.
- The CPUs are virtual machines that share their caches and memory with others. There the limit itself can change
  twofold within a run. Calls repeat, so warpfold's large results [reuse memory](limits.md#memory); whether a peer's
  result of over 32 MB gets fresh pages depends on the state of the C heap.
- The **target** for a large workload is 2× the fastest peer, or 85% of the limit and within 3% of that peer. For a
  small one it is to beat every peer; a tiny `permute` may take 1.5× the fastest one's time."""


@dataclass
class Machine:
    """All the runs on one processor. A later run of a workload replaces an earlier one."""

    software: dict = field(default_factory=dict)
    workloads: dict = field(default_factory=dict)
    hptt: dict = field(default_factory=dict)
    sweep: dict = field(default_factory=dict)
    startup: list = field(default_factory=list)
    checked: bool = True
    date: str = ""

    def add(self, record):
        self.software |= record["software"]
        self.date = max(self.date, record["date"])
        self.checked &= record.get("checked", True)
        self.startup = record.get("rows", self.startup)
        for fields in record.get("results", ()):
            group = self.hptt if fields["name"].startswith("hptt-") else getattr(self, record["suite"])
            group[fields["name"]] = Result(**fields)


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs", help="the folder to write to")
    parser.add_argument("--keep", action="store_true", help="keep the chart, and the sections of other machines")
    args = parser.parse_args(argv)

    machines = {}
    for path in args.runs:
        record = json.loads(path.read_text())
        machines.setdefault(record["hardware"], Machine()).add(record)

    page = args.docs / "performance.md"
    large = {name: [r for r in m.workloads.values() if r.speedup and not r.small] for name, m in machines.items()}
    most = max(map(len, large.values()))
    panels = {name: results for name, results in large.items() if 2 * len(results) > most}
    if panels and not args.keep:
        chart.draw(panels, args.docs / "images" / "performance.png")
    sections = sections_of(page) if args.keep else {}
    sections |= {"Method": METHOD} | {name: "\n\n".join(machine_section(name, m)) for name, m in machines.items()}
    blocks = ["# Performance", *[CHART] * bool(panels or args.keep), *sections.values()]
    args.docs.mkdir(parents=True, exist_ok=True)
    page.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
    print(f"wrote {page}")


def sections_of(page):
    """Each second-level section of a page, by its title."""
    _, *sections = page.read_text(encoding="utf-8").split("\n## ")
    return {section.partition("\n")[0]: f"## {section.strip()}" for section in sections}


def machine_section(name, machine):
    yield f"## {name}"
    versions = ", ".join(f"{module} {version}" for module, version in machine.software.items())
    yield f"Measured on {machine.date}, with {versions}."
    if not machine.checked:
        yield "Some of these runs did not check their results."
    if results := list(machine.workloads.values()):
        missed = ", ".join(result.name for result in results if result.verdict in ("MISSED", "BROKEN"))
        met = sum(result.verdict == "met" for result in results)
        yield f"{met} of {len(results)} workloads meet their target." + (f" These do not: {missed}." if missed else "")
        yield from workload_table(results)
    if results := list(machine.hptt.values()):
        yield "### HPTT's transpositions"
        yield f"From the benchmark of [HPTT](https://github.com/springer13/hptt), {summarise(results)}."
        yield from ("<details><summary>Every case</summary>", *workload_table(results), "</details>")
    if results := list(machine.sweep.values()):
        yield "### Random shapes"
        yield "\n".join(f"- **{kind}**, {summary}." for kind, summary in summarise_kinds(results).items())
        yield "The worst against the limit and against the eager peers:"
        lowest = {r.name: r for r in worst(results, "share", 5) + worst(results, "speedup", 5)}.values()
        rows = [(r.name, f"`{r.description}`", percent(r.share), factor(r.speedup), r.rival or "-") for r in lowest]
        yield table(("name", "case", "of limit", "speed-up", "over"), rows)
    if machine.startup:
        yield "### Start-up"
        rows = [(step, duration(seconds), duration(goal), verdict) for step, seconds, goal, verdict in machine.startup]
        yield table(("step", "time", "under", "target"), rows)


def workload_table(results):
    ours = sorted({name for result in results for name in result.ours}, key=lambda name: (name == "out=", name))
    peers = sorted({name for result in results for name in result.peers}, key=str.lower)

    def peer_cell(result, name):
        text = "failed" if name in result.problems else duration(result.peers.get(name))
        return f"**{text}**" if name == result.rival else text

    def row(result):
        figures = (result.verdict, factor(result.speedup), percent(result.share), duration(result.limit))
        times = [duration(result.ours.get(name)) for name in ours]
        return result.name, *figures, *times, *(peer_cell(result, name) for name in peers)

    titles = ("workload", "target", "speed-up", "of limit", "limit", *(f"warpfold, {name}" for name in ours), *peers)
    yield table(titles, map(row, results))
    if problems := [f"- {r.name}, {name}: `{problem}`" for r in results for name, problem in r.problems.items()]:
        yield "\n".join(problems)


def table(titles, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (titles, ["---"] * len(titles), *rows))


if __name__ == "__main__":
    main()
