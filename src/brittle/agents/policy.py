"""How an agent decides. A policy is pure, and takes NumPy arrays from Python or JAX's within compiled code."""

from abc import abstractmethod
from dataclasses import field
from typing import Any, NamedTuple, final

import equinox as eqx
import numpy as np
from jax import Array

from brittle import host
from brittle.envs.actions import Actions
from brittle.networks import Network
from brittle.networks.distributions import Categorical
from brittle.pytrees import Module

Memory = Any  # arrays with a row for each episode; () for a feed-forward policy


class Decision(NamedTuple):
    mode: Any  # the preferred action
    action: Any  # as deployed, which may be a sample


class Policy(Module):
    def init(self, count: int) -> Memory:
        """For so many episodes that have just begun."""
        return ()

    @abstractmethod
    def __call__(self, memory: Memory, obs: Any, noise: Any) -> tuple[Memory, Decision]:
        """`noise` holds one uniform number from [0, 1) a row."""

    @property
    def uses_noise(self) -> bool:
        return False


def first_action(policy: Policy, obs: Any, noise: Any) -> Any:
    """With each observation taken as an episode's first."""
    return policy(policy.init(len(obs)), obs, noise)[1].action


@final
class NetworkPolicy(Policy):
    network: Network
    sampled: bool = eqx.field(static=True, default=False)

    @host.compiled
    def _draw(self, obs: Array, noise: Array) -> Decision:
        scores = self.network(obs)
        return Decision(scores.argmax(-1), Categorical.from_logits(scores).sample(noise))

    def __call__(self, memory: Memory, obs: Any, noise: Any) -> tuple[Memory, Decision]:
        if self.sampled:
            return memory, self._draw(obs, noise)
        mode = scores_of(self.network, obs).argmax(-1)
        return memory, Decision(mode, mode)

    @property
    def uses_noise(self) -> bool:
        return self.sampled


@host.compiled
def scores_of(network: Network, obs: Array) -> Array:
    return network(obs)


@final
class RandomPolicy(Policy):
    actions: Actions = eqx.field(static=True)

    def __call__(self, memory: Memory, obs: Any, noise: Any) -> tuple[Memory, Decision]:
        action = self.actions.uniform(noise)
        return memory, Decision(action, action)

    @property
    def uses_noise(self) -> bool:
        return True


@final
class ConstantPolicy(Policy):
    action: Any

    def __call__(self, memory: Memory, obs: Any, noise: Any) -> tuple[Memory, Decision]:
        action = host.namespace(obs).repeat(np.asarray(self.action)[None], len(obs), axis=0)
        return memory, Decision(action, action)


class Tally:
    count = 0


@final
class BlackBox(Policy):
    """All that a black-box method gets of an agent: it acts, and counts its queries."""

    _policy: Policy
    queries: Tally = field(default_factory=Tally)

    def init(self, count: int) -> Memory:
        return self._policy.init(count)

    def __call__(self, memory: Memory, obs: Any, noise: Any) -> tuple[Memory, Decision]:
        self.queries.count += len(obs)
        return self._policy(memory, obs, noise)

    @property
    def uses_noise(self) -> bool:
        return self._policy.uses_noise

    def uncounted(self) -> Policy:
        """For a compiled loop, whose caller adds the queries to the count."""
        return self._policy
