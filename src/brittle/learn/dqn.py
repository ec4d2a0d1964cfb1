"""Double DQN with a dueling network and prioritised replay. With demonstrations it is DQfD (Hester et al. 2018)."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from brittle import host
from brittle.demos.base import Demonstrations
from brittle.envs.actions import DiscreteActions
from brittle.learn import losses
from brittle.learn.learner import Learner
from brittle.learn.replay import Replay, Replayed
from brittle.learn.rollout import Act, Transitions
from brittle.networks import Inputs, Network, new_network
from brittle.networks.distributions import masked
from brittle.networks.operations import on_device
from brittle.pytrees import Module

_MAX_REPLAY_BYTES = 2**29
_BRIEF_UPDATES = 20_000  # a third of what repays the fastest code, since several runs may share it


class DQNConfig(Module):
    """Learners whose static fields agree share one compiled program, in which the other fields are traced."""

    learning_rate: float = 1e-3
    final_learning_rate: float = 1e-3
    batch: int = eqx.field(static=True, default=32)
    gamma: float = 0.99
    capacity: int = 50_000
    learning_starts: int = 1000
    target_period: int = 500  # in updates
    initial_exploration: float = 1.0
    final_exploration: float = 0.02
    exploration_share: float = 0.1
    priority_exponent: float = 0.6
    importance_exponent: float = 0.4  # rises to 1
    own_bonus: float = 0.001
    demo_bonus: float = 1.0
    n_step: int = eqx.field(static=True, default=1)  # above 1, an n-step loss joins the one-step loss
    n_step_weight: float = 1.0
    margin: float = 0.8
    margin_weight: float = 1.0
    l2_weight: float = 0.0
    pretraining: int = 0
    imitates: bool = eqx.field(static=True, default=False)  # whether the margin loss and pretraining are compiled in


# Table 1 of Behzadan and Hsu, and Hester et al. for what it leaves open. Neither fixes the learning rate for us.
DQFD = DQNConfig(
    final_learning_rate=5e-5,
    capacity=55_000,
    learning_starts=0,
    target_period=1000,
    initial_exploration=0.01,
    final_exploration=0.01,
    priority_exponent=0.4,
    importance_exponent=0.6,
    n_step=10,
    l2_weight=1e-5,
    pretraining=5000,
    imitates=True,
)


def _linear(first: float, last: float, progress: Array) -> Array:
    return jnp.asarray(optax.linear_schedule(first, last, 1)(progress))


class DQNState(NamedTuple):
    online: Array
    target: Array
    optimiser: Any
    replay: Replay
    updates: Array


class DQN(Learner):
    start: Network  # outputs: an advantage for each action, then the state's value
    replay: Replay
    reward_scale: Array
    config: DQNConfig
    workers: int = eqx.field(static=True)
    gradient_steps: int = eqx.field(static=True)  # after each step of the workers

    @property
    def rollout(self) -> int:
        return 1

    @property
    def pretraining(self) -> int | None:
        return -(-self.config.pretraining // self.gradient_steps) if self.config.imitates else None

    def is_brief(self, updates: int) -> bool:
        # DQfD's runs, long and short, all keep to one program.
        return updates * self.gradient_steps <= _BRIEF_UPDATES and not (self.config.imitates or self.start.inputs.image)

    def _q(self, parameters: Array, obs: Array) -> Array:
        outputs = self.start.with_parameters(parameters)(obs)
        return outputs[:, -1:] + outputs[:, :-1] - outputs[:, :-1].mean(1, keepdims=True)

    def network(self, state: DQNState) -> Network:
        n = self.start.n_outputs - 1
        dueling = np.concatenate([np.eye(n) - 1 / n, np.ones((1, n))], dtype=np.float32)
        return self.start.with_parameters(state.online).then(dueling * self.reward_scale)

    def draw(self, seed: np.ndarray, updates: int, workers: int) -> np.ndarray:
        """For sampling the replay."""
        return np.random.default_rng(seed).random((updates, self.gradient_steps, 3, self.config.batch), np.float32)

    def init(self, key: Array) -> DQNState:
        parameters = self.start.parameters()
        return DQNState(parameters, parameters, optax.scale_by_adam().init(parameters), self.replay, jnp.int32(0))

    def actor(self, state: DQNState, progress: Array) -> Act:
        config = self.config
        actions = DiscreteActions(self.start.n_outputs - 1)
        exploration = _linear(config.initial_exploration, config.final_exploration, progress / config.exploration_share)

        def act(obs: Array, mask: Array | None, noise: Array) -> tuple[Array, tuple[()]]:
            preferred = masked(self._q(state.online, obs), mask).argmax(-1)
            anything = actions.uniform(jnp.minimum(noise / exploration, 1), mask)
            return jnp.where(noise < exploration, anything, preferred), ()

        return act

    def update(self, state: DQNState, batch: Transitions, draw: Array, progress: Array) -> DQNState:
        state = state._replace(replay=state.replay.add(jax.tree.map(lambda leaf: leaf[0], batch)))
        if self.gradient_steps == 1:
            return self._learn(state, draw[0], progress)
        return jax.lax.scan(lambda state, noise: (self._learn(state, noise, progress), None), state, draw)[0]

    def interrupted(self, state: DQNState, workers: int) -> DQNState:
        return state._replace(replay=state.replay.cut(workers))

    def loss(self, online: Array, target: Array, batch: Replayed, weights: Array) -> tuple[Array, Array]:
        """J = J_DQ + λ1 J_n + λ2 J_E + λ3 J_L2, and the one-step errors."""
        config = self.config
        horizons = batch.reward.shape
        next_obs = batch.next_obs.reshape(-1, *batch.obs.shape[1:])
        legal = None if batch.next_mask is None else batch.next_mask.reshape(len(next_obs), -1)
        a_t = masked(self._q(jax.lax.stop_gradient(online), next_obs), legal).argmax(-1)
        r_t = batch.reward.ravel() / self.reward_scale
        q_t = self._q(target, next_obs)
        targets = jax.vmap(losses.double_q_target)(r_t, batch.discount.ravel(), q_t, a_t).reshape(horizons)
        q_tm1 = self._q(online, batch.obs)
        each = losses.td_loss(q_tm1, batch.action, targets[0])
        if config.n_step > 1:
            each += config.n_step_weight * losses.td_loss(q_tm1, batch.action, targets[1])
        if config.imitates:
            margins = jax.vmap(losses.large_margin_loss, (0, 0, None))(q_tm1, batch.action, config.margin)
            each += config.margin_weight * batch.is_demo * margins
        total = jnp.mean(weights * each) + config.l2_weight * jnp.sum(online**2)
        return total, targets[0] - losses.pick(q_tm1, batch.action)

    def _learn(self, state: DQNState, noise: Array, progress: Array) -> DQNState:
        config = self.config
        rows, masses = state.replay.tree.sample(noise)
        batch = state.replay.read(rows, config.n_step, config.gamma, self.workers)
        beta = _linear(config.importance_exponent, 1.0, progress)
        weights = (masses.min() / masses) ** beta
        gradient, errors = jax.grad(self.loss, has_aux=True)(state.online, state.target, batch, weights)
        direction, optimiser = optax.scale_by_adam().update(gradient, state.optimiser)
        rate = _linear(config.learning_rate, config.final_learning_rate, progress)
        online = state.online - rate * (state.replay.added >= config.learning_starts) * jnp.asarray(direction)
        priorities = jnp.abs(errors) + jnp.where(batch.is_demo, config.demo_bonus, config.own_bonus)
        replay = state.replay.reprioritised(rows, priorities**config.priority_exponent)
        updates = state.updates + 1
        target = jnp.where(updates % config.target_period == 0, online, state.target)
        return DQNState(online, target, optimiser, replay, updates)


def new_dqn(
    config: DQNConfig,
    inputs: Inputs,
    example: np.ndarray,
    n_actions: int,
    seed: int,
    *,
    reward_scale: float = 1.0,
    workers: int = 1,
    gradient_steps: int = 1,
    demos: Demonstrations | None = None,
    is_masked: bool = False,
) -> DQN:
    """`example` is any one observation."""
    example = host.narrowed(example)
    capacity = min(config.capacity, _MAX_REPLAY_BYTES // (2 * example.nbytes))
    if demos and len(demos) > capacity // 2:
        capacity += len(demos)
    if demos:
        config = replace(config, imitates=True)
    network = new_network(inputs, [0.1] * (n_actions + 1), seed)
    replay = Replay.holding(demos, capacity, example, n_actions * is_masked)
    return DQN(network, replay, on_device(reward_scale), config, workers, gradient_steps)
