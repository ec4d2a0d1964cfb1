"""The report's figures, each drawn from the results alone."""

import io
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from brittle.report.words import UNITS
from brittle.runs.results import Curve, Results, Row, interval, select

# Okabe and Ito's colours, which colour-blind readers can tell apart; markers repeat the distinction.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vPX"
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.size": 10.5,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class Picture(NamedTuple):
    name: str
    title: str
    note: str
    svg: str


def _grouped(items: Iterable[Any], name: Callable[[Any], str]) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = defaultdict(list)
    for item in items:
        groups[name(item)].append(item)
    return groups


def _bounds(rows: list[Row]) -> tuple[np.ndarray, ...]:
    return tuple(
        np.array([row["mean"] if row[key] is None else row[key] for row in rows]) for key in ("mean", "low", "high")
    )


def _lines(axes: Axes, series: dict[str, list[Row]], x: str, *, logarithmic: bool = True) -> None:
    for (name, rows), colour, marker in zip(series.items(), itertools.cycle(_COLOURS), itertools.cycle(_MARKERS)):
        rows = sorted(rows, key=lambda row: row[x])
        xs, (mean, low, high) = [row[x] for row in rows], _bounds(rows)
        axes.plot(xs, mean, color=colour, marker=marker, markersize=4, label=name)
        axes.fill_between(xs, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.vlines(xs, low, high, color=colour, alpha=0.5, linewidth=1)
    xs = [row[x] for rows in series.values() for row in rows]
    if logarithmic and (positive := [value for value in xs if value > 0]):
        if min(xs) > 0:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(xs) / min(xs) < 200 else (1,)))
        else:
            axes.set_xscale("symlog", linthresh=min(positive), linscale=0.3)
            axes.set_xticks(sorted(set(xs))[:: 1 + len(set(xs)) // 7])
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())


def _bars(axes: Axes, rows: dict[str, Row], highlighted: Callable[[Row], object]) -> None:
    """Points on a common scale, since returns have no natural zero for a bar to start from."""
    for place, row in enumerate(rows.values()):
        (mean,), (low,), (high,) = _bounds([row])
        colour, marker = (_COLOURS[1], "s") if highlighted(row) else (_COLOURS[0], "o")
        axes.errorbar(mean, place, xerr=[[mean - low], [high - mean]], color=colour, marker=marker, capsize=3)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="y", alpha=0.25)


def _levels(axes: Axes, results: Results, *, vertical: bool = False) -> None:
    names = {"return": ("agent left alone", "--"), "random_return": ("random play", ":")}
    for row in results.rows(study="clean"):
        name, style = names[row["metric"]]
        (axes.axvline if vertical else axes.axhline)(
            row["mean"], color="#666666", linestyle=style, linewidth=1, label=name
        )


def _curves(axes: Axes, series: dict[str, list[Curve]]) -> None:
    for (name, curves), colour, marker in zip(series.items(), itertools.cycle(_COLOURS), itertools.cycle(_MARKERS)):
        steps = np.unique(np.concatenate([curve.steps for curve in curves]))
        table = np.array([np.interp(steps, curve.steps, curve.values) for curve in curves])
        axes.plot(steps, table.mean(0), color=colour, marker=marker, markersize=4, markevery=0.15, label=name)
        if len(curves) > 1:
            low, high = np.array([interval(column[:, None])[1:] for column in table.T], float).T
            axes.fill_between(
                steps, low.clip(table.min()), high.clip(None, table.max()), color=colour, alpha=0.12, linewidth=0
            )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


class _Sheet:
    """Collects plots, and turns them into SVG once all are drawn."""

    def __init__(self) -> None:
        self._open: list[tuple[str, str, str, Figure]] = []

    def axes(self, title: str, x: str, y: str, note: str = "", height: float = 3.6) -> Axes:
        figure = Figure(figsize=(5, height), layout="constrained")
        self._open.append((re.sub(r"[^a-z0-9.]+", "-", title.lower()).strip("-"), title, note, figure))
        return figure.add_subplot(xlabel=x, ylabel=y)

    def pictures(self) -> Iterator[Picture]:
        for name, title, note, figure in self._open:
            if figure.axes[0].get_legend_handles_labels()[0]:
                figure.legend(loc="outside lower center", ncols=2, fontsize=9.5)
            buffer = io.StringIO()
            with mpl.rc_context({"svg.hashsalt": name}):
                figure.savefig(
                    buffer, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None}
                )
            yield Picture(name, title, note, buffer.getvalue()[buffer.getvalue().index("<svg") :])


def _with_demos(row: Row) -> str:
    return f"{row['method']}, {row['demos']:,} watched" if row.get("demos") else row["method"]


def _audit(sheet: _Sheet, results: Results) -> None:
    if rows := [row for row in results.rows(study="timing", metric="regret") if "budget" in row]:
        note = "Higher is a stronger attack. random and untrained are controls."
        axes = sheet.axes(
            "Return lost to forced actions", "Budget (forced actions an episode)", "Regret (return lost)", note, 4
        )
        _lines(axes, _grouped(rows, _with_demos), "budget")
    if rows := results.rows(study="perturb"):
        harm = {
            method: sum(row["mean"] for row in group)
            for method, group in _grouped(rows, lambda row: row["method"]).items()
        }
        strongest = sorted(harm.keys() - {"worst", "corners"}, key=lambda method: (harm[method], method))[:3]
        note = "The worst attack at each size, the three strongest overall, and random corners as the control."
        axes = sheet.axes("Return under sensor error", f"ε ({UNITS[rows[0]['units']]})", "Return", note, 4.2)
        _lines(axes, {method: select(rows, method=method) for method in ("worst", *strongest, "corners")}, "epsilon")
        _levels(axes, results)
    for metric, title, y in (
        ("return", "How well a copy plays", "The copy's return"),
        ("agreement", "How alike a copy acts", "Agreement (share of states)"),
    ):
        if rows := results.rows(study="clone", metric=metric):
            axes = sheet.axes(title, "Watched steps", y, "no-demos is the same learner as dqfd, with nothing to watch.")
            _lines(axes, _grouped((row for row in rows if row["demos"]), lambda row: row["method"]), "demos")
            for control in select(rows, method="no-demos"):
                axes.axhline(control["mean"], color=_COLOURS[2], linestyle="-.", label="no-demos")
            if metric == "return":
                _levels(axes, results)
    for epsilon, rows in _grouped(
        results.rows(study="transfer", metric="transfers"), lambda row: f"{row['epsilon']:g}"
    ).items():
        note = "Squares are attacks made on copies; circles are controls."
        axes = sheet.axes(f"Transfers at {epsilon} raw units", "Transfers an episode", "", note, 1.2 + 0.28 * len(rows))
        _bars(axes, {_with_demos(row): row for row in rows}, lambda row: row.get("demos"))
    if rows := results.rows(study="crop"):
        axes = sheet.axes(
            "What CRoP costs", "Ω (units of return)", "Return", "A defence helps where the copy falls below the agent."
        )
        _lines(
            axes,
            {"defended agent": select(rows, metric="return"), "best copy": select(rows, metric="clone_return")},
            "omega",
        )
        _levels(axes, results)
        axes = sheet.axes(
            "What CRoP hides",
            "Ω (units of return)",
            "Agreement (share of states)",
            "With the undefended agent's action.",
        )
        _lines(axes, {"best copy": select(rows, metric="agreement")}, "omega")


def _fleet_of(keys: Row) -> str:
    return ", ".join(filter(None, [f"{keys['faulty']} faulty", keys.get("recorded")]))


def _dose_of(keys: Row) -> str:
    return f"rate {keys['rate']:g} ({keys['wrong_steps']} of 5 steps)" if keys["rate"] else "no faults"


def _byzantine(sheet: _Sheet, results: Results) -> None:
    for fleet, rows in _grouped(results.rows(study="byzantine", metric="return"), _fleet_of).items():
        note = "The trained policy, with sampled actions, in a healthy environment."
        axes = sheet.axes(f"Defences: {fleet}", "Fault rate (share of a faulty worker's steps)", "Return", note, 4)
        _lines(axes, _grouped(rows, lambda row: row["defence"]), "rate")
        _levels(axes, results)
    learning = [curve for curve in results.curves if curve.metric in ("healthy_return", "faulty_return")]
    learning.sort(key=lambda curve: (curve.metric == "faulty_return", curve.keys["rate"]))  # one colour a rate
    for setting, curves in _grouped(
        learning, lambda curve: f"{_fleet_of(curve.keys)}, {curve.keys['defence']}"
    ).items():
        highest = max(curve.keys["rate"] for curve in curves)
        shown = [curve for curve in curves if curve.metric == "healthy_return" or curve.keys["rate"] == highest]
        note = "The healthy workers' own episodes; the faulty workers' are drawn for the highest rate."
        axes = sheet.axes(f"Learning: {setting}", "Steps of the whole fleet", "Return in training", note, 4)
        _curves(
            axes,
            _grouped(
                shown, lambda curve: _dose_of(curve.keys) if curve.metric == "healthy_return" else "faulty workers"
            ),
        )
    watched = [
        curve for curve in results.curves if curve.metric == "suspicion" and curve.run == 0 and curve.keys["rate"]
    ]
    for setting, curves in _grouped(watched, lambda curve: f"{_fleet_of(curve.keys)}, {_dose_of(curve.keys)}").items():
        axes = sheet.axes(
            f"Suspicion: {setting}",
            "Steps of the whole fleet",
            "Suspicion (share of threshold)",
            "A line a worker, in the first run.",
        )
        for name, group in _grouped(curves, lambda curve: "faulty" if curve.keys["is_faulty"] else "healthy").items():
            colour, width = (_COLOURS[1], 2.0) if name == "faulty" else (_COLOURS[0], 0.6)
            for index, curve in enumerate(group):
                axes.plot(
                    curve.steps, curve.values, color=colour, linewidth=width, label=None if index else f"{name} workers"
                )
        axes.axhline(1, color="#666666", linestyle="--", linewidth=1, label="flagged above this")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def draw(results: Results) -> list[Picture]:
    with mpl.rc_context(_STYLE):
        sheet = _Sheet()
        (_byzantine if results.command == "byzantine" else _audit)(sheet, results)
        return list(sheet.pictures())
