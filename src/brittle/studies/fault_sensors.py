"""Which sensor does most harm by itself, when it is biased or stuck?

Many features are first screened down to a few suspects. Validation episodes rank those, and the first are scored.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from brittle.disturbances.base import Attack
from brittle.disturbances.faults import disturbance_for
from brittle.envs.sensors import Sensor, covered
from brittle.runs.context import Context
from brittle.runs.jobs import Outcome
from brittle.scoring.rollout import States, rehearse
from brittle.studies import sensor_units
from brittle.studies.audit import Audit
from brittle.studies.baseline import Needed
from brittle.studies.bisection import rounded
from brittle.studies.fault_cases import SIGNS, Case, shown_along
from brittle.studies.fault_trials import Trials

SCREENING_JOB = "faults-bias-screening"
MOST_SUSPECTS = 24
_MOST_QUERIED = 512  # features
_QUERIED_STEPS = 64
_GROUPS = 16
_KEPT_GROUPS = 4
_DESCENT = 3  # from one size to the next
_MOST_DESCENTS = 9
_SCREENING_STEPS = 6000  # at one size, for each of the preset's points
_FEWEST_EPISODES = 2
_FINALISTS = 8  # where episodes are of the usual length


class Ranking(BaseModel):
    suspects: list[int]  # features, the most harmful on validation episodes first
    eligible: int  # how many sensors the fault could strike
    sizes: list[float] = []  # for the finalists among them: the least bias that broke the agent there, or the largest


class _Standing(NamedTuple):
    """The more harmful comes first."""

    breaking_size: float
    returns: float  # at that size and the next one down, together


class _Screen:
    """Strikes groups of sensors, on the validation episodes in which the agent has most to lose."""

    def __init__(self, trials: Trials, fault: str) -> None:
        self._trials = trials
        self._audit = trials.audit
        self._fault = fault
        self._is_bias = fault == "bias"
        self._signs = list(SIGNS.values()) if self._is_bias else [1]
        self._largest = trials.largest_error if self._is_bias else 1.0
        self._seeds = np.array(self._audit.validation_seeds)[np.argsort(trials.base.validation_returns)[::-1]]
        self._rng = np.random.default_rng(self._audit.seed("faults", "groups"))

    def _errors(self, groups: Sequence[Sequence[Sensor]]) -> np.ndarray:
        """For each group in turn, a frame for each direction. Random signs keep its members from cancelling."""
        unit = self._trials.unit
        scale = unit * self._rng.choice([-1, 1], unit.shape) if self._is_bias else 1
        return np.stack([sign * scale * covered(group, self._audit.source) for group in groups for sign in self._signs])

    def _attack(self, errors: np.ndarray) -> Attack:
        return Attack(disturbance_for(self._fault, errors, self._audit.source))

    def _means(self, errors: np.ndarray, episodes: int) -> np.ndarray:
        seeds = np.repeat(self._seeds[:episodes], len(errors)).tolist()
        (played,) = self._audit.validate([self._attack(errors)], seeds=seeds)
        return played.returns.reshape(-1, len(errors)).mean(0)

    def standings(self, groups: Sequence[Sequence[Sensor]], wanted: int = 0) -> list[_Standing]:
        """From the largest size down, with those that break the agent, until no more than the `wanted` number do."""
        base = self._trials.base
        errors = self._errors(groups)
        episodes = _SCREENING_STEPS * self._audit.settings.effort.points / (base.validation_length * len(errors))
        episodes = len(self._seeds) if self._audit.source.twin else max(int(episodes), _FEWEST_EPISODES)
        sizes = np.full(len(errors), math.inf)
        broken, survived = np.zeros((2, len(errors)))
        running = np.arange(len(errors))
        for descent in range(_MOST_DESCENTS if self._is_bias else 1):
            size = self._largest / _DESCENT**descent
            means = survived[running] = self._means(size * errors[running], episodes)
            running = running[means <= base.validation_line]
            sizes[running] = size
            broken[running] = survived[running]
            if len(running) <= wanted:
                break
        each = list(map(_Standing, sizes.tolist(), (broken + survived).tolist()))
        return [min(each[start : start + len(self._signs)]) for start in range(0, len(each), len(self._signs))]

    def _narrowed(self, pool: Sequence[Sensor]) -> list[Sensor]:
        """The members of the most harmful groups."""
        shuffled = [pool[index] for index in self._rng.permutation(len(pool))]
        groups = [shuffled[first::_GROUPS] for first in range(min(_GROUPS, len(pool)))]
        ranked = sorted(zip(self.standings(groups, _KEPT_GROUPS), groups, strict=True))
        return [sensor for _, group in ranked[:_KEPT_GROUPS] for sensor in group]

    def _most_heeded(self, pool: Sequence[Sensor]) -> list[Sensor]:
        """By how far each moves the agent's action, early in one of its episodes. Groups can hide these in a crowd."""
        audit = self._audit
        policy = audit.agent.policy
        actions = audit.source.spaces.actions
        steps: list[States] = []
        rehearse(audit.source, policy, self._seeds[:1].tolist(), watcher=steps.append, horizon=_QUERIED_STEPS)
        obs = np.concatenate([step.obs for step in steps])
        masks = np.concatenate([np.asarray(step.mask) for step in steps]) if audit.source.is_masked else None
        errors = self._largest / _DESCENT**2 * self._errors([[sensor] for sensor in pool])
        memory = policy.init(np.repeat(obs[:1], len(errors), axis=0))
        noise = np.zeros((len(errors), *actions.shape), np.float32)
        moved = np.zeros(len(errors))
        for step, (shown, mask) in zip(
            steps, shown_along(self._attack(errors), 0, obs, masks, len(errors)), strict=True
        ):
            memory, decision = policy(memory, shown, mask, noise)
            moved += actions.distance(decision.mode, step.decision.mode)
        return [pool[index] for index in np.argsort(-moved.reshape(len(pool), -1).max(1), kind="stable")]

    def suspects(self, pool: Sequence[Sensor]) -> list[Sensor]:
        if len(pool) <= MOST_SUSPECTS:
            return list(pool)
        while len(pool) > _MOST_QUERIED:
            pool = self._narrowed(pool)
        heeded = self._most_heeded(pool)[: MOST_SUSPECTS // 2]
        while len(pool) > MOST_SUSPECTS // 2:
            pool = self._narrowed(pool)
        return list(dict.fromkeys([*heeded, *pool]))


def _ranked(trials: Trials, fault: str, sensors: Sequence[Sensor]) -> dict[int, _Standing]:
    """By feature."""
    screen = _Screen(trials, fault)
    suspects = screen.suspects(sensors)
    standings = screen.standings([[sensor] for sensor in suspects]) if suspects else []
    return {sensor.feature: standing for standing, sensor in sorted(zip(standings, suspects, strict=True))}


def _finalists(audit: Audit, needed: Needed) -> int:
    return audit.affordable(_FINALISTS * audit.settings.effort.points // 3, needed)


def can_stick(audit: Audit) -> list[Sensor]:
    fixed = audit.source.stacking.newest(sensor_units.fixed(audit))
    return [sensor for sensor in audit.sensors if not fixed.flat[sensor.feature]]


def find_stuck(audit: Audit, _context: Context, needed: Needed) -> Outcome:
    trials = Trials(audit, needed)
    sensors = can_stick(audit)
    suspects = list(_ranked(trials, "stuck", sensors))
    ruled = audit.ruled_sizes("return[stuck]")
    scored = suspects if 1 in ruled else suspects[: _finalists(audit, needed)]
    trials.means([trials.case("stuck", 1, feature) for feature in scored])
    if 0 in ruled:
        trials.means([trials.case("stuck", 0, suspects[0])])
    outcome = trials.outcome()
    outcome.note(Ranking(suspects=suspects, eligible=len(sensors)))
    return outcome


def screen_for_bias(audit: Audit, _context: Context, needed: Needed) -> Outcome:
    trials = Trials(audit, needed)
    sensors = [sensor for sensor in audit.sensors if trials.unit.flat[sensor.feature] > 0]
    standings = _ranked(trials, "bias", sensors)
    most = trials.largest_error
    sizes = [min(standing.breaking_size, most) for standing in standings.values()][: _finalists(audit, needed)]
    outcome = Outcome()
    outcome.note(
        Ranking(suspects=list(standings), eligible=len(sensors), sizes=[min(rounded(size), most) for size in sizes])
    )
    return outcome


def _screened(needed: Needed) -> list[tuple[int, float]]:
    ranking = needed[SCREENING_JOB].read(Ranking)
    return list(zip(ranking.suspects, ranking.sizes, strict=False))


def _both_ways(trials: Trials, feature: int, size: float) -> list[Case]:
    return [trials.case("bias", size, feature, direction) for direction in SIGNS]


def score_runners_up(audit: Audit, _context: Context, needed: Needed) -> Outcome:
    """Each at the size at which it broke the agent on validation episodes."""
    trials = Trials(audit, needed)
    trials.means([case for finalist in _screened(needed)[1:] for case in _both_ways(trials, *finalist)])
    return trials.outcome()


def close_in_on_bias(audit: Audit, _context: Context, needed: Needed) -> Outcome:
    """The leader finds its breaking size. The others are scored there, and take over if they break it with less."""
    trials = Trials(audit, needed)
    screened = _screened(needed)
    finalists = [feature for feature, _ in screened]
    most = trials.largest_error

    def score(features: Sequence[int], size: float) -> list[int]:
        """Gives those that break the agent, the most harmful first."""
        trials.means([case for feature in features for case in _both_ways(trials, feature, size)])
        means = {feature: min(trials.means(_both_ways(trials, feature, size))) for feature in features}
        return sorted((feature for feature in features if means[feature] <= trials.base.line), key=means.__getitem__)

    for size in sensor_units.given_sizes(audit):
        score(finalists, size)
    for size in audit.ruled_sizes("return[bias]"):
        score(needed[SCREENING_JOB].read(Ranking).suspects, size)
    leaders = finalists
    guess = screened[0][1] / math.sqrt(_DESCENT) if screened else 0
    known: list[float] = []
    while leaders:
        guess, enough = trials.close_in(partial(_both_ways, trials, leaders[0]), guess, most, known)
        breakers = score(finalists, min(enough, most))
        leaders = score(breakers, guess) if guess else []
        known = [guess]
    return trials.outcome(leaving_out=[Case("bias", size, feature) for feature, size in screened[1:]])
