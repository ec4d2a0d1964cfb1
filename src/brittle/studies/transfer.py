"""Do adversarial inputs made on a copy fool the agent?"""

from dataclasses import replace
from typing import Any

import numpy as np

from brittle import host
from brittle.agents import native
from brittle.agents.network import Network, new_network
from brittle.attacks import sensors
from brittle.attacks.gradient import pusher_for
from brittle.report.words import figure, interval_of
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding, Row, select
from brittle.scoring.play import Spoofing, View, scores, within_bound
from brittle.studies import clone, perturb
from brittle.studies.audit import Audit, States
from brittle.studies.baseline import Needed


def epsilons(audit: Audit) -> list[float]:
    """The paper's 0.01, in raw units (for 8-bit pixels, about as much of their range), and any that the user gave."""
    spaces = audit.source.spaces
    sizes = {2.0 if spaces.dtype == np.uint8 else 0.01, *(audit.settings.epsilons or ())}
    only_whole = spaces.whole[perturb.movable(audit) > 0].all()
    return sorted(size for size in sizes if size >= 1 or not only_whole)


def obstacle(audit: Audit) -> str | None:
    if epsilons(audit):
        return None
    return "The features are whole numbers, which an error below 1 cannot change. Give --epsilons of 1 or more."


def _surrogates(audit: Audit, run: int, needed: Needed) -> list[tuple[dict[str, Any], Network | None]]:
    found: list[tuple[dict[str, Any], Network | None]] = [
        (
            {"method": method, "demos": count},
            native.network_from_bytes(needed[clone.copy_name(method, count, run)].file),
        )
        for method in clone.methods(audit)
        for count in audit.demo_counts
    ]
    if audit.agent.white_box and run == 0:
        found.append(({"method": "white-box"}, audit.agent.white_box.network))
    untrained = new_network(audit.task.inputs, [1.0] * audit.agent.n_actions, audit.seed("untrained", run))
    return [*found, ({"method": "untrained"}, untrained), ({"method": "noise"}, None)]


def _transfer(audit: Audit, epsilon: float, run: int, context: Context, needed: Needed) -> Outcome:
    spaces, agent, outcome = audit.source.spaces, audit.agent, Outcome()
    if audit.paper is not None:
        spaces = replace(
            spaces, low=np.full_like(spaces.low, -audit.paper.clip), high=np.full_like(spaces.high, audit.paper.clip)
        )
    bound, surrogates = epsilon * perturb.movable(audit), _surrogates(audit, run, needed)
    attacks = [
        sensors.fgsm(pusher_for(network, bound, spaces))
        if network
        else sensors.random_corners(bound, audit.seed("noise", run))
        for _, network in surrogates
    ]
    transfers, flips = np.zeros((2, len(surrogates), audit.settings.episodes))

    def count(states: States) -> None:
        preferred = agent.greedy(states.obs)
        for index, ((_, network), attack) in enumerate(zip(surrogates, attacks, strict=True)):
            shown = within_bound(attack(View(0, *states)), states.obs, bound, spaces)
            fooled = flipped = agent.greedy(shown) != preferred
            if network is not None:
                before, after = (host.batched(network, "scores", obs).argmax(-1) for obs in (states.obs, shown))
                fooled = flipped & (before != after)
            np.add.at(transfers[index], states.episodes, fooled)
            np.add.at(flips[index], states.episodes, flipped)

    audit.watch(audit.scoring_seeds, count)
    for index, ((keys, _), attack) in enumerate(zip(surrogates, attacks, strict=True)):
        returns = scores(audit.score(outcome, Spoofing(attack, bound)))
        keys = {"study": "transfer", **keys, "epsilon": epsilon}
        outcome.measure(keys, run, transfers=transfers[index], flips=flips[index], return_=returns)
        context.report((index + 1) / len(surrogates))
    return outcome


def jobs(audit: Audit) -> list[Job]:
    return [
        audit.job(
            f"transfer-{epsilon!r}-run{run}",
            _transfer,
            epsilon,
            run,
            cost=6 + 3 * len(audit.demo_counts),
            needs=[
                clone.copy_name(method, count, run) for method in clone.methods(audit) for count in audit.demo_counts
            ],
        )
        for epsilon in epsilons(audit)
        for run in audit.runs
    ]


def findings(audit: Audit, _outcomes: Needed, rows: list[Row]) -> dict[str, Finding]:
    epsilon = min(epsilon for epsilon in epsilons(audit) if epsilon)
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
