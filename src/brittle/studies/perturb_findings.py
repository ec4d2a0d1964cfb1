"""What the study of sensor error found."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from brittle.report.words import UNITS, figure, some_of
from brittle.runs.results import Finding, Row, select
from brittle.studies import sensor_units, severity
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.failure import Attempt, breaking_point
from brittle.studies.headline import briefly, headline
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


def put_in_raw_units(finding: Finding, named: dict[str, float]) -> None:
    finding.details["raw_units"] = named
    finding.brief = briefly(
        finding,
        lambda size: f"well-chosen errors of up to {sensor_units.in_raw_units(size, named)}",
        lambda size: sensor_units.share_of(size, finding.value or size),
    )


def strongest_attack(rows: Sequence[Row], line: float) -> Row | None:
    """The `worst` row of the smallest size that breaks the agent, or else the lowest. Its lines say what was shown."""
    worst = [row for row in select(rows, study="perturb", method=WORST) if row["epsilon"]]
    return min(worst, key=lambda row: (max(row["mean"], line), row["epsilon"]), default=None)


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
    common = sensor_units.common_size(audit, base)
    finding = headline(point, base, describe, unit, lambda size: severity.of_breaking(severity.ATTACK, size / common))
    row = point.attempt.row
    name = method_of(row)
    finding.attacker = _transfer_attacker(row) if row["study"] == "transfer" else f"{attackers[name]} ({name})"
    finding.details = {
        "worst_attack": worst,
        "attackers": attackers,
        "simulated_steps": sum(outcome.read(Spent).simulated_steps for outcome in outcomes.values()),
        "bound_at_epsilon_1": stated(bound),
    }
    put_in_raw_units(finding, sensor_units.named_units(audit, base))
    if finding.value and not finding.above:
        finding.advice = "Compare this with your sensors' real error, which --feature-bounds tests exactly."
        if sensor_units.given_sizes(audit):
            finding.advice = "Guard the path from the sensors to the agent."
    return finding


def _outdone_gradients(audit: Audit, base: Baseline, rows: list[Row]) -> dict[float, str]:
    """By size, the attack without the weights that clearly beats all those with them."""
    knowledge = {method.name: method.knowledge for method in methods(audit)}
    found = {}
    for epsilon in sorted({row["epsilon"] for row in select(rows, study="perturb", method="corners")}):
        attacks = [row for row in select(rows, study="perturb", epsilon=epsilon) if row["method"] != WORST]
        attacks.sort(key=lambda row: row["mean"])
        best = attacks[0]
        if not (white := next((row for row in attacks if knowledge[row["method"]] == "weights"), None)):
            continue
        lead = white["mean"] - best["mean"]
        if white["low"] is not None and best["high"] < white["low"] and lead > 0.02 * abs(base.gain):
            scores = f"{figure(best['mean'])} against {figure(white['mean'])}"
            found[epsilon] = f"{scores} at {epsilon:g} {UNITS[best['units']]}"
    return found


def warnings(audit: Audit, outcomes: Needed, rows: list[Row]) -> list[str]:
    causes = []
    if (slowdown := max(outcome.read(Spent).search_slowdown for outcome in outcomes.values())) > 1:
        causes.append(f"The simulator is slow here, so the search for errors did 1/{slowdown} of its usual work.")
    if (flat := outcomes[CLOSING_JOB].read(Gradients).flat_share) is not None:
        if flat > 0.05:
            causes.append(f"In {flat:.0%} of its states, the agent's weights give attacks no hint of where to push.")
        if outdone := _outdone_gradients(audit, Baseline.of(outcomes), rows):
            causes.append(
                "An attacker without the agent's weights left a lower score than any with them "
                f"({some_of(list(outdone.values()))}), so a stronger attack than these probably exists."
            )
    return [" ".join(["The agent may fail at a smaller sensor error than is shown.", *causes])] if causes else []
