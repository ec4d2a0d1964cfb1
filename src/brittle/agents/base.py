"""The agent interface. An agent is a black box unless it offers a network."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from brittle.agents.origin import Origin
from brittle.agents.policy import Decision, Memory, NetworkPolicy, Outputs, Policy
from brittle.envs.actions import Actions
from brittle.envs.spaces import Spaces, channels_last_shape
from brittle.errors import InputError
from brittle.networks import Network


@dataclass(frozen=True, eq=False, kw_only=True)
class Agent(ABC):
    """What `load_agent`, `train` and `crop` give, and every command takes."""

    obs_shape: tuple[int, ...]
    actions: Actions
    takes_mask: bool = False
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
        """Whether what it was shown and `noise` settle its action."""
        return True

    @property
    def white_box(self) -> "NetworkAgent | None":
        """The network that decides, for attacks that have the weights. A wrapper passes its agent's on."""
        return None

    def _deployed(self, decision: Decision) -> np.ndarray:
        return decision.mode

    def _step(
        self, memory: Memory, obs: np.ndarray, action_mask: Any, rng: np.random.Generator | None
    ) -> tuple[Memory, np.ndarray]:
        mask = None
        if self.takes_mask or action_mask is not None:
            mask = np.ones((len(obs), self.actions.size), bool) if action_mask is None else np.array(action_mask, bool)
            if mask.shape != (len(obs), self.actions.size) or not mask.any(1).all():
                raise InputError(f"Each mask needs {self.actions.size} entries, of which one at least is true.")
        noise = np.random.default_rng(rng).random((len(obs), *self.actions.shape), np.float32)
        memory, decision = self.policy(memory, obs, mask, noise)
        return memory, np.asarray(self.actions.to_env(self._deployed(decision)))

    def act(self, observations: Any, rng: np.random.Generator | None = None, *, action_mask: Any = None) -> np.ndarray:
        """A batch of raw observations -> a batch of greedy actions. With memory, each is an episode's first."""
        batch = self._batch(observations)
        return self._step(self.policy.init(batch), batch, action_mask, rng)[1]

    def new_episode(self, rng: np.random.Generator | None = None) -> Callable[..., Any]:
        """A function to call once a step, with one observation and any `action_mask`. It keeps the agent's memory."""
        memory = None

        def act(observation: Any, action_mask: Any = None) -> Any:
            nonlocal memory
            batch = self._batch([observation])
            mask = None if action_mask is None else [action_mask]
            memory, actions = self._step(self.policy.init(batch) if memory is None else memory, batch, mask, rng)
            return actions[0]

        return act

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
    outputs: Outputs
    sampled: bool = False

    def _new_policy(self) -> Policy:
        return NetworkPolicy(self.network, self.actions, self.outputs, self.sampled, self.takes_mask)

    @property
    def model(self) -> NetworkPolicy:
        """Its policy, as attacks that have the weights use it."""
        assert isinstance(self.policy, NetworkPolicy)
        return self.policy

    @property
    def is_random(self) -> bool:
        return self.sampled

    @property
    def white_box(self) -> "NetworkAgent":
        return self

    def scores(self, obs: np.ndarray) -> np.ndarray:
        """Its preferences at each observation as an episode's first, with every action legal."""
        mask = np.ones((len(obs), self.actions.size), bool) if self.takes_mask else None
        return self.model.preferences(obs, self.model.init(obs), mask)[1]
