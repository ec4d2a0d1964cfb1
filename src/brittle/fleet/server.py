"""The A2C of `train`, fed by workers that it cannot take on trust."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.fleet import aggregators
from brittle.fleet.detection import TESTS, DetectorState, History, Tests
from brittle.fleet.faults import Fault, FaultParameters
from brittle.fleet.watched import Watched
from brittle.fleet.workers import Schedule
from brittle.learn.actor_critic import A2C, ActorCriticState, Gradient
from brittle.learn.learner import Learner
from brittle.learn.rollout import Act, Transitions
from brittle.networks import Network
from brittle.networks.distributions import Categorical
from brittle.pytrees import Module


class GradientFault(Module):
    """What faulty workers do to their gradients before they send them."""

    fault: Fault = eqx.field(static=True)
    details: FaultParameters
    schedule: Schedule

    @jax.jit(static_argnames="updates")
    def draw(self, seed: Array, updates: int) -> tuple[Array, Array]:
        """For each update: which workers are affected, and whose gradient a wary server would work out again."""
        key = jax.random.wrap_key_data(seed)
        checked = jax.random.randint(jax.random.fold_in(key, 1), (updates,), 0, len(self.schedule.faulty))
        return self.schedule.draw(key, (updates, 1))[:, 0], checked

    def __call__(self, gradients: Array, affected: Array, steps: Array) -> Array:
        sent = self.fault.gradient(gradients, self.schedule.faulty, self.details)
        return host.where_rows(affected & self.schedule.is_on(steps), sent, gradients)


def _forged(sent: Array, recomputed: Array, drawn: Array, detector: DetectorState) -> Array:
    """The server checks one worker at random, and any that it has caught lately."""
    checked = (jnp.arange(len(sent)) == drawn) | (detector.suspicions[TESTS.index("gradients")] > 0)
    return checked & (jnp.linalg.norm(sent - recomputed, axis=1) > 1e-3 * jnp.linalg.norm(recomputed, axis=1))


class ServerState(NamedTuple):
    a2c: ActorCriticState
    memory: Any
    detector: DetectorState | None
    history: History
    left_out: Array  # for each worker, in updates
    steps: Array


class Server(Learner):
    a2c: A2C
    tests: Tests | None  # for quarantine
    blank: Watched | None  # a step of each worker, for its shapes
    gradient_fault: GradientFault | None
    assumed_faulty: Array
    aggregator: aggregators.Aggregator = eqx.field(static=True)
    workers: int = eqx.field(static=True)

    @property
    def rollout(self) -> int:
        return self.a2c.rollout

    def init(self, key: Array) -> ServerState:
        a2c = self.a2c.init(key)
        memory = aggregators.initial_memory(self.aggregator, self.workers, a2c.parameters.size)
        detector = self.tests.init(self.blank) if self.tests and self.blank else None
        return ServerState(
            a2c, memory, detector, History.empty(self.workers), jnp.zeros(self.workers, jnp.int32), jnp.int32(0)
        )

    def actor(self, state: ServerState, progress: Array) -> Act:
        return self.a2c.actor(state.a2c, progress)

    def network(self, state: ServerState) -> Network:
        return self.a2c.network(state.a2c)

    def gauges(self, state: ServerState) -> dict[str, Array]:
        return {} if state.detector is None else {"suspicion": state.detector.suspicions.max(0)}

    def draw(self, seed: np.ndarray, updates: int, workers: int) -> Any:
        return self.gradient_fault.draw(seed, updates) if self.gradient_fault else ()

    def _worker_gradients(self, state: ActorCriticState, batch: Transitions, progress: Array) -> Gradient:
        def of_one(steps: Transitions) -> Gradient:
            alone = jax.tree.map(lambda leaf: leaf[:, None], steps)
            return self.a2c.gradient(state, alone, jnp.ones(1, bool), progress)

        return jax.vmap(of_one, in_axes=1)(batch)

    def update(self, state: ServerState, batch: Transitions, draw: Any, progress: Array) -> ServerState:
        steps = state.steps + batch.action.size
        batch, sound = batch.sanitised()
        each = None
        forged = jnp.zeros_like(sound)
        if self.gradient_fault or self.aggregator is not aggregators.mean:
            each = self._worker_gradients(state.a2c, batch, progress)
            if self.gradient_fault:
                sent = self.gradient_fault(each.vector, draw[0], state.steps)
                forged = _forged(sent, each.vector, draw[1], state.detector) if state.detector else forged
                each = each._replace(vector=sent)
            sound &= jnp.isfinite(jnp.sum(each.vector**2, axis=1))

        # The verdict on a worker comes from its earlier steps, so it cannot select among the present ones.
        accepted = sound if state.detector is None else sound & ~forged & ~state.detector.flagged
        present = accepted & batch.arrived
        if each is None:  # the mean of the workers' gradients is the gradient of their mean loss
            gradient = self.a2c.gradient(state.a2c, batch, present, progress)
            memory = state.memory
        else:
            sent = jnp.where(present[:, None], each.vector, 0)
            vector, memory = self.aggregator(sent, present, self.assumed_faulty, state.memory)
            square = jnp.mean(each.advantage_square, where=present)
            policy = jax.tree.map(lambda leaf: leaf[:, :, 0].swapaxes(0, 1), each.policy)
            gradient = Gradient(vector, policy, square)
        a2c = self.a2c.step(state.a2c, gradient, progress, skip=~present.any())

        detector = state.detector
        history = state.history
        if self.tests and detector is not None:
            assert isinstance(gradient.policy, Categorical)
            detector = self.tests.observe(detector, Watched.of(batch, gradient.policy.log_probabilities), sound, forged)
            history = history.after(detector, steps)
        return ServerState(a2c, memory, detector, history, state.left_out + ~accepted, steps)
