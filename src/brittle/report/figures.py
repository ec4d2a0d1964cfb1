"""The report's figures, each drawn from the results alone."""

from statistics import fmean

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from brittle.report import papers
from brittle.report.plots import COLOURS, STYLE, Picture, Sheet, draw_crop_cost, draw_curves, draw_lines, draw_points
from brittle.report.words import UNITS
from brittle.runs.results import Curve, Results, Row, grouped, select
from brittle.settings import SCALES

_HARDENING_FIGURES = (
    ("Sensor error", "Error", "epsilon", [{"study": "perturb"}]),
    ("Forced actions", "Forced actions an episode", "budget", [{"study": "timing"}]),
    ("Delay", "Steps", "size", [{"fault": "delay"}, {"fault": "action-delay"}]),
    ("Lost observations", "Share of the steps", "size", [{"fault": "dropout"}]),
    ("Sticky actions", "Share of the steps", "size", [{"fault": "sticky"}]),
    ("Weak actuators", "Share of the strength that is lost", "size", [{"fault": "weak"}]),
    ("Sensor noise", "Deviation", "size", [{"fault": "noise"}]),
)
_FAULT_FIGURES = (
    ("Return under delay", "Delay (steps)", {"delay": "late readings", "action-delay": "late actions"}),
    (
        "Return under dropouts and weak actuators",
        "Share of the steps, or of the strength",
        {"dropout": "dropouts", "sticky": "sticky actions", "weak": "weak actions"},
    ),
    ("Return under sensor noise", "Deviation", {"noise": "noise in every sensor"}),
)


def _levels(axes: Axes, results: Results, *, upright: bool = False) -> None:
    names = {"return": ("agent left alone", "--"), "random_return": ("random play", ":")}
    levels = {names[row["metric"]]: row["mean"] for row in results.rows(study="clean") if row["metric"] in names}
    if (clean := results.findings.get("clean_return")) and clean.line is not None:
        levels["failure line", "-."] = clean.line
    for (name, style), level in levels.items():
        (axes.axvline if upright else axes.axhline)(level, color="#666666", linestyle=style, linewidth=1, label=name)


def _with_demos(row: Row) -> str:
    return f"{row['method']}, {row['demos']:,} watched" if row.get("demos") else row["method"]


def _no_fault(results: Results) -> list[Row]:
    return [row | {"size": 0} for row in results.rows(study="clean", metric="return")]


def _from_no_fault(series: dict[str, list[Row]], results: Results) -> dict[str, list[Row]]:
    """Lines that would hide one another become one."""
    alike = grouped(series, lambda name: str([(row["size"], row["mean"]) for row in series[name]]))
    return {" or ".join(names): [*_no_fault(results), *series[names[0]]] for names in alike.values()}


def _sensors(sheet: Sheet, results: Results, rows: list[Row]) -> None:
    weakest = results.findings.get("weakest_sensor")
    ranking = [entry["feature"] for entry in weakest.details["ranking"]] if weakest else []
    rows = sorted(rows, key=lambda row: ranking.index(row["feature"]) if row["feature"] in ranking else len(ranking))
    if biased := select(rows, fault="bias"):
        series = dict(list(grouped(biased, lambda row: row["feature_name"]).items())[: len(COLOURS)])
        note = "One sensor at a time, in its worse direction. The most harmful is listed first."
        axes = sheet.axes("Return with a biased sensor", f"Bias ({UNITS[biased[0]['units']]})", "Return", note, 4.4)
        named = {f"{name} ({_direction(own)})": own for name, own in series.items()}
        draw_lines(axes, {name: [*_no_fault(results), *own] for name, own in named.items()}, "size")
        _levels(axes, results)
    if stuck := sorted(select(rows, fault="stuck", size=1), key=lambda row: row["mean"]):
        note = "One sensor at a time keeps its first value."
        _by_name(sheet, results, "Return with a stuck sensor", note, {row["feature_name"]: row for row in stuck})


def _direction(rows: list[Row]) -> str:
    return min(rows, key=lambda row: row["mean"])["direction"]


def _by_name(sheet: Sheet, results: Results, title: str, note: str, rows: dict[str, Row]) -> None:
    line = results.findings["clean_return"].line
    axes = sheet.axes(title, "Return", "", f"{note} Squares are failures.", 1.7 + 0.28 * len(rows))
    draw_points(axes, rows, lambda row: line is not None and row["mean"] <= line)
    _levels(axes, results, upright=True)


def _faults(sheet: Sheet, results: Results) -> None:
    by_fault = grouped(results.rows(study="faults"), lambda row: row["fault"])
    for title, x, faults in _FAULT_FIGURES:
        if series := {name: by_fault[fault] for fault, name in faults.items() if fault in by_fault}:
            units = UNITS.get(next(iter(series.values()))[0].get("units", ""))
            axes = sheet.axes(title, f"{x} ({units})" if units else x, "Return", height=4)
            draw_lines(axes, _from_no_fault(series, results), "size", logarithmic=False)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer="delay" in faults))
            _levels(axes, results)
    _sensors(sheet, results, [*by_fault.get("bias", ()), *by_fault.get("stuck", ())])
    for fault in sorted(by_fault.keys() - SCALES.keys()):
        rows = {str(row["size"]): row for row in by_fault[fault]}
        _by_name(sheet, results, f"Return as {fault} varies", "The environment is made with each value.", rows)


def _audit(sheet: Sheet, results: Results) -> None:
    _faults(sheet, results)
    if rows := [row for row in results.rows(study="timing", metric="regret") if "budget" in row]:
        controls = "random and untrained are controls" if select(rows, method="untrained") else "random is the control"
        note = f"Higher is a stronger attack. {controls}."
        axes = sheet.axes(
            "Return lost to forced actions", "Budget (forced actions an episode)", "Regret (return lost)", note, 4
        )
        draw_lines(axes, grouped(rows, _with_demos), "budget")
    if rows := results.rows(study="perturb"):
        worst = {row["epsilon"]: row["mean"] for row in select(rows, method="worst")}
        behind = {
            method: fmean(row["mean"] - worst[row["epsilon"]] for row in group)
            for method, group in grouped(rows, lambda row: row["method"]).items()
        }
        strongest = sorted(behind.keys() - {"worst", "corners"}, key=lambda method: (behind[method], method))[:3]
        note = "The worst attack at each size, the three strongest overall, and random corners as the control."
        axes = sheet.axes("Return under sensor error", f"ε ({UNITS[rows[0]['units']]})", "Return", note, 4.2)
        draw_lines(
            axes, {method: select(rows, method=method) for method in ("worst", *strongest, "corners")}, "epsilon"
        )
        _levels(axes, results)
    for metric, title, y in (
        ("return", "How well a copy plays", "The copy's return"),
        ("agreement", "How alike a copy acts", "Agreement (share of states)"),
    ):
        if rows := results.rows(study="clone", metric=metric):
            axes = sheet.axes(title, "Watched steps", y, "no-demos learns from the rewards, with nothing to watch.")
            draw_lines(axes, grouped((row for row in rows if row["demos"]), lambda row: row["method"]), "demos")
            for control in select(rows, method="no-demos"):
                axes.axhline(control["mean"], color=COLOURS[2], linestyle="-.", label="no-demos")
            if metric == "return":
                _levels(axes, results)
    for epsilon, rows in grouped(
        results.rows(study="transfer", metric="transfers"), lambda row: f"{row['epsilon']:g}"
    ).items():
        note = "Squares are attacks made on copies; circles are controls."
        axes = sheet.axes(f"Transfers at {epsilon} raw units", "Transfers an episode", "", note, 1.2 + 0.28 * len(rows))
        draw_points(axes, {_with_demos(row): row for row in rows}, lambda row: row.get("demos"))
    if rows := results.rows(study="crop"):
        _levels(draw_crop_cost(sheet, "What CRoP costs", rows), results)
        axes = sheet.axes(
            "What CRoP hides",
            "Ω (units of return)",
            "Agreement (share of states)",
            "With the undefended agent's action.",
        )
        draw_lines(axes, {"best copy": select(rows, metric="agreement")}, "omega")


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
        _levels(axes, results)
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


_DRAWERS = {"audit": _audit, "harden": _harden, "byzantine": _byzantine, "detect": _detect, "reproduce": papers.draw}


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
