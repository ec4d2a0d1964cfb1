"""A2C (Mnih et al. 2016, synchronous) and PPO (Schulman et al. 2017)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from brittle.envs.actions import Actions, BoxActions
from brittle.learn import losses
from brittle.learn.learner import Learner
from brittle.learn.rollout import Act, Transitions
from brittle.networks import Architecture, Inputs, Network, default_architecture, new_network
from brittle.networks.distributions import Categorical, Distribution, Gaussian
from brittle.networks.products import clipped
from brittle.seeds import stream
from brittle.settings import A2C_ROLLOUT

_FALLING_RATE = optax.linear_schedule(1e-3, 0.0, 100)
_SLIGHT_ENTROPY_BONUS = optax.constant_schedule(0.001)
_FIRST_ADVANTAGE_SQUARE = 0.05
_ADVANTAGE_DECAY = 0.995
_FIRST_LOG_DEVIATION = -0.5  # where actions run from -1 to 1


@dataclass(frozen=True)
class ActorCriticConfig:
    """Schedules count in per cent of the run. They compare by identity, so a new one means a new compilation."""

    rollout: int = A2C_ROLLOUT
    learning_rate: optax.Schedule = _FALLING_RATE
    entropy_weight: optax.Schedule = _SLIGHT_ENTROPY_BONUS
    rmsprop: bool = False
    gamma: float = 0.99
    gae_lambda: float = 1.0
    value_weight: float = 0.25
    max_gradient_norm: float = 0.5
    scaled_advantages: bool = False  # A2C divides them by their running root mean square
    epochs: int = 4  # this and the rest are PPO's
    minibatches: int = 4
    clip: float = 0.2


PPO_DEFAULT = ActorCriticConfig(
    rollout=64, gae_lambda=0.95, value_weight=0.5, entropy_weight=optax.constant_schedule(0.003)
)
PPO_CONTINUOUS = ActorCriticConfig(
    rollout=128,
    gamma=0.98,
    gae_lambda=0.95,
    value_weight=0.5,
    entropy_weight=optax.constant_schedule(0.0),
    epochs=10,
    minibatches=16,
)
_A2C_PAPER = ActorCriticConfig(
    learning_rate=optax.constant_schedule(7e-4), entropy_weight=optax.constant_schedule(0.01), rmsprop=True
)
# Good play has small advantages. Unless those are scaled, no one entropy weight fits the whole run.
_A2C_DISCRETE = ActorCriticConfig(entropy_weight=optax.constant_schedule(0.02), scaled_advantages=True)
_A2C_IMAGES = ActorCriticConfig(
    learning_rate=optax.linear_schedule(1e-3, 0.0, 20, transition_begin=80),
    entropy_weight=optax.constant_schedule(0.04),
    value_weight=2.0,
    scaled_advantages=True,
)


def a2c_config(observation_kind: str, actions: Actions, preset: str) -> ActorCriticConfig:
    if preset == "paper":
        return _A2C_PAPER
    if observation_kind == "image":
        return _A2C_IMAGES
    return ActorCriticConfig() if isinstance(actions, BoxActions) else _A2C_DISCRETE


def _distribution(outputs: Array, mask: Array | None, *, continuous: bool) -> Distribution:
    return Gaussian.from_outputs(outputs) if continuous else Categorical.from_logits(outputs, mask)


def sampling(policy: Network, *, continuous: bool = False) -> Act:
    def act(obs: Array, mask: Array | None, noise: Array) -> tuple[Array, tuple[Array, ...]]:
        outputs, preactivations = policy.forward(obs)
        action = _distribution(outputs, mask, continuous=continuous).sample(noise)
        return action, preactivations if policy.is_convolutional else ()  # dense layers are cheaper to redo

    return act


class ActorCriticState(NamedTuple):
    parameters: Array
    optimiser: Any
    advantage_square: Array | None  # a running mean, where advantages are scaled


class Gradient(NamedTuple):
    vector: Array
    policy: Distribution
    advantage_square: Array  # the mean


class Targets(NamedTuple):
    obs: Array
    mask: Array | None
    action: Array
    advantage: Array
    value: Array
    log_prob: Array  # of the action, under the policy that acted


class ActorCritic(Learner):
    """Box actions are drawn around the policy's outputs, with deviations that are parameters of their own."""

    policy: Network  # without a separate critic, its last output is the value
    critic: Network | None
    reward_scale: Array | np.floating[Any]
    config: ActorCriticConfig = eqx.field(static=True)
    actions: Actions = eqx.field(static=True)

    @property
    def action_shape(self) -> tuple[int, ...]:
        return self.actions.shape

    @property
    def rollout(self) -> int:
        return self.config.rollout

    def _optimiser(self) -> optax.GradientTransformation:
        if self.config.rmsprop:
            return optax.scale_by_rms(decay=0.99, eps=1e-5, initial_scale=1.0, eps_in_sqrt=True)
        return optax.scale_by_adam(eps=1e-5)

    def init(self, key: Array) -> ActorCriticState:
        parts = [network.parameters() for network in (self.policy, self.critic) if network is not None]
        parameters = jnp.concatenate([*parts, jnp.full(sum(self.action_shape), _FIRST_LOG_DEVIATION)])
        square = jnp.float32(_FIRST_ADVANTAGE_SQUARE) if self.config.scaled_advantages else None
        return ActorCriticState(parameters, self._optimiser().init(parameters), square)

    def _with_deviations(self, parameters: Array, means: Array) -> Array:
        """From the range of -1 to 1, to a Gaussian's parameters in the environment's units."""
        assert isinstance(self.actions, BoxActions)
        log_deviations = parameters[None, -self.actions.size :] + np.log(self.actions.radius)
        return jnp.concatenate([self.actions.from_unit(means), jnp.broadcast_to(log_deviations, means.shape)], axis=1)

    def outputs(
        self, parameters: Array, obs: Array, mask: Array | None = None, preactivations: tuple[Array, ...] = ()
    ) -> tuple[Distribution, Array]:
        """The policy and the values, for observations with the leading axes (step, worker)."""
        flat, *known = (array.reshape(-1, *array.shape[2:]) for array in (obs, *preactivations))
        policy_parameters, others = jnp.split(parameters, [self.policy.n_parameters])
        outputs, _ = self.policy.with_parameters(policy_parameters).forward(flat, known)
        if self.critic is None:
            values = outputs[:, -1]
            outputs = outputs[:, :-1]
        else:
            values = self.critic.with_parameters(others[: self.critic.n_parameters])(flat)
        if continuous := isinstance(self.actions, BoxActions):
            outputs = self._with_deviations(parameters, outputs)
        policy = _distribution(outputs.reshape(*obs.shape[:2], -1), mask, continuous=continuous)
        return policy, values.reshape(obs.shape[:2])

    def network(self, state: ActorCriticState) -> Network:
        network = self.policy.with_parameters(state.parameters[: self.policy.n_parameters])
        network = network if self.critic else network.then(np.eye(network.n_outputs)[:, :-1])
        if not isinstance(self.actions, BoxActions):
            return network
        size = self.actions.size
        offset = self._with_deviations(state.parameters, jnp.zeros((1, size)))[0]
        return network.then(np.eye(size, 2 * size) * self.actions.radius.T, offset)

    def actor(self, state: ActorCriticState, progress: Array) -> Act:
        return sampling(self.network(state), continuous=isinstance(self.actions, BoxActions))

    def values(self, parameters: Array, obs: Array) -> Array:
        return self.outputs(parameters, obs)[1]

    def advantages(self, parameters: Array, batch: Transitions, values: Array) -> Array:
        # A step's successor is the next step's observation, unless a time limit fell between them.
        next_values = jax.lax.cond(
            batch.truncated[:-1].any(),
            lambda: self.values(parameters, batch.next_obs),
            lambda: jnp.concatenate([values[1:], self.values(parameters, batch.next_obs[-1:])]),
        )
        reward = batch.reward / self.reward_scale
        discount = self.config.gamma * ~batch.terminated
        return losses.advantages(values, reward, discount, next_values, batch.truncated, self.config.gae_lambda)

    def targets(self, parameters: Array, batch: Transitions, policy: Distribution, values: Array) -> Targets:
        advantage = self.advantages(parameters, batch, values)
        return Targets(
            batch.obs, batch.mask, batch.action, advantage, values + advantage, policy.log_prob(batch.action)
        )

    def _with_critic_and_entropy(
        self, policy_loss: Array, policy: Distribution, value_error: Array, progress: Array
    ) -> Array:
        bonus = self.config.entropy_weight(100 * progress) * policy.entropy()
        return policy_loss + self.config.value_weight * value_error**2 - bonus

    def descend(
        self, state: ActorCriticState, gradient: Array, progress: Array, skip: Array | bool = False
    ) -> ActorCriticState:
        """One step, unless the gradient is not finite."""
        direction, optimiser = self._optimiser().update(
            clipped(gradient, self.config.max_gradient_norm), state.optimiser
        )
        rate = self.config.learning_rate(100 * progress)
        stepped = state._replace(parameters=state.parameters - rate * jnp.asarray(direction), optimiser=optimiser)
        skip = skip | ~jnp.isfinite(jnp.sum(gradient**2))
        return jax.tree.map(lambda old, new: jnp.where(skip, old, new), state, stepped)


class A2C(ActorCritic):
    def gradient(self, state: ActorCriticState, batch: Transitions, present: Array, progress: Array) -> Gradient:
        """The mean over the workers that are `present`."""
        weights = present / jnp.maximum(present.sum(), 1)
        scale = 1 if state.advantage_square is None else jnp.sqrt(state.advantage_square + 1e-6)

        def loss(parameters: Array) -> tuple[Array, tuple[Distribution, Array]]:
            policy, values = self.outputs(parameters, batch.obs, batch.mask, batch.preactivations)
            fixed_parameters, fixed_policy, fixed_values = jax.lax.stop_gradient((parameters, policy, values))
            targets = self.targets(fixed_parameters, batch, fixed_policy, fixed_values)
            policy_loss = -policy.log_prob(batch.action) * targets.advantage / scale
            each = self._with_critic_and_entropy(policy_loss, policy, values - targets.value, progress)
            square = jnp.sum(weights * (targets.advantage**2).mean(0))
            return jnp.sum(weights * each.mean(0)), (policy, square)

        vector, measured = jax.grad(loss, has_aux=True)(state.parameters)
        return Gradient(vector, *measured)

    def step(self, state: ActorCriticState, gradient: Gradient, progress: Array, skip: Array) -> ActorCriticState:
        stepped = self.descend(state, gradient.vector, progress, skip)
        if (square := state.advantage_square) is None:
            return stepped
        onward = _ADVANTAGE_DECAY * square + (1 - _ADVANTAGE_DECAY) * gradient.advantage_square
        return stepped._replace(advantage_square=jnp.where(skip | ~jnp.isfinite(onward), square, onward))

    def update(self, state: ActorCriticState, batch: Transitions, draw: Any, progress: Array) -> ActorCriticState:
        batch, sound = batch.sanitised()
        return self.step(state, self.gradient(state, batch, sound, progress), progress, skip=~sound.any())


class PPO(ActorCritic):
    def draw(self, seed: np.ndarray, updates: int, workers: int) -> np.ndarray:
        config = self.config
        rows = np.tile(np.arange(config.rollout * workers, dtype=np.int32), (updates, config.epochs, 1))
        orders = np.random.default_rng(seed).permuted(rows, axis=-1)
        return orders.reshape(updates, config.epochs * config.minibatches, -1)

    def loss(self, parameters: Array, batch: Targets, progress: Array) -> Array:
        policy, values = self.outputs(parameters, batch.obs, batch.mask)
        ratio = jnp.exp(policy.log_prob(batch.action) - batch.log_prob)
        advantage = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
        policy_loss = losses.clipped_surrogate_loss(ratio, advantage, self.config.clip)
        return self._with_critic_and_entropy(policy_loss, policy, values - batch.value, progress).mean()

    def update(self, state: ActorCriticState, batch: Transitions, draw: Array, progress: Array) -> ActorCriticState:
        targets = self.targets(
            state.parameters, batch, *self.outputs(state.parameters, batch.obs, batch.mask, batch.preactivations)
        )
        return self.through_minibatches(state, targets, draw, progress)

    def through_minibatches(
        self, state: ActorCriticState, targets: Any, draw: Array, progress: Array
    ) -> ActorCriticState:
        def one_minibatch(state: ActorCriticState, rows: Array) -> tuple[ActorCriticState, None]:
            minibatch = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[rows][None], targets)
            return self.descend(state, jax.grad(self.loss)(state.parameters, minibatch, progress), progress), None

        return jax.lax.scan(one_minibatch, state, draw)[0]


def new_networks(
    inputs: Inputs, n_outputs: int, seed: int, architecture: Architecture | None = None
) -> tuple[Network, Network | None]:
    """A policy and its critic. A convolutional trunk is shared between them."""
    architecture = architecture or default_architecture(inputs, "tanh")
    gains = [0.01] * n_outputs
    if architecture.convolutions:
        return new_network(inputs, [*gains, 1.0], seed, architecture), None
    critic = new_network(inputs, [1.0], stream(seed, "critic"), architecture)
    return new_network(inputs, gains, seed, architecture), critic
