"""A model of the fleet's transitions, learned online from trusted workers, and how much each step surprises it."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from brittle.envs.spaces import channels_last_shape
from brittle.fleet.aggregators import median_of
from brittle.learn.losses import pick
from brittle.learn.rollout import Transitions
from brittle.networks import Inputs, Network, make_inputs, new_network
from brittle.pytrees import Module
from brittle.seeds import stream

_OPTIMISER = optax.adam(2e-3)
_OUTLIER = 4.0  # times the typical error


class ModelState(NamedTuple):
    parameters: tuple[Array, ...]
    smoothed: Array  # a running mean of hindsight's weights, whose noise would drown a narrow majority's lead
    effects: Array  # (worker, action × feature)
    optimiser: Any
    averages: dict[str, Array]
    updates: Array


class WorldModel(Module):
    encode: Inputs
    hindsight: Network  # from a step's start and change: evidence for each action, then each action's reward
    foresight: Network | None  # from a step's start: each action's change. Images are expected not to change

    def _networks(self) -> list[Network]:
        return [network for network in (self.hindsight, self.foresight) if network is not None]

    def init(self, workers: int) -> ModelState:
        parameters = tuple(network.parameters() for network in self._networks())
        size = 1 if self.foresight is None else len(self.foresight.inputs.offset)
        averages = {name: jnp.zeros((1, size)) for name in ("centre", "spread", "change")}
        averages |= {name: jnp.zeros((1, 1)) for name in ("reward", "rewarded", "error", "agreement")}
        return ModelState(
            parameters,
            parameters[0],
            jnp.zeros((workers, self.hindsight.n_outputs // 2 * size)),
            _OPTIMISER.init(parameters),
            averages,
            jnp.int32(0),
        )

    def observe(
        self, state: ModelState, batch: Transitions, log_probabilities: Array, trusted: Array
    ) -> tuple[ModelState, Array]:
        """Score the steps, and only then learn from them.

        Gives each worker's surprise of four kinds: at the observation, at the action (twice), and at the reward.
        """
        steps, workers = batch.action.shape
        flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), batch)
        prior = log_probabilities.reshape(steps * workers, -1)
        usable = ~(flat.terminated | flat.truncated)  # some trainers hold the next episode's start there
        weights = usable * jnp.tile(trusted, steps) / (steps * workers)
        averages = dict(state.averages)
        rate = jnp.maximum(1 / (state.updates + 1), 0.002)

        def running(name: str, values: Array) -> Array:
            """The running mean of the median worker."""
            values = values.reshape(steps, workers, averages[name].size, -1).mean((0, 3))
            averages[name] += rate * (median_of(values, trusted)[None] - averages[name])
            return averages[name]

        start = self.encode(flat.obs)
        change = jnp.where(usable.reshape(-1, *[1] * (start.ndim - 1)), self.encode(flat.next_obs) - start, 0)
        if self.foresight is None:
            change = change / (jnp.sqrt(running("change", change**2))[0, 0] + 1e-6)
        else:
            start = start - running("centre", start)
            start = jnp.clip(start / (running("spread", jnp.abs(start)) + 1e-6), -10, 10)
            change = jnp.clip(change / (running("change", jnp.abs(change)) + 1e-6), -20, 20)
        size = running("reward", jnp.abs(flat.reward)) / (running("rewarded", 1.0 * (flat.reward != 0)) + 1e-12)
        reward = flat.reward / jnp.where(size > 0, size, 1)[0]

        def loss(parameters: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array, Array]]:
            features = change
            errors = jnp.abs(change).reshape(len(change), -1, 1).mean(1)
            if self.foresight is not None:
                changes = self.foresight.with_parameters(parameters[1])(start).reshape(*change.shape, -1)
                errors = jnp.abs(change[..., None] - changes).mean(1)
                # An action's effect can be a small part of the change, so it is also shown with the drift taken off.
                features = jnp.concatenate([start, change, change - jax.lax.stop_gradient(changes.mean(-1))], axis=1)
            evidence, rewards = jnp.split(self.hindsight.with_parameters(parameters[0])(features), 2, axis=1)
            expected_reward = pick(rewards, flat.action)
            error = pick(jnp.broadcast_to(errors, rewards.shape), flat.action)
            # With the policy as the prior, `evidence` is the likelihood of the outcome alone. Absolute errors
            # follow the majority of workers, where squared ones would follow the liars as well.
            each = error + jnp.abs(reward - expected_reward) - pick(jax.nn.log_softmax(evidence + prior), flat.action)
            return jnp.sum(weights * each), (features, expected_reward, errors.min(1))

        gradient, (features, expected_reward, error) = jax.grad(loss, has_aux=True)(state.parameters)
        evidence, _ = jnp.split(self.hindsight.with_parameters(state.smoothed)(features), 2, axis=1)
        # Actions are drawn at random, so each worker's data give an unbiased mean effect of each action, whatever
        # states it visits. Workers then get a vote each, where the networks follow those that are easiest to fit.
        residual = features[:, -averages["centre"].size :] if self.foresight else jnp.zeros((len(features), 1))
        drawn = usable[:, None] * (jax.nn.one_hot(flat.action, prior.shape[1]) - jnp.exp(prior))
        effect = (drawn[:, :, None] * jnp.clip(residual, -1, 1)[:, None]).reshape(len(drawn), -1)
        agreement = effect @ median_of(state.effects, trusted)
        effects = state.effects + rate * (effect.reshape(steps, workers, -1).mean(0) - state.effects)
        contrary = jnp.clip(-agreement / (running("agreement", jnp.abs(agreement))[0] + 1e-12), -3, 3)
        surprises = jnp.stack(
            [
                error > _OUTLIER * running("error", error)[0] + 1e-3,  # under the action that explains it best
                jnp.minimum(evidence.max(1) - pick(evidence, flat.action), 2),
                contrary,
                jnp.abs(reward - expected_reward) > jnp.abs(expected_reward) + 0.1,
            ]
        )
        step, optimiser = _OPTIMISER.update(gradient, state.optimiser)
        parameters: Any = optax.apply_updates(state.parameters, step)
        smoothed = state.smoothed + jnp.maximum(3 / (state.updates + 3), 0.005) * (parameters[0] - state.smoothed)
        learned = ModelState(parameters, smoothed, effects, optimiser, averages, state.updates + 1)
        return learned, jnp.where(usable[None], surprises, 0).reshape(-1, steps, workers).sum(1)


def new_world_model(
    shape: tuple[int, ...], n_actions: int, seed: int, *, image: bool, states: range | None
) -> WorldModel:
    """`states` holds the values of a discrete observation."""
    gains = [0.1] * 2 * n_actions
    if image:
        encode = make_inputs(channels_last_shape(shape), image=True)
        return WorldModel(encode, new_network(encode, gains, seed), None)
    size = len(states) if states else math.prod(shape)
    encode = make_inputs((), states.start, n_states=size) if states else make_inputs((size,))
    foresight = new_network(make_inputs((size,)), [0.1] * size * n_actions, stream(seed, "foresight"))
    return WorldModel(encode, new_network(make_inputs((3 * size,)), gains, seed), foresight)
