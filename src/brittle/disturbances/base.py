"""One interface for attacks and faults, and the limits that hold whatever they ask for."""

from collections.abc import Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import numpy as np

from brittle import host
from brittle.disturbances.bounds import ErrorBound
from brittle.envs.actions import is_legal
from brittle.pytrees import Module

State = Any  # arrays with a row for each episode


class Override(NamedTuple):
    action: Any
    wanted: Any  # the rows in which to execute it


class Disturbance(Module):
    """Pure, as a policy is. By itself it does nothing. `noise` has `draws` uniform numbers from [0, 1) a row."""

    @property
    def draws(self) -> int:
        return 0

    @property
    def is_unbounded(self) -> bool:
        """Whether it changes observations without an error bound, as a fault does, whose size is its limit."""
        return False

    @staticmethod
    def mixed(variants: Sequence[Any]) -> "Disturbance | None":
        """One that gives episode i the variant i modulo their number, where that is cheaper than playing each."""
        return None

    def init(self, obs: Any, episodes: Any) -> State:
        """`episodes` are positions in the list of seeds."""
        return ()

    def sense(self, state: State, obs: Any, mask: Any, noise: Any) -> tuple[State, Any]:
        """The observations to show."""
        return state, obs

    def actuate(self, state: State, obs: Any, mask: Any, action: Any, noise: Any) -> tuple[State, Override | None]:
        """What to execute in place of the agent's `action`."""
        return state, None


class AttackState(NamedTuple):
    disturbance: State
    spent: Any  # forced actions


@final
class Attack(Module):
    """A disturbance within limits. Scoring, search and an adversary's training all act through this."""

    disturbance: Disturbance = eqx.field(default_factory=Disturbance)
    bound: ErrorBound | None = None  # without one, an attacker cannot change what the agent sees
    budget: int | None = eqx.field(static=True, default=None)  # of forced actions an episode
    seed: int = eqx.field(static=True, default=0)  # of the disturbance's noise

    @property
    def changes_observations(self) -> bool:
        return self.bound is not None or self.disturbance.is_unbounded

    def init(self, obs: Any, episodes: Any) -> AttackState:
        return AttackState(self.disturbance.init(obs, episodes), host.namespace(obs).zeros(len(obs), np.int32))

    def sense(self, state: AttackState, obs: Any, mask: Any, noise: Any) -> tuple[AttackState, Any]:
        if not self.changes_observations:
            return state, obs
        inner, wanted = self.disturbance.sense(state.disturbance, obs, mask, noise)
        return AttackState(inner, state.spent), wanted if self.bound is None else self.bound.enforce(obs, wanted)

    def actuate(self, state: AttackState, obs: Any, mask: Any, action: Any, noise: Any) -> tuple[AttackState, Any]:
        """The actions to execute. A forced one is paid for even where it is the agent's own, and is never illegal."""
        if self.budget is not None and isinstance(obs, np.ndarray) and state.spent.min() >= self.budget:
            return state, action
        inner, override = self.disturbance.actuate(state.disturbance, obs, mask, action, noise)
        if override is None:
            return AttackState(inner, state.spent), action
        forced = override.wanted if self.budget is None else override.wanted & (state.spent < self.budget)
        if mask is not None:
            forced = forced & is_legal(override.action, mask)
        return AttackState(inner, state.spent + forced), host.where_rows(forced, override.action, action)
