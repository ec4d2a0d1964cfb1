"""The agent interface. An agent is a black box unless it offers a network."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from brittle.agents.origin import Origin
from brittle.agents.policy import Decision, NetworkPolicy, Policy, scores_of
from brittle.envs.spaces import Spaces, channels_last_shape
from brittle.errors import InputError
from brittle.networks import Network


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

    def decide(self, obs: np.ndarray, noise: np.ndarray | None = None) -> Decision:
        """On each observation as an episode's first."""
        draws = np.zeros(len(obs), np.float32) if noise is None else noise
        return self.policy(self.policy.init(len(obs)), obs, draws)[1]

    def greedy(self, obs: np.ndarray) -> np.ndarray:
        return self.decide(obs).mode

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
        return scores_of(self.network, obs)
