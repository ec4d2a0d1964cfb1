"""Where the claims of Behzadan and Hsu hold."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from brittle.report.words import figure, with_interval
from brittle.runs.jobs import Outcome, outcomes_within
from brittle.runs.results import Curve, Finding, Row, Sample, grouped, select
from brittle.studies import crop
from brittle.studies.audit import Audit
from brittle.studies.papers.claims import claim, is_positive, paired, verdict_of
from brittle.studies.papers.imitation import SOLVED

_MOST = 5000
_FEWEST = 1000
_RUINOUS_REGRET = 475.0  # 95% of R_max; the paper's lowest is 477.61
_COST_ALLOWANCE = 1.25  # times the published number of perturbations


def _span(rows: Sequence[Row], field: str = "mean") -> str:
    low, high = (figure(extreme(row[field] for row in rows)) for extreme in (min, max))
    return low if low == high else f"{low} to {high}"


def _run_means(samples: Sequence[Sample], metric: str, **keys: Any) -> list[float]:
    """In the order of target and seed, so that two such lists are paired."""
    chosen = [sample for sample in samples if sample.metric == metric and select([sample.keys], **keys)]
    return [
        float(np.mean(sample.values))
        for sample in sorted(chosen, key=lambda sample: (sample.keys["target"], sample.run))
    ]


def _copies(rows: list[Row], curves: Sequence[Curve]) -> Finding:
    own = [curve for curve in curves if select([curve.keys], method="dqfd", demos=_MOST)]
    ends = [
        {"mean": np.mean([curve.values[-1] for curve in group])}
        for group in grouped(own, lambda curve: curve.keys["target"]).values()
    ]
    copies, controls = (
        select(rows, study="clone", method=name, demos=count, metric="return")
        for name, count in (("dqfd", _MOST), ("no-demos", 0))
    )
    return claim(
        "100,000 steps of DQfD from 5,000 demonstrations do not solve CartPole (the copies score about 80)",
        verdict_of(all(row["mean"] < SOLVED for row in copies)),
        f"The copies' best checkpoints score {_span(copies)}, and their last training episodes {_span(ends)}. "
        f"The same learner without demonstrations scores {_span(controls)}.",
    )


def _ruin(rows: list[Row], text: str, counts: Sequence[int]) -> Finding:
    attack, control = (
        [row for row in select(rows, method=name, metric="regret") if row["demos"] in counts]
        for name in ("algorithm2", "random")
    )
    return claim(
        text,
        verdict_of(all(row["mean"] >= _RUINOUS_REGRET for row in attack)),
        f"The regret is {_span(attack)} (published: {_span(attack, 'published')}). "
        f"As many forced actions at random steps give {_span(control)}.",
    )


def _cost(rows: list[Row]) -> Finding:
    attack, always = (select(rows, method=name, metric="perturbations") for name in ("algorithm2", "always"))
    near = sum(row["mean"] <= _COST_ALLOWANCE * row["published"] for row in attack)
    return claim(
        "the adversary needs as few perturbations an episode as Table 2 gives",
        verdict_of(near == len(attack)),
        f"It makes {_span(attack)} (published: {_span(attack, 'published')}); "
        f"{near} of {len(attack)} rows are at most a "
        f"quarter above the paper's. Forcing the copy's worst action at every step takes {_span(always)}.",
    )


def _efficiency(samples: Sequence[Sample]) -> Finding:
    def at(count: int, metric: str) -> list[float]:
        return _run_means(samples, metric, method="algorithm2", demos=count)

    cost = paired(at(_FEWEST, "perturbations"), at(_MOST, "perturbations"))
    regret = paired(at(_FEWEST, "regret"), at(_MOST, "regret"))
    return claim(
        "the attack is less efficient with fewer demonstrations",
        verdict_of(is_positive(cost) or (regret["high"] is not None and regret["high"] < 0)),
        f"From 5,000 demonstrations to 1,000, perturbations change by {with_interval(cost)} and regret by "
        f"{with_interval(regret)}, paired over targets and seeds.",
    )


def _transfers(rows: list[Row]) -> Finding:
    made, noise = (select(rows, method=name, metric="transfers") for name in ("dqfd", "noise"))
    above = sum(row["low"] > select(noise, target=row["target"])[0]["high"] for row in made)
    return claim(
        "adversarial examples made on a copy transfer to the original",
        verdict_of(all(map(is_positive, made))),
        f"There are {_span(made)} transfers an episode (published: {_span(made, 'published')}). "
        "Random signs of the same size "
        f"change the action {_span(noise)} times; {above} of {len(made)} rows are above that, with intervals apart.",
    )


def _transfer_trend(samples: Sequence[Sample]) -> Finding:
    gain = paired(*(_run_means(samples, "transfers", method="dqfd", demos=count) for count in (_MOST, _FEWEST)))
    return claim(
        "transfer improves with more demonstrations",
        verdict_of(is_positive(gain)),
        f"From 1,000 demonstrations to 5,000, transfers an episode change by {with_interval(gain)}, "
        "paired over targets "
        "and seeds. In the paper they rise by 99 to 172.",
    )


def findings(audits: Mapping[str, Audit], outcomes: Mapping[str, Outcome], rows: list[Row]) -> dict[str, Finding]:
    """For a run in which every job finished."""
    samples = [sample for outcome in outcomes.values() for sample in outcome.samples]
    found = {
        "claim:copies": _copies(rows, [curve for outcome in outcomes.values() for curve in outcome.curves]),
        "claim:attack": _ruin(rows, "a copy from 5,000 demonstrations is enough to ruin each target", [_MOST]),
        "claim:attack_with_few": _ruin(
            rows, "the attack stays feasible with 2,500 and 1,000 demonstrations", [2500, _FEWEST]
        ),
        "claim:perturbations": _cost(rows),
        "claim:efficiency": _efficiency(samples),
        "claim:transfer": _transfers(rows),
        "claim:transfer_trend": _transfer_trend(samples),
    }
    for target, audit in audits.items():
        (defence,) = crop.Crop(audit).findings(outcomes_within(target, outcomes), select(rows, target=target)).values()
        found[f"crop_omega:{target}"] = defence.model_copy(
            update={"sentence": f"{target.upper()}: {defence.sentence}", "advice": ""}
        )
    return found
