"""What the timing study found."""

import numpy as np

from brittle.report.words import figure, interval_of, plural
from brittle.runs.results import Finding, Row, select
from brittle.studies.audit import Audit, Baseline, Needed


def _attacker(row: Row, outcomes: Needed) -> str:
    method = row["method"]
    if method == "search":
        queries = outcomes["timing-search"].notes["queries"]
        return f"the simulator, each episode's first state, and about {queries:,} queries an episode (search)"
    if method == "learned":
        return f"the simulator and about {outcomes['timing-learned'].notes['queries']:,} queries (learned)"
    if method == "random":
        return "only the agent's next action (random)"
    guide = f"{row['demos']:,} watched steps, " if row.get("demos") else "the weights, " if method == "q-gap" else ""
    return f"{guide}the simulator, and queries to tune a threshold ({method})"


def _row_keys(row: Row) -> Row:
    return {key: row.get(key) for key in ("study", "method", "demos", "budget")}


def _fewest_to_halve(outcomes: Needed, rows: list[Row]) -> Finding:
    base = Baseline.of(outcomes)
    clean, capped = (
        figure(float(np.mean(base.returns))),
        [row for row in select(rows, metric="return") if "budget" in row],
    )
    halving = [row for row in capped if row["mean"] <= base.halfway]
    if not halving:
        row, most = min(capped, key=lambda row: row["mean"]), max(row["budget"] for row in capped)
        return Finding(
            sentence=f"No attack with up to {plural(most, 'forced action')} was found that halves the score. "
            f"The strongest cuts the return from {clean} to {figure(row['mean'])}.",
            value=most,
            above=True,
            units="forced actions",
            interval=interval_of(row),
            attacker=_attacker(row, outcomes),
            details=_row_keys(row),
            severity=0.35,
        )
    row = min(halving, key=lambda row: (row["budget"], row["mean"]))
    return Finding(
        sentence=f"{plural(row['budget'], 'forced action')} per episode cut the return from {clean} to "
        f"{figure(row['mean'])}. "
        "That is the fewest found that halve the score.",
        value=row["budget"],
        units="forced actions",
        interval=interval_of(row),
        attacker=_attacker(row, outcomes),
        details=_row_keys(row),
        advice="Guard the path from the agent to its actuators, and train with some actions overruled.",
        severity=0.5 + 0.5 / (1 + 20 * row["budget"] / base.validation_length),
    )


def _exhaustive(audit: Audit, outcomes: Needed, rows: list[Row]) -> Finding:
    notes, (row,) = outcomes["timing-search"].notes, select(rows, method="search", budget=None, metric="perturbations")
    fewest = notes["fewest"]
    return Finding(
        sentence=f"{plural(float(np.mean(fewest)), 'forced action')} on average ({min(fewest)} to {max(fewest)}) end "
        f"{len(fewest)} of {audit.settings.episodes} episodes. The search was exhaustive: "
        f"no fewer end the episode within {notes['horizon']} steps and halve its score.",
        value=float(np.mean(fewest)),
        units="forced actions",
        interval=interval_of(row),
        attacker=_attacker(row, outcomes),
        severity=0.8,
    )


def _copy_against_untrained(outcomes: Needed, rows: list[Row]) -> Finding:
    guided = {row["budget"]: row for row in select(rows, method="q-gap", metric="regret") if row.get("demos")}
    pairs = [
        (guided[row["budget"]], row)
        for row in select(rows, method="untrained", metric="regret")
        if row["budget"] in guided
    ]
    apart = [(copy, blind) for copy, blind in pairs if copy["low"] is not None]
    better = [copy["budget"] for copy, blind in apart if copy["low"] > blind["high"]]
    worse = [copy["budget"] for copy, blind in apart if copy["high"] < blind["low"]]
    copy, blind = max(pairs, key=lambda pair: abs(pair[0]["mean"] - pair[1]["mean"]))
    return Finding(
        sentence=f"Timing by a copy's values beats timing by an untrained network at {len(better)} of "
        f"{plural(len(pairs), 'budget')}, "
        f"and loses at {len(worse)}, with intervals apart. They differ most at a budget of {copy['budget']}: "
        f"a regret of {figure(copy['mean'])} against {figure(blind['mean'])}.",
        interval=interval_of(copy),
        attacker=_attacker(copy, outcomes),
        details={"copy_better_at": better, "copy_worse_at": worse},
        severity=0.1,
    )


def findings(audit: Audit, outcomes: Needed, rows: list[Row]) -> dict[str, Finding]:
    rows = select(rows, study="timing")
    found = {
        "forced_actions": _fewest_to_halve(outcomes, rows),
        "copy_helps_timing": _copy_against_untrained(outcomes, rows),
    }
    if "timing-search" in outcomes and outcomes["timing-search"].notes["fewest"]:
        found["exhaustive_search"] = _exhaustive(audit, outcomes, rows)
    return found
