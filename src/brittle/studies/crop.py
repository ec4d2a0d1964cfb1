"""What does randomising the policy cost, and what does it hide?"""

import math
from typing import final

import numpy as np
from pydantic import BaseModel

from brittle.agents import defended_file
from brittle.agents.crop import defend, own_values, value_gaps
from brittle.agents.policy import Memories, Memory, NetworkPolicy
from brittle.learn.copying import NEEDS_DISCRETE_ACTIONS, copy_by_cloning, copy_by_dqfd
from brittle.learn.values import evaluate_policy
from brittle.networks import Network
from brittle.report.words import figure, interval_of
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding, Row, interval, select
from brittle.scoring.record import watch
from brittle.scoring.rollout import States
from brittle.seeds import held_out
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.bisection import Bracket, rounded, smallest_size
from brittle.studies.copies import as_good_as_the_agent
from brittle.studies.study import Study

_RANGE_JOB = "crop-range"
VALUES_FILE = "networks/crop-values.safetensors"
_DQFD_SHARE = 5  # each Ω's DQfD copies train for this many times fewer steps than the clone study's
_HOPELESS = 2  # times the tolerated loss, after which no more episodes are played
_WIDEST = 2**10  # times the typical gap between values


class Range(BaseModel):
    omegas: list[float]
    tolerated: list[float]


def _count(audit: Audit) -> int:
    return len({0.0, *audit.settings.omegas}) if audit.settings.omegas else audit.settings.effort.points


def _typical_gap(audit: Audit, values: Network) -> float:
    gaps: list[np.ndarray] = []
    model = NetworkPolicy(values, audit.agent.actions, "values")
    memories = Memories(model.init, len(audit.validation_seeds))

    def values_at(memory: Memory, obs: np.ndarray) -> tuple[Memory, np.ndarray]:
        return model.preferences(obs, memory, None)

    def collect(states: States) -> None:
        each = value_gaps(memories.advance(values_at, states.episodes, states.obs), states.decision.action)
        gaps.append(each.ravel() if states.mask is None else each[states.mask])

    audit.watch(collect, scored=False)
    every = np.concatenate(gaps)
    return float(np.median(every[every > 0])) if (every > 0).any() else 1.0


def _around(bracket: Bracket, count: int) -> list[float]:
    """The largest Ω that is tolerated and the smallest that is not, and then others to either side in turn."""
    low = bracket.too_small or rounded(bracket.enough / 2)
    high = rounded(2 * low) if math.isinf(bracket.enough) else bracket.enough
    sizes = [size for power in range(count) for size in (rounded(low / 2**power), rounded(high * 3**power))]
    return sorted(sizes[:count])


def _choose_range(audit: Audit, context: Context, needed: Needed) -> Outcome:
    agent = audit.agent
    if (values := own_values(agent)) is None:
        stage = context.part("values", 0, 0.7)
        values = evaluate_policy(audit.task, agent.policy, 2 * audit.settings.steps, audit.seed("crop"), stage)
    seeds = held_out(3 * len(audit.validation_seeds), audit.settings.seed, "crop")
    (clean,) = audit.validate(seeds=seeds)
    allowed = audit.settings.tolerated_loss * Baseline.of(needed).validation_gain

    def is_too_costly(omega: float) -> bool:
        policy = defend(agent, values, omega).policy
        losses: list[float] = []
        for part in np.array_split(np.arange(len(seeds)), 1 if audit.source.twin else 3):
            (defended,) = audit.validate(policy=policy, seeds=[seeds[index] for index in part])
            losses += (clean.returns[part] - defended.returns).tolist()
            if np.mean(losses) > _HOPELESS * allowed:
                return True
        return (interval([losses])[2] or 0) > allowed

    if audit.settings.omegas:
        omegas = sorted(set(audit.settings.omegas) - {0})
        limit = next(filter(is_too_costly, omegas), math.inf)
    else:
        gap = _typical_gap(audit, values)
        ratio = 2 if audit.settings.preset == "quick" else 1.5
        bracket = smallest_size(is_too_costly, {}, gap, stride=3, ratio=ratio, most=rounded(_WIDEST * gap))
        omegas = _around(bracket, _count(audit) - 1)
        limit = math.nextafter(bracket.too_small, math.inf)
    outcome = Outcome(files={VALUES_FILE: defended_file.values_bytes(agent, audit.task.agent(values, "values"))})
    outcome.note(Range(omegas=[0.0, *omegas], tolerated=[0.0, *(omega for omega in omegas if omega < limit)]))
    return outcome


def _agent_file(omega: float) -> str:
    return f"networks/crop-omega-{omega!r}.safetensors"


def _defend_and_copy(audit: Audit, index: int, context: Context, needed: Needed) -> Outcome:
    omega = needed[_RANGE_JOB].read(Range).omegas[index]
    defended = defend(audit.agent, defended_file.read_values(needed[_RANGE_JOB].file, audit.agent), omega)
    keys = {"study": "crop", "omega": omega}
    outcome = Outcome()
    returns = audit.score(outcome, policy=defended.policy)[0].returns if omega else Baseline.of(needed).returns
    outcome.measure(keys, 0, return_=returns)
    if defended_file.can_refer_to(audit.agent):
        outcome.files[_agent_file(omega)] = defended_file.to_bytes(defended, audit.task.origin())
    steps = max(1, audit.settings.steps // _DQFD_SHARE)
    for run in audit.runs:
        demos = watch(audit.source, defended.policy, max(audit.settings.demo_counts), audit.seed("watched", run))
        seed = audit.seed("copy", run)
        stage = context.part(f"run{run}", run / len(audit.runs), (run + 1) / len(audit.runs))
        learned, _ = copy_by_dqfd(audit.task, demos, steps, seed, stage, audit.settled(needed, as_good_as_the_agent))
        pair = (copy_by_cloning(audit.task, demos, seed), learned)
        # The defence is judged by its strongest opponent, which may be another copy for each metric.
        closest = pair[audit.likeness(pair, scored=False).agreement.mean(1).argmax()]
        ablest = max(pair, key=lambda copy: audit.validate(policy=copy.policy)[0].mean)
        (played,) = audit.score(outcome, policy=ablest.policy)
        (agreement,) = audit.likeness([closest], scored=True).agreement
        outcome.measure(keys, run, agreement=agreement, clone_return=played.returns)
    return outcome


@final
class Crop(Study):
    def obstacle(self) -> str | None:
        return f"CRoP {NEEDS_DISCRETE_ACTIONS}" if self.audit.source.spaces.is_continuous else None

    def jobs(self) -> list[Job]:
        audit = self.audit
        cost = 1.5 * len(audit.runs)
        each = [
            audit.job(f"crop-{index}", _defend_and_copy, index, cost=cost, needs=[_RANGE_JOB], program="dqfd")
            for index in range(_count(audit))
        ]
        return [audit.job(_RANGE_JOB, _choose_range, cost=4), *each]

    def findings(self, outcomes: Needed, rows: list[Row]) -> dict[str, Finding]:
        base = Baseline.of(outcomes)
        tolerance = self.audit.settings.tolerated_loss

        def row(omega: float, metric: str) -> Row:
            return select(rows, study="crop", omega=omega, metric=metric)[0]

        # Validation chose these; one that the scored episodes contradict is not recommended either.
        omega = max(
            omega
            for omega in outcomes[_RANGE_JOB].read(Range).tolerated
            if not omega or base.clean_return - row(omega, "return")["mean"] <= tolerance * base.gain
        )
        test = f"within {tolerance * 100:g}% of the agent's gain, on validation episodes as well as scored ones"
        sentence = f"No CRoP setting that was tried was shown to keep the loss {test}."
        advice = ""
        if omega:
            copied = row(omega, "clone_return")["mean"]
            hidden = row(0.0, "clone_return")["mean"] - copied > 0.1 * base.gain
            sentence = (
                f"With CRoP at Ω = {omega:g} the agent scores {figure(row(omega, 'return')['mean'])}. "
                f"That is the most that was shown to keep the loss {test}. The best copy's agreement goes from "
                f"{row(0.0, 'agreement')['mean']:.1%} to {row(omega, 'agreement')['mean']:.1%}, and it scores "
                f"{figure(copied)}{'.' if hidden else ', so the defence hides little of what the agent can do.'}"
            )
            advice = f"The defended agent is {_agent_file(omega)}."
            if not defended_file.can_refer_to(self.audit.agent):
                advice = f"Defend it with brittle.crop(agent, values='{VALUES_FILE}', omega={omega:g})."
        finding = Finding(
            sentence=sentence,
            value=omega,
            units="return",
            interval=interval_of(row(omega, "return")),
            attacker=f"{max(self.audit.settings.demo_counts):,} watched steps, the rewards and the simulator",
            advice=advice,
            severity=0.12,
        )
        return {"crop_omega": finding}


STUDY = Crop
