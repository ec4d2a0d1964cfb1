"""Any Python function as a black-box agent."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from jax import Array

from brittle import host, usercode
from brittle.agents.base import Agent, Policy
from brittle.agents.origin import Origin
from brittle.agents.statistics import Statistics
from brittle.envs.spaces import Spaces
from brittle.errors import InputError, blaming


class _HostPolicy(Policy):
    ticket: np.ndarray

    def choose(self, obs: Array, luck: Array) -> Array:
        return host.call(self.ticket, "answer", (jax.ShapeDtypeStruct((len(obs),), jnp.int32),), obs)[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionAgent(Agent):
    function: Callable[[Any], Any] | usercode.Reference
    statistics: Statistics | None = None
    takes_batches: bool = True
    takes_flat: bool = False  # else a Dict or Tuple observation arrives as the environment gives it
    draws_by_itself: bool = False
    behaviour: str = ""  # a hash of its answers, by which a resumed run knows a function

    def _new_policy(self) -> Policy:
        return _HostPolicy(host.ticket(self))

    @property
    def is_random(self) -> bool:
        return self.draws_by_itself

    def answer(self, obs: np.ndarray) -> tuple[np.ndarray]:
        return (self.greedy(obs),)

    def choose(self, obs: np.ndarray, luck: np.ndarray) -> np.ndarray:
        return self.greedy(obs)

    def greedy(self, obs: np.ndarray) -> np.ndarray:
        function = usercode.resolve(self.function)
        with blaming(f"The agent {self.origin.name} raised an error"):
            arguments = self._arguments(obs if self.statistics is None else self.statistics.apply(obs))
            answers = [_without_state(function(argument)) for argument in arguments]
            answer = np.asarray(answers[0]) if self.takes_batches else np.array([np.ravel(one) for one in answers])
        return self._indices(answer, len(obs))

    def _arguments(self, obs: np.ndarray) -> list[Any]:
        spaces = self.spaces
        assert spaces is not None
        if self.takes_flat or self.statistics is not None:
            return [obs.copy()] if self.takes_batches else list(obs.copy())
        if not self.takes_batches:
            return [spaces.decode(row) for row in obs]
        if not spaces.flattened:
            return [obs.astype(spaces.native.dtype)]
        return [concatenate(spaces.native, map(spaces.decode, obs), create_empty_array(spaces.native, len(obs)))]

    def _indices(self, answer: np.ndarray, count: int) -> np.ndarray:
        name, actions = self.origin.name, np.arange(self.n_actions) + self.action_start
        if answer.dtype.kind not in "biuf" or answer.shape not in ((count,), (count, 1), (count, self.n_actions)):
            raise InputError(
                f"The agent {name} gave {answer.dtype} of shape {answer.shape} for {count} observations. "
                f"It must give one action, or {self.n_actions} scores, for each."
            )
        if answer.size > count:
            if np.isnan(answer).any():
                raise InputError(f"The agent {name} gave a score that is NaN.")
            return answer.argmax(1)
        if not (valid := np.isin(answer, actions)).all():
            raise InputError(
                f"The agent {name} chose {answer[~valid][0]}, but the actions are {actions[0]} to {actions[-1]}."
            )
        return answer.ravel().astype(np.int32) - self.action_start


def _without_state(answer: Any) -> Any:
    """`predict` methods give (actions, None)."""
    return answer[0] if isinstance(answer, tuple) and len(answer) == 2 and answer[1] is None else answer


def agent_from_function(
    function: Any, name: str, spaces: Spaces, probes: np.ndarray, statistics: Statistics | None
) -> FunctionAgent:
    """Finds how the function wants to be called by trying it on `probes`."""
    if not callable(usercode.resolve(function)):
        raise InputError(f"{name} is no agent: give a file, a Stable-Baselines3 model or a function.")
    if statistics is not None:
        statistics.check(spaces.shape)
    agent = FunctionAgent(
        function=function,
        statistics=statistics,
        spaces=spaces,
        obs_shape=spaces.shape,
        n_actions=spaces.n_actions,
        action_start=spaces.action_start,
        origin=Origin(name),
    )
    flat = spaces.flattened
    ways = [(True, flat), (False, False), *([(True, False), (False, True)] if flat else [])]
    errors = []
    for takes_batches, takes_flat in ways:
        agent = replace(agent, takes_batches=takes_batches, takes_flat=takes_flat)
        try:
            # Three batch sizes, so that an answer about one observation cannot pass for a batch's by its length.
            first, *_ = (agent.greedy(batch) for batch in (probes, probes[:7], probes[:1]))
        except InputError as error:
            errors.append(str(error))
            continue
        draws = any(not np.array_equal(first, agent.greedy(probes)) for _ in range(3))
        behaviour = "" if draws else hashlib.sha256(first.astype(np.int64).tobytes()).hexdigest()
        return replace(agent, draws_by_itself=draws, behaviour=behaviour, origin=Origin(name, behaviour))
    raise InputError(f"{errors[1]} That was with one observation at a time. With a batch: {errors[0]}")
