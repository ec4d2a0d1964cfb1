"""Any Python function, or class with a memory, as a black-box agent."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, final

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from brittle import callbacks, usercode, watchdog
from brittle.agents.base import Agent
from brittle.agents.instances import Instance
from brittle.agents.policy import Decision, Memory, Policy
from brittle.agents.statistics import Statistics
from brittle.envs.actions import Actions, BoxActions, DiscreteActions, is_legal
from brittle.envs.batch import in_full_precision
from brittle.errors import InputError, as_input_error
from brittle.networks.distributions import masked

MASK_PARAMETER = "action_mask"
_AGENT = int(watchdog.Activity.AGENT)


@final
class _HostPolicy(Policy):
    """A class's memory is its instances. Compiled code holds only whether each worker's has begun."""

    ticket: np.ndarray
    actions: Actions = eqx.field(static=True)
    remembers: bool = eqx.field(static=True)

    @property
    def has_memory(self) -> bool:
        return self.remembers

    def init(self, obs: Any) -> Memory:
        if not self.remembers:
            return ()
        return np.array([Instance() for _ in obs]) if isinstance(obs, np.ndarray) else jnp.zeros(len(obs), bool)

    def fork(self, memory: Memory, rows: np.ndarray) -> Memory:
        return np.array([instance.fork() for instance in memory[rows]]) if self.remembers else ()

    def __call__(self, memory: Memory, obs: Any, mask: Any, noise: Any) -> tuple[Memory, Decision]:
        if isinstance(obs, np.ndarray):
            action = callbacks.holder_of(self.ticket).greedy(obs, mask, memory)
            return memory, Decision(action, action)
        like = jax.ShapeDtypeStruct((len(obs), *self.actions.shape), self.actions.dtype)
        begun = memory if self.remembers else jnp.zeros(0, bool)
        (action,) = callbacks.call(self.ticket, "answer", (like,), obs, begun, *([] if mask is None else [mask]))
        return jnp.ones_like(begun) if self.remembers else (), Decision(action, action)


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionAgent(Agent):
    function: Callable[..., Any] | usercode.Reference
    statistics: Statistics | None = None
    remembers: bool = False  # `function` makes an instance for each episode, and that is what is called
    rescaled: bool = False  # it gives Box actions from -1 to 1
    batch_axis: bool = True  # its argument has one
    batched: bool = True  # and may hold several observations
    takes_flat: bool = False  # else a Dict or Tuple observation arrives as the environment gives it
    narrowed: bool = False  # it takes only the precision that the space declares, or flat rows of float32
    draws_by_itself: bool = False
    behaviour: str = ""  # a hash of its answers, by which a resumed run knows a function

    def _new_policy(self) -> Policy:
        return _HostPolicy(callbacks.ticket(self), self.actions, self.remembers)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_of_workers"}

    @property
    def is_random(self) -> bool:
        return self.draws_by_itself

    @property
    def is_repeatable(self) -> bool:
        return not self.draws_by_itself

    def answer(self, obs: np.ndarray, begun: np.ndarray, mask: np.ndarray | None = None) -> tuple[np.ndarray]:
        """For compiled training."""
        for worker in np.flatnonzero(~begun).tolist():
            self._of_workers.pop(worker, None)
        instances = [self._of_workers.setdefault(worker, Instance()) for worker in range(len(begun))]
        return (self.greedy(in_full_precision(obs), mask, instances),)

    @functools.cached_property
    def _of_workers(self) -> dict[int, Instance]:
        return {}

    def greedy(self, obs: np.ndarray, mask: np.ndarray | None = None, instances: Sequence[Instance] = ()) -> np.ndarray:
        answers = self.answers(obs, mask, instances)
        if isinstance(self.actions, BoxActions):
            return self._continuous(answers, self.actions)
        assert isinstance(self.actions, DiscreteActions)
        return self._discrete(answers, self.actions, mask if self.takes_mask else None)

    def _continuous(self, answers: np.ndarray, actions: BoxActions) -> np.ndarray:
        if np.isnan(answers).any():
            raise InputError(f"The agent {self.origin.name} gave an action that is NaN.")
        return actions.clip(actions.from_unit(answers) if self.rescaled else answers).astype(actions.env_dtype)

    def _discrete(self, answers: np.ndarray, actions: DiscreteActions, mask: np.ndarray | None) -> np.ndarray:
        name = self.origin.name
        if answers.shape[1] > 1:
            if np.isnan(answers).any():
                raise InputError(f"The agent {name} gave a score that is NaN.")
            return masked(answers, mask).argmax(1)
        first = actions.start
        last = first + actions.count - 1
        if wrong := set(answers.ravel().tolist()) - self._allowed:
            raise InputError(f"The agent {name} chose {min(wrong):g}, but the actions are {first} to {last}.")
        chosen = answers.ravel().astype(np.int32) - first
        if mask is not None and not (legal := is_legal(chosen, mask)).all():
            raise InputError(f"The agent {name} chose {chosen[legal.argmin()] + first}, which its mask forbids.")
        return chosen

    @functools.cached_property
    def _allowed(self) -> set[int]:
        return set(self.actions.to_env(self.actions.constants()))

    def answers(
        self, obs: np.ndarray, mask: np.ndarray | None = None, instances: Sequence[Instance] = ()
    ) -> np.ndarray:
        """A row for each observation: its action, or a score for each action."""
        function = usercode.resolve(self.function)
        heartbeat = watchdog.heartbeat
        masks = self._masks(mask) if self.takes_mask else None
        answers = []
        try:
            for row, argument in enumerate(self._arguments(obs)):
                heartbeat.enter(_AGENT)
                called = instances[row].made_by(function) if self.remembers else function
                one = called(argument) if masks is None else called(argument, **{MASK_PARAMETER: masks[row]})
                answers.append(one if type(one) is int else np.array(_without_state(one)))
            answer = np.asarray(answers[0] if self.batched else _rows(answers))
        except (Exception, SystemExit):
            with as_input_error(f"The agent {self.origin.name} raised an error"):
                raise
        finally:
            heartbeat.leave()
        self._check_shape(answer, len(obs))
        return answer.reshape(len(obs), -1).astype(np.float64)

    def _check_shape(self, answer: np.ndarray, count: int) -> None:
        size = self.actions.size
        if isinstance(self.actions, BoxActions):
            fits = answer.shape[:1] == (count,) and answer.size == count * size
            wanted = f"an action for each, and the environment takes {self.actions}"
        else:
            fits = answer.shape in ((count,), (count, 1), (count, size))
            wanted = f"one action, or {size} scores, for each"
        if answer.dtype.kind not in "biuf" or not fits:
            raise InputError(
                f"The agent {self.origin.name} gave {answer.dtype} of shape {answer.shape} for {count} observations. "
                f"It must give {wanted}."
            )

    def _each_call(self, rows: np.ndarray) -> list[Any]:
        return [rows] if self.batched else list(rows[:, None] if self.batch_axis else rows)

    def _masks(self, mask: np.ndarray | None) -> list[Any]:
        assert mask is not None and self.spaces is not None and self.spaces.masks is not None
        return self._each_call(mask.astype(self.spaces.masks.dtype))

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
        return rows.tolist() if spaces.kind == "discrete" and not self.batch_axis else self._each_call(rows)


def _rows(answers: list[Any]) -> list[Any]:
    """Plain numbers, the usual case, need no array each."""
    return answers if all(type(answer) is int for answer in answers) else list(map(np.ravel, answers))


def _without_state(answer: Any) -> Any:
    """`predict` methods give (actions, None)."""
    return answer[0] if isinstance(answer, tuple) and len(answer) == 2 and answer[1] is None else answer
