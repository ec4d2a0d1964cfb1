"""The episodes on which an agent is hardened. Each has one drill: clean play, an attack or a fault.

A drill's size follows a level, which rises while the agent copes and falls when it does not.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.agents.policy import Memory, Policy
from brittle.disturbances.base import Attack
from brittle.disturbances.bounds import ErrorBound
from brittle.disturbances.faults import DELAYS, disturbance_for
from brittle.envs.batch import Env, Step, Wrapper, wrapper_key
from brittle.envs.source import EnvSource
from brittle.learn.pupil import Pupil
from brittle.networks import Inputs

CLEAN = "clean"
_FAULTS = (*DELAYS, "dropout", "sticky", "weak", "noise")
# For each level, its drills and their weights. `aimed` goes for the action that the critic thinks worst.
_DRILLS = {
    "epsilon": {"aimed": 4, "pushed": 3, "away": 1, "offset": 1},
    "budget": {"forced-aimed": 2, "forced": 2},
    "overruled": {"scattered": 3},  # each action alone, with this chance (Tessler et al. 2019)
    "delay": {"delay": 2},
    "action-delay": {"action-delay": 2},
    "sticky": {"sticky": 2},
    **{fault: {fault: 0.5} for fault in ("dropout", "weak", "noise", "bias")},
}
_CLEAN_SHARE = 0.25
_SUCCESS = 0.6  # the share of a level's episodes that the agent must cope with, for the level to hold
_LEAD = 1.5  # of an easy drill over the hardest at its level
_PARTLY_USED = 0.2  # the chance that a feature's error stays short of its bound
_BURST_GAP = 20  # steps between bursts of forced actions, for each action of one
_GRADES = 32  # sizes of a fault that is no delay
_SWITCHING = (0.0, 0.02, 0.1, 0.3)  # chances a step that a push takes a new direction


def _faults_among(levels: Collection[str]) -> list[str]:
    return [name for name in _FAULTS if name in levels]


class Range(NamedTuple):
    """Of a level."""

    first: float
    most: float


class Situation(NamedTuple):
    """What the learner gets at each step. The pupil itself sees only `sensed`, with an error, and its memory."""

    critic_view: Array
    sensed: Array  # the observation, after any fault
    memory: Memory
    drill: Array
    error_size: Array  # for each feature
    offset: Array  # an error that needs no gradient, at a size of 1
    goal: Array  # a direction in the space of coded actions
    is_forced: Array
    teachers_action: Array


class Move(NamedTuple):
    executed: Array
    own: Array
    features: Array


class _Episode(NamedTuple):
    drill: Array
    size: Array
    reach: Array  # for each feature, the share of its bound that is used
    offset: Array
    goal: Array
    switching: Array
    still_forced: Array  # steps
    age: Array
    score: Array
    faults: tuple[Any, ...]
    memory: Memory
    teachers_memory: Memory


class _State(NamedTuple):
    inner: Any
    obs: Array
    episode: _Episode
    levels: Array


class _Dice(NamedTuple):
    """Uniform numbers, with a row for each worker."""

    drill: Array
    size: Array
    switching: Array
    sensor: Array
    switch: Array
    burst: Array
    goal: Array
    offset: Array
    reach: Array
    faults: Array
    teacher: Array


@final
class Drills(Wrapper):
    teacher: Policy
    pupil: Pupil
    critic_inputs: Inputs
    unit: ErrorBound  # of a sensor error of size 1
    biases: Any  # for each sensor and direction, the signs of an error in it alone
    faults: tuple[Attack, ...]
    grades: Any  # of each fault: how many steps of its table a size of 1 is
    ranges: Any  # (level, first or most)
    target: Any  # the return of an episode that the agent has coped with
    length: Any  # of the teacher's episodes
    pace: Any  # by which one episode moves a level's logarithm
    levels: tuple[str, ...] = eqx.field(static=True)

    @staticmethod
    def of(
        inner: Env,
        source: EnvSource,
        ranges: Mapping[str, Range],
        unit: np.ndarray,
        **others: Any,
    ) -> "Drills":
        """`ranges` names the levels, and `unit` is each feature's raw error at a size of 1."""
        names = _faults_among(ranges)
        counts = [int(np.ceil(ranges[name].most)) if name in DELAYS else _GRADES for name in names]
        tops = [count if name in DELAYS else ranges[name].most for name, count in zip(names, counts, strict=True)]
        frame = source.stacking.newest(unit)
        faults = []
        for name, count, top in zip(names, counts, tops, strict=True):
            table = np.arange(count + 1) if name in DELAYS else np.linspace(0, top, count + 1)
            faults.append(
                Attack(disturbance_for(name, np.multiply.outer(table, frame) if name == "noise" else table, source))
            )
        alone = (
            np.eye(frame.size, dtype=np.float32)[frame.ravel() > 0] if "bias" in ranges else np.zeros((1, frame.size))
        )
        frames = np.concatenate([alone, -alone]).reshape(-1, 1, *frame.shape).repeat(source.stacking.count, axis=1)
        return Drills(
            inner,
            unit=ErrorBound.of(unit, source.spaces, rounding=False),
            biases=source.stacking.joined(frames),
            faults=tuple(faults),
            grades=np.divide(counts, tops),
            ranges=np.array(list(ranges.values()), np.float32).reshape(-1, 2),
            levels=tuple(ranges),
            **others,
        )

    @property
    def names(self) -> list[str]:
        return [CLEAN, *(drill for level in self.levels for drill in _DRILLS[level])]

    def is_one_of(self, drill: Array, *names: str) -> Array:
        return jnp.array([name in names for name in self.names])[drill]

    @property
    def _level_of(self) -> Array:
        """For each drill, a row that is 1 at its level."""
        return jnp.array([[name in _DRILLS[level] for level in self.levels] for name in self.names], jnp.float32)

    @property
    def critic_size(self) -> int:
        memory = self.pupil.size if self.pupil.history else 0
        return self.critic_inputs.width + memory + len(self.names) + self.pupil.actions.size + self.unit.size.size + 3

    def bound(self, situation: Situation) -> ErrorBound:
        return replace(self.unit, size=situation.error_size * self.unit.size)

    def mask(self, state: _State) -> Array | None:
        return self.inner.mask(state.inner)

    def gauges(self, state: _State) -> dict[str, Array]:
        return dict(zip(self.levels, self._held(state.levels), strict=True))

    def _dice(self, key: Array, shape: tuple[int, ...]) -> _Dice:
        actions = self.pupil.actions
        draws = sum(fault.disturbance.draws for fault in self.faults)
        shapes = [*[()] * 6, (actions.size,), *[self.unit.size.shape[1:]] * 2, (draws,), actions.shape]
        sizes = [int(np.prod(own)) for own in shapes]
        uniform = jax.random.uniform(wrapper_key(key), (*shape, self.count, sum(sizes)))
        parts = jnp.split(uniform, np.cumsum(sizes)[:-1], axis=-1)
        return _Dice(*(part.reshape(*shape, self.count, *own) for part, own in zip(parts, shapes, strict=True)))

    def draw(self, key: Array, shape: tuple[int, int]) -> Any:
        return self.inner.draw(key, shape), self._dice(key, shape)

    def _new_episode(self, obs: Array, levels: Array, dice: _Dice) -> _Episode:
        weights = np.array([weight for level in self.levels for weight in _DRILLS[level].values()])
        edges = _CLEAN_SHARE + (1 - _CLEAN_SHARE) * (np.cumsum(weights) - weights) / weights.sum()
        drill = jnp.sum(dice.drill[:, None] >= edges[None], axis=1, dtype=jnp.int32)
        # Shorter delays are no easier for an agent that expects long ones, so it meets them all.
        least = jnp.where(self.is_one_of(drill, *DELAYS), 0.2, 0.6)
        size = (least + (1.1 - least) * dice.size) * (self._level_of @ self._held(levels))[drill]
        bias = jnp.asarray(self.biases, jnp.float32)[(dice.sensor * len(self.biases)).astype(jnp.int32)]
        offset = host.where_rows(self.is_one_of(drill, "offset"), jnp.where(dice.offset < 0.5, -1.0, 1.0), 0)
        offset = host.where_rows(self.is_one_of(drill, "bias"), bias, offset)
        faults = []
        for fault, name, grades in zip(self.faults, _faults_among(self.levels), self.grades, strict=True):
            most = self.ranges[self.levels.index(name), 1]
            grade = jnp.round(jnp.minimum(size, most) * grades) * self.is_one_of(drill, name)
            faults.append(fault.init(obs, grade.astype(jnp.int32)))
        switching = jnp.array(_SWITCHING)[(dice.switching * len(_SWITCHING)).astype(jnp.int32)]
        none = jnp.zeros(self.count)
        memories = self.pupil.front.init(obs), self.teacher.init(obs)
        # An error that is always at its bound gives itself away, and can be undone.
        reach = host.where_rows(
            self.is_one_of(drill, "bias"), jnp.ones_like(offset), jnp.minimum(dice.reach / _PARTLY_USED, 1)
        )
        return _Episode(
            drill, size, reach, offset, 2 * dice.goal - 1, switching, none, none, none, tuple(faults), *memories
        )

    def _noise_of_faults(self, dice: _Dice) -> list[Array]:
        ends = np.cumsum([fault.disturbance.draws for fault in self.faults], dtype=int)
        return jnp.split(dice.faults, ends, axis=1)[: len(self.faults)]

    def _critic_view(self, obs: Array, episode: _Episode) -> Array:
        """The critic knows the true state, and what the drill has in store."""
        drill = episode.drill
        goal = episode.goal * (self.is_one_of(drill, "pushed", "forced") * (1 - 3 * episode.switching))[:, None]
        size = episode.size / jnp.maximum((self._level_of @ self.ranges[:, 0])[drill], 1e-30)
        numbers = [jnp.log1p(size), jnp.minimum(episode.age / self.length, 4), jnp.log1p(episode.still_forced)]
        parts = [
            self.critic_inputs(obs),
            *jax.tree.leaves(episode.memory),
            jax.nn.one_hot(drill, len(self.names)),
            goal,
            (episode.offset * episode.reach).reshape(self.count, -1),
            jnp.stack(numbers, axis=1),
        ]
        return jnp.concatenate(parts, axis=1).clip(-10, 10)

    def _observe(self, inner: Any, obs: Array, episode: _Episode, levels: Array, dice: _Dice) -> tuple[_State, Any]:
        mask = self.inner.mask(inner)
        sensed = obs
        faults = []
        for fault, state, noise in zip(self.faults, episode.faults, self._noise_of_faults(dice), strict=True):
            state, sensed = fault.sense(state, sensed, mask, noise)
            faults.append(state)
        forcing = self.is_one_of(episode.drill, "forced", "forced-aimed")
        gap = jnp.minimum(jnp.maximum(_BURST_GAP * episode.size, _BURST_GAP), self.length / 2)
        chance = jnp.maximum(1 / gap, 1 / (episode.age + 4))  # an episode's first steps are few, and unlike the rest
        bursts = forcing & (episode.still_forced == 0) & (dice.burst < chance)
        is_overruled = self.is_one_of(episode.drill, "scattered") & (dice.burst < episode.size)
        teachers_memory, decision = self.teacher(episode.teachers_memory, obs, mask, dice.teacher)
        episode = episode._replace(
            goal=host.where_rows(
                (dice.switch < episode.switching) & ~forcing | bursts, 2 * dice.goal - 1, episode.goal
            ),
            still_forced=jnp.where(bursts, jnp.maximum(jnp.round(episode.size), 1), episode.still_forced),
            faults=tuple(faults),
            teachers_memory=teachers_memory,
        )
        error_size = episode.size * self.is_one_of(episode.drill, *_DRILLS["epsilon"], "bias")
        situation = Situation(
            critic_view=self._critic_view(obs, episode),
            sensed=sensed,
            memory=episode.memory,
            drill=episode.drill,
            error_size=error_size.reshape(-1, *[1] * (obs.ndim - 1)) * episode.reach,
            offset=episode.offset,
            goal=episode.goal,
            is_forced=(episode.still_forced > 0) | is_overruled,
            teachers_action=decision.mode.astype(self.pupil.actions.dtype),
        )
        return _State(inner, obs, episode, levels), situation

    def _begin(self, key: Array, levels: Array) -> tuple[_State, Any]:
        inner, obs = self.inner.reset(key)
        dice = self._dice(key, ())
        return self._observe(inner, obs, self._new_episode(obs, levels, dice), levels, dice)

    def reset(self, key: Array) -> tuple[_State, Any]:
        return self._begin(key, self._level_of @ self.ranges[:, 0])

    def restart(self, state: _State, key: Array) -> tuple[_State, Any]:
        return self._begin(key, state.levels)

    def _held(self, levels: Array) -> Array:
        """From each drill's own: a level is that of its hardest drill."""
        return jnp.where(self._level_of > 0, levels[:, None], jnp.inf).min(0)

    def _moved(self, levels: Array, episode: _Episode, over: Array) -> Array:
        surprise = over * ((episode.score >= self.target) - _SUCCESS)
        moved = levels * jnp.exp(self.pace * surprise @ jax.nn.one_hot(episode.drill, len(levels)))
        first, most = (self._level_of @ self.ranges).T
        return moved.clip(first, jnp.minimum(most, _LEAD * self._level_of @ self._held(levels)))

    def step(self, state: _State, action: Any, draw: Any) -> tuple[_State, Step]:
        move: Move = action
        inner_draw, dice = draw
        episode = state.episode
        executed = move.executed
        faults = []
        for fault, own, noise in zip(self.faults, episode.faults, self._noise_of_faults(dice), strict=True):
            own, executed = fault.actuate(own, state.obs, self.mask(state), executed, noise)
            faults.append(own)
        inner, step = self.inner.step(state.inner, executed, inner_draw)
        episode = episode._replace(
            still_forced=jnp.maximum(episode.still_forced - 1, 0),
            age=episode.age + 1,
            score=episode.score + step.score,
            faults=tuple(faults),
            memory=self.pupil.remembered(move.features, move.own),
        )
        successor = self._critic_view(step.next_obs, episode)
        levels = self._moved(state.levels, episode, step.game_over)
        episode = host.renewed(episode, step.game_over, self._new_episode(step.obs, levels, dice))
        onward, situation = self._observe(inner, step.obs, episode, levels, dice)
        return onward, step._replace(action=move, next_obs=successor, obs=situation)
