"""A batch of environments in which some workers are faulty."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from brittle import host
from brittle.envs.batch import Step, Wrapper, wrapper_key
from brittle.fleet.faults import Fault, FaultParameters, NoisyObservations


class Schedule(NamedTuple):
    """Who is faulty, and when. No defence ever sees it."""

    faulty: Array  # for each worker
    wrong_steps: Array  # of an affected update's steps
    update_share: Array
    start: Array  # in steps of the whole fleet
    stop: Array

    def draw(self, key: Array, shape: tuple[int, int]) -> Array:
        """Which steps are affected, with the axes (update, step, worker)."""
        update_key, step_key = jax.random.split(key)
        workers = len(self.faulty)
        affected = jax.random.uniform(update_key, (shape[0], 1, workers)) < self.update_share
        order = jnp.argsort(jax.random.uniform(step_key, (*shape, workers)), axis=1)
        return self.faulty[None, None] & affected & (order < self.wrong_steps)

    def is_on(self, steps: Array) -> Array:
        return (self.start <= steps) & (steps < self.stop)


class FleetState(NamedTuple):
    inner: Any
    steps: Array  # taken by the whole fleet
    wrong_actions: Array  # for each worker: those that were really changed
    earlier: Array | None = None  # the true observations, where a fault changes them


class FaultyWorkers(Wrapper):
    fault: Fault = eqx.field(static=True)
    details: FaultParameters
    schedule: Schedule
    records_executed: Array  # else the learner is told the action that the policy intended
    fleet_size: int = eqx.field(static=True)  # these workers may be one group of a larger fleet

    def draw(self, key: Array, shape: tuple[int, int]) -> Any:
        schedule_key, uniform_key, noise_key = jax.random.split(wrapper_key(key), 3)
        size = (*shape, self.count)
        normal = (
            jax.random.normal(noise_key, size + self.details.noise.shape)
            if isinstance(self.fault, NoisyObservations)
            else None
        )
        return (
            self.inner.draw(key, shape),
            self.schedule.draw(schedule_key, shape),
            jax.random.uniform(uniform_key, size),
            normal,
        )

    def _kept(self, obs: Array) -> Array | None:
        return obs if self.fault.target == "observation" else None

    def beginning(self, inner: Any, obs: Array) -> FleetState:
        return FleetState(inner, jnp.int32(0), jnp.zeros(len(obs), jnp.int32), self._kept(obs))

    def reset(self, key: Array) -> tuple[FleetState, Array]:
        inner, obs = self.inner.reset(key)
        return self.beginning(inner, obs), obs

    def restart(self, state: FleetState, key: Array) -> tuple[FleetState, Array]:
        inner, obs = self.inner.restart(state.inner, key)
        return state._replace(inner=inner, earlier=self._kept(obs)), obs

    def step(self, state: FleetState, action: Array, draw: Any) -> tuple[FleetState, Step]:
        inner_draw, scheduled, uniform, normal = draw
        active = scheduled & self.schedule.is_on(state.steps)
        executed = jnp.where(active, self.fault.action(jnp, action, uniform, self.details), action)
        inner, step = self.inner.step(state.inner, executed, inner_draw)

        def sensed(obs: Array, earlier: Array) -> Array:
            return host.where_rows(active, self.fault.observation(jnp, obs, earlier, normal, self.details), obs)

        reported = step._replace(
            action=jnp.where(self.records_executed, executed, action),
            reward=jnp.where(active, self.fault.reward(step.reward, self.details), step.reward),
        )
        if state.earlier is not None:
            earlier = host.where_rows(step.terminated | step.truncated, step.obs, state.earlier)
            reported = reported._replace(next_obs=sensed(step.next_obs, state.earlier), obs=sensed(step.obs, earlier))
        wrong_actions = state.wrong_actions + (executed != action)
        return FleetState(inner, state.steps + self.fleet_size, wrong_actions, self._kept(step.obs)), reported
