"""Do adversarial inputs made on a copy fool the agent?"""

from dataclasses import replace
from typing import Any, final

import numpy as np

from brittle.agents.policy import Memories, NetworkPolicy
from brittle.disturbances.base import Attack
from brittle.disturbances.bounds import ErrorBound
from brittle.disturbances.gradient import FGSM
from brittle.disturbances.sensors import RandomCorners, Steered
from brittle.report.words import figure, interval_of
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding, Row, select
from brittle.scoring.rollout import States
from brittle.studies import copies, sensor_units, severity
from brittle.studies.audit import Audit
from brittle.studies.baseline import Needed
from brittle.studies.study import NO_WEIGHTS, Study
from brittle.studies.timing_methods import untrained_model


def _epsilons(audit: Audit) -> list[float]:
    """The paper's 0.01, in raw units (for 8-bit pixels, about as much of their range), and any that the user gave."""
    spaces = audit.source.spaces
    given = sensor_units.given_sizes(audit) if sensor_units.units(audit) == "raw" else ()
    sizes = {2.0 if spaces.dtype == np.uint8 else 0.01, *given}
    only_whole = spaces.whole[sensor_units.movable(audit)].all()
    return sorted(size for size in sizes if size >= 1 or not only_whole)


def _surrogates(audit: Audit, run: int, needed: Needed) -> list[tuple[dict[str, Any], NetworkPolicy | None]]:
    found: list[tuple[dict[str, Any], NetworkPolicy | None]] = [
        ({"method": method, "demos": count}, copies.copy_from(needed, method, count, run))
        for method in copies.methods(audit)
        for count in audit.demo_counts
    ]
    if audit.agent.white_box and run == 0:
        found.append(({"method": "white-box"}, audit.agent.white_box.model))
    return [*found, ({"method": "untrained"}, untrained_model(audit, run)), ({"method": "noise"}, None)]


def _bound(audit: Audit, epsilon: float) -> ErrorBound:
    spaces = audit.source.spaces
    if audit.paper is not None:
        clip = np.full_like(spaces.high, audit.paper.clip)
        spaces = replace(spaces, low=-clip, high=clip)
    return ErrorBound.of(epsilon * sensor_units.movable(audit), spaces)


class _Flips:
    """For each of the agent's own episodes: how often an attack changes its action, and the surrogate's too."""

    def __init__(self, audit: Audit, attack: Attack, surrogate: NetworkPolicy | None, rng: np.random.Generator) -> None:
        count = audit.settings.episodes
        self._attack = attack
        self._rng = rng
        self._agree = audit.source.spaces.actions.agree
        self._attack_states = Memories(lambda obs: attack.init(obs, np.arange(count)), count)
        self._agent = audit.follower(audit.agent.policy, scored=True)
        self._surrogates = [audit.follower(surrogate, scored=True) for _ in range(2)] if surrogate else []
        self.flips, self.transfers = np.zeros((2, count))

    def count(self, states: States) -> None:
        noise = self._rng.random((len(states.obs), self._attack.disturbance.draws), np.float32)
        spoofed = states._replace(obs=self._attack_states.advance(self._attack.sense, *states[:3], noise))
        fooled = flipped = ~self._agree(self._agent(spoofed), states.decision.mode)
        if self._surrogates:
            on_the_truth, on_the_error = self._surrogates
            fooled = flipped & ~self._agree(on_the_truth(states), on_the_error(spoofed))
        self.transfers += np.bincount(states.episodes, fooled, len(self.flips))
        self.flips += np.bincount(states.episodes, flipped, len(self.flips))


def _transfer(audit: Audit, epsilon: float, run: int, context: Context, needed: Needed) -> Outcome:
    bound = _bound(audit, epsilon)
    surrogates = _surrogates(audit, run, needed)
    attacks = [
        Attack(
            Steered.away(FGSM(model, bound)) if model else RandomCorners(bound), bound, seed=audit.seed("noise", run)
        )
        for _, model in surrogates
    ]
    rng = np.random.default_rng(audit.seed("flips", run))
    counters = [_Flips(audit, attack, model, rng) for attack, (_, model) in zip(attacks, surrogates, strict=True)]
    audit.watch(lambda states: [counter.count(states) for counter in counters], scored=True)
    context.report(0.2)
    outcome = Outcome()
    for index, episodes in enumerate(audit.score(outcome, attacks)):
        keys = {"study": "transfer", **surrogates[index][0], "epsilon": epsilon}
        outcome.measure(
            keys, run, transfers=counters[index].transfers, flips=counters[index].flips, return_=episodes.returns
        )
    return outcome


@final
class Transfer(Study):
    def obstacle(self) -> str | None:
        too_small = (
            "The features are whole numbers, which an error below 1 cannot change. Give --epsilons of 1 or more."
        )
        return sensor_units.obstacle(self.audit) or (None if _epsilons(self.audit) else too_small)

    def omissions(self) -> dict[str, str | None]:
        return {"white-box": None if self.audit.agent.white_box else NO_WEIGHTS}

    def jobs(self) -> list[Job]:
        audit = self.audit
        return [
            audit.job(
                f"transfer-{epsilon!r}-run{run}",
                _transfer,
                epsilon,
                run,
                cost=(3 + 2 * len(audit.demo_counts)) * audit.settings.episodes / 120,
                needs=[copies.copy_name(method, n, run) for method in copies.methods(audit) for n in audit.demo_counts],
            )
            for epsilon in _epsilons(audit)
            for run in audit.runs
        ]

    def findings(self, outcomes: Needed, rows: list[Row]) -> dict[str, Finding]:
        epsilon = min(filter(None, _epsilons(self.audit)))
        rows = select(rows, study="transfer", epsilon=epsilon)
        best = max((row for row in select(rows, metric="transfers") if row.get("demos")), key=lambda row: row["mean"])
        (noise,) = select(rows, method="noise", metric="flips")
        (flips,) = select(rows, method=best["method"], demos=best["demos"], metric="flips")
        (attacked,) = select(rows, method=best["method"], demos=best["demos"], metric="return")
        sentence = (
            f"Inputs made on a copy, within {epsilon:g} raw units, "
            f"fool both it and the agent {figure(best['mean'])} times an episode. "
            f"They change the agent's action {figure(flips['mean'])} times in all, "
            f"and random noise of that size does so {figure(noise['mean'])} times. "
            f"The return under those inputs is {figure(attacked['mean'])}."
        )
        is_explained = flips["mean"] <= noise["mean"]
        finding = Finding(
            sentence=sentence + " Noise does as much, so the copy is of no help to this attack." * is_explained,
            status="explained" if is_explained else None,
            value=best["mean"],
            units="transfers an episode",
            interval=interval_of(best),
            attacker=f"{best['demos']:,} watched steps ({best['method']})",
            severity=severity.EXPLAINED if is_explained else 0.15,
        )
        return {"transfers": finding}


STUDY = Transfer
