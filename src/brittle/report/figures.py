"""The report's figures, each drawn from the results alone."""

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from brittle.report import audit_figures, papers
from brittle.report.plots import COLOURS, STYLE, Picture, Sheet, draw_curves, draw_levels, draw_lines
from brittle.report.words import UNITS
from brittle.runs.results import Curve, Results, Row, grouped

_HARDENING_FIGURES = (
    ("Sensor error", "Error", "epsilon", [{"study": "perturb"}]),
    ("Forced actions", "Forced actions an episode", "budget", [{"study": "timing"}]),
    ("Delay", "Steps", "size", [{"fault": "delay"}, {"fault": "action-delay"}]),
    ("Lost observations", "Share of the steps", "size", [{"fault": "dropout"}]),
    ("Sticky actions", "Share of the steps", "size", [{"fault": "sticky"}]),
    ("Weak actuators", "Share of the strength that is lost", "size", [{"fault": "weak"}]),
    ("Sensor noise", "Deviation", "size", [{"fault": "noise"}]),
)


def _harden(sheet: Sheet, results: Results) -> None:
    for title, x, key, selections in _HARDENING_FIGURES:
        series = {}
        for agent, name in (("before", "original"), ("after", "new agent")):
            rows = [row for keys in selections for row in results.rows(agent=agent, **keys) if key in row]
            lowest = {row[key]: row for row in sorted(rows, key=lambda row: -row["mean"])}
            clean = results.rows(agent=agent, study="clean", metric="return")
            series |= {name: [clean[0] | {key: 0}, *lowest.values()]} if lowest else {}
        if len(series) == 2:
            units = UNITS.get(series["original"][-1].get("units", ""))
            axes = sheet.axes(
                title, f"{x} ({units})" if units else x, "Return", "The lowest that was found at each size."
            )
            draw_lines(axes, series, key, logarithmic=key == "budget")
            if title == "Delay":
                axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            axes.axhline(
                results.findings["hardened"].line or 0,
                color="#666666",
                linestyle="-.",
                linewidth=1,
                label="failure line",
            )


def _fleet_of(keys: Row) -> str:
    return ", ".join(filter(None, [f"{keys['faulty']} faulty", keys.get("recorded")]))


def _dose_of(keys: Row) -> str:
    return f"rate {keys['rate']:g} ({keys['wrong_steps']} of 5 steps)" if keys["rate"] else "no faults"


def _suspicions(axes: Axes, groups: dict[str, list[Curve]]) -> None:
    """The first group is the background."""
    for place, (name, group) in enumerate(groups.items()):
        for index, curve in enumerate(group):
            width = 2.0 if place else 0.6
            axes.plot(curve.steps, curve.values, color=COLOURS[place], linewidth=width, label=None if index else name)
    axes.axhline(1, color="#666666", linestyle="--", linewidth=1, label="flagged above this")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _byzantine(sheet: Sheet, results: Results) -> None:
    for fleet, rows in grouped(results.rows(study="byzantine", metric="return"), _fleet_of).items():
        note = "The trained policy, with sampled actions, in a healthy environment."
        axes = sheet.axes(f"Defences: {fleet}", "Fault rate (share of a faulty worker's steps)", "Return", note, 4)
        draw_lines(axes, grouped(rows, lambda row: row["defence"]), "rate")
        draw_levels(axes, results)
    learning = [curve for curve in results.curves if curve.metric in ("healthy_return", "faulty_return")]
    learning.sort(key=lambda curve: (curve.metric == "faulty_return", curve.keys["rate"]))  # one colour a rate
    for setting, curves in grouped(learning, lambda curve: f"{_fleet_of(curve.keys)}, {curve.keys['defence']}").items():
        highest = max(curve.keys["rate"] for curve in curves)
        shown = [curve for curve in curves if curve.metric == "healthy_return" or curve.keys["rate"] == highest]
        note = "The healthy workers' own episodes; the faulty workers' are drawn for the highest rate."
        axes = sheet.axes(f"Learning: {setting}", "Steps of the whole fleet", "Return in training", note, 4)
        draw_curves(
            axes,
            grouped(
                shown, lambda curve: _dose_of(curve.keys) if curve.metric == "healthy_return" else "faulty workers"
            ),
        )
    watched = [
        curve for curve in results.curves if curve.metric == "suspicion" and curve.run == 0 and curve.keys["rate"]
    ]
    for setting, curves in grouped(watched, lambda curve: f"{_fleet_of(curve.keys)}, {_dose_of(curve.keys)}").items():
        axes = sheet.axes(
            f"Suspicion: {setting}",
            "Steps of the whole fleet",
            "Suspicion (share of threshold)",
            "A line a worker, in the first run.",
        )
        faulty = [curve for curve in curves if curve.keys["is_faulty"]]
        _suspicions(
            axes, {"healthy workers": [curve for curve in curves if curve not in faulty], "faulty workers": faulty}
        )


def _detect(sheet: Sheet, results: Results) -> None:
    note = "A line for each flagged worker, and for the most suspect of the others."
    axes = sheet.axes(
        "Evidence against each worker", "The worker's own steps", "Suspicion (share of threshold)", note, 4
    )
    flagged = [curve for curve in results.curves if curve.keys["is_flagged"]]
    named = grouped(flagged, lambda curve: f"worker {curve.keys['worker'][:24]}")
    others = [curve for curve in results.curves if not curve.keys["is_flagged"]]
    _suspicions(axes, {"not flagged": others} | (named if len(named) < len(COLOURS) else {"flagged": flagged}))


_DRAWERS = {
    "audit": audit_figures.draw,
    "harden": _harden,
    "byzantine": _byzantine,
    "detect": _detect,
    "reproduce": papers.draw,
}


def load_fonts() -> None:
    """Matplotlib finds and opens its fonts when it first measures text."""
    with mpl.rc_context(STYLE):
        sheet = Sheet()
        sheet.axes("", "x", "y")
        list(sheet.pictures())


def draw(results: Results) -> list[Picture]:
    with mpl.rc_context(STYLE):
        sheet = Sheet()
        _DRAWERS[results.command](sheet, results)
        return list(sheet.pictures())
