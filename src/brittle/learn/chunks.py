"""The compiled part of training: a start, and chunks of updates that share one draw of randomness."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.envs.batch import Env
from brittle.learn.learner import Learner
from brittle.learn.rollout import Playing, RemoteWorkers, Transitions, roll_out
from brittle.networks import Network

_MOST_STEPS = 8000  # in a chunk, unless one update takes more
_MOST_UPDATES = 1000


class Loop(NamedTuple):
    learner: Any
    playing: Playing


class Report(NamedTuple):
    network: Network
    ended: Array  # (2, worker): the total score and the count of the episodes that ended
    gauges: dict[str, Array]


class _Randomness(NamedTuple):
    key: Array
    env_key: Array
    learner_seed: Array
    noise: Array  # for choosing actions


def _randomness(seed: np.uint32, index: np.uint32, like: Array) -> _Randomness:
    """One program for all learners, since each use of the generator within their own would slow its compilation."""
    key = jax.random.fold_in(jax.random.key(seed), index)
    noise_key, env_key, learner_key = jax.random.split(key, 3)
    return _Randomness(key, env_key, jax.random.key_data(learner_key), jax.random.uniform(noise_key, like.shape))


def _start(learner: Learner, env: Env | RemoteWorkers, learner_key: Array, env_key: Array) -> Loop:
    return Loop(learner.init(learner_key), Playing.of(*env.reset(env_key)))


def _restart(learner: Learner, env: Env | RemoteWorkers, loop: Loop, key: Array) -> Loop:
    return Loop(learner.interrupted(loop.learner, env.count), Playing.of(*env.restart(loop.playing.env, key)))


class _Span(NamedTuple):
    """The updates to run. All of it is traced, so any part of any run uses the same program."""

    first: int  # the number of the chunk's first update
    start: int
    stop: int
    total: int
    offline: bool | None  # None spares the branch, for learners that never pretrain


def _run_chunk(
    learner: Learner, env: Env | RemoteWorkers, loop: Loop, span: _Span, noise: Array, env_key: Array, draws: Any
) -> tuple[Loop, Report]:
    env_draws = env.draw(env_key, (len(noise), learner.rollout))

    def one_update(index: Array, carry: tuple[Loop, Array]) -> tuple[Loop, Array]:
        (state, playing), ended_before = carry
        uniform, env_draw, draw = jax.tree.map(lambda leaf: leaf[index - span.first], (noise, env_draws, draws))
        progress = index / span.total

        def play() -> tuple[Playing, Transitions, Array]:
            if isinstance(env, RemoteWorkers):
                return env.roll_out(learner.network(state), playing, uniform, env_draw)
            return roll_out(learner.actor(state, progress), env, playing, uniform, env_draw)

        if span.offline is None:
            onward, batch, ended = play()
        else:
            # Pretraining goes through this loop too, so that the update is compiled once.
            play_once = jax.jit(play)  # keeps its trace, for the branch to use
            nothing = jax.tree.map(jnp.zeros_like, play_once.eval_shape()[1:])
            onward, batch, ended = jax.lax.cond(span.offline, lambda: (playing, *nothing), play_once)
            batch = batch._replace(missing=jnp.full(uniform.shape, span.offline))
            progress = jnp.where(span.offline, 0, progress)
        return Loop(learner.update(state, batch, draw, progress), onward), ended_before + ended

    loop, ended = jax.lax.fori_loop(span.start, span.stop, one_update, (loop, jnp.zeros((2, env.count))))
    gauges = learner.gauges(loop.learner) | env.gauges(loop.playing.env)
    return loop, Report(learner.network(loop.learner), ended, gauges)


@dataclass(frozen=True, eq=False)
class Chunks:
    """A run's updates. A chunk's randomness depends on its number alone, so a pause within it changes nothing."""

    learner: Learner
    env: Env | RemoteWorkers
    seed: int
    updates: int

    @property
    def steps_an_update(self) -> int:
        return self.learner.rollout * self.env.count

    def length(self, loop: Loop) -> int:
        """In updates. Slow environments get short chunks, so that progress is still reported often."""
        is_large = host.is_large(jax.tree.leaves(loop.playing.obs)[0])
        steps = _MOST_STEPS if self.env.restorable else 400 if is_large else 2000
        return min(max(steps // self.steps_an_update, 1), _MOST_UPDATES)

    def count(self, loop: Loop) -> int:
        return -(-self.updates // self.length(loop))

    def _randomness(self, index: int) -> _Randomness:
        size = max(_MOST_STEPS, self.steps_an_update) * math.prod(self.learner.action_shape)
        return host.jit(_randomness)(np.uint32(self.seed % 2**32), np.uint32(index % 2**32), np.empty(size, bool))

    def start(self) -> Loop:
        randomness = self._randomness(0)
        return host.jit(_start)(self.learner, self.env, randomness.learner_seed, randomness.env_key)

    def restart(self, loop: Loop, done: int) -> Loop:
        """With new episodes, after a checkpoint that could not hold those under way."""
        key = self._randomness(self.count(loop) + done // self.length(loop)).key
        return host.jit(_restart)(self.learner, self.env, loop, key)

    def pretrain(self, loop: Loop) -> Loop:
        updates = self.learner.pretraining or 0
        for start in range(0, updates, self.length(loop)):
            loop, _ = self.run(loop, start, min(start + self.length(loop), updates), offline=True)
        return loop

    def run(self, loop: Loop, start: int, stop: int, *, offline: bool = False) -> tuple[Loop, Report]:
        """The updates from `start` up to `stop`, which lie in one chunk."""
        length = self.length(loop)
        chunk = start // length
        randomness = self._randomness(-1 - chunk if offline else 1 + chunk)
        shape = (length, self.learner.rollout, self.env.count, *self.learner.action_shape)
        noise = np.asarray(randomness.noise)[: math.prod(shape)].reshape(shape)
        draws = self.learner.draw(np.asarray(randomness.learner_seed), length, self.env.count)
        span = _Span(chunk * length, start, stop, self.updates, None if self.learner.pretraining is None else offline)
        run_chunk = host.jit(_run_chunk, brief=self.learner.is_brief(self.updates))
        return run_chunk(self.learner, self.env, loop, span, jax.device_put(noise), randomness.env_key, draws)

    def report(self, loop: Loop) -> Report:
        """On the loop as it stands. A span of no updates needs no program of its own."""
        return self.run(loop, 0, 0)[1]
