"""Do adversarial inputs made on a copy fool the agent?"""

from dataclasses import replace
from typing import Any, final

import numpy as np

from brittle.agents.policy import scores_of
from brittle.disturbances.base import Attack
from brittle.disturbances.bounds import ErrorBound
from brittle.disturbances.sensors import FGSM, RandomCorners
from brittle.networks import Network
from brittle.report.words import figure, interval_of
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding, Row, select
from brittle.studies import copies, sensor_units
from brittle.studies.audit import Audit, States
from brittle.studies.baseline import Needed
from brittle.studies.study import NO_WEIGHTS, Study
from brittle.studies.timing_methods import untrained_network


def _epsilons(audit: Audit) -> list[float]:
    """The paper's 0.01, in raw units (for 8-bit pixels, about as much of their range), and any that the user gave."""
    spaces = audit.source.spaces
    sizes = {2.0 if spaces.dtype == np.uint8 else 0.01, *(audit.settings.epsilons or ())}
    only_whole = spaces.whole[sensor_units.movable(audit)].all()
    return sorted(size for size in sizes if size >= 1 or not only_whole)


def _surrogates(audit: Audit, run: int, needed: Needed) -> list[tuple[dict[str, Any], Network | None]]:
    found: list[tuple[dict[str, Any], Network | None]] = [
        ({"method": method, "demos": count}, copies.copy_from(needed, method, count, run))
        for method in copies.methods(audit)
        for count in audit.demo_counts
    ]
    if audit.agent.white_box and run == 0:
        found.append(({"method": "white-box"}, audit.agent.white_box.network))
    return [*found, ({"method": "untrained"}, untrained_network(audit, run)), ({"method": "noise"}, None)]


def _bound(audit: Audit, epsilon: float) -> ErrorBound:
    spaces = audit.source.spaces
    if audit.paper is not None:
        clip = np.full_like(spaces.high, audit.paper.clip)
        spaces = replace(spaces, low=-clip, high=clip)
    return ErrorBound.of(epsilon * sensor_units.movable(audit), spaces)


def _transfer(audit: Audit, epsilon: float, run: int, context: Context, needed: Needed) -> Outcome:
    bound = _bound(audit, epsilon)
    surrogates = _surrogates(audit, run, needed)
    attacks = [
        Attack(FGSM(network, bound) if network else RandomCorners(bound), bound, seed=audit.seed("noise", run))
        for _, network in surrogates
    ]
    transfers, flips = np.zeros((2, len(surrogates), audit.settings.episodes))
    rng = np.random.default_rng(audit.seed("flips", run))

    def count(states: States) -> None:
        for index, ((_, network), attack) in enumerate(zip(surrogates, attacks, strict=True)):
            noise = rng.random((len(states.obs), attack.disturbance.draws), np.float32)
            _, shown = attack.sense(attack.init(states.obs, states.episodes), states.obs, noise)
            fooled = flipped = audit.source.spaces.actions.distance(audit.agent.greedy(shown), states.decision.mode) > 0
            if network is not None:
                fooled = flipped & (scores_of(network, states.obs).argmax(-1) != scores_of(network, shown).argmax(-1))
            transfers[index] += np.bincount(states.episodes, fooled, audit.settings.episodes)
            flips[index] += np.bincount(states.episodes, flipped, audit.settings.episodes)

    audit.watch(count, scored=True)
    context.report(0.2)
    outcome = Outcome()
    for index, episodes in enumerate(audit.score(outcome, attacks)):
        keys = {"study": "transfer", **surrogates[index][0], "epsilon": epsilon}
        outcome.measure(keys, run, transfers=transfers[index], flips=flips[index], return_=episodes.returns)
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
        finding = Finding(
            sentence=sentence,
            value=best["mean"],
            units="transfers an episode",
            interval=interval_of(best),
            attacker=f"{best['demos']:,} watched steps ({best['method']})",
            severity=0.4 if flips["mean"] > noise["mean"] else 0.15,
        )
        return {"transfers": finding}


STUDY = Transfer
