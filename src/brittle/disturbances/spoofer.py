"""From a goal for the agent's next action to an observation that draws it.

For discrete actions a goal is an action. For Box actions it is a direction, in units that run from -1 to 1.
"""

from abc import abstractmethod
from typing import Any

import numpy as np

from brittle import host
from brittle.agents.policy import Memory, Policy
from brittle.disturbances.bounds import ErrorBound
from brittle.envs.actions import Actions, BoxActions
from brittle.pytrees import Module

AWAY = -1  # any action but the agent's own


def away(actions: Actions) -> np.ndarray:
    """The goal of getting as far as possible from the agent's own action, with a leading axis of 1."""
    return np.zeros((1, actions.size), np.float32) if isinstance(actions, BoxActions) else np.array([AWAY], np.int32)


def goal_for(action: Any, actions: Actions) -> Any:
    """A Box action stands for its direction from the centre."""
    return (actions.to_unit(action) if isinstance(actions, BoxActions) else action).astype(actions.dtype)


def fixed_goals(actions: Actions) -> np.ndarray:
    """Every discrete action, or the directions of a Box's corners."""
    return goal_for(actions.corners if isinstance(actions, BoxActions) else np.arange(actions.size), actions)


class Spoofer(Module):
    """It keeps a memory of its own for `policy`, from what it has shown."""

    policy: Policy  # the agent or a copy, as far as the attacker has it
    bound: ErrorBound

    @property
    @abstractmethod
    def actions(self) -> Actions: ...

    @abstractmethod
    def change(self, obs: Any, memory: Memory, mask: Any, goals: Any) -> Any:
        """It leaves the memory as it is."""

    def shown(self, obs: Any, memory: Memory, mask: Any, goals: Any) -> Any:
        exact = obs.astype(np.float64) if isinstance(obs, np.ndarray) else obs  # or a large value would lose its change
        return exact + self.change(obs, memory, mask, goals)

    def shown_where(self, active: np.ndarray, obs: np.ndarray, memory: Memory, mask: Any, goals: Any) -> np.ndarray:
        """The other rows stay true, and cost nothing."""
        shown = obs.astype(np.float64)
        if active.any():
            shown[active] = self.shown(*host.rows_of((obs, memory, mask, goals), active))
        return shown

    def remember(self, memory: Memory, obs: Any, shown: Any, mask: Any) -> Memory:
        if not self.policy.has_memory:
            return memory
        noise = host.namespace(obs).full((len(obs), *self.actions.shape), 0.5, np.float32)
        return self.policy(memory, self.bound.enforce(obs, shown), mask, noise)[0]
