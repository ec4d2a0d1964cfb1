"""The jobs that train directors for the sensor attacks, and the suite that has their results."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import partial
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
from brittle.studies.sensor_methods import Knowledge, directed, evolving, name_of, no_search
from brittle.studies.sensor_suite import RETURN_RULES, Spent, Suite, copy_job
from brittle.studies.sensor_units import given_sizes

ROUGH_JOB = "perturb-rough"
# Of the rough size. An adversary trained where failures are easy to find often knows best how to cause them with less.
_TRAINING_SIZES = (1.0, 0.6, 1.6, 0.35, 0.8, 0.2)
_FIRST_EVOLVED_SIZE = 0.8
_CONTINUOUS_SIZE = 0.5
_CONTINUOUS_STEPS = 4  # times a learner's
_MOST_GIVEN_SIZES = 3
_CHECKED_EPISODES = 8


class Rough(BaseModel):
    size: float
    contenders: list[tuple[str, int]]  # each one's method and variant
    variants: list[tuple[str, int]]  # the best of each method


class Maps(BaseModel):
    weights: list[list[list[float]]]


class _Lesson(NamedTuple):
    """For one adversary."""

    method: str
    knowledge: Knowledge
    size: float
    is_given: bool = False  # otherwise its size is a share of the rough one

    @property
    def job(self) -> str:
        return f"perturb-{self.method}-{'at-' * self.is_given}{self.size!r}"

    def size_from(self, needed: Needed) -> float:
        return self.size if self.is_given else self.size * needed[ROUGH_JOB].read(Rough).size


def _steps(audit: Audit, lesson: _Lesson) -> int:
    """A direction is harder to find than one of a few actions. Where the user gives sizes, the work goes to those."""
    is_hard = audit.source.spaces.is_continuous and (lesson.is_given or not any(given_sizes(audit)))
    return audit.settings.steps * (_CONTINUOUS_STEPS if is_hard else 1)


def _at_given_sizes(audit: Audit, method: str, knowledge: Knowledge) -> list[_Lesson]:
    """Unless it picks among a few actions, the best adversary depends on the size, so some given ones get their own."""
    depends = audit.source.spaces.is_continuous or knowledge == "nothing"
    given = [size for size in given_sizes(audit) if size]
    spaced = np.linspace(len(given) - 1, 0, min(len(given), _MOST_GIVEN_SIZES))
    sizes = dict.fromkeys([*(given[round(index)] for index in spaced), *audit.gated_sizes(RETURN_RULES)])
    return [_Lesson(method, knowledge, size, is_given=True) for size in sizes if depends]


def _learning(audit: Audit) -> list[_Lesson]:
    """A copy's adversaries matter less where the agent's own weights are known."""
    count = 1 + audit.settings.effort.points // 2
    if audit.source.twin and not no_search(audit):  # the search is then wide, and outdoes them
        count //= 2
    lessons = []
    for knowledge, most in zip(directed(audit), (count, count // 2), strict=False):
        method = name_of("learned", knowledge)
        sizes = [_CONTINUOUS_SIZE] if audit.source.spaces.is_continuous else _TRAINING_SIZES[:most]
        lessons += [*(_Lesson(method, knowledge, size) for size in sizes), *_at_given_sizes(audit, method, knowledge)]
    return lessons


def _evolving(audit: Audit) -> list[_Lesson]:
    """One of each kind follows the breaking point down, and any others keep to their size."""
    return [
        lesson
        for knowledge in evolving(audit)
        for lesson in (
            _Lesson(name_of("evolved", knowledge), knowledge, _FIRST_EVOLVED_SIZE),
            *_at_given_sizes(audit, name_of("evolved", knowledge), knowledge),
        )
    ]


def _learn(audit: Audit, lesson: _Lesson, context: Context, needed: Needed) -> Outcome:
    suite = Suite(audit, needed)
    pgd = suite.spoofer(lesson.knowledge, lesson.size_from(needed))
    assert isinstance(pgd, PGD)
    trainer = audit.trainer(context, needed, lesson.job)
    seeds = trainer.validation_seeds[: min(_CHECKED_EPISODES, len(suite.validation_seeds))]
    saved = native.to_bytes(replace(trainer, steps=_steps(audit, lesson), validation_seeds=seeds).director(pgd))
    outcome = Outcome(files={f"networks/adversary-{lesson.job}.safetensors": saved})
    outcome.note(Spent(simulated_steps=trainer.agent.queries.count))
    return outcome


def _evolve(audit: Audit, lesson: _Lesson, context: Context, needed: Needed) -> Outcome:
    suite = Suite(audit, needed)
    spaces = audit.source.spaces
    seed = audit.seed(lesson.job)
    with closing(attackers_world(audit.source, np.random.default_rng(seed))) as world:
        evolution = Evolution(
            world,
            BlackBox(audit.agent.policy),
            suite.habits,
            outputs=spaces.low.size if lesson.knowledge == "nothing" else spaces.actions.size,
            validation_seeds=suite.validation_seeds,
            line=suite.validation_line,
            allowance=_steps(audit, lesson),
            seed=seed,
            report=context.report,
        )
        if lesson.is_given:
            weights = evolution.most_harmful(suite.evolved(lesson.knowledge, lesson.size))
        else:
            weights = evolution.least_sufficient(partial(suite.evolved, lesson.knowledge), lesson.size_from(needed))
    outcome = Outcome()
    outcome.note(Maps(weights=[one.tolist() for one in weights]))
    outcome.note(Spent(simulated_steps=evolution.steps))
    return outcome


def training_jobs(audit: Audit) -> list[Job]:
    return [
        audit.job(
            lesson.job,
            train,
            lesson,
            cost=2 * _steps(audit, lesson) / audit.settings.steps,
            needs=[copy_job(audit), *([] if lesson.is_given else [ROUGH_JOB])],
            program=lesson.method,
        )
        for train, lessons in ((_evolve, _evolving(audit)), (_learn, _learning(audit)))
        for lesson in lessons
    ]


def trained_suite(audit: Audit, needed: Needed) -> Suite:
    learned: dict[Knowledge, list[NetworkPolicy]] = defaultdict(list)
    evolved: dict[Knowledge, list[np.ndarray]] = defaultdict(list)
    for lesson in _learning(audit):
        learned[lesson.knowledge].append(native.network_agent_from_bytes(needed[lesson.job].file).model)
    for lesson in _evolving(audit):
        evolved[lesson.knowledge] += map(np.array, needed[lesson.job].read(Maps).weights)
    return Suite(audit, needed, learned, evolved)
