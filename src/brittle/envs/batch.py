"""The batched environment that learners train on: a compiled twin, or Gymnasium behind a host call."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.envs.registration import EnvSpec
from jax import Array

from brittle import host
from brittle.envs import atari
from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.envs.twins import Twin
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


class Workers(eqx.Module):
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

    def gauges(self, state: Any) -> dict[str, Array]:
        """Values to record over time."""
        return {}


class Env(Workers):
    @abstractmethod
    def step(self, state: Any, action: Array, draw: Any) -> tuple[Any, Step]: ...


class Bare(Env):
    """An environment without wrappers, whose episodes each start from one worker's draw."""

    @abstractmethod
    def start(self, draw: Array) -> tuple[Any, Array]: ...

    def reset(self, key: Array) -> tuple[Any, Array]:
        return self.start(self.draw(key, (1, 1))[0, 0])


class Wrapper(Env):
    inner: Env

    @property
    def count(self) -> int:
        return self.inner.count

    @property
    def restorable(self) -> bool:
        return self.inner.restorable


class TwinEnv(Bare):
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
        successor, obs = self.twin.observe(jnp, physics), self.twin.observe(jnp, onward)
        step = Step(action, reward, successor, terminated, truncated, obs, reward, over)
        return (onward, jnp.where(over, 0, age + 1)), step


class HostEnv(Bare):
    ticket: np.ndarray
    size: int = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)
    dtype: str = eqx.field(static=True)

    @property
    def count(self) -> int:
        return self.size

    @property
    def restorable(self) -> bool:
        return False

    def draw(self, key: Array, shape: tuple[int, int]) -> Array:
        return HELD_OUT + jax.random.randint(key, (*shape, self.size), 0, HELD_OUT)

    def start(self, draw: Array) -> tuple[Any, Array]:
        obs = jax.ShapeDtypeStruct((self.size, *self.shape), self.dtype)
        return (), host.call(self.ticket, "reset", (obs,), draw)[0]

    def step(self, state: Any, action: Array, draw: Array) -> tuple[Any, Step]:
        obs = jax.ShapeDtypeStruct((self.size, *self.shape), self.dtype)
        real, flag = (jax.ShapeDtypeStruct((self.size,), dtype) for dtype in (jnp.float32, jnp.bool_))
        return state, Step(
            action, *host.call(self.ticket, "step", (real, obs, flag, flag, obs, real, flag), action, draw)
        )


class _GymnasiumGroup:
    def __init__(self, source: EnvSource, count: int) -> None:
        self._envs = [GuardedEnv(source) for _ in range(count)]
        self._clips = source.atari is not None

    def reset(self, seeds: np.ndarray) -> tuple[Any]:
        return ([env.reset(int(seed)) for env, seed in zip(self._envs, seeds, strict=True)],)

    def step(self, actions: np.ndarray, seeds: np.ndarray) -> tuple[Any, ...]:
        rows = []
        for env, action, seed in zip(self._envs, actions.tolist(), seeds.tolist(), strict=True):
            successor, reward, terminated, truncated = env.step(action)
            over = terminated or truncated
            onward = env.reset(seed) if over else successor
            learned = np.sign(reward) if self._clips else reward
            rows.append((learned, successor, terminated, truncated, onward, reward, over))
        return tuple(zip(*rows, strict=True))

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _is_stock_game(source: EnvSource) -> bool:
    return bool(source.frame_size) and not (source.atari or source.wrappers or source.kwargs)


def training_identity(source: EnvSource) -> dict[str, str]:
    """What must not differ between the runs of a folder, beside the source's description."""
    return atari.OPENING if _is_stock_game(source) and source.needs_serving else {}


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


def outline(source: EnvSource, count: int) -> Bare:
    """Enough to draw the environment's randomness. Only a twin can also step, since nothing is built."""
    if source.twin is not None:
        return TwinEnv(source.twin, count)
    return HostEnv(np.asarray(-1, np.int32), count, source.spaces.shape, source.spaces.dtype.name)


@contextmanager
def training_env(source: EnvSource, count: int) -> Iterator[Bare]:
    env = outline(source, count)
    if not isinstance(env, HostEnv):
        yield env
        return
    with closing(_host_group(source, count)) as group:
        yield replace(env, ticket=host.ticket(group))
