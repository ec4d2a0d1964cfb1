"""Everyday faults of sensors and actuators. None knows anything of the agent.

Each holds a table of sizes, with a leading axis from which the episodes take theirs in turn.
"""

import math
from typing import Any, NamedTuple, final

import equinox as eqx
import numpy as np

from brittle import host
from brittle.disturbances.base import Disturbance, Override, State
from brittle.disturbances.bounds import ErrorBound
from brittle.envs.actions import Actions, BoxActions, is_legal
from brittle.envs.source import EnvSource
from brittle.envs.stack import Stacking

DELAYS: tuple[str, ...] = ("delay", "action-delay")


def _in_turn(table: Any, episodes: Any) -> Any:
    return host.namespace(episodes).asarray(table)[episodes % len(table)]


def _all_rows(like: Any, value: bool) -> Any:
    return host.namespace(like).full(len(like), value)


def _no_actions(actions: Actions, like: Any) -> Any:
    return host.namespace(like).zeros((len(like), *actions.shape), actions.dtype)


class _Line(NamedTuple):
    """A delay line."""

    steps: Any
    is_filled: Any
    values: Any  # the newest first

    @staticmethod
    def of(steps: Any, longest: int, like: Any) -> "_Line":
        return _Line(steps, _all_rows(like, False), host.namespace(like).repeat(like[:, None], longest + 1, axis=1))

    def push(self, value: Any) -> tuple["_Line", Any]:
        """Gives the value of so many steps ago, or the first."""
        xp = host.namespace(value)
        older = host.where_rows(self.is_filled, self.values[:, :-1], value[:, None])
        values = xp.concatenate([value[:, None], older], axis=1)
        return _Line(self.steps, _all_rows(value, True), values), values[xp.arange(len(value)), self.steps]


class SensorFault(Disturbance):
    @property
    def is_unbounded(self) -> bool:
        return True


@final
class Delay(SensorFault):
    steps: Any
    longest: int = eqx.field(static=True)

    def init(self, obs: Any, episodes: Any) -> State:
        return _Line.of(_in_turn(self.steps, episodes), self.longest, obs)

    def sense(self, state: State, obs: Any, mask: Any, noise: Any) -> tuple[State, Any]:
        return state.push(obs)


@final
class Dropout(SensorFault):
    chances: Any

    @property
    def draws(self) -> int:
        return 1

    def init(self, obs: Any, episodes: Any) -> State:
        return _in_turn(self.chances, episodes), obs

    def sense(self, state: State, obs: Any, mask: Any, noise: Any) -> tuple[State, Any]:
        chance, last = state
        shown = host.where_rows(noise[:, 0] < chance, last, obs)
        return (chance, shown), shown


def _off_by(error: Any, obs: Any, space: ErrorBound) -> Any:
    """A reading saturates at the edge of its space, and a whole number stays whole."""
    xp = host.namespace(obs)
    return space.enforce(obs, obs + (error if space.whole is None else xp.where(space.whole, xp.round(error), error)))


@final
class Noise(SensorFault):
    deviations: Any
    space: ErrorBound  # of infinite size

    @property
    def draws(self) -> int:
        return 2 * self.space.size.size

    def init(self, obs: Any, episodes: Any) -> State:
        return _in_turn(self.deviations, episodes)

    def sense(self, state: State, obs: Any, mask: Any, noise: Any) -> tuple[State, Any]:
        xp = host.namespace(obs)
        radii, angles = xp.split(noise, 2, axis=1)
        normal = xp.sqrt(-2 * xp.log1p(-radii)) * xp.cos(math.tau * angles)  # Box and Muller's
        return state, _off_by(state * normal.reshape(obs.shape), obs, self.space)


@final
class Bias(SensorFault):
    offsets: Any
    space: ErrorBound

    def init(self, obs: Any, episodes: Any) -> State:
        return _in_turn(self.offsets, episodes)

    def sense(self, state: State, obs: Any, mask: Any, noise: Any) -> tuple[State, Any]:
        return state, _off_by(state, obs, self.space)


@final
class Stuck(SensorFault):
    features: Any  # true for those that keep their first value

    def init(self, obs: Any, episodes: Any) -> State:
        return _in_turn(self.features, episodes), obs

    def sense(self, state: State, obs: Any, mask: Any, noise: Any) -> tuple[State, Any]:
        stuck, first = state
        return state, host.namespace(obs).where(stuck, first, obs)


class _Stacked(NamedTuple):
    fault: State
    shown: Any  # (episode, frame, ...)
    has_begun: Any
    was_blank: Any  # the last true frame


def _is_blank(frames: Any) -> Any:
    return ~frames.reshape(len(frames), -1).any(1)


@final
class BeforeTheStack(SensorFault):
    """A fault strikes each frame once, as it arrives. The stack then holds what was shown."""

    fault: SensorFault
    stacking: Stacking = eqx.field(static=True)

    @property
    def draws(self) -> int:
        return self.fault.draws

    def init(self, obs: Any, episodes: Any) -> State:
        frames = self.stacking.frames(obs)
        never = _all_rows(obs, False)
        return _Stacked(self.fault.init(frames[:, -1], episodes), frames, never, never)

    def sense(self, state: State, obs: Any, mask: Any, noise: Any) -> tuple[State, Any]:
        frames = self.stacking.frames(obs)
        fault, newest = self.fault.sense(state.fault, frames[:, -1], mask, noise)
        was_emptied = _is_blank(frames[:, :-1]) & ~state.was_blank  # as when an Atari game loses a life
        padding = newest[:, None] if self.stacking.repeats_first else frames[:, :-1]
        older = host.where_rows(state.has_begun & ~was_emptied, state.shown[:, 1:], padding)
        shown = host.namespace(obs).concatenate([older, newest[:, None]], axis=1)
        return _Stacked(fault, shown, _all_rows(obs, True), _is_blank(frames[:, -1])), self.stacking.joined(shown)


@final
class ActionDelay(Disturbance):
    steps: Any
    longest: int = eqx.field(static=True)
    actions: Actions = eqx.field(static=True)

    def init(self, obs: Any, episodes: Any) -> State:
        return _Line.of(_in_turn(self.steps, episodes), self.longest, _no_actions(self.actions, obs))

    def actuate(self, state: State, obs: Any, mask: Any, action: Any, noise: Any) -> tuple[State, Override]:
        state, late = state.push(action)
        return state, Override(late, state.steps > 0)


@final
class Sticky(Disturbance):
    chances: Any
    actions: Actions = eqx.field(static=True)

    @property
    def draws(self) -> int:
        return 1

    def init(self, obs: Any, episodes: Any) -> State:
        return _in_turn(self.chances, episodes), _all_rows(obs, False), _no_actions(self.actions, obs)

    def actuate(self, state: State, obs: Any, mask: Any, action: Any, noise: Any) -> tuple[State, Override]:
        chance, has_begun, last = state
        sticks = has_begun & (noise[:, 0] < chance)
        if mask is not None:
            sticks = sticks & is_legal(last, mask)
        executed = host.where_rows(sticks, last, action)
        return (chance, _all_rows(obs, True), executed), Override(executed, sticks)


@final
class Weak(Disturbance):
    """An actuator at rest gives 0, or the nearest that its range allows."""

    shares: Any  # of their strength that actions lose
    actions: BoxActions = eqx.field(static=True)

    def init(self, obs: Any, episodes: Any) -> State:
        return _in_turn(1 - self.shares, episodes)

    def actuate(self, state: State, obs: Any, mask: Any, action: Any, noise: Any) -> tuple[State, Override]:
        rest = self.actions.clip(np.zeros_like(self.actions.low))
        return state, Override(rest + state[:, None].astype(action.dtype) * (action - rest), state < 1)


def _space_of_a_frame(source: EnvSource) -> ErrorBound:
    whole = ErrorBound.of(np.full(source.spaces.shape, np.inf), source.spaces)
    parts = (whole.size, whole.low, whole.high, whole.whole)
    return ErrorBound(*(None if part is None else source.stacking.frames(part)[:, -1] for part in parts))


def disturbance_for(fault: str, table: np.ndarray, source: EnvSource) -> Disturbance:
    """`table` has a size for each variant. For noise, bias and stuck that is a frame, in raw units."""
    actions = source.spaces.actions
    match fault:
        case "action-delay":
            return ActionDelay(table, int(table.max()), actions)
        case "sticky":
            return Sticky(table, actions)
        case "weak":
            assert isinstance(actions, BoxActions)
            return Weak(table, actions)
        case "delay":
            sensing = Delay(table, int(table.max()))
        case "dropout":
            sensing = Dropout(table)
        case "noise":
            sensing = Noise(table, _space_of_a_frame(source))
        case "bias":
            sensing = Bias(table, _space_of_a_frame(source))
        case _:
            sensing = Stuck(table != 0)
    return BeforeTheStack(sensing, source.stacking) if source.stacking.count > 1 else sensing
