"""An audit's figures, study by study."""

import itertools
from statistics import fmean

from matplotlib.ticker import MaxNLocator

from brittle.report.plots import COLOURS, Sheet, draw_crop_cost, draw_levels, draw_lines, draw_marks, draw_points
from brittle.report.words import UNITS
from brittle.runs.results import Results, Row, grouped, select
from brittle.settings import SCALES

EPISODE = "episode"  # stands for a study, in the plots of the worst finding's episode
_FAULT_FIGURES = (
    ("Return under delay", "Delay (steps)", {"delay": "late readings", "action-delay": "late actions"}),
    (
        "Return under dropouts and weak actuators",
        "Share of the steps, or of the strength",
        {"dropout": "dropouts", "sticky": "sticky actions", "weak": "weak actions"},
    ),
    ("Return under sensor noise", "Deviation", {"noise": "noise in every sensor"}),
)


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
    entries = weakest.details["ranking"] if weakest else []
    ranking = [entry["feature"] for entry in entries]
    rows = sorted(rows, key=lambda row: ranking.index(row["feature"]) if row["feature"] in ranking else len(ranking))
    if biased := select(rows, fault="bias"):
        series = dict(list(grouped(biased, lambda row: row["feature_name"]).items())[: len(COLOURS)])
        note = "One sensor at a time, in its worse direction. The most harmful is listed first."
        axes = sheet.axes("Return with a biased sensor", f"Bias ({UNITS[biased[0]['units']]})", "Return", note, 4.4)
        worse = {entry["name"]: f" ({entry['direction']})" for entry in entries if entry.get("direction")}
        named = {f"{name}{worse.get(name, '')}": own for name, own in series.items()}
        draw_lines(axes, {name: [*_no_fault(results), *own] for name, own in named.items()}, "size")
        draw_levels(axes, results)
    if stuck := sorted(select(rows, fault="stuck", size=1), key=lambda row: row["mean"]):
        note = "One sensor at a time keeps its first value."
        _by_name(sheet, results, "Return with a stuck sensor", note, {row["feature_name"]: row for row in stuck})


def _by_name(sheet: Sheet, results: Results, title: str, note: str, rows: dict[str, Row]) -> None:
    line = results.findings["clean_return"].line
    axes = sheet.axes(title, "Return", "", f"{note} Squares are failures.", 1.7 + 0.28 * len(rows))
    draw_points(axes, rows, lambda row: line is not None and row["mean"] <= line)
    draw_levels(axes, results, upright=True)


def _faults(sheet: Sheet, results: Results) -> None:
    by_fault = grouped(results.rows(study="faults"), lambda row: row["fault"])
    for title, x, faults in _FAULT_FIGURES:
        if series := {name: by_fault[fault] for fault, name in faults.items() if fault in by_fault}:
            units = UNITS.get(next(iter(series.values()))[0].get("units", ""))
            axes = sheet.axes(title, f"{x} ({units})" if units else x, "Return", height=4)
            draw_lines(axes, _from_no_fault(series, results), "size", logarithmic=False)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer="delay" in faults))
            draw_levels(axes, results)
    _sensors(sheet, results, [*by_fault.get("bias", ()), *by_fault.get("stuck", ())])
    for fault in sorted(by_fault.keys() - SCALES.keys()):
        rows = {str(row["size"]): row for row in by_fault[fault]}
        _by_name(sheet, results, f"Return as {fault} varies", "The environment is made with each value.", rows)


def _timing(sheet: Sheet, results: Results) -> None:
    if rows := [row for row in results.rows(study="timing", metric="regret") if "budget" in row]:
        controls = (
            "The controls are random and untrained" if select(rows, method="untrained") else "The control is random"
        )
        note = f"Higher is a stronger attack. {controls}."
        axes = sheet.axes(
            "Return lost to forced actions", "Budget (forced actions an episode)", "Regret (return lost)", note, 4
        )
        draw_lines(axes, grouped(rows, _with_demos), "budget")


def worst_by_size(rows: list[Row]) -> list[Row]:
    """At each size, the lowest row of any attack. An attacker may use less than it is allowed."""
    rows = sorted(rows, key=lambda row: (row["epsilon"], row["mean"]))
    lowest = itertools.accumulate(rows, lambda one, other: min(one, other, key=lambda row: row["mean"]))
    return list(
        {row["epsilon"]: low | {"epsilon": row["epsilon"]} for row, low in zip(rows, lowest, strict=True)}.values()
    )


def _perturb(sheet: Sheet, results: Results) -> None:
    if not (rows := results.rows(study="perturb")):
        return
    worst = worst_by_size(rows)
    lowest = {row["epsilon"]: row["mean"] for row in worst}
    behind = {
        method: fmean(row["mean"] - lowest[row["epsilon"]] for row in group)
        for method, group in grouped(rows, lambda row: row["method"]).items()
    }
    strongest = sorted(behind.keys() - {"worst", "corners"}, key=lambda method: (behind[method], method))[:3]
    note = "The worst attack up to each size, the three strongest where they were scored, and corners as the control."
    axes = sheet.axes("Return under sensor error", f"ε ({UNITS[rows[0]['units']]})", "Return", note, 4.2)
    draw_lines(axes, {"worst": worst}, "epsilon")
    draw_marks(axes, {name: select(rows, method=name) for name in (*strongest, "corners") if name in behind}, "epsilon")
    draw_levels(axes, results)


def _clone(sheet: Sheet, results: Results) -> None:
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
                draw_levels(axes, results)


def _transfer(sheet: Sheet, results: Results) -> None:
    by_size = grouped(results.rows(study="transfer", metric="transfers"), lambda row: f"{row['epsilon']:g}")
    for epsilon, rows in by_size.items():
        note = "Squares are attacks made on copies; circles are controls."
        axes = sheet.axes(f"Transfers at {epsilon} raw units", "Transfers an episode", "", note, 1.2 + 0.28 * len(rows))
        draw_points(axes, {_with_demos(row): row for row in rows}, lambda row: row.get("demos"))


def _crop(sheet: Sheet, results: Results) -> None:
    if rows := results.rows(study="crop"):
        draw_levels(draw_crop_cost(sheet, "What CRoP costs", rows), results)
        note = "With the undefended agent's action."
        axes = sheet.axes("What CRoP hides", "Ω (units of return)", "Agreement (share of states)", note)
        draw_lines(axes, {"best copy": select(rows, metric="agreement")}, "omega")


def _episode(sheet: Sheet, results: Results) -> None:
    for film in results.films:
        for number, readings in enumerate(film.get("readings", ()), 1):
            axes = sheet.axes(readings["name"], "Step", "", height=2.9, name=f"episode-sensor-{number}")
            for kind, label, colour, width in (
                ("alone", "left alone", COLOURS[-1], 1),
                ("seen", "what the agent saw", COLOURS[1], 1.2),
                ("true", "the truth" if "seen" in readings else "what happened", "black", 1.6),
            ):
                if values := readings.get(kind):
                    steps = [readings["stride"] * index for index in range(len(values))]
                    axes.plot(steps, values, label=label, color=colour, linewidth=width)
            if steps := film["overruled"]:
                foot = axes.get_xaxis_transform()
                axes.plot(steps, [0.03] * len(steps), "^", color=COLOURS[1], transform=foot, label="action overruled")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


_BY_STUDY = {
    EPISODE: _episode,
    "faults": _faults,
    "timing": _timing,
    "perturb": _perturb,
    "transfer": _transfer,
    "clone": _clone,
    "crop": _crop,
}


def draw(sheet: Sheet, results: Results) -> None:
    for study, draw_study in _BY_STUDY.items():
        sheet.study = study
        draw_study(sheet, results)
