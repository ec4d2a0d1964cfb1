"""The agent interface. An agent is a black box unless it offers a network."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.agents.network import Network
from brittle.agents.origin import Origin
from brittle.envs.spaces import Spaces, channels_last_shape
from brittle.errors import InputError


class Policy(eqx.Module):
    """An agent's decision, in a form that compiled code can call."""

    @abstractmethod
    def choose(self, obs: Array, noise: Array) -> Array:
        """Action indices. `noise` holds one uniform number from [0, 1) a row, and is all the randomness there is."""


def sample(weights: Array, noise: Array) -> Array:
    """An index for each row, drawn in proportion to its weights."""
    cumulative = weights @ jnp.triu(jnp.ones((weights.shape[-1],) * 2))  # faster than cumsum on a CPU
    return jnp.sum(cumulative < (1 - noise[:, None]) * cumulative[:, -1:], axis=-1, dtype=jnp.int32)


class NetworkPolicy(Policy):
    network: Network
    sampled: bool = eqx.field(static=True, default=False)

    def choose(self, obs: Array, noise: Array) -> Array:
        scores = self.network(obs)
        return sample(jax.nn.softmax(scores), noise) if self.sampled else jnp.argmax(scores, axis=-1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Agent(ABC):
    obs_shape: tuple[int, ...]
    n_actions: int
    action_start: int = 0
    origin: Origin = field(default_factory=Origin)
    spaces: Spaces | None = None  # once it is fitted to an environment

    @abstractmethod
    def _new_policy(self) -> Policy: ...

    @functools.cached_property
    def policy(self) -> Policy:
        return self._new_policy()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "policy"}  # it may hold a host ticket

    @property
    @abstractmethod
    def is_random(self) -> bool: ...

    @property
    def is_repeatable(self) -> bool:
        """Whether an observation and `noise` settle its action."""
        return True

    @property
    def white_box(self) -> "NetworkAgent | None":
        """The network that decides, for attacks that have the weights. A wrapper passes its agent's on."""
        return None

    @abstractmethod
    def greedy(self, obs: np.ndarray) -> np.ndarray:
        """The index of the preferred action for each observation."""

    def choose(self, obs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Action indices, as the agent is deployed."""
        return host.batched(self.policy, "choose", obs, noise)

    def act(self, observations: Any) -> np.ndarray:
        """A batch of raw observations -> a batch of greedy actions."""
        return self.greedy(self._batch(observations)) + self.action_start

    def accepts(self, shape: tuple[int, ...]) -> bool:
        if len(shape) == len(self.obs_shape) == 3:
            return channels_last_shape(shape) == channels_last_shape(self.obs_shape)
        return shape == self.obs_shape

    def _batch(self, observations: Any) -> np.ndarray:
        if self.spaces is not None and self.spaces.flattened:
            observations = self.spaces.encode_batch(observations)
        batch = np.asarray(observations)
        if batch.ndim == 0 or not self.accepts(batch.shape[1:]):
            raise InputError(f"`act` takes a batch of observations of shape {self.obs_shape}, not {batch.shape}.")
        return batch


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkAgent(Agent):
    network: Network
    outputs: Literal["values", "logits"]
    sampled: bool = False

    def _new_policy(self) -> Policy:
        return NetworkPolicy(self.network, self.sampled)

    @property
    def is_random(self) -> bool:
        return self.sampled

    @property
    def white_box(self) -> "NetworkAgent":
        return self

    def scores(self, obs: np.ndarray) -> np.ndarray:
        return host.batched(self.network, "scores", obs)

    def greedy(self, obs: np.ndarray) -> np.ndarray:
        return self.scores(obs).argmax(-1)

    def choose(self, obs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return super().choose(obs, noise) if self.sampled else self.greedy(obs)


class BlackBox:
    """All that a black-box method gets of an agent: it acts, and counts its queries."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.is_random = agent.is_random
        self.queries = 0

    def choose(self, obs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        self.queries += len(obs)
        return self._agent.choose(obs, noise)

    def compiled(self, queries: int) -> Policy:
        """The agent for a compiled loop, whose number of queries is known beforehand."""
        self.queries += queries
        return self._agent.policy
