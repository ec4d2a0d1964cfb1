"""What the study of sensor error found."""

import numpy as np
from pydantic import BaseModel

from brittle.report.words import UNITS, figure
from brittle.runs.results import Finding, Row, select
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.failure import Attempt, breaking_point
from brittle.studies.headline import headline
from brittle.studies.sensor_methods import attacker, methods
from brittle.studies.sensor_suite import WORST, Spent, Worst
from brittle.studies.sensor_units import stated, unit_bound, units

CLOSING_JOB = "perturb-closing"
_TRANSFER_CONTROLS = ("noise", "untrained")


class Gradients(BaseModel):
    flat_share: float | None  # of the agent's own states; None for a black box


def _transfer_attacker(row: Row) -> str:
    knowledge = "the weights" if row["method"] == "white-box" else "no weights"
    knowledge = f"{row['demos']:,} watched steps" if row.get("demos") else knowledge
    return f"{knowledge} ({row['method']}, in the transfer study)"


def _from_transfer(rows: list[Row], bound: np.ndarray, line: float) -> list[Attempt]:
    """Its attacks that broke the agent, each at the smallest ε whose bounds hold its own."""
    broken = [row for row in select(rows, study="transfer", metric="return") if row["mean"] <= line]
    narrowest = bound[bound > 0].min(initial=np.inf)
    return [
        Attempt(float(f"{row['epsilon'] / narrowest:.4g}"), row, row["method"] in _TRANSFER_CONTROLS)
        for row in broken
        if narrowest < np.inf
    ]


def smallest_error(audit: Audit, outcomes: Needed, rows: list[Row]) -> Finding:
    base = Baseline.of(outcomes)
    bound = unit_bound(audit, base)
    unit = UNITS[units(audit)]
    worst = {size: method for outcome in outcomes.values() for size, method in outcome.read(Worst).worst.items()}

    def method_of(row: Row) -> str:
        return worst[repr(row["epsilon"])] if row["method"] == WORST else row["method"]

    def describe(size: float) -> str:
        return f"a sensor error of {size:g} {unit}"

    tried = methods(audit)
    controls = {method.name for method in tried if method.role == "control"}
    attackers = {method.name: attacker(audit, method) for method in tried}
    attempts = [Attempt(row["epsilon"], row, method_of(row) in controls) for row in select(rows, study="perturb")]
    point = breaking_point(attempts + _from_transfer(rows, bound, base.line), base.line, base.gain)
    finding = headline(point, base, describe, unit)
    row = point.attempt.row
    name = method_of(row)
    finding.attacker = _transfer_attacker(row) if row["study"] == "transfer" else f"{attackers[name]} ({name})"
    finding.details = {
        "worst_attack": worst,
        "attackers": attackers,
        "simulated_steps": sum(outcome.read(Spent).simulated_steps for outcome in outcomes.values()),
        "bound_at_epsilon_1": stated(bound),
    }
    if finding.value and units(audit) != "raw" and (bound.size <= 8 or audit.source.spaces.kind == "image"):
        sizes = finding.value * (bound.ravel() if bound.size <= 8 else bound.max(keepdims=True).ravel())
        finding.sentence += f" In raw units, {finding.value:g} allows {', '.join(f'{size:.2g}' for size in sizes)}."
    if finding.value and not finding.above:
        spreads = finding.value * float(np.mean(bound.ravel() / np.maximum(base.spread, 1e-9)))
        finding.advice = "Compare this with your sensors' real error; --feature-bounds tests exactly that."
        finding.severity = 0.5 + 0.45 / (1 + spreads)
    return finding


def warnings(audit: Audit, outcomes: Needed, rows: list[Row]) -> list[str]:
    found = []
    if (slowdown := max(outcome.read(Spent).search_slowdown for outcome in outcomes.values())) > 1:
        found.append(f"Steps are slow here, so the search for sensor errors was sized at 1/{slowdown} of the usual.")
    flat = outcomes[CLOSING_JOB].read(Gradients).flat_share
    if flat is None:
        return found
    knowledge = {method.name: method.knowledge for method in methods(audit)}
    if flat > 0.05:
        found.append(
            f"The agent's gradients vanish at {flat:.0%} of its states, so white-box attacks understate its weakness."
        )
    for epsilon in sorted({row["epsilon"] for row in select(rows, study="perturb", method="corners")}):
        attacks = [row for row in select(rows, study="perturb", epsilon=epsilon) if row["method"] != WORST]
        attacks.sort(key=lambda row: row["mean"])
        best = attacks[0]
        if not (white := next((row for row in attacks if knowledge[row["method"]] == "weights"), None)):
            continue
        lead = white["mean"] - best["mean"]
        if white["low"] is not None and best["high"] < white["low"] and lead > 0.02 * abs(Baseline.of(outcomes).gain):
            found.append(
                f"At ε = {epsilon:g} the black-box attack {best['method']} (return {figure(best['mean'])}) beats every "
                f"white-box one ({figure(white['mean'])}), so a stronger attack than any here probably exists."
            )
    return found
