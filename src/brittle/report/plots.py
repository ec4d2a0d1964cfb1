"""Lines, points and learning curves with their intervals, and the sheet that turns them into SVG."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from brittle.report.svg import to_svg
from brittle.runs.results import Curve, Results, Row, interval, select

# Okabe and Ito's colours, which colour-blind readers can tell apart; markers repeat the distinction.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_MARKERS = "osD^vPX"
_TICK_ROOM = 0.11  # of an axis
STYLE: Any = {
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.size": 10.5,
    "text.parse_math": False,
    "axes.titley": 1.0,  # or Matplotlib measures the axes to place a title that none has
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class Picture(NamedTuple):
    name: str
    title: str
    note: str
    svg: str
    study: str


def _bounds(rows: list[Row]) -> tuple[np.ndarray, ...]:
    return tuple(
        np.array([row["mean"] if row[key] is None else row[key] for row in rows]) for key in ("mean", "low", "high")
    )


def _well_apart(sizes: list[float], axes: Axes) -> list[float]:
    """Those whose labels have room."""
    places = axes.xaxis.get_transform().transform(np.array(sizes, float))
    kept = [0]
    for index, place in enumerate(places):
        if place - places[kept[-1]] >= _TICK_ROOM * np.ptp(places):
            kept.append(index)
    return [sizes[index] for index in kept]


def draw_marks(axes: Axes, series: dict[str, list[Row]], x: str) -> None:
    """Beside a first line. They are not joined, since nothing is known of them between their sizes."""
    for (name, rows), colour, marker in zip(series.items(), COLOURS[1:], _MARKERS[1:], strict=False):
        mean, low, high = _bounds(rows)
        style: Any = {"color": colour, "marker": marker, "markerfacecolor": "none", "linestyle": "none"}
        axes.errorbar([row[x] for row in rows], mean, [mean - low, high - mean], label=name, elinewidth=0.7, **style)


def draw_lines(
    axes: Axes, series: dict[str, list[Row]], x: str, *, logarithmic: bool = True, each_seed: bool = False
) -> None:
    for (name, rows), colour, marker in zip(series.items(), itertools.cycle(COLOURS), itertools.cycle(_MARKERS)):
        rows = sorted(rows, key=lambda row: row[x])
        xs = [row[x] for row in rows]
        mean, low, high = _bounds(rows)
        axes.plot(xs, mean, color=colour, marker=marker, markersize=4, label=name)
        if each_seed:
            seeds = np.array([(row[x], value) for row in rows for value in row["by_seed"]])
            axes.plot(*seeds.T, color=colour, marker=marker, markerfacecolor="none", linestyle="none")
        else:
            axes.fill_between(xs, low, high, color=colour, alpha=0.15, linewidth=0)
            axes.vlines(xs, low, high, color=colour, alpha=0.5, linewidth=1)
    xs = [row[x] for rows in series.values() for row in rows]
    if logarithmic and (positive := [value for value in xs if value > 0]):
        if min(xs) > 0:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(xs) / min(xs) < 200 else (1,)))
        else:
            axes.set_xscale("symlog", linthresh=min(positive), linscale=0.3)
            axes.set_xticks(_well_apart(sorted(set(xs)), axes))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())


def draw_levels(axes: Axes, results: Results, *, upright: bool = False) -> None:
    names = {"return": ("agent left alone", "--"), "random_return": ("random play", ":")}
    levels = {names[row["metric"]]: row["mean"] for row in results.rows(study="clean") if row["metric"] in names}
    if (clean := results.findings.get("clean_return")) and clean.line is not None:
        levels["failure line", "-."] = clean.line
    for (name, style), level in levels.items():
        (axes.axvline if upright else axes.axhline)(level, color="#666666", linestyle=style, linewidth=1, label=name)


def draw_points(axes: Axes, rows: dict[str, Row], highlighted: Callable[[Row], object]) -> None:
    """Points on a common scale, since returns have no natural zero for a bar to start from."""
    for place, row in enumerate(rows.values()):
        (mean,), (low,), (high,) = _bounds([row])
        colour, marker = (COLOURS[1], "s") if highlighted(row) else (COLOURS[0], "o")
        axes.errorbar(mean, place, xerr=[[mean - low], [high - mean]], color=colour, marker=marker, capsize=3)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="y", alpha=0.25)


def draw_curves(axes: Axes, series: dict[str, list[Curve]], *, each_seed: bool = False) -> None:
    for (name, curves), colour, marker in zip(series.items(), itertools.cycle(COLOURS), itertools.cycle(_MARKERS)):
        style: Any = {"color": colour, "marker": marker, "markersize": 4, "markevery": 0.15}
        if each_seed:
            for index, curve in enumerate(curves):
                axes.plot(curve.steps, curve.values, linewidth=1, label=None if index else name, **style)
            continue
        steps = np.unique(np.concatenate([curve.steps for curve in curves]))
        table = np.array([np.interp(steps, curve.steps, curve.values) for curve in curves])
        axes.plot(steps, table.mean(0), label=name, **style)
        if len(curves) > 1:
            low, high = np.array([interval(column[:, None])[1:] for column in table.T], float).T
            axes.fill_between(
                steps, low.clip(table.min()), high.clip(None, table.max()), color=colour, alpha=0.12, linewidth=0
            )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


class Sheet:
    """Collects plots, and turns them into SVG once all are drawn."""

    def __init__(self) -> None:
        self._open: list[tuple[Picture, Figure]] = []
        self.study = ""  # whose plots are being drawn

    def axes(self, title: str, x: str, y: str, note: str = "", height: float = 3.6, name: str = "") -> Axes:
        figure = Figure(figsize=(5, height))
        name = name or re.sub(r"[^a-z0-9.]+", "-", title.lower()).strip("-")
        self._open.append((Picture(name, title, note, "", self.study), figure))
        return figure.add_subplot(xlabel=x, ylabel=y)

    def pictures(self) -> Iterator[Picture]:
        for picture, figure in self._open:
            yield picture._replace(svg=to_svg(figure, picture.name))


def draw_crop_cost(sheet: Sheet, title: str, rows: list[Row]) -> Axes:
    axes = sheet.axes(title, "Ω (units of return)", "Return", "A defence helps where the copy falls below the agent.")
    series = {"defended agent": select(rows, metric="return"), "best copy": select(rows, metric="clone_return")}
    draw_lines(axes, series, "omega")
    return axes
