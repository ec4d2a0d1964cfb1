"""Any Python function as a black-box agent."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from brittle import host, usercode, watchdog
from brittle.agents.base import Agent
from brittle.agents.policy import Decision, Memory, Policy
from brittle.agents.statistics import Statistics
from brittle.envs.batch import in_full_precision
from brittle.errors import InputError, as_input_error

_AGENT = int(watchdog.Activity.AGENT)


@final
class _HostPolicy(Policy):
    ticket: np.ndarray

    def __call__(self, memory: Memory, obs: Any, noise: Any) -> tuple[Memory, Decision]:
        if isinstance(obs, np.ndarray):
            action = host.holder_of(self.ticket).greedy(obs)
        else:
            (action,) = host.call(self.ticket, "answer", (jax.ShapeDtypeStruct((len(obs),), jnp.int32),), obs)
        return memory, Decision(action, action)


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionAgent(Agent):
    function: Callable[[Any], Any] | usercode.Reference
    statistics: Statistics | None = None
    batch_axis: bool = True  # its argument has one
    batched: bool = True  # and may hold several observations
    takes_flat: bool = False  # else a Dict or Tuple observation arrives as the environment gives it
    narrowed: bool = False  # it takes only the precision that the space declares, or flat rows of float32
    draws_by_itself: bool = False
    behaviour: str = ""  # a hash of its answers, by which a resumed run knows a function

    def _new_policy(self) -> Policy:
        return _HostPolicy(host.ticket(self))

    @property
    def is_random(self) -> bool:
        return self.draws_by_itself

    @property
    def is_repeatable(self) -> bool:
        return not self.draws_by_itself

    def answer(self, obs: np.ndarray) -> tuple[np.ndarray]:
        """For compiled training, which often asks about one step's successors and then the next step's states."""
        obs = in_full_precision(obs)
        if self.draws_by_itself:
            return (self.greedy(obs),)
        if (key := obs.tobytes()) not in self._latest:
            self._latest.clear()
            self._latest[key] = self.greedy(obs)
        return (self._latest[key],)

    @functools.cached_property
    def _latest(self) -> dict[bytes, np.ndarray]:
        return {}

    def greedy(self, obs: np.ndarray) -> np.ndarray:
        answers = self.answers(obs)
        name = self.origin.name
        if answers.shape[1] > 1:
            if np.isnan(answers).any():
                raise InputError(f"The agent {name} gave a score that is NaN.")
            return answers.argmax(1)
        first = self.action_start
        last = first + self.n_actions - 1
        chosen = answers.ravel()
        if wrong := set(chosen.tolist()) - self._allowed:
            raise InputError(f"The agent {name} chose {min(wrong):g}, but the actions are {first} to {last}.")
        return chosen.astype(np.int32) - first

    @functools.cached_property
    def _allowed(self) -> set[int]:
        return set(range(self.action_start, self.action_start + self.n_actions))

    def answers(self, obs: np.ndarray) -> np.ndarray:
        """A row for each observation: its action, or a score for each action."""
        function = usercode.resolve(self.function)
        heartbeat = watchdog.heartbeat
        answers = []
        count = len(obs)
        try:
            for argument in self._arguments(obs):
                heartbeat.enter(_AGENT)
                one = function(argument)
                answers.append(one if type(one) is int else np.array(_without_state(one)))
            answer = np.asarray(answers[0] if self.batched else _rows(answers))
        except (Exception, SystemExit):
            with as_input_error(f"The agent {self.origin.name} raised an error"):
                raise
        finally:
            heartbeat.leave()
        if answer.dtype.kind not in "biuf" or answer.shape not in ((count,), (count, 1), (count, self.n_actions)):
            raise InputError(
                f"The agent {self.origin.name} gave {answer.dtype} of shape {answer.shape} for {count} observations. "
                f"It must give one action, or {self.n_actions} scores, for each."
            )
        return answer.reshape(count, -1).astype(np.float64)

    def _arguments(self, obs: np.ndarray) -> list[Any]:
        spaces = self.spaces
        assert spaces is not None
        space = spaces.declared if self.narrowed else spaces.native
        if self.statistics is not None:
            rows = self.statistics.apply(obs)
        elif self.takes_flat:
            rows = obs.astype(np.float32 if self.narrowed else spaces.dtype)
        elif spaces.flattened:
            singles = [gym.spaces.unflatten(space, row) for row in obs.copy()]
            groups = [singles] if self.batched else [[single] for single in singles]
            stacked = (concatenate(space, group, create_empty_array(space, len(group))) for group in groups)
            return list(stacked) if self.batch_axis else singles
        else:
            rows = obs.astype(space.dtype)
        if self.batch_axis:
            return [rows] if self.batched else list(rows[:, None])
        return rows.tolist() if spaces.kind == "discrete" else list(rows)


def _rows(answers: list[Any]) -> list[Any]:
    """Plain numbers, the usual case, need no array each."""
    return answers if all(type(answer) is int for answer in answers) else list(map(np.ravel, answers))


def _without_state(answer: Any) -> Any:
    """`predict` methods give (actions, None)."""
    return answer[0] if isinstance(answer, tuple) and len(answer) == 2 and answer[1] is None else answer
