"""The batched environment that learners train on: a compiled twin, or Gymnasium behind a host call."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.envs.registration import EnvSpec
from jax import Array

from brittle import callbacks, host
from brittle.envs import atari
from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.envs.twins import Twin
from brittle.pytrees import Module
from brittle.seeds import HELD_OUT


class Step(NamedTuple):
    action: Array  # as reported to the learner
    reward: Array  # as learned from
    next_obs: Array  # the true successor, even where the episode ended
    terminated: Array
    truncated: Array
    obs: Array  # where play goes on: a fresh start where the episode ended
    score: Array  # the environment's own reward, for learning curves
    game_over: Array
    next_mask: Array | None = None  # the legal actions at `next_obs`


class Workers(Module):
    """Randomness is drawn ahead, for many steps at once: a key split inside a CPU loop costs more than a step."""

    @property
    @abstractmethod
    def count(self) -> int: ...

    @property
    @abstractmethod
    def restorable(self) -> bool:
        """Whether the state is all there is, so that a checkpoint can go on in mid-episode."""

    @abstractmethod
    def draw(self, key: Array, shape: tuple[int, int]) -> Any:
        """The randomness of `shape` = (updates, steps an update) steps."""

    @abstractmethod
    def reset(self, key: Array) -> tuple[Any, Array]: ...

    def restart(self, state: Any, key: Array) -> tuple[Any, Array]:
        """Begin new episodes after a checkpoint that could not restore them."""
        return self.reset(key)

    def mask(self, state: Any) -> Array | None:
        """The actions that are legal now; None where all always are."""
        return None

    def gauges(self, state: Any) -> dict[str, Array]:
        """Values to record over time."""
        return {}


class Env(Workers):
    @abstractmethod
    def step(self, state: Any, action: Array, draw: Any) -> tuple[Any, Step]: ...


class BaseEnv(Env):
    """An environment without wrappers, whose episodes each start from one worker's draw."""

    @abstractmethod
    def start(self, draw: Array) -> tuple[Any, Array]: ...

    def reset(self, key: Array) -> tuple[Any, Array]:
        return self.start(self.draw(key, (1, 1))[0, 0])


def wrapper_key(key: Array) -> Array:
    """For a wrapper's own draws, so that the environment inside draws as it would unwrapped."""
    return jax.random.fold_in(key, 2**30)


class Wrapper(Env):
    inner: Env

    @property
    def count(self) -> int:
        return self.inner.count

    @property
    def restorable(self) -> bool:
        return self.inner.restorable


class TwinEnv(BaseEnv):
    twin: Twin = eqx.field(static=True)
    size: int = eqx.field(static=True)

    @property
    def count(self) -> int:
        return self.size

    @property
    def restorable(self) -> bool:
        return True

    def draw(self, key: Array, shape: tuple[int, int]) -> Array:
        low, high = (jnp.asarray(bound)[None, None, None] for bound in (self.twin.start_low, self.twin.start_high))
        return low + (high - low) * jax.random.uniform(key, (*shape, self.size, low.size))

    def start(self, draw: Array) -> tuple[Any, Array]:
        return (draw, jnp.zeros(self.size, jnp.int32)), self.twin.observe(jnp, draw)

    def step(self, state: Any, action: Array, draw: Array) -> tuple[Any, Step]:
        physics, age = state
        physics, reward, terminated = self.twin.step(jnp, physics, action)
        truncated = age + 1 >= self.twin.time_limit
        over = terminated | truncated
        onward = jnp.where(over[:, None], draw, physics)
        successor = self.twin.observe(jnp, physics)
        obs = self.twin.observe(jnp, onward)
        step = Step(action, reward, successor, terminated, truncated, obs, reward, over)
        return (onward, jnp.where(over, 0, age + 1)), step


class HostEnv(BaseEnv):
    """Its state is the mask, if there is one."""

    ticket: np.ndarray
    size: int = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)
    dtype: str = eqx.field(static=True)
    masked_actions: int = eqx.field(static=True, default=0)  # their number

    @property
    def count(self) -> int:
        return self.size

    @property
    def restorable(self) -> bool:
        return False

    def draw(self, key: Array, shape: tuple[int, int]) -> Array:
        return HELD_OUT + jax.random.randint(key, (*shape, self.size), 0, HELD_OUT)

    @property
    def _masks(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        return (jax.ShapeDtypeStruct((self.size, self.masked_actions), jnp.bool_),) if self.masked_actions else ()

    def mask(self, state: Any) -> Array | None:
        return state[0] if state else None

    def start(self, draw: Array) -> tuple[Any, Array]:
        obs = jax.ShapeDtypeStruct((self.size, *self.shape), self.dtype)
        first, *state = callbacks.call(self.ticket, "reset", (obs, *self._masks), draw)
        return tuple(state), first

    def step(self, state: Any, action: Array, draw: Array) -> tuple[Any, Step]:
        obs = jax.ShapeDtypeStruct((self.size, *self.shape), self.dtype)
        real, flag = (jax.ShapeDtypeStruct((self.size,), dtype) for dtype in (jnp.float32, jnp.bool_))
        shapes = (real, obs, flag, flag, obs, real, flag, *self._masks)
        results = callbacks.call(self.ticket, "step", (*shapes, *self._masks), action, draw)
        return tuple(results[len(shapes) :]), Step(action, *results[: len(shapes)])


class _GymnasiumGroup:
    def __init__(self, source: EnvSource, count: int) -> None:
        self._envs = [GuardedEnv(source) for _ in range(count)]
        self._actions = source.spaces.actions
        self._clips = source.atari is not None
        self._is_masked = source.is_masked

    def _masks(self) -> tuple[np.ndarray, ...]:
        return (np.array([env.mask for env in self._envs]),) if self._is_masked else ()

    def reset(self, seeds: np.ndarray) -> tuple[np.ndarray, ...]:
        self.latest = np.stack([env.reset(seed) for env, seed in zip(self._envs, seeds.tolist(), strict=True)])
        return self.latest, *self._masks()

    def step(self, actions: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, ...]:
        successors = onward = np.empty_like(self.latest)
        steps = enumerate(zip(self._envs, self._actions.to_env(actions), strict=True))
        score, terminated, truncated, _ = np.array([env.step_into(successors, row, one) for row, (env, one) in steps]).T
        GuardedEnv.check_finite(self._envs, successors)
        next_masks = self._masks()
        over = terminated + truncated
        if np.count_nonzero(over):
            onward = successors.copy()
            for row in np.flatnonzero(over):
                onward[row] = self._envs[row].reset(int(seeds[row]))
        self.latest = onward
        reward = np.sign(score) if self._clips else score
        return reward, successors, terminated, truncated, onward, score, over, *next_masks, *self._masks()

    def close(self) -> None:
        for env in self._envs:
            env.close()


_wide_groups: list[_GymnasiumGroup] = []  # the one in training, if compiled code rounds its observations


def in_full_precision(obs: np.ndarray) -> np.ndarray:
    """An observation for each worker, with the digits put back that it lost on its way through compiled code."""
    if not _wide_groups:
        return obs
    exact = _wide_groups[-1].latest
    return exact + (obs - exact.astype(np.float32)).astype(exact.dtype)


def _is_stock_game(source: EnvSource) -> bool:
    return bool(source.frame_size) and not (source.atari or source.wrappers or source.kwargs)


def _host_group(source: EnvSource, count: int) -> _GymnasiumGroup | atari.Emulators:
    if not _is_stock_game(source):
        return _GymnasiumGroup(source, count)
    assert isinstance(source.target, EnvSpec) and source.frame_size
    return atari.Emulators(
        source.target,
        count,
        size=source.frame_size,
        stack=source.frame_stack,
        step_cap=source.step_cap,
        serves=source.needs_serving,
    )


def outline(source: EnvSource, count: int) -> BaseEnv:
    """Enough to draw the environment's randomness. Only a twin can also step, since nothing is built."""
    if source.twin is not None:
        return TwinEnv(source.twin, count)
    spaces = source.spaces
    masked_actions = spaces.n_actions if source.is_masked else 0
    return HostEnv(np.asarray(-1, np.int32), count, spaces.shape, host.narrowed(spaces.low).dtype.name, masked_actions)


@contextmanager
def training_env(source: EnvSource, count: int) -> Iterator[BaseEnv]:
    env = outline(source, count)
    if not isinstance(env, HostEnv):
        yield env
        return
    with ExitStack() as stack:
        group = stack.enter_context(closing(_host_group(source, count)))
        if isinstance(group, _GymnasiumGroup) and source.spaces.dtype.itemsize > 4:
            _wide_groups.append(group)
            stack.callback(_wide_groups.pop)
        yield replace(env, ticket=callbacks.ticket(group))
