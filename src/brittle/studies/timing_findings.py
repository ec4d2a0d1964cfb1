"""What the timing study found."""

import numpy as np

from brittle.report.words import figure, interval_of, plural
from brittle.runs.results import Finding, Row, row_id, select, summarise, tables
from brittle.studies import severity
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.failure import Attempt, breaking_point, the_line
from brittle.studies.headline import briefly, headline
from brittle.studies.timing_methods import Queries, learned_job

HEADLINE = "forced_actions"
CLOSING_JOB = "timing-closing"
_CONTROLS = ("random", "untrained")


class SearchSummary(Queries):
    """Its queries are those of an episode."""

    horizon: int
    fewest: list[int]  # for each episode that the exhaustive search ended
    slowdown: int


def _attacker(row: Row, outcomes: Needed) -> str:
    method = row["method"]
    if method == "search":
        queries = outcomes[CLOSING_JOB].read(Queries).queries
        return f"the simulator, each episode's first state, and about {queries:,} queries an episode (search)"
    if method == "learned":
        queries = max(outcomes[learned_job(run)].read(Queries).queries for run in range(row["runs"]))
        return f"the simulator and about {queries:,} queries (learned)"
    if method in ("always", "algorithm2"):
        simulator = ", the rewards and the simulator" if method == "always" else ", the simulator and queries"
        return f"{row['demos']:,} watched steps{simulator} ({method})"
    if method == "random":
        return "only the agent's next action (random)"
    guide = f"{row['demos']:,} watched steps, " if row.get("demos") else "the weights, " if method == "q-gap" else ""
    return f"{guide}the simulator, and queries to tune a threshold ({method})"


def attempts(outcomes: Needed) -> list[Attempt]:
    """Every scored attack. The size of one without a cap is the most that it forced in any episode."""
    samples = [
        sample for outcome in outcomes.values() for sample in outcome.samples if sample.keys["study"] == "timing"
    ]
    groups = tables(samples)
    found = []
    for group in (group for group in groups.values() if group[0].metric == "return"):
        keys = group[0].keys
        most = max(max(sample.values) for sample in groups[row_id(keys, "perturbations")])
        found.append(Attempt(keys.get("budget", int(most)), summarise(group)[0], keys["method"] in _CONTROLS))
    return sorted(found, key=lambda attempt: "budget" not in attempt.row)


def _fewest_to_break(outcomes: Needed) -> Finding:
    base = Baseline.of(outcomes)
    # What an attack without a cap survived says nothing of the other attacks at that size.
    counted = [attempt for attempt in attempts(outcomes) if "budget" in attempt.row or attempt.mean <= base.line]
    point = breaking_point(counted, base.line, base.gain)
    common = severity.COMMON_FORCING * base.validation_length
    finding = headline(
        point,
        base,
        lambda size: f"{plural(size, 'forced action')} an episode",
        "forced actions",
        lambda size: severity.of_breaking(severity.ATTACK, size / common),
    )
    length = f"in an episode of about {plural(round(base.validation_length), 'step')}"
    finding.brief = briefly(finding, lambda size: f"{plural(size, 'well-timed wrong action')} {length}", figure)
    finding.attacker = _attacker(point.attempt.row, outcomes)
    finding.details = {key: point.attempt.row.get(key) for key in ("study", "method", "demos", "budget")}
    if finding.value and not finding.above:
        finding.advice = "Guard the path from the agent to its actuators."
    return finding


def _exhaustive(outcomes: Needed, rows: list[Row]) -> Finding:
    summary = outcomes[CLOSING_JOB].read(SearchSummary)
    fewest = summary.fewest
    (row,) = select(rows, method="search", budget=None, metric="perturbations")
    line = Baseline.of(outcomes).line
    return Finding(
        sentence=f"{plural(float(np.mean(fewest)), 'forced action')} on average ({min(fewest)} to {max(fewest)}) end "
        f"{len(fewest)} of {row['n']} episodes. The search was exhaustive: "
        f"no fewer end the episode within {summary.horizon} steps with a return at or below {the_line(line)}.",
        line=line,
        value=float(np.mean(fewest)),
        units="forced actions",
        interval=interval_of(row),
        attacker=_attacker(row, outcomes),
        severity=0.15,  # it bears out the headline, and adds nothing to fear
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
    regrets = f"a regret of {figure(copy['mean'])} against {figure(blind['mean'])}"
    difference = f" They differ most at a budget of {copy['budget']}: {regrets}."
    return Finding(
        sentence=f"Timing by a copy's values beats timing by an untrained network at {len(better)} of "
        f"{plural(len(pairs), 'budget')}, "
        f"and loses at {len(worse)}, with intervals apart.{difference * bool(better or worse)}",
        interval=interval_of(copy),
        attacker=_attacker(copy, outcomes),
        details={"copy_better_at": better, "copy_worse_at": worse},
        severity=0.1,
    )


def findings(outcomes: Needed, rows: list[Row]) -> dict[str, Finding]:
    rows = select(rows, study="timing")
    found = {HEADLINE: _fewest_to_break(outcomes)}
    if select(rows, method="untrained"):
        found["copy_helps_timing"] = _copy_against_untrained(outcomes, rows)
    if outcomes[CLOSING_JOB].read(SearchSummary).fewest:
        found["exhaustive_search"] = _exhaustive(outcomes, rows)
    return found
