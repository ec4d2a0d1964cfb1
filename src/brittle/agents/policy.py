"""How an agent decides. A policy is pure, and takes NumPy arrays from Python or JAX's within compiled code."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import field
from typing import Any, Literal, NamedTuple, TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.envs.actions import Actions, BoxActions
from brittle.networks import Network
from brittle.networks.distributions import Categorical, Gaussian, masked
from brittle.pytrees import Module

Memory = Any  # arrays with a row for each episode; () for a feed-forward policy
# For discrete actions, `values` or `logits`. For Box actions, the `actions` themselves; or the means and then the log
# deviations of a `gaussian`; or of one that is `squashed` by tanh and scaled to the bounds.
Outputs = Literal["values", "logits", "actions", "gaussian", "squashed"]
T = TypeVar("T")
_SQUASHED_LOG_DEVIATIONS = (-20, 2)  # as in Stable-Baselines3


class Decision(NamedTuple):
    mode: Any  # the preferred action
    action: Any  # as deployed, which may be a sample


class Policy(Module):
    def init(self, obs: Any) -> Memory:
        """For episodes that begin with these observations."""
        return ()

    @abstractmethod
    def __call__(self, memory: Memory, obs: Any, mask: Any, noise: Any) -> tuple[Memory, Decision]:
        """`noise` has the actions' shape, and is uniform on [0, 1). A memory serves one call, unless it is forked."""

    def fork(self, memory: Memory, rows: np.ndarray) -> Memory:
        """Copies of these rows, each of which can go its own way."""
        return host.rows_of(memory, rows)

    @property
    def uses_noise(self) -> bool:
        return False

    @property
    def has_memory(self) -> bool:
        return False


@final
class NetworkPolicy(Policy):
    network: Network
    actions: Actions = eqx.field(static=True)
    outputs: Outputs = eqx.field(static=True, default="logits")
    sampled: bool = eqx.field(static=True, default=False)
    takes_mask: bool = eqx.field(static=True, default=False)

    def init(self, obs: Any) -> Memory:
        return self.network.init(obs)

    def _squashed(self, value: Array) -> Array:
        assert isinstance(self.actions, BoxActions)
        return self.actions.from_unit(jnp.tanh(value)) if self.outputs == "squashed" else value

    def _preferences(self, outputs: Array, mask: Array | None) -> Array:
        if isinstance(self.actions, BoxActions):
            return self._squashed(outputs[:, : self.actions.size])
        return masked(outputs, mask if self.takes_mask else None)

    @host.compiled
    def preferences(self, obs: Array, memory: Memory, mask: Array | None) -> tuple[Memory, Array]:
        """What a white-box attack reads: a score for each action, or the Box action before it is clipped."""
        memory, outputs = self.network.step(memory, obs, mask)
        return memory, self._preferences(outputs, mask)

    def _mode(self, preferences: Any) -> Any:
        return self.actions.clip(preferences) if isinstance(self.actions, BoxActions) else preferences.argmax(-1)

    @host.compiled
    def _draw(self, obs: Array, memory: Memory, mask: Array | None, noise: Array) -> tuple[Memory, Decision]:
        memory, outputs = self.network.step(memory, obs, mask)
        preferences = self._preferences(outputs, mask)
        if not isinstance(self.actions, BoxActions):
            return memory, Decision(self._mode(preferences), Categorical.from_logits(preferences).sample(noise))
        gaussian = Gaussian.from_outputs(outputs)
        if self.outputs == "squashed":
            gaussian = Gaussian(gaussian.mean, jnp.clip(gaussian.log_deviation, *_SQUASHED_LOG_DEVIATIONS))
        return memory, Decision(self._mode(preferences), self._mode(self._squashed(gaussian.sample(noise))))

    def __call__(self, memory: Memory, obs: Any, mask: Any, noise: Any) -> tuple[Memory, Decision]:
        if self.sampled:
            return self._draw(obs, memory, mask, noise)
        memory, preferences = self.preferences(obs, memory, mask)
        mode = self._mode(preferences)
        return memory, Decision(mode, mode)

    @property
    def uses_noise(self) -> bool:
        return self.sampled

    @property
    def has_memory(self) -> bool:
        return bool(self.network.memory_shape)


@host.compiled
def scores_of(network: Network, obs: Array) -> Array:
    return network(obs)


@final
class RandomPolicy(Policy):
    actions: Actions = eqx.field(static=True)

    def __call__(self, memory: Memory, obs: Any, mask: Any, noise: Any) -> tuple[Memory, Decision]:
        action = self.actions.uniform(noise, mask)
        return memory, Decision(action, action)

    @property
    def uses_noise(self) -> bool:
        return True


@final
class ConstantPolicy(Policy):
    """Where its action is illegal, it takes the nearest that is legal."""

    action: Any

    def __call__(self, memory: Memory, obs: Any, mask: Any, noise: Any) -> tuple[Memory, Decision]:
        if mask is None:
            action = host.namespace(obs).repeat(np.asarray(self.action)[None], len(obs), axis=0)
        else:
            action = masked(-np.abs(np.arange(mask.shape[1]) - self.action)[None], mask).argmax(-1)
        return memory, Decision(action, action)


class Tally:
    count = 0


@final
class BlackBox(Policy):
    """All that a black-box method gets of an agent: it acts, and counts its queries."""

    _policy: Policy
    queries: Tally = field(default_factory=Tally)

    def init(self, obs: Any) -> Memory:
        return self._policy.init(obs)

    def __call__(self, memory: Memory, obs: Any, mask: Any, noise: Any) -> tuple[Memory, Decision]:
        self.queries.count += len(obs)
        return self._policy(memory, obs, mask, noise)

    def fork(self, memory: Memory, rows: np.ndarray) -> Memory:
        return self._policy.fork(memory, rows)

    @property
    def uses_noise(self) -> bool:
        return self._policy.uses_noise

    @property
    def has_memory(self) -> bool:
        return self._policy.has_memory

    def uncounted(self) -> Policy:
        """For a compiled loop, whose caller adds the queries to the count."""
        return self._policy


def decisions_along(policy: Policy, obs: np.ndarray, mask: np.ndarray | None, noise: np.ndarray) -> Decision:
    """On the steps of one episode, in order."""
    if not policy.has_memory:
        return policy((), obs, mask, noise)[1]
    memory = policy.init(obs[:1])
    decisions = []
    for step in range(len(obs)):
        memory, decision = policy(memory, *host.rows_of((obs, mask, noise), slice(step, step + 1)))
        decisions.append(decision)
    return Decision(*map(np.concatenate, zip(*decisions, strict=True)))


class Memories:
    """Those of several episodes, whose steps come in order. A batch holds at most one step of any that has a memory."""

    def __init__(self, init: Callable[[np.ndarray], Memory], count: int) -> None:
        self._init = init
        self._count = count
        self._memory: Memory = None

    def advance(self, step: Callable[..., tuple[Memory, T]], episodes: np.ndarray, obs: np.ndarray, *more: Any) -> T:
        """Calls `step(memory, obs, *more)`, and keeps the memory that it gives."""
        if self._memory is None:
            self._memory = self._init(np.broadcast_to(obs[:1], (self._count, *obs.shape[1:])))
        memory, result = step(host.rows_of(self._memory, episodes), obs, *more)
        for stored, new in zip(jax.tree.leaves(self._memory), jax.tree.leaves(memory), strict=True):
            stored[episodes] = new
        return result
