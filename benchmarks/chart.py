"""Cost against stale reads, as a picture."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from .alternatives import OURS, TICK, Result


def draw(results: dict[str, Result], destination: Path) -> None:
    figure = Figure(figsize=(8, 4.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    missing = sorted(
        (name for name in results if results[name].stale), key=lambda name: -results[name].cost
    )
    fresh = sorted(results.keys() - missing, key=lambda name: results[name].cost)
    for name, (cost, stale) in results.items():
        colour = "#0b6e4f" if name in OURS else "#b3401f" if stale else "#555555"
        axes.scatter(cost, stale, color=colour, s=70 if name in OURS else 35, zorder=3)
        label = f"{name} ({cost:.2f})"
        if stale:  # These crowd together, so their labels stand in a column.
            line = {"arrowstyle": "-", "color": "#cccccc", "relpos": (0, 0.5)}
            column = [other for other in missing if (results[other].cost < 1) == (cost < 1)]
            place = (0.06 if cost < 1 else 4.5, 0.9 - 0.11 * column.index(name))
            axes.annotate(label, (cost, stale), place, color=colour, arrowprops=line)
        else:
            weight = "bold" if name in OURS else "normal"
            height = 0.05 + 0.07 * (fresh.index(name) % 3)  # Neighbours take turns.
            axes.text(cost, height, label, color=colour, ha="center", weight=weight)
    costs = [result.cost for result in results.values()]
    axes.set(xscale="log")
    axes.set(ylim=(-0.05, 1.05), xlabel="Cost of a call on a settled file, in bare os.stat calls")
    axes.set_ylabel(f"Stale reads after back-to-back rewrites\n({TICK * 1000:.0f} ms timestamps)")
    axes.set_xticks([0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500])
    axes.set(xlim=(0.7 * min(costs), 2.5 * max(costs)))
    axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(destination)
