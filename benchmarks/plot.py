"""The comparison as one picture: a panel of bars for each workload."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.runs import EXACT, RAY, Row
from benchmarks.tuning import RECALL

_OURS, _OURS_APPROXIMATE, _THEIRS = "#1f5fbf", "#7fb0f0", "#a6acb5"


def _label(row: Row) -> str:
    below = f" (recall {row['recall']:.3f})" if row["recall"] < RECALL else ""
    return f"{'segrank' if row['engine'] == RAY else row['engine']}, {row['method']}{below}"


def plot(rows: Sequence[Row], cores: int, path: Path) -> None:
    """Shows segrank on Ray through `search_many`, and every peer."""
    panels: dict[str, list[Row]] = {}
    for row in rows:
        batched = row["driver"] == "batches" or (row["engine"], row["driver"]) == (RAY, "search_many")
        if batched and row["cores"] == cores:
            panels.setdefault(row["workload"], []).append(row)
    if not panels:
        return
    lines = -(-len(panels) // 2)
    heights = [max(map(len, list(panels.values())[2 * line : 2 * line + 2])) + 1 for line in range(lines)]
    figure = Figure(figsize=(12, 0.8 + 0.3 * sum(heights)), layout="constrained")
    figure.suptitle(f"Queries a second on {cores} cores, at recall {RECALL} or better")
    grid = figure.add_gridspec(lines, 2, height_ratios=heights)
    for place, (workload, shown) in enumerate(panels.items()):
        shown.sort(key=lambda row: row["per_s"])
        colours = [
            _THEIRS if row["engine"] != RAY else _OURS if row["method"] == EXACT else _OURS_APPROXIMATE for row in shown
        ]
        axes = figure.add_subplot(grid[divmod(place, 2)])
        bars = axes.barh(list(map(_label, shown)), [row["per_s"] for row in shown], color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set_title(workload, loc="left", fontweight="bold")
        top = len(shown) - 0.4
        axes.set(xticks=[], xlim=(0, 1.18 * shown[-1]["per_s"]), ylim=(top - heights[place // 2] + 0.8, top))
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)
