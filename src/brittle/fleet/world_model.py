"""A model of the fleet's transitions, learned online from trusted workers, and how much each step surprises it."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from brittle.agents.network import Inputs, Network, make_inputs, new_network
from brittle.envs.spaces import channels_last_shape
from brittle.fleet.aggregators import median_of
from brittle.learn.driver import Transitions
from brittle.learn.losses import pick
from brittle.seeds import stream

_OPTIMISER = optax.adam(2e-3)
_OUTLIER = 4.0  # times the typical error


class ModelState(NamedTuple):
    parameters: tuple[Array, ...]
    optimiser: Any
    averages: dict[str, Array]
    updates: Array


class WorldModel(eqx.Module):
    encode: Inputs
    hindsight: Network  # from a step's start and change: evidence for each action, then each action's reward
    foresight: Network | None  # from a step's start: each action's change. Images are expected not to change

    def _networks(self) -> list[Network]:
        return [network for network in (self.hindsight, self.foresight) if network is not None]

    def init(self) -> ModelState:
        parameters = tuple(network.parameters() for network in self._networks())
        size = 1 if self.foresight is None else len(self.foresight.inputs.offset)
        averages = {name: jnp.zeros((1, size)) for name in ("centre", "spread", "change")}
        averages |= {name: jnp.zeros((1, 1)) for name in ("reward", "rewarded", "error")}
        return ModelState(parameters, _OPTIMISER.init(parameters), averages, jnp.int32(0))

    def observe(
        self, state: ModelState, batch: Transitions, log_probabilities: Array, trusted: Array
    ) -> tuple[ModelState, Array]:
        """Score the steps, and only then learn from them. Gives each worker's (action, reward, observation) surprise."""
        steps, workers = batch.action.shape
        flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), batch)
        prior = log_probabilities.reshape(steps * workers, -1)
        usable = ~(flat.terminated | flat.truncated)  # some trainers hold the next episode's start there
        weights = usable * jnp.tile(trusted, steps) / (steps * workers)
        averages, rate = dict(state.averages), jnp.maximum(1 / (state.updates + 1), 0.002)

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
            features, residual = change, change.reshape(len(change), -1)
            if self.foresight is not None:
                changes = self.foresight.with_parameters(parameters[1])(start).reshape(*change.shape, -1)
                residual = residual - pick(changes, flat.action[:, None])
                # An action's effect can be a small part of the change, so it is also shown with the drift taken off.
                features = jnp.concatenate([start, change, change - jax.lax.stop_gradient(changes.mean(-1))], axis=1)
            evidence, rewards = jnp.split(self.hindsight.with_parameters(parameters[0])(features), 2, axis=1)
            expected_reward, error = pick(rewards, flat.action), jnp.abs(residual).mean(1)
            # With the policy as the prior, `evidence` is the likelihood of the outcome alone. Absolute errors
            # follow the majority of workers, where squared ones would follow the liars as well.
            each = error + jnp.abs(reward - expected_reward) - pick(jax.nn.log_softmax(evidence + prior), flat.action)
            return jnp.sum(weights * each), (evidence, expected_reward, error)

        gradient, (evidence, expected_reward, error) = jax.grad(loss, has_aux=True)(state.parameters)
        surprises = jnp.stack(
            [
                jnp.minimum(evidence.max(1) - pick(evidence, flat.action), 2),
                jnp.abs(reward - expected_reward) > jnp.abs(expected_reward) + 0.1,
                error > _OUTLIER * running("error", error)[0] + 1e-3,
            ]
        )
        step, optimiser = _OPTIMISER.update(gradient, state.optimiser)
        parameters: Any = optax.apply_updates(state.parameters, step)
        learned = ModelState(parameters, optimiser, averages, state.updates + 1)
        return learned, jnp.where(usable[None], surprises, 0).reshape(-1, steps, workers).sum(1)


def new_world_model(shape: tuple[int, ...], n_actions: int, seed: int, *, image: bool, states: range | None) -> WorldModel:
    """`states` holds the values of a discrete observation."""
    gains = [0.1] * 2 * n_actions
    if image:
        encode = make_inputs(channels_last_shape(shape), image=True)
        return WorldModel(encode, new_network(encode, gains, seed), None)
    size = len(states) if states else int(jnp.zeros(shape).size)
    encode = make_inputs((), states.start, n_states=size) if states else make_inputs((size,))
    foresight = new_network(make_inputs((size,)), [0.1] * size * n_actions, stream(seed, "foresight"))
    return WorldModel(encode, new_network(make_inputs((3 * size,)), gains, seed), foresight)
