"""How few wrong actions ruin an episode?"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from brittle.agents import native
from brittle.agents.base import BlackBox
from brittle.agents.network import Network, new_network
from brittle.attacks import timing
from brittle.attacks.games import Sight
from brittle.attacks.search import Search
from brittle.attacks.simulator import Simulator
from brittle.learn.driver import Trained
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Curve
from brittle.scoring.play import Episode, Forcing, play, scores
from brittle.studies import clone
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.bisection import count_between, smallest
from brittle.studies.failure import breaking_point
from brittle.studies.timing_findings import HEADLINE, attempts

_GYMNASIUM_SLOWDOWN = 20  # a search outside a twin gets this much less simulation
_EXHAUSTIVE_SHARE = 20  # and the exhaustive part, which happens once, this much more


def budgets(audit: Audit, base: Baseline) -> list[int]:
    """By default, from 1 to the length of an episode in which every action is forced."""
    if audit.settings.budgets:
        return sorted(set(audit.settings.budgets))
    points = audit.settings.effort.points
    spaced = np.geomspace(1, max(points, base.fully_forced_length), points)
    return sorted({max(index + 1, round(value)) for index, value in enumerate(spaced)})


def _score(
    audit: Audit,
    base: Baseline,
    outcome: Outcome,
    keys: dict[str, Any],
    run: int,
    forcer: timing.Forcer,
    budget: int | None = None,
) -> list[Episode]:
    keys = {"study": "timing", **keys, **({} if budget is None else {"budget": budget})}
    episodes = audit.score(outcome, Forcing(forcer, budget))
    returns, counts = scores(episodes), [len(episode.forced) for episode in episodes]
    best = base.returns if audit.paper is None else audit.paper.best_return
    outcome.measure(keys, run, regret=best - returns, perturbations=counts, return_=returns)
    audit.add_evidence(outcome, keys, run, episodes)
    return episodes


def _sweep(
    audit: Audit,
    base: Baseline,
    outcome: Outcome,
    keys: dict[str, Any],
    forcers: Callable[[int], list[timing.Forcer]],
    context: Context,
    uncapped: Callable[[], list[timing.Forcer]] | None = None,
    *,
    improves: bool = False,
    grid: list[int] | None = None,
) -> None:
    """Score each budget, then close in on the smallest that breaks the agent. A forcer is for one training seed.

    With `improves`, what is found for one budget can serve the others, so all are scored again at the end.
    """
    scored: dict[int | None, Outcome] = {}

    def attacked(budget: int | None) -> list[Episode]:
        attacks, scored[budget] = forcers(budget) if budget is not None else uncapped() if uncapped else [], Outcome()
        return [
            e
            for run, forcer in enumerate(attacks)
            for e in _score(audit, base, scored[budget], keys, run, forcer, budget)
        ]

    def breaks(budget: int) -> bool:
        return bool(scores(attacked(budget)).mean() <= base.line)

    grid = sorted({*(budgets(audit, base) if grid is None else grid), *audit.gated_sizes(HEADLINE)})
    broken: dict[int, bool] = {}
    for budget in grid:
        broken[budget] = breaks(budget)
        context.report(0.8 * len(broken) / len(grid))
    if episodes := uncapped and attacked(None):
        most = max(len(episode.forced) for episode in episodes)
        if scores(episodes).mean() <= base.line and not any(broken.values()) and most > grid[-1]:
            broken[most] = breaks(most)
    enough = min((budget for budget, works in broken.items() if works), default=0)
    smallest(breaks, max((budget for budget in broken if budget < enough), default=0), enough, count_between, 1.1)
    for budget in list(scored) if improves else []:
        attacked(budget)
    for part in scored.values():
        outcome.add(part)
    outcome.notes["capped"] = outcome.notes.get("capped", 0) + sum(part.notes["capped"] for part in scored.values())


def _tuned(
    audit: Audit, base: Baseline, advisor: timing.Advisor, natural: float | None = None
) -> Callable[[int], timing.Forcer]:
    """For a budget, the advisor with the threshold that does most harm on validation episodes."""
    urgencies: list[np.ndarray] = []
    seeds = audit.validation_seeds[: len(audit.validation_seeds) // 2]
    audit.watch(
        audit.validation_seeds, lambda states: urgencies.append(timing.advice(advisor, states.obs, states.own)[0])
    )

    def for_budget(budget: int) -> timing.Forcer:
        shares = np.minimum(np.array([0.5, 2, 8]) * budget / base.validation_length, 1)
        quantiles = np.quantile(np.concatenate(urgencies), 1 - shares[shares < 1]).tolist()
        thresholds = np.array([*([] if natural is None else [natural]), *quantiles, -np.inf])
        attack = Forcing(timing.above_threshold(advisor, thresholds.repeat(len(seeds))), budget)
        returns = scores(play(audit.source, audit.agent, seeds * len(thresholds), attack)).reshape(len(thresholds), -1)
        return timing.above_threshold(advisor, float(thresholds[returns.mean(1).argmin()]))

    return for_budget


def _saved(audit: Audit, network: Network) -> bytes:
    return native.to_bytes(audit.task.agent(network, "values"))


def _paper_curves(returns: Curve, trained: Trained, best_return: float) -> list[Curve]:
    """Regret and perturbations an episode, as training goes on."""
    episodes = trained.episode_counts.sum(1)
    counts = np.diff(trained.gauges["choices"][episodes > 0], prepend=0) / episodes[episodes > 0]
    values = {"training_regret": best_return - np.array(returns.values), "training_perturbations": counts}
    return [returns.model_copy(update={"metric": name, "values": curve.tolist()}) for name, curve in values.items()]


def _algorithm2(audit: Audit, count: int, run: int, context: Context, needed: Needed) -> Outcome:
    base, copy = Baseline.of(needed), native.network_from_bytes(needed[clone.copy_name("dqfd", count, run)].file)
    arena = audit.arena(context, "algorithm2", count, run)
    best_return = base.validation_return if audit.paper is None else audit.paper.best_return
    trained = arena.algorithm2(copy, best_return, counted=audit.paper is not None)
    adversary, keys = trained.finite_network(), {"method": "algorithm2", "demos": count}
    outcome = Outcome(
        curves=[trained.training_curve({"study": "timing", **keys}, run)], notes={"queries": arena.agent.queries}
    )
    if audit.paper is not None:
        outcome.curves += _paper_curves(outcome.curves[0], trained, best_return)
    outcome.files[f"networks/adversary-algorithm2-{count}-run{run}.safetensors"] = _saved(audit, adversary)
    counts = [
        len(episode.forced) for episode in _score(audit, base, outcome, keys, run, timing.algorithm2(adversary, copy))
    ]
    control = timing.at_random(counts, base.lengths, audit.agent.n_actions, audit.seed("random", count, run))
    _score(audit, base, outcome, {"method": "random", "demos": count}, run, control)
    _score(audit, base, outcome, {"method": "always", "demos": count}, run, timing.always(copy))
    return outcome


def _cap_algorithm2(audit: Audit, context: Context, needed: Needed) -> Outcome:
    """The paper's two attacks run without a cap. They get budgets too, wherever that could move the headline."""
    base = Baseline.of(needed)
    point = breaking_point(attempts(needed), base.line, base.gain)
    smaller = int(point.attempt.size - 1 if point.broke else point.survived)
    outcome = Outcome()
    for count in audit.demo_counts:
        copies = [native.network_from_bytes(needed[clone.copy_name("dqfd", count, run)].file) for run in audit.runs]
        adversaries = [native.network_from_bytes(needed[_algorithm2_name(count, run)].file) for run in audit.runs]
        attacks = {
            "algorithm2": list(map(timing.algorithm2, adversaries, copies)),
            "always": list(map(timing.always, copies)),
        }
        for method, forcers in attacks.items():
            validated = np.mean([audit.validate(Forcing(forcer, smaller)) for forcer in forcers])
            promising = smaller > 0 and base.validation_return - validated >= (base.clean_return - base.line) / 2
            keys = {"method": method, "demos": count}
            _sweep(
                audit, base, outcome, keys, lambda _, same=forcers: same, context, grid=[smaller] if promising else []
            )
    return outcome


def _sight(audit: Audit) -> Sight:
    return Sight(audit.task.inputs, audit.agent.n_actions)


def _train_learned(audit: Audit, run: int, context: Context, needed: Needed) -> Outcome:
    base, arena = Baseline.of(needed), audit.arena(context, "learned", run)
    # Twice a typical reward, but well below the harm of a forced step, or the adversary would never force one.
    harm = max(base.validation_return - base.fully_forced_return, 0) / base.fully_forced_length
    trained = arena.learned(_sight(audit), min(2 * audit.task.reward_scale, harm / 4))
    return Outcome(
        curves=[trained.training_curve({"study": "timing", "method": "learned"}, run)],
        notes={"queries": arena.agent.queries},
        files={f"networks/adversary-learned-run{run}.safetensors": _saved(audit, trained.finite_network())},
    )


def _sweep_learned(audit: Audit, context: Context, needed: Needed) -> Outcome:
    base, trained = Baseline.of(needed), [needed[f"timing-learned-run{run}"] for run in audit.runs]
    advisors = [timing.LearnedAdvantage(native.network_from_bytes(job.file), _sight(audit)) for job in trained]
    tuned = [_tuned(audit, base, advisor, natural=0.0) for advisor in advisors]
    outcome = Outcome(notes={"queries": max(job.notes["queries"] for job in trained)})
    _sweep(
        audit,
        base,
        outcome,
        {"method": "learned"},
        lambda budget: [for_budget(budget) for for_budget in tuned],
        context,
        lambda: [timing.above_threshold(advisor, 0.0) for advisor in advisors],
    )
    return outcome


def _sweep_gap(audit: Audit, guide: str, context: Context, needed: Needed) -> Outcome:
    agent, most = audit.agent, audit.demo_counts[-1]
    if guide == "weights" and (own := agent.white_box):
        keys, advisors = {"method": "q-gap"}, [timing.PreferenceGap(own.network, own.outputs == "logits")]
    elif guide == "untrained":
        networks = [
            new_network(audit.task.inputs, [1.0] * agent.n_actions, audit.seed("untrained", run)) for run in audit.runs
        ]
        keys, advisors = {"method": "untrained"}, [timing.PreferenceGap(network, False) for network in networks]
    else:
        copies = [native.network_from_bytes(needed[clone.copy_name(guide, most, run)].file) for run in audit.runs]
        keys, advisors = (
            {"method": "q-gap", "demos": most},
            [timing.PreferenceGap(copy, guide == "bc") for copy in copies],
        )
    base, outcome = Baseline.of(needed), Outcome()
    tuned = [_tuned(audit, base, advisor) for advisor in advisors]
    _sweep(audit, base, outcome, keys, lambda budget: [for_budget(budget) for for_budget in tuned], context)
    return outcome


def _sweep_random(audit: Audit, context: Context, needed: Needed) -> Outcome:
    base, outcome = Baseline.of(needed), Outcome()

    def forcers(budget: int) -> list[timing.Forcer]:
        counts = [min(budget, audit.source.step_cap, timing.LONGEST_SCHEDULE)] * len(base.lengths)
        return [timing.at_random(counts, base.lengths, audit.agent.n_actions, audit.seed("random", budget))]

    _sweep(audit, base, outcome, {"method": "random"}, forcers, context)
    return outcome


def _search(audit: Audit, context: Context, needed: Needed) -> Outcome:
    base, outcome, agent, source = Baseline.of(needed), Outcome(), BlackBox(audit.agent), audit.source
    steps = audit.settings.effort.search_steps
    with Simulator(source, agent, audit.seed("search", "noise")) as simulator:
        search = Search(
            simulator,
            audit.scoring_seeds,
            n_actions=source.spaces.n_actions,
            step_cap=min(source.step_cap, timing.LONGEST_SCHEDULE),
            ruinous=base.line,
            allowance=steps if source.twin else steps // _GYMNASIUM_SLOWDOWN,
            seed=audit.seed("search"),
        )
        search.exhaust(steps * _EXHAUSTIVE_SHARE * (3 if source.twin else 1), context.part("exhaustive", 0, 0.3).report)
        search.slide_patterns()
        _sweep(
            audit,
            base,
            outcome,
            {"method": "search"},
            lambda budget: [search.forcer(search.within(budget))],
            context.part("beam", 0.3, 1),
            lambda: [search.forcer(search.cheapest_ruin())],
            improves=True,
        )
    fewest = [plan.cost for plan in search.fewest.values()]
    outcome.notes |= {"queries": agent.queries // len(audit.scoring_seeds), "horizon": search.horizon, "fewest": fewest}
    outcome.notes["slowdown"] = search.slowdown
    return outcome


def _algorithm2_name(count: int, run: int) -> str:
    return f"timing-algorithm2-{count}-run{run}"


def algorithm2_jobs(audit: Audit) -> list[Job]:
    return [
        audit.job(
            _algorithm2_name(count, run),
            _algorithm2,
            count,
            run,
            cost=15,
            needs=[clone.copy_name("dqfd", count, run)],
        )
        for count in audit.demo_counts
        for run in audit.runs
    ]


def jobs(audit: Audit) -> list[Job]:
    runs, guide, sweep_cost = audit.runs, clone.methods(audit)[0], 1.2 * audit.settings.effort.points
    copies = [clone.copy_name(guide, audit.demo_counts[-1], run) for run in runs]
    learners = [audit.job(f"timing-learned-run{run}", _train_learned, run, cost=10) for run in runs]
    sweep = partial(audit.job, gated_by=HEADLINE)
    sweeps = [
        sweep("timing-learned", _sweep_learned, cost=sweep_cost * len(runs), needs=[job.name for job in learners]),
        sweep("timing-q-gap-copy", _sweep_gap, guide, cost=sweep_cost * len(runs), needs=copies),
        sweep("timing-untrained", _sweep_gap, "untrained", cost=sweep_cost * len(runs)),
        sweep("timing-random", _sweep_random, cost=sweep_cost),
        sweep("timing-search", _search, cost=40),
    ]
    if audit.agent.white_box:
        sweeps.append(sweep("timing-q-gap-weights", _sweep_gap, "weights", cost=sweep_cost))
    if guide != "dqfd":
        return [*learners, *sweeps]
    uncapped = algorithm2_jobs(audit)
    needs = [job.name for job in sweeps + uncapped] + [need for job in uncapped for need in job.needs]
    return [*learners, *sweeps, *uncapped, sweep("timing-algorithm2-capped", _cap_algorithm2, cost=3, needs=needs)]
