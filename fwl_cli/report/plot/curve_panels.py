"""A specification curve above its grid of items, on Matplotlib's axes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D

from fwl_cli.records.picture import Curve
from fwl_cli.report.formats.escape import plain
from fwl_cli.report.plot.panels import label_axes, set_ticks
from fwl_cli.report.plot.style import FAINT, INK, LINE, MARKS, QUIET
from fwl_cli.report.plot.ticks import ranks, shortened, ticks
from fwl_cli.report.plot.words import Labels

MOST_APART = 64  # specifications that each get a point, a bar and dots
MOST_COLUMNS = 256
_GREY = "#8a8a8a"
_SHARES = LinearSegmentedColormap.from_list("shares", ["white", INK])
_LONGEST_ITEM = 28


def draw_curve(top: Axes, grid: Axes, curve: Curve, labels: Labels, tested: str, inches: tuple[float, float]) -> None:
    """`tested` names the estimates that are significant."""
    count = len(curve.coef)
    top.axhline(0, color=QUIET, linewidth=0.7, linestyle=(0, (4, 3)), zorder=1)
    (_draw_apart if count <= MOST_APART else _draw_together)(top, grid, curve)
    keys = [
        Line2D([], [], color=colour, marker="o", markersize=4, linestyle="", label=label)
        for colour, label, found in ((MARKS, tested, curve.significant), (_GREY, "not significant", ~curve.significant))
        if found.any()
    ]
    for label, shape, place in curve.landmarks("sD") if curve.ranked else ():
        keys += top.plot(
            place + 1,
            curve.coef[place],
            shape,
            label=label,
            zorder=5,
            clip_on=False,
            color=LINE,
            mfc="none",
            ms=7,
            mew=1.2,
        )
    top.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, fontsize=7.5,
               borderpad=0, borderaxespad=0.4, handletextpad=0.1, columnspacing=0.9)  # fmt: skip
    margin = max(0.5, 0.01 * count)
    limits = (1 - margin, count + margin)
    set_ticks(top, {}, ticks(curve.values, 7))
    top.set(xlim=limits, ylim=(curve.values.low, curve.values.high))
    label_axes(top, Labels(labels.title, "", "", labels.y, ""), *inches)
    top.set_title(top.get_title("left"), loc="left", fontsize=9, fontweight="bold", pad=18 if labels.title else 0, y=1)
    names = {float(row): shortened(plain(item), _LONGEST_ITEM) for row, item in enumerate(curve.items)}
    set_ticks(grid, ranks(count, curve.ranked), names)
    grid.set(xlim=limits, ylim=(len(names) - 0.4, -0.6))
    grid.tick_params(axis="y", length=0, labelcolor=INK)
    grid.spines["left"].set_visible(False)
    label_axes(grid, Labels("", "", labels.x, "", labels.outside), *inches)


def _draw_apart(top: Axes, grid: Axes, curve: Curve) -> None:
    count = len(curve.coef)
    places, size = np.arange(1, count + 1), float(np.clip(28 / count**0.5, 3, 6))
    colours = np.where(curve.significant, MARKS, _GREY).tolist()
    top.vlines(places, curve.low, curve.high, colors=colours, linewidth=size / 4, alpha=0.8)
    top.scatter(places, curve.coef, s=size**2, c=colours, linewidths=0, zorder=3)
    for shown, colour, share in ((curve.included, INK, 1.0), (~curve.included, FAINT, 0.45)):
        rows, columns = np.nonzero(shown)
        grid.scatter(columns + 1, rows, s=(share * size) ** 2, color=colour, linewidths=0)


def _draw_together(top: Axes, grid: Axes, curve: Curve) -> None:
    """Neighbours share a column where they are many, which keeps a file small and the grid legible."""
    count, pooled = len(curve.coef), curve.pooled(MOST_COLUMNS)
    edges, places = pooled.edges + 0.5, np.arange(1, count + 1)
    top.stairs(pooled.high, edges, baseline=pooled.low, fill=True, color=MARKS, alpha=0.18, linewidth=0)
    stride = max(count // (8 * MOST_COLUMNS), 1)
    drawn = np.unique([*range(0, count, stride), count - 1])
    colours = np.where(curve.significant[drawn], MARKS, _GREY).tolist()
    top.scatter(places[drawn], curve.coef[drawn], s=4, c=colours, linewidths=0, zorder=3)
    for row, shares in enumerate(pooled.included):
        grid.pcolormesh(edges, [row - 0.36, row + 0.36], shares[None], cmap=_SHARES, vmin=0, vmax=1, rasterized=True)
