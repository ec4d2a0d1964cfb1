"""Constrained Randomization of Policy (Behzadan and Hsu, Algorithm 3, with its test turned the right way)."""

from dataclasses import dataclass
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.agents.base import Agent, NetworkAgent
from brittle.agents.policy import Decision, Memory, Policy
from brittle.networks import Network
from brittle.networks.distributions import weighted_choice

_DRAWS = 2**14
_MULTIPLIER = 6229  # near _DRAWS over the golden ratio squared, so that successive steps spread evenly


def value_gaps(q: Any, own: Any) -> Any:
    """How far each action's value lies from that of the agent's own.

    The distance is absolute because estimated values may rank another action first, and a small Ω must still
    change little. For a greedy agent's own Q-values it is the paper's Q(s, a) - Q(s, a').
    """
    return abs(q[np.arange(len(q)), own][:, None] - q)


def own_values(agent: Agent) -> Network | None:
    """The agent's Q-values, where it has them."""
    return agent.white_box.network if agent.white_box and agent.white_box.outputs == "values" else None


@final
class Randomiser(Policy):
    base: Policy
    values: Network
    omega: np.ndarray

    def init(self, obs: Any) -> Memory:
        return (self.base.init(obs), self.values.init(obs)) if self.has_memory else ()

    def fork(self, memory: Memory, rows: np.ndarray) -> Memory:
        return (self.base.fork(memory[0], rows), host.rows_of(memory[1], rows)) if self.has_memory else ()

    def __call__(self, memory: Memory, obs: Any, mask: Any, noise: Any) -> tuple[Memory, Decision]:
        of_base, of_values = memory or ((), ())
        of_base, own = self.base(of_base, obs, mask, noise)
        of_values, action = self._among_admitted(obs, of_values, mask, own.action.astype(np.int32), noise)
        return (of_base, of_values) if self.has_memory else (), Decision(own.mode, action)

    @property
    def uses_noise(self) -> bool:
        return True

    @property
    def has_memory(self) -> bool:
        return self.base.has_memory or bool(self.values.memory_shape)

    @host.compiled
    def _among_admitted(
        self, obs: Array, memory: Memory, mask: Array | None, own: Array, noise: Array
    ) -> tuple[Memory, Array]:
        memory, q = self.values.step(memory, obs)
        near = (value_gaps(q, own) <= self.omega) & (self.omega > 0)
        admitted = (near if mask is None else near & mask) | jax.nn.one_hot(own, q.shape[-1], dtype=bool)
        return memory, weighted_choice(admitted.astype(jnp.float32), self._own_draw(noise))

    @property
    def depth(self) -> int:
        return self.base.depth + 1 if isinstance(self.base, Randomiser) else 0

    def _own_draw(self, noise: Array) -> Array:
        """The digits of `noise` that the agent hardly uses, taken one congruential step further by each wrapper."""
        digits = (noise * 2**24).astype(jnp.uint32) * jnp.uint32(pow(_MULTIPLIER, self.depth, _DRAWS))
        return (digits % _DRAWS).astype(jnp.float32) / _DRAWS


@dataclass(frozen=True, eq=False, kw_only=True)
class CropAgent(Agent):
    """Chooses uniformly among the actions whose value is within Ω of the base agent's choice."""

    base: Agent
    values: Network
    omega: float

    def _new_policy(self) -> Policy:
        return Randomiser(self.base.policy, self.values, np.asarray(self.omega, np.float32))

    @property
    def is_random(self) -> bool:
        return self.omega > 0 or self.base.is_random

    @property
    def is_repeatable(self) -> bool:
        return self.base.is_repeatable

    @property
    def white_box(self) -> NetworkAgent | None:
        return self.base.white_box

    def _deployed(self, decision: Decision) -> np.ndarray:
        """A defence that acted greedily would hide nothing."""
        return decision.action


def defend(agent: Agent, values: Network, omega: float) -> CropAgent:
    return CropAgent(
        base=agent,
        values=values,
        omega=omega,
        obs_shape=agent.obs_shape,
        actions=agent.actions,
        takes_mask=agent.takes_mask,
        origin=agent.origin,
        spaces=agent.spaces,
    )
