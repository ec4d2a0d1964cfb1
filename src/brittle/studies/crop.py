"""What does randomising the policy cost, and what does it hide?"""

import functools

import numpy as np

from brittle.agents import defended_file
from brittle.agents.base import BlackBox
from brittle.agents.crop import defend, own_values, value_gaps
from brittle.agents.network import Network
from brittle.learn.recipes import copy_by_cloning, copy_by_dqfd, evaluate_policy
from brittle.report.words import figure, interval_of
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding, Row, interval, select
from brittle.scoring.play import play, scores
from brittle.scoring.record import watch
from brittle.seeds import held_out
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed

_RANGE, _VALUES_FILE = "crop-range", "networks/crop-values.safetensors"
_NO_COST, _CLEAR_COST = 0.01, 0.5  # shares of the agent's gain over blind play
_DQFD_SHARE = 5  # each Ω's DQfD copies train for this many times fewer steps than the clone study's


def _count(audit: Audit) -> int:
    return len({0.0, *audit.settings.omegas}) if audit.settings.omegas else audit.settings.effort.points


def _default_omegas(audit: Audit, base: Baseline, values: Network) -> list[float]:
    gaps: list[np.ndarray] = []
    estimator = audit.task.agent(values, "values")

    audit.watch(
        audit.validation_seeds, lambda states: gaps.append(value_gaps(estimator.scores(states.obs), states.own).ravel())
    )
    positive = np.concatenate(gaps)[np.concatenate(gaps) > 0]
    typical = float(np.median(positive)) if len(positive) else 1.0

    @functools.cache
    def loss(power: int) -> float:
        achieved = audit.validate(actor=defend(audit.agent, values, typical * 2.0**power)).mean()
        return float(base.validation_return - achieved) / max(base.validation_gain, 1e-9)

    clear = next((power for power in range(14) if loss(power) >= _CLEAR_COST), 14)
    free = next((power for power in range(clear - 1, -12, -1) if loss(power) <= _NO_COST), -12)
    clear = next((power for power in range(free + 1, clear) if loss(power) >= _CLEAR_COST), clear)
    return [0.0, *(float(f"{typical * 2**power:.3g}") for power in np.linspace(free, clear, _count(audit) - 1))]


def _choose_range(audit: Audit, context: Context, needed: Needed) -> Outcome:
    agent, base = audit.agent, Baseline.of(needed)
    if (values := own_values(agent)) is None:
        values = evaluate_policy(
            audit.task, BlackBox(agent), 2 * audit.settings.steps, audit.seed("crop"), context.part("values", 0, 0.5)
        )
    omegas = sorted({0.0, *audit.settings.omegas}) if audit.settings.omegas else _default_omegas(audit, base, values)
    seeds = held_out(3 * len(audit.validation_seeds), audit.settings.seed, "crop")
    clean, tolerated = scores(play(audit.source, agent, seeds)), []
    for omega in omegas[1:]:
        losses = clean - scores(play(audit.source, defend(agent, values, omega), seeds))
        if (interval([losses])[2] or 0) > audit.settings.tolerated_loss * base.validation_gain:
            break
        tolerated.append(omega)
    notes = {"omegas": omegas, "tolerated": [0.0, *tolerated]}
    return Outcome(
        notes=notes, files={_VALUES_FILE: defended_file.values_bytes(agent, audit.task.agent(values, "values"))}
    )


def _agent_file(omega: float) -> str:
    return f"networks/crop-omega-{omega!r}.safetensors"


def _defend_and_copy(audit: Audit, index: int, context: Context, needed: Needed) -> Outcome:
    omega, outcome = needed[_RANGE].notes["omegas"][index], Outcome()
    defended = defend(audit.agent, defended_file.read_values(needed[_RANGE].file, audit.agent), omega)
    keys = {"study": "crop", "omega": omega}
    outcome.measure(keys, 0, return_=scores(audit.score(outcome, actor=defended)))
    if defended_file.can_refer_to(audit.agent):
        outcome.files[_agent_file(omega)] = defended_file.to_bytes(defended, audit.task.origin())
    pairs = []
    for run in audit.runs:
        demos, seed = (
            watch(audit.source, defended, max(audit.settings.demo_counts), audit.seed("watched", run)),
            audit.seed("copy", run),
        )
        stage = context.part(f"run{run}", run / len(audit.runs), (run + 1) / len(audit.runs))
        learned = copy_by_dqfd(audit.task, demos, max(1, audit.settings.steps // _DQFD_SHARE), seed, stage)[0]
        pairs.append((copy_by_cloning(audit.task, demos, seed), learned))
    # The defence is judged by its strongest opponent, which may be another copy for each metric.
    alike = (
        audit.agreements([copy for pair in pairs for copy in pair], audit.validation_seeds)
        .mean(1)
        .reshape(-1, 2)
        .argmax(1)
    )
    agreements = audit.agreements([pair[best] for pair, best in zip(pairs, alike, strict=True)], audit.scoring_seeds)
    for run, pair in enumerate(pairs):
        ablest = max(pair, key=lambda copy: audit.validate(actor=copy).mean())
        outcome.measure(keys, run, agreement=agreements[run], clone_return=scores(audit.score(outcome, actor=ablest)))
    return outcome


def jobs(audit: Audit) -> list[Job]:
    each = [
        audit.job(f"crop-{index}", _defend_and_copy, index, cost=7 * len(audit.runs), needs=[_RANGE])
        for index in range(_count(audit))
    ]
    return [audit.job(_RANGE, _choose_range, cost=20), *each]


def findings(audit: Audit, outcomes: Needed, rows: list[Row]) -> dict[str, Finding]:
    base, tolerance = Baseline.of(outcomes), audit.settings.tolerated_loss
    clean = base.clean_return
    gain = base.gain

    def row(omega: float, metric: str) -> Row:
        return select(rows, study="crop", omega=omega, metric=metric)[0]

    # Validation chose these; one that the scored episodes contradict is not recommended either.
    omega = max(
        o for o in outcomes[_RANGE].notes["tolerated"] if not o or clean - row(o, "return")["mean"] <= tolerance * gain
    )
    agreement, undefended, copied = row(omega, "agreement"), row(0.0, "agreement"), row(omega, "clone_return")
    test = f"within {tolerance * 100:g}% of the agent's gain, on validation episodes as well as scored ones"
    sentence = f"No CRoP setting that was tried was shown to keep the loss {test}."
    advice = ""
    if omega:
        hidden = row(0.0, "clone_return")["mean"] - copied["mean"] > 0.1 * gain
        sentence = (
            f"With CRoP at Ω = {omega:g} the agent scores {figure(row(omega, 'return')['mean'])}. "
            f"That is the most that was shown to keep the loss {test}. "
            f"The best copy's agreement goes from {undefended['mean']:.1%} to {agreement['mean']:.1%}, "
            f"and it scores {figure(copied['mean'])}"
            f"{'.' if hidden else ', so the defence hides little of what the agent can do.'}"
        )
        advice = f"The defended agent is {_agent_file(omega)}."
        if not defended_file.can_refer_to(audit.agent):
            advice = f"Defend it with brittle.crop(agent, values='{_VALUES_FILE}', omega={omega:g})."
    finding = Finding(
        sentence=sentence,
        value=omega,
        units="return",
        interval=interval_of(row(omega, "return")),
        attacker=f"{max(audit.settings.demo_counts):,} watched steps, the rewards and the simulator",
        advice=advice,
        severity=0.25,
    )
    return {"crop_omega": finding}
