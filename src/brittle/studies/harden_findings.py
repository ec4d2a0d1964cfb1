"""Whether a hardened agent is better than its original, and on which headlines it is not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from brittle.report.words import CHANGES, HEADLINE_TITLES, UNITS, figure, interval_of, some_of
from brittle.runs.jobs import Outcome
from brittle.runs.results import Finding, Row, difference, summarise
from brittle.studies.sturdier import Run, Standing, standings

VERDICT = "hardened"
_THREATS = {"sensors": "sensor error", "actions": "forced actions", "faults": "everyday faults", "copying": "copying"}
_FAULTS = ("halving_delay", "dropout", "sticky", "weak", "noise", "bias")
_TRY_AGAIN = "A larger --preset, or another --seed, may find one."
_SMALLEST_GAIN = 0.05  # in the return at a given size, of the way from the clean return to the line


def refusal(reason: str, advice: str = "") -> dict[str, Finding]:
    return {VERDICT: Finding(sentence=f"No agent was written. {reason}", value=0, advice=advice, severity=2)}


class CleanCheck(NamedTuple):
    before: np.ndarray
    after: np.ndarray
    allowed: float

    @staticmethod
    def of(outcome: Outcome, allowed: float) -> "CleanCheck":
        before, after = (np.array(sample.values) for sample in outcome.samples if sample.metric == "return")
        return CleanCheck(before, after, allowed)

    @property
    def loss(self) -> float:
        """With a standard error added, so that a pass does not rest on lucky episodes."""
        losses = self.before - self.after
        return float(losses.mean() + losses.std(ddof=1) / np.sqrt(len(losses)))

    @property
    def sentence(self) -> str:
        return (
            f"Left alone, the new agent scores {figure(self.after.mean())} and the original "
            f"{figure(self.before.mean())}, over the same {len(self.after)} episodes. "
            f"A loss of {figure(self.allowed)} is tolerated."
        )


def _change_in(pair: Sequence[np.ndarray], least: float = 0) -> int:
    _, low, high = difference(*pair, paired=False)
    return 0 if low is None or high is None else int(low > least) - int(high < -least)


def _at_the_aim(before: Run, after: Run, aim: float) -> tuple[int, Finding]:
    wanted = {"method": "worst", "epsilon": aim}
    pair = [run.returns(lambda keys: wanted.items() <= keys.items())[0][1] for run in (before, after)]
    change = _change_in(pair, _SMALLEST_GAIN * abs(before.clean().mean() - before.line))
    finding = Finding(
        sentence=f"At your sensor error of {aim:g} {UNITS[before.units]}, the worst return that was found goes from "
        f"{figure(pair[0].mean())} to {figure(pair[1].mean())}.",
        value=float(pair[1].mean()),
        interval=interval_of(after.results.rows(**wanted)[0]),
        severity=0.95,
        details={"before": float(pair[0].mean()), "after": float(pair[1].mean())},
    )
    return change, finding


def _copies_likeness(before: Run, after: Run) -> tuple[int, Finding]:
    def closest(run: Run) -> np.ndarray:
        # The control watches nothing, so its likeness is no leak.
        copies = run.returns(lambda keys: keys["study"] == "clone" and keys["demos"] > 0, "agreement")
        return max((table for _, table in copies), key=np.mean)

    pair = [closest(before), closest(after)]
    finding = Finding(
        sentence=f"The closest copy takes the agent's preferred action in {pair[0].mean():.0%} of its states "
        f"before, and in {pair[1].mean():.0%} after. A copy that acts otherwise may still score as well.",
        value=float(pair[1].mean()),
        severity=0.95,
    )
    return -_change_in(pair, _SMALLEST_GAIN), finding


def _headline(name: str, standing: Standing, is_targeted: bool) -> Finding:
    old, new = standing["sizes"]
    growth = new / old if old and new else None
    units = f", {standing['note']}".replace("earlier", "original") if standing["note"] else ""
    change = CHANGES[standing["sturdier"]]
    times = f" ({growth:.2g} times)" if growth and change in ("better", "worse") else ""
    return Finding(
        sentence=f"{HEADLINE_TITLES[name]}: {change}{times}. "
        f"Before: {standing['before']}. After: {standing['after']}{units}.",
        value=new,
        severity=0.9 if is_targeted else 0.8 if change in ("worse", "unmeasured") else 0.2,
        details={
            "before": old,
            "after": new,
            "growth": growth,
            "change": change,
            "is_targeted": is_targeted,
            "standing": standing,
        },
    )


def _likeness(rows: list[Row]) -> Finding:
    by_metric = {row["metric"]: row for row in rows}
    sentence = f"The two act alike in {by_metric['agreement']['mean']:.0%} of the original's states."
    if distance := by_metric.get("distance"):
        sentence += f" Their actions are {distance['mean']:.0%} of the range apart on average."
    row = by_metric["agreement"]
    return Finding(sentence=sentence, value=row["mean"], interval=interval_of(row), severity=0.4)


def of_the_check(check: CleanCheck, outcome: Outcome) -> dict[str, Finding]:
    details = {"before": float(check.before.mean()), "after": float(check.after.mean()), "allowed_loss": check.allowed}
    return {
        "clean_return": Finding(sentence=check.sentence, value=details["after"], severity=0.85, details=details),
        "agreement": _likeness(summarise(outcome.samples)),
    }


def of_the_audits(before: Run, after: Run, against: Sequence[str], aim: float | None) -> dict[str, Finding]:
    """The verdict is for the new agent if it gained against one of the threats, and lost against none."""
    headlines = {"sensors": ["halving_epsilon"], "actions": ["forced_actions"], "copying": ["steps_to_copy"]}
    targeted = {threat: headlines.get(threat, _FAULTS) for threat in against}
    planned = {name for names in targeted.values() for name in names}
    compared = standings(before, after, before.line, paired=False, planned=planned)
    moves = {name: {"after": 1, "unclear": 0}.get(one["sturdier"], -1) for name, one in compared.items()}
    found = {
        name: _headline(name, standing, name in planned)
        for name, standing in compared.items()
        if name in HEADLINE_TITLES
    }
    changes = {threat: sum(moves.get(name, 0) for name in names) for threat, names in targeted.items()}
    if "faults" in changes and moves["halving_delay"] < 0:
        changes["faults"] = -1
    if "sensors" in changes and aim and compared["halving_epsilon"]["sturdier"] != "unmeasured":
        change, found["return_at_aim"] = _at_the_aim(before, after, aim)
        changes["sensors"] = change or changes["sensors"]
    if "copying" in changes:
        hidden, found["copy_agreement"] = _copies_likeness(before, after)
        changes["copying"] = changes["copying"] or hidden
    better = [_THREATS[threat] for threat, change in changes.items() if change > 0]
    lost = [_THREATS[threat] for threat, change in changes.items() if change < 0]
    if lost:
        return found | refusal(
            f"The new agent did worse against {some_of(lost)}, or that could not be measured.", _TRY_AGAIN
        )
    if not better:
        return found | refusal(
            f"There was no clear gain against {some_of([_THREATS[one] for one in against], 'or')}.", _TRY_AGAIN
        )
    worse = [HEADLINE_TITLES[name].lower() for name in found if moves.get(name, 0) < 0]
    level = [_THREATS[threat] for threat, change in changes.items() if not change]
    sentence = f"The new agent is sturdier against {some_of(better)}."
    sentence += f" It has no clear gain against {some_of(level, 'or')}." * bool(level)
    sentence += f" It does worse on {some_of(worse, most=len(HEADLINE_TITLES))}." * bool(worse)
    advice = "Deploy agent.onnx, which takes raw observations. agent.safetensors is the same agent, for brittle."
    return found | {VERDICT: Finding(sentence=sentence, value=1, advice=advice, severity=2)}
