"""The chart of the performance page."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

OURS, PEER, INK = "#1f6feb", "#b6bcc4", "#24292f"
REACH = 1.25  # bars end here: a workload that reads only part of its input can be far past the limit


def draw(panels, path):
    """One panel for each machine in `panels`, a dictionary from its name to its results."""
    names = list(dict.fromkeys(result.name for results in panels.values() for result in results))
    figure = Figure(figsize=(2 + 5.5 * len(panels), 1.6 + 0.27 * len(names)), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (hardware, results) in zip(all_axes, panels.items()):
        _panel(axes, hardware, results, [names.index(result.name) for result in results])
    all_axes[0].set_yticks(range(len(names)), names)
    all_axes[0].set_ylim(len(names) - 0.4, -0.6)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def _panel(axes, hardware, results, rows):
    ours = [min(result.limit / result.allocating, REACH) for result in results]
    peers = [min(result.limit / result.peers[result.rival], REACH) for result in results]
    axes.barh([row - 0.19 for row in rows], ours, 0.38, color=OURS, label="warpfold")
    axes.barh([row + 0.19 for row in rows], peers, 0.38, color=PEER, label="fastest peer")
    in_place = [min(result.share, REACH) for result in results]
    axes.scatter(in_place, [row - 0.19 for row in rows], 40, INK, marker="|", label="warpfold with out=")
    for row, result in zip(rows, results):
        colour = INK if result.speedup >= 1 else "#cf222e"
        axes.text(REACH + 0.03, row, f"{result.speedup:.2f}× {result.rival}", va="center", size=8.5, color=colour)
    axes.axvline(1, color=INK, linewidth=0.8, linestyle=":")
    axes.set(title=hardware, xlabel="speed as a share of a plain copy's (longer is better)", xlim=(0, REACH + 0.45))
    axes.set_xticks([0, 0.25, 0.5, 0.75, 1])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
