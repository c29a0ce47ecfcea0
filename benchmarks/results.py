"""One workload's figures, and the targets that they are held to."""

import statistics
from dataclasses import dataclass, field

SMALL = 12e6  # bytes in and out, under which the cost of the whole call counts and not the memory's speed
TINY = 64e3


@dataclass
class Result:
    """Times are in seconds. `ours` has one for each array library, allocating the result, and one for "out="."""

    name: str
    description: str
    kind: str
    nbytes: int = 0
    schedule: str = ""
    limit: float | None = None
    ours: dict[str, float] = field(default_factory=dict)
    peers: dict[str, float] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)  # who failed or was wrong, and how

    @property
    def broken(self):
        return "warpfold" in self.problems

    @property
    def small(self):
        return self.nbytes < SMALL

    @property
    def allocating(self):
        """Our time for the array library in which we are slowest."""
        return max((seconds for name, seconds in self.ours.items() if name != "out="), default=None)

    @property
    def share(self):
        """Our speed with `out=`, where there is one, as a share of the limit."""
        return self.limit / self.ours.get("out=", self.allocating) if self.ours else None

    @property
    def rival(self):
        return min(self.peers, key=self.peers.get, default=None)

    @property
    def speedup(self):
        return self.peers[self.rival] / self.allocating if self.peers and self.ours else None

    @property
    def verdict(self):
        if self.broken:
            return "BROKEN"
        if self.speedup is None:
            return "-"
        if self.kind == "compiled":
            met = self.speedup >= 1 / 1.1
        elif self.small:
            met = self.speedup >= (1 / 1.5 if self.kind == "permute" and self.nbytes < TINY else 1)
        else:
            met = self.speedup >= 2 or (self.share >= 0.85 and self.speedup >= 1 / 1.03)
        return "met" if met else "MISSED"


def summarise(results):
    """A sentence on the median and the worst of many results."""
    parts = []
    if shares := [result.share for result in results if result.share]:
        parts.append(f"median {percent(statistics.median(shares))} of the limit, worst {percent(min(shares))}")
    if speedups := [result.speedup for result in results if result.speedup]:
        parts.append(f"median {factor(statistics.median(speedups))} the fastest peer, worst {factor(min(speedups))}")
        parts.append(f"{sum(speedup < 1 for speedup in speedups)} slower than a peer")
    if broken := sum(result.broken for result in results):
        parts.append(f"{broken} BROKEN")
    return f"{len(results)} case{'s' * (len(results) != 1)}: {'; '.join(parts)}"


def summarise_kinds(results):
    """A summary for each kind of operation, and one for all those that only move values."""
    groups = {"all moves": [r for r in results if r.kind in ("permute", "roll", "flip", "pad", "unfold")]}
    for result in results:
        groups.setdefault(result.kind, []).append(result)
    return {name: summarise(group) for name, group in groups.items() if group}


def worst(results, figure, count):
    """The results with the lowest "share" or "speedup"."""
    return sorted((r for r in results if getattr(r, figure)), key=lambda r: getattr(r, figure))[:count]


def duration(seconds):
    if seconds is None:
        return "-"
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def percent(share):
    return "-" if share is None else f"{share:.0%}"


def factor(speedup):
    return "-" if speedup is None else f"{speedup:.2f}×"
