"""The jobs that train directors for the sensor attacks, and the suite that has their results."""

from contextlib import closing

import numpy as np
from pydantic import BaseModel

from brittle.agents import native
from brittle.agents.policy import BlackBox
from brittle.attacks.evolution import Evolution
from brittle.attacks.simulator import attackers_world
from brittle.disturbances.gradient import PGD
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.studies.audit import Audit
from brittle.studies.baseline import Needed
from brittle.studies.sensor_methods import Knowledge, evolves, gradients, learns
from brittle.studies.sensor_suite import Spent, Suite, copy_job
from brittle.studies.sensor_units import given_sizes

ROUGH_JOB = "perturb-rough"
# Of the rough size. An adversary trained where failures are easy to find often knows best how to cause them with less.
_TRAINING_SIZES = (1.0, 0.6, 1.6, 0.35, 0.8, 0.2)
_FIRST_EVOLVED_SIZE = 0.8
_EVOLVING_STEPS = 6  # times a learner's, for Box actions, where no DQN directs
_MOST_EVOLVED_SIZES = 3


class Rough(BaseModel):
    size: float
    contenders: list[tuple[str, int]]  # each one's method and variant
    variants: list[tuple[str, int]]  # the best of each method


class Directors(BaseModel):
    weights: list[list[list[float]]]
    last_size: float


def _learning_jobs(audit: Audit) -> dict[Knowledge, list[str]]:
    """A copy's adversaries matter less where the agent's own weights are known."""
    count = min(len(_TRAINING_SIZES), 1 + audit.settings.effort.points // 2)
    counts = zip(learns(audit), (count, count // 2), strict=False)
    return {
        knowledge: [f"perturb-{'copy-' * (knowledge == 'copy')}learned-{index}" for index in range(count)]
        for knowledge, count in counts
    }


def _learn(audit: Audit, knowledge: Knowledge, index: int, context: Context, needed: Needed) -> Outcome:
    pgd = Suite(audit, needed).spoofer(knowledge, _TRAINING_SIZES[index] * needed[ROUGH_JOB].read(Rough).size)
    assert isinstance(pgd, PGD)
    trainer = audit.trainer(context, needed, "director", knowledge, index)
    saved = native.to_bytes(audit.task.agent(trainer.director(pgd).finite_network(), "values"))
    outcome = Outcome(files={f"networks/adversary-{_learning_jobs(audit)[knowledge][index]}.safetensors": saved})
    outcome.note(Spent(simulated_steps=trainer.agent.queries.count))
    return outcome


def _evolving_jobs(audit: Audit) -> dict[str, float | None]:
    """One follows the breaking point down. For Box actions, others each keep to a size that the user gave."""
    if not evolves(audit):
        return {}
    given = [size for size in given_sizes(audit) if size and audit.source.spaces.is_continuous]
    spaced = np.linspace(len(given) - 1, 0, min(len(given), _MOST_EVOLVED_SIZES)).round().astype(int)
    return {"perturb-evolved": None} | {f"perturb-evolved-{given[index]!r}": given[index] for index in spaced}


def _evolve(audit: Audit, size: float | None, context: Context, needed: Needed) -> Outcome:
    suite = Suite(audit, needed)
    knowledge = gradients(audit)[0]
    seed = audit.seed("evolved", size)
    with closing(attackers_world(audit.source, np.random.default_rng(seed))) as world:
        evolution = Evolution(
            world,
            BlackBox(audit.agent.policy),
            suite.habits,
            validation_seeds=suite.validation_seeds,
            line=suite.validation_line,
            allowance=audit.settings.steps * (_EVOLVING_STEPS if audit.source.spaces.is_continuous else 1),
            seed=seed,
            report=context.report,
        )
        if size is None:
            first = _FIRST_EVOLVED_SIZE * needed[ROUGH_JOB].read(Rough).size
            weights, size = evolution.least_sufficient(lambda size: suite.spoofer(knowledge, size), first)
        else:
            weights = evolution.most_harmful(suite.spoofer(knowledge, size))
    outcome = Outcome()
    outcome.note(Directors(weights=[one.tolist() for one in weights], last_size=size))
    outcome.note(Spent(simulated_steps=evolution.steps))
    return outcome


def training_jobs(audit: Audit) -> list[Job]:
    needs = [copy_job(audit), ROUGH_JOB]
    cost = 2 * (_EVOLVING_STEPS if audit.source.spaces.is_continuous else 1)
    evolving = [
        audit.job(name, _evolve, size, cost=cost, needs=needs if size is None else needs[:1])
        for name, size in _evolving_jobs(audit).items()
    ]
    return evolving + [
        audit.job(name, _learn, knowledge, index, cost=2, needs=needs, program=f"{knowledge}-director")
        for knowledge, names in _learning_jobs(audit).items()
        for index, name in enumerate(names)
    ]


def trained_suite(audit: Audit, needed: Needed) -> Suite:
    learned = {
        knowledge: [native.network_agent_from_bytes(needed[name].file).network for name in names]
        for knowledge, names in _learning_jobs(audit).items()
    }
    evolved = [np.array(one) for name in _evolving_jobs(audit) for one in needed[name].read(Directors).weights]
    return Suite(audit, needed, learned, evolved)  # pyright: ignore[reportArgumentType]
