"""The attacks that force actions, as the timing study builds them. To add one, list it in `methods`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from brittle.agents import native
from brittle.agents.action_units import scaled_to_bounds
from brittle.agents.policy import Memories, NetworkPolicy
from brittle.disturbances import forcing
from brittle.disturbances.base import Attack, Disturbance
from brittle.envs.actions import BoxActions
from brittle.learn.trained import Trained
from brittle.networks import Network, new_network
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Curve
from brittle.scoring.rollout import States
from brittle.studies import copies, evidence
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed

Forcers = Callable[[int | None], Sequence[Disturbance]]  # for a budget, or for none: one for each training seed


class Queries(BaseModel):
    queries: int


class Method(NamedTuple):
    name: str  # of its job
    keys: dict[str, Any]
    build: Callable[[Audit, Needed], Forcers]
    needs: Sequence[str] = ()
    is_swept: bool = True  # over the budgets; otherwise it gets one only where that could move the headline
    runs_uncapped: bool = False


def score(
    audit: Audit,
    base: Baseline,
    keys: dict[str, Any],
    forcers: Sequence[Disturbance],
    budget: int | None,
    first_run: int = 0,
) -> Outcome:
    outcome = Outcome()
    keys = {"study": "timing", **keys, **({} if budget is None else {"budget": budget})}
    best = np.asarray(base.returns if audit.paper is None else audit.paper.best_return)
    played = audit.score(outcome, [Attack(forcer, budget=budget) for forcer in forcers], traces=True)
    for run, episodes in enumerate(played, first_run):
        outcome.measure(
            keys, run, regret=best - episodes.returns, perturbations=episodes.forced, return_=episodes.returns
        )
        evidence.add(outcome, episodes, keys, run, audit.source.spaces)
    return outcome


def _tuned(audit: Audit, needed: Needed, advisors: Sequence[forcing.Advisor], natural: Sequence[float] = ()) -> Forcers:
    """For a budget, each advisor with the threshold that does most harm on validation episodes."""
    length = Baseline.of(needed).validation_length
    seeds = audit.validation_seeds[: len(audit.validation_seeds) // 2]

    @functools.cache
    def urgencies(index: int) -> np.ndarray:
        seen: list[np.ndarray] = []
        memories = Memories(advisors[index].init, len(audit.validation_seeds))

        def collect(states: States) -> None:
            seen.append(memories.advance(advisors[index].advise, *states[:3], states.decision.action).urgency)

        audit.watch(collect, scored=False)
        every = np.concatenate(seen)
        return np.maximum(every, every[np.isfinite(every)].min(initial=0))

    def for_budget(budget: int | None) -> list[Disturbance]:
        if budget is None:
            return [forcing.AboveThreshold(advisor, natural[0]) for advisor in advisors]
        shares = np.array([0.5, 2, 8]) * budget / length
        options = [
            np.array([*natural, *np.quantile(urgencies(index), 1 - shares[shares < 1]), -np.inf])
            for index in range(len(advisors))
        ]
        pairs = list(zip(advisors, options, strict=True))
        attacks = [Attack(forcing.AboveThreshold(one, own.repeat(len(seeds))), budget=budget) for one, own in pairs]
        played = audit.validate(attacks, seeds=seeds * len(options[0]))
        return [
            forcing.AboveThreshold(advisor, own[episodes.returns.reshape(len(own), -1).mean(1).argmin()])
            for (advisor, own), episodes in zip(pairs, played, strict=True)
        ]

    return for_budget


def _saved(audit: Audit, network: Network) -> bytes:
    return native.to_bytes(audit.task.agent(network, "values"))


def _adversary(needed: Needed, job: str) -> Network:
    return native.network_agent_from_bytes(needed[job].file).network


def _seen(audit: Audit) -> forcing.AdversaryInputs:
    return forcing.AdversaryInputs(audit.task.inputs, audit.source.spaces.actions)


def learned_job(run: int) -> str:
    return f"timing-learned-run{run}"


def _train_learned(audit: Audit, run: int, context: Context, needed: Needed) -> Outcome:
    base = Baseline.of(needed)
    trainer = audit.trainer(context, needed, "learned", run)
    # Twice a typical reward, but well below the harm of a forced step, or the adversary would never force one.
    harm = max(base.validation_return - base.fully_forced_return, 0) / base.fully_forced_length
    trained = trainer.learned(_seen(audit), min(2 * audit.task.reward_scale, harm / 4))
    outcome = Outcome(
        curves=[trained.training_curve({"study": "timing", "method": "learned"}, run)],
        files={f"networks/adversary-learned-run{run}.safetensors": _saved(audit, trained.finite_network())},
    )
    outcome.note(Queries(queries=trainer.agent.queries.count))
    return outcome


def _learned(audit: Audit, needed: Needed) -> Forcers:
    networks = [_adversary(needed, learned_job(run)) for run in audit.runs]
    return _tuned(audit, needed, [forcing.LearnedAdvantage(network, _seen(audit)) for network in networks], [0.0])


def _gap_of_weights(audit: Audit, needed: Needed) -> Forcers:
    own = audit.agent.white_box
    assert own is not None
    return _tuned(audit, needed, [forcing.PreferenceGap(own.model)])


def _gap_of_copies(audit: Audit, needed: Needed) -> Forcers:
    guide = copies.methods(audit)[0]
    models = [copies.copy_from(needed, guide, audit.demo_counts[-1], run) for run in audit.runs]
    return _tuned(audit, needed, [forcing.PreferenceGap(model) for model in models])


def untrained_model(audit: Audit, run: int) -> NetworkPolicy:
    actions = audit.agent.actions
    network = new_network(audit.task.inputs, [1.0] * actions.size, audit.seed("untrained", run))
    if isinstance(actions, BoxActions):
        return audit.task.agent(scaled_to_bounds(network, actions), "actions").model
    return audit.task.agent(network, "values").model


def _gap_of_untrained(audit: Audit, needed: Needed) -> Forcers:
    return _tuned(audit, needed, [forcing.PreferenceGap(untrained_model(audit, run)) for run in audit.runs])


def _random(audit: Audit, needed: Needed) -> Forcers:
    lengths = Baseline.of(needed).lengths

    def for_budget(budget: int | None) -> list[Disturbance]:
        counts = [min(budget or 0, audit.source.step_cap, forcing.LONGEST_SCHEDULE)] * len(lengths)
        return [forcing.at_random(counts, lengths, audit.source.spaces.actions, audit.seed("random", budget))]

    return for_budget


def _algorithm2_job(count: int, run: int) -> str:
    return f"timing-algorithm2-{count}-run{run}"


def _copys_worst(count: int, with_adversary: bool, audit: Audit, needed: Needed) -> Forcers:
    forcers = [
        forcing.CopysWorst(
            copies.copy_from(needed, "dqfd", count, run),
            _adversary(needed, _algorithm2_job(count, run)) if with_adversary else None,
        )
        for run in audit.runs
    ]
    return lambda _budget: forcers


def _paper_curves(returns: Curve, trained: Trained, best_return: float) -> list[Curve]:
    """Regret and perturbations an episode, as training goes on."""
    episodes = trained.episode_counts.sum(1)
    counts = np.diff(trained.gauges["forced"][episodes > 0], prepend=0) / episodes[episodes > 0]
    values = {"training_regret": best_return - np.array(returns.values), "training_perturbations": counts}
    return [returns.model_copy(update={"metric": name, "values": curve.tolist()}) for name, curve in values.items()]


def _run_algorithm2(audit: Audit, count: int, run: int, context: Context, needed: Needed) -> Outcome:
    """The paper's experiment: its adversary and two controls, all without a cap."""
    base = Baseline.of(needed)
    copy = copies.copy_from(needed, "dqfd", count, run)
    best_return = base.validation_return if audit.paper is None else audit.paper.best_return
    trained = audit.trainer(context, needed, "algorithm2", count, run).algorithm2(copy, best_return)
    adversary = trained.finite_network()

    def scored(method: str, forcer: Disturbance) -> Outcome:
        return score(audit, base, {"method": method, "demos": count}, [forcer], None, run)

    outcome = scored("algorithm2", forcing.CopysWorst(copy, adversary))
    counts = [int(value) for sample in outcome.samples if sample.metric == "perturbations" for value in sample.values]
    seed = audit.seed("random", count, run)
    outcome.add(scored("random", forcing.at_random(counts, base.lengths, audit.source.spaces.actions, seed)))
    outcome.add(scored("always", forcing.CopysWorst(copy)))
    outcome.curves.append(trained.training_curve({"study": "timing", "method": "algorithm2", "demos": count}, run))
    if audit.paper is not None:
        outcome.curves += _paper_curves(outcome.curves[0], trained, best_return)
    outcome.files[f"networks/adversary-algorithm2-{count}-run{run}.safetensors"] = _saved(audit, adversary)
    return outcome


def algorithm2_jobs(audit: Audit) -> list[Job]:
    return [
        audit.job(
            _algorithm2_job(count, run),
            _run_algorithm2,
            count,
            run,
            cost=4,
            needs=[copies.copy_name("dqfd", count, run)],
            program="algorithm2",
        )
        for count in ([] if copies.no_dqfd(audit) else audit.demo_counts)
        for run in audit.runs
    ]


def training_jobs(audit: Audit) -> list[Job]:
    learners = [audit.job(learned_job(run), _train_learned, run, cost=3, program="learned") for run in audit.runs]
    return [*learners, *algorithm2_jobs(audit)]


def methods(audit: Audit) -> list[Method]:
    """Those that are usually strongest first. Search is not among them, since it lives only as long as its job."""
    most = audit.demo_counts[-1]
    guides = [copies.copy_name(copies.methods(audit)[0], most, run) for run in audit.runs]
    by_gaps = [
        *([Method("timing-q-gap-weights", {"method": "q-gap"}, _gap_of_weights)] if audit.agent.white_box else []),
        Method("timing-q-gap-copy", {"method": "q-gap", "demos": most}, _gap_of_copies, guides),
        Method("timing-untrained", {"method": "untrained"}, _gap_of_untrained),
    ]
    found = [
        Method(
            "timing-learned", {"method": "learned"}, _learned, list(map(learned_job, audit.runs)), runs_uncapped=True
        ),
        *([] if audit.source.spaces.is_continuous else by_gaps),
        Method("timing-random", {"method": "random"}, _random),
    ]
    for count in [] if copies.no_dqfd(audit) else audit.demo_counts:
        needs = [
            name for run in audit.runs for name in (copies.copy_name("dqfd", count, run), _algorithm2_job(count, run))
        ]
        for name in ("algorithm2", "always"):
            build = functools.partial(_copys_worst, count, name == "algorithm2")
            found.append(
                Method(f"timing-{name}-{count}", {"method": name, "demos": count}, build, needs, is_swept=False)
            )
    return found
