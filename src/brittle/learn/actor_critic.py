"""A2C (Mnih et al. 2016, synchronous) and PPO (Schulman et al. 2017)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from brittle.agents.base import sample
from brittle.agents.network import Architecture, Inputs, Network, default_architecture, new_network
from brittle.agents.products import clipped
from brittle.learn import losses
from brittle.learn.driver import Learner
from brittle.learn.rollout import Act, Transitions
from brittle.seeds import stream
from brittle.settings import A2C_ROLLOUT


class Ramp(NamedTuple):
    """A value that moves from `first` to `last` in a straight line, between two shares of a run."""

    first: float
    last: float
    start: float = 0.0
    end: float = 1.0

    def at(self, progress: Array) -> Array | float:
        if self.first == self.last:
            return self.first
        return self.first + jnp.clip((progress - self.start) / (self.end - self.start), 0, 1) * (self.last - self.first)


@dataclass(frozen=True)
class ActorCriticConfig:
    rollout: int = A2C_ROLLOUT
    learning_rate: Ramp = Ramp(1e-3, 0.0)
    entropy_weight: Ramp = Ramp(0.001, 0.001)
    rmsprop: bool = False
    gamma: float = 0.99
    trace: float = 1.0
    value_weight: float = 0.25
    max_gradient_norm: float = 0.5
    epochs: int = 4  # this and the rest are PPO's
    minibatches: int = 4
    clip: float = 0.2


PPO_DEFAULT = ActorCriticConfig(rollout=64, trace=0.95, value_weight=0.5, entropy_weight=Ramp(0.003, 0.003))


def a2c_config(observation_kind: str, preset: str) -> ActorCriticConfig:
    if preset == "paper":
        return ActorCriticConfig(learning_rate=Ramp(7e-4, 7e-4), entropy_weight=Ramp(0.01, 0.01), rmsprop=True)
    if observation_kind == "image":
        # Long rallies have small advantages, so a lasting bonus of 0.01 would keep the policy close to uniform.
        return ActorCriticConfig(learning_rate=Ramp(1e-3, 0.0, start=0.8), entropy_weight=Ramp(0.01, 0.001, end=0.75))
    return ActorCriticConfig()


def sampling(policy: Network) -> Act:
    def act(obs: Array, noise: Array) -> tuple[Array, tuple[Array, ...]]:
        logits, sums = policy.traced(obs)
        return sample(jax.nn.softmax(logits), noise), sums if policy.layers[0].stride else ()  # else cheaper to redo

    return act


class ActorCriticState(NamedTuple):
    parameters: Array
    optimiser: Any


class Targets(NamedTuple):
    obs: Array
    action: Array
    advantage: Array
    value: Array
    log_probabilities: Array  # of every action, under the policy that acted


class ActorCritic(Learner):
    policy: Network  # without a separate critic, its last output is the value
    critic: Network | None
    reward_scale: Array
    config: ActorCriticConfig = eqx.field(static=True)

    @property
    def rollout(self) -> int:
        return self.config.rollout

    def _optimiser(self) -> optax.GradientTransformation:
        if self.config.rmsprop:
            return optax.scale_by_rms(decay=0.99, eps=1e-5, initial_scale=1.0, eps_in_sqrt=True)
        return optax.scale_by_adam(eps=1e-5)

    def init(self, key: Array) -> ActorCriticState:
        parameters = jnp.concatenate([net.parameters() for net in (self.policy, self.critic) if net is not None])
        return ActorCriticState(parameters, self._optimiser().init(parameters))

    def outputs(self, parameters: Array, obs: Array, sums: tuple[Array, ...] = ()) -> tuple[Array, Array]:
        """Log-probabilities and values, for observations with the leading axes (step, worker)."""
        flat, *known = (array.reshape(-1, *array.shape[2:]) for array in (obs, *sums))
        policy_parameters, critic_parameters = jnp.split(parameters, [self.policy.parameters().size])
        logits, _ = self.policy.with_parameters(policy_parameters).traced(flat, known)
        if self.critic is None:
            logits, values = logits[:, :-1], logits[:, -1]
        else:
            values = self.critic.with_parameters(critic_parameters)(flat)
        return jax.nn.log_softmax(logits).reshape(*obs.shape[:2], -1), values.reshape(obs.shape[:2])

    def network(self, state: ActorCriticState) -> Network:
        network = self.policy.with_parameters(state.parameters[: self.policy.parameters().size])
        return network if self.critic else network.then(jnp.eye(network.n_outputs)[:, :-1])

    def actor(self, state: ActorCriticState, progress: Array) -> Act:
        return sampling(self.network(state))

    def targets(self, parameters: Array, batch: Transitions, log_probabilities: Array, values: Array) -> Targets:
        def value_of(obs: Array) -> Array:
            return self.outputs(parameters, obs)[1]

        # A step's successor is the next step's observation, unless a time limit fell between them.
        next_values = jax.lax.cond(
            batch.truncated[:-1].any(),
            lambda: value_of(batch.next_obs),
            lambda: jnp.concatenate([values[1:], value_of(batch.next_obs[-1:])]),
        )
        reward, discount = batch.reward / self.reward_scale, self.config.gamma * ~batch.terminated
        advantage = losses.advantages(values, reward, discount, next_values, batch.truncated, self.config.trace)
        return Targets(batch.obs, batch.action, advantage, values + advantage, log_probabilities)

    def _with_critic_and_entropy(
        self, policy_loss: Array, log_probabilities: Array, value_error: Array, progress: Array
    ) -> Array:
        bonus = self.config.entropy_weight.at(progress) * losses.entropy(log_probabilities)
        return policy_loss + self.config.value_weight * value_error**2 - bonus

    def descend(
        self, state: ActorCriticState, gradient: Array, progress: Array, skip: Array | bool = False
    ) -> ActorCriticState:
        """One step, unless the gradient is not finite."""
        direction, optimiser = self._optimiser().update(
            clipped(gradient, self.config.max_gradient_norm), state.optimiser
        )
        rate = self.config.learning_rate.at(progress)
        stepped = ActorCriticState(state.parameters - rate * jnp.asarray(direction), optimiser)
        skip = skip | ~jnp.isfinite(jnp.sum(gradient**2))
        return jax.tree.map(lambda old, new: jnp.where(skip, old, new), state, stepped)


class A2C(ActorCritic):
    def loss(self, parameters: Array, batch: Transitions, weights: Array, progress: Array) -> tuple[Array, Array]:
        """The loss, with each worker's mean weighted by `weights`; and the policy's log-probabilities."""
        log_probabilities, values = self.outputs(parameters, batch.obs, batch.sums)
        fixed_parameters, *fixed = jax.lax.stop_gradient((parameters, log_probabilities, values))
        targets = self.targets(fixed_parameters, batch, *fixed)
        policy_loss = -losses.pick(log_probabilities, batch.action) * targets.advantage
        each = self._with_critic_and_entropy(policy_loss, log_probabilities, values - targets.value, progress)
        return jnp.sum(weights * each.mean(0)), log_probabilities

    def gradient(self, parameters: Array, batch: Transitions, present: Array, progress: Array) -> tuple[Array, Array]:
        """The mean over the workers that are `present`; and the policy's log-probabilities."""
        return jax.grad(self.loss, has_aux=True)(parameters, batch, present / jnp.maximum(present.sum(), 1), progress)

    def update(self, state: ActorCriticState, batch: Transitions, draw: Any, progress: Array) -> ActorCriticState:
        batch, sound = batch.sanitised()
        return self.descend(
            state, self.gradient(state.parameters, batch, sound, progress)[0], progress, skip=~sound.any()
        )


class PPO(ActorCritic):
    def draw(self, key: Array, updates: int, workers: int) -> Array:
        config = self.config
        orders = jnp.argsort(jax.random.uniform(key, (updates, config.epochs, config.rollout * workers)))
        return orders.reshape(updates, config.epochs * config.minibatches, -1)

    def loss(self, parameters: Array, batch: Targets, progress: Array) -> Array:
        log_probabilities, values = self.outputs(parameters, batch.obs)
        ratio = jnp.exp(losses.pick(log_probabilities - batch.log_probabilities, batch.action))
        advantage = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
        policy_loss = losses.clipped_surrogate_loss(ratio, advantage, self.config.clip)
        return self._with_critic_and_entropy(policy_loss, log_probabilities, values - batch.value, progress).mean()

    def update(self, state: ActorCriticState, batch: Transitions, draw: Array, progress: Array) -> ActorCriticState:
        targets = self.targets(state.parameters, batch, *self.outputs(state.parameters, batch.obs, batch.sums))

        def one_minibatch(state: ActorCriticState, rows: Array) -> tuple[ActorCriticState, None]:
            minibatch = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[rows][None], targets)
            return self.descend(state, jax.grad(self.loss)(state.parameters, minibatch, progress), progress), None

        return jax.lax.scan(one_minibatch, state, draw)[0]


def new_networks(
    inputs: Inputs, n_actions: int, seed: int, architecture: Architecture | None = None
) -> tuple[Network, Network | None]:
    """A policy and its critic. A convolutional trunk is shared between them."""
    architecture = architecture or default_architecture(inputs, "tanh")
    gains = [0.01] * n_actions
    if architecture.convolutions:
        return new_network(inputs, [*gains, 1.0], seed, architecture), None
    return new_network(inputs, gains, seed, architecture), new_network(
        inputs, [1.0], stream(seed, "critic"), architecture
    )
