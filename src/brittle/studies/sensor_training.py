"""The jobs that train directors for the sensor attacks, and the suite that has their results."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from brittle.agents import native
from brittle.agents.policy import BlackBox, NetworkPolicy
from brittle.attacks.evolution import Evolution
from brittle.attacks.simulator import attackers_world
from brittle.disturbances.gradient import PGD
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.studies.audit import Audit
from brittle.studies.baseline import Needed
from brittle.studies.sensor_methods import Knowledge, directed, evolves, gradients
from brittle.studies.sensor_suite import Spent, Suite, copy_job
from brittle.studies.sensor_units import given_sizes

ROUGH_JOB = "perturb-rough"
# Of the rough size. An adversary trained where failures are easy to find often knows best how to cause them with less.
_TRAINING_SIZES = (1.0, 0.6, 1.6, 0.35, 0.8, 0.2)
_FIRST_EVOLVED_SIZE = 0.8
_CONTINUOUS_SIZE = 0.5
_CONTINUOUS_STEPS = 3  # times a learner's: a direction is harder to find than one of a few actions
_MOST_GIVEN_SIZES = 3
_CHECKED_EPISODES = 8


class Rough(BaseModel):
    size: float
    contenders: list[tuple[str, int]]  # each one's method and variant
    variants: list[tuple[str, int]]  # the best of each method


class Directors(BaseModel):
    weights: list[list[list[float]]]


class _Lesson(NamedTuple):
    """For a director that learns."""

    knowledge: Knowledge
    size: float
    is_given: bool = False  # otherwise its size is a share of the rough one

    @property
    def job(self) -> str:
        return f"perturb-{'copy-' * (self.knowledge == 'copy')}learned-{'at-' * self.is_given}{self.size!r}"


def _steps(audit: Audit) -> int:
    return audit.settings.steps * (_CONTINUOUS_STEPS if audit.source.spaces.is_continuous else 1)


def _own_sizes(audit: Audit) -> list[float]:
    """Those of the user's that get directors of their own. With Box actions, the best one depends on the size."""
    given = [size for size in given_sizes(audit) if size and audit.source.spaces.is_continuous]
    return [given[round(index)] for index in np.linspace(len(given) - 1, 0, min(len(given), _MOST_GIVEN_SIZES))]


def _lessons(audit: Audit) -> list[_Lesson]:
    """A copy's adversaries matter less where the agent's own weights are known."""
    if audit.source.spaces.is_continuous:
        (knowledge,) = directed(audit)
        return [_Lesson(knowledge, _CONTINUOUS_SIZE), *(_Lesson(knowledge, size, True) for size in _own_sizes(audit))]
    count = 1 + audit.settings.effort.points // 2
    counts = zip(directed(audit), (count, count // 2), strict=False)
    return [_Lesson(knowledge, size) for knowledge, count in counts for size in _TRAINING_SIZES[:count]]


def _learn(audit: Audit, lesson: _Lesson, context: Context, needed: Needed) -> Outcome:
    size = lesson.size if lesson.is_given else lesson.size * needed[ROUGH_JOB].read(Rough).size
    suite = Suite(audit, needed)
    pgd = suite.spoofer(lesson.knowledge, size)
    assert isinstance(pgd, PGD)
    trainer = audit.trainer(context, needed, lesson.job)
    seeds = trainer.validation_seeds[: min(_CHECKED_EPISODES, len(suite.validation_seeds))]
    saved = native.to_bytes(replace(trainer, steps=_steps(audit), validation_seeds=seeds).director(pgd))
    outcome = Outcome(files={f"networks/adversary-{lesson.job}.safetensors": saved})
    outcome.note(Spent(simulated_steps=trainer.agent.queries.count))
    return outcome


def _evolving_jobs(audit: Audit) -> dict[str, float | None]:
    """One follows the breaking point down, and any others keep to a size."""
    jobs = {"perturb-evolved": None} | {f"perturb-evolved-at-{size!r}": size for size in _own_sizes(audit)}
    return jobs if evolves(audit) else {}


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
            allowance=_steps(audit),
            seed=seed,
            report=context.report,
        )
        if size is None:
            first = _FIRST_EVOLVED_SIZE * needed[ROUGH_JOB].read(Rough).size
            weights = evolution.least_sufficient(lambda size: suite.spoofer(knowledge, size), first)
        else:
            weights = evolution.most_harmful(suite.spoofer(knowledge, size))
    outcome = Outcome()
    outcome.note(Directors(weights=[one.tolist() for one in weights]))
    outcome.note(Spent(simulated_steps=evolution.steps))
    return outcome


def training_jobs(audit: Audit) -> list[Job]:
    needs = [copy_job(audit), ROUGH_JOB]
    cost = 2 * _steps(audit) / audit.settings.steps
    evolving = [
        audit.job(name, _evolve, size, cost=cost, needs=needs if size is None else needs[:1])
        for name, size in _evolving_jobs(audit).items()
    ]
    return evolving + [
        audit.job(one.job, _learn, one, cost=cost, needs=needs[: 2 - one.is_given], program=f"{one.knowledge}-director")
        for one in _lessons(audit)
    ]


def trained_suite(audit: Audit, needed: Needed) -> Suite:
    learned: dict[Knowledge, list[NetworkPolicy]] = defaultdict(list)
    for lesson in _lessons(audit):
        learned[lesson.knowledge].append(native.network_agent_from_bytes(needed[lesson.job].file).model)
    evolved = [np.array(one) for name in _evolving_jobs(audit) for one in needed[name].read(Directors).weights]
    return Suite(audit, needed, learned, evolved)
