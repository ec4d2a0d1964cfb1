"""Workers on other machines. Each group owns its environments and its faults, and acts with the weights it is sent."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import callbacks, host
from brittle.envs.batch import training_env
from brittle.envs.source import EnvSource
from brittle.fleet.workers import FaultyWorkers, FleetState
from brittle.learn.actor_critic import sampling
from brittle.learn.rollout import Playing, RemoteWorkers, Transitions, roll_out
from brittle.networks import Network
from brittle.runs.ray_actors import Team, cluster_cores
from brittle.settings import A2C_ROLLOUT


class _Group:
    """Lives in an actor. The steps and draws that it takes and gives have the workers on their second axis."""

    @host.numerics()
    def __init__(
        self, source: EnvSource, fleet: FaultyWorkers, policy: Network, members: np.ndarray, starts: np.ndarray
    ) -> None:
        self._open = ExitStack()
        healthy = self._open.enter_context(training_env(source, len(members)))
        workers = replace(fleet, inner=healthy, schedule=fleet.schedule._replace(faulty=fleet.schedule.faulty[members]))
        no_faults_yet = np.zeros(len(members), np.int32)
        draws = jax.eval_shape(
            lambda key: jax.tree.map(lambda leaf: leaf[0], workers.draw(key, (1, A2C_ROLLOUT))), jax.random.key(0)
        )

        def take_steps(playing: Playing, weights: Array, steps: Array, noise: Array, *leaves: Array) -> Any:
            playing = playing._replace(env=playing.env._replace(steps=steps, wrong_actions=jnp.asarray(no_faults_yet)))
            act = sampling(policy.with_parameters(weights))
            playing, batch, ended = roll_out(
                act, workers, playing, noise, jax.tree.unflatten(jax.tree.structure(draws), leaves)
            )
            return playing, (*batch[:6], ended, playing.env.wrong_actions[None])

        with callbacks.original_errors():
            inner, obs = jax.block_until_ready(jax.jit(lambda draw: healthy.start(draw))(starts))
        self._playing = Playing.of(workers.beginning(inner, obs), obs)
        noise = jnp.zeros((A2C_ROLLOUT, len(members)))
        # Compiled now, so that the first call is not mistaken for a hang.
        lowered = jax.jit(take_steps).lower(
            self._playing, policy.parameters(), jnp.int32(0), noise, *jax.tree.leaves(draws)
        )
        self._take_steps = lowered.compile()

    def __call__(self, *arguments: np.ndarray) -> list[np.ndarray]:
        with callbacks.original_errors(), host.numerics():
            self._playing, answer = self._take_steps(self._playing, *arguments)
            return [np.asarray(array) for array in answer]


class _Dispatcher:
    """On the server: shares the work out among the groups, and joins their answers."""

    def __init__(self, team: Team, groups: Sequence[np.ndarray]) -> None:
        self._team = team
        self._groups = groups

    def start(self, starts: np.ndarray) -> tuple[bool]:
        self._team.start([(starts[members],) for members in self._groups])
        return (True,)

    def roll_out(
        self, weights: np.ndarray, steps: np.ndarray, starts: np.ndarray, *draws: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        answers = self._team.call(
            [(weights, steps, *(draw[:, members] for draw in draws)) for members in self._groups],
            [(starts[members],) for members in self._groups],
        )
        example = next(iter(answers.values()))
        missing = np.ones((A2C_ROLLOUT, len(starts)), bool)
        joined = [np.zeros((len(array), len(starts), *array.shape[2:]), array.dtype) for array in example]
        for index, answer in answers.items():
            missing[:, self._groups[index]] = False
            for whole, part in zip(joined, answer, strict=True):
                whole[:, self._groups[index]] = part
        return *joined, missing


class RemoteFleet(RemoteWorkers):
    """Its state's `inner` counts the steps that each worker missed."""

    ticket: np.ndarray
    outline: FaultyWorkers  # only draws randomness, so that a seed means the same however the workers are grouped
    blank: Array  # an observation for each worker

    @property
    def count(self) -> int:
        return self.outline.count

    @property
    def restorable(self) -> bool:
        return False

    def draw(self, key: Array, shape: tuple[int, int]) -> Any:
        return self.outline.draw(key, shape)

    def reset(self, key: Array) -> tuple[FleetState, Array]:
        none = jnp.zeros(self.count, jnp.int32)
        return self.restart(FleetState(none, jnp.int32(0), none), key)

    def restart(self, state: FleetState, key: Array) -> tuple[FleetState, Array]:
        callbacks.call(
            self.ticket, "start", (jax.ShapeDtypeStruct((), bool),), self.outline.inner.draw(key, (1, 1))[0, 0]
        )
        return state, self.blank

    def roll_out(
        self, policy: Network, playing: Playing, noise: Array, draws: Any
    ) -> tuple[Playing, Transitions, Array]:
        state = playing.env
        like = jax.ShapeDtypeStruct
        obs = like((len(noise), *self.blank.shape), self.blank.dtype)
        flag = like(noise.shape, bool)
        real = like(noise.shape, jnp.float32)
        totals = like((2, self.count), jnp.float32), like((1, self.count), jnp.int32)
        results = (obs, like(noise.shape, jnp.int32), real, obs, flag, flag, *totals, flag)
        # What the first step would start a new episode from. A group that is being replaced takes no step.
        starts = draws[0][0]
        *steps, ended, wrong, missing = callbacks.call(
            self.ticket, "roll_out", results, policy.parameters(), state.steps, starts, noise, *jax.tree.leaves(draws)
        )
        state = FleetState(state.inner + missing.sum(0), state.steps + noise.size, state.wrong_actions + wrong[0])
        return playing._replace(env=state), Transitions(*steps, missing=missing), ended


@contextmanager
def remote_fleet(
    source: EnvSource, outline: FaultyWorkers, policy: Network, actors: int | None, timeout: float
) -> Iterator[RemoteFleet]:
    """By default an actor for each core of the cluster. `policy` gives the shape of the weights that will be sent."""
    groups = np.array_split(np.arange(outline.count), min(actors or cluster_cores(), outline.count))
    with closing(Team([partial(_Group, source, outline, policy, members) for members in groups], timeout)) as team:
        dispatcher = _Dispatcher(team, groups)
        blank = jnp.zeros((outline.count, *source.spaces.shape), host.narrowed(source.spaces.low).dtype)
        yield RemoteFleet(callbacks.ticket(dispatcher), outline, blank)
