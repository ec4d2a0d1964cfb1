"""A model of the fleet's transitions, learned from trusted workers, and the ways in which a step can surprise it."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from brittle.envs.spaces import channels_last_shape
from brittle.fleet.norms import Norms
from brittle.fleet.watched import Watched
from brittle.learn.losses import pick
from brittle.networks import Architecture, Inputs, Network, make_inputs, new_network
from brittle.pytrees import Module
from brittle.seeds import stream

LEARNING_RATE = 2e-3
LEAST_ERROR = 0.02  # of a typical change or reward: what is closer than that counts as exact
GROSS = 8.0  # typical errors
_ADAM = optax.scale_by_adam()
_REWARD_SLACK = 0.03  # of the expected reward, and of a typical one
_TINY = 1e-6
_ENDING_WEIGHT = 4.0  # ends are few, and often paid by a rule of their own


class ModelState(NamedTuple):
    parameters: tuple[Array, ...]
    smoothed: tuple[Array, ...]  # their running mean, which scores the steps
    optimiser: Any
    norms: Norms
    updates: Array


class Errors(NamedTuple):
    """Of a forecast, in the model's own units."""

    residual: Array
    log_scale: Array  # of the typical error in such a state

    @staticmethod
    def of(outcome: Array, outputs: Array) -> "Errors":
        expected, log_scale = jnp.split(outputs, 2, axis=1)
        return Errors(outcome - expected, log_scale)

    @property
    def scale(self) -> Array:
        return jnp.exp(jnp.clip(self.log_scale, math.log(LEAST_ERROR), 5))

    def standard(self, slack: Any = LEAST_ERROR) -> Array:
        """`slack` is for the model's own flaws, which a healthy worker meets more often if it only explores more."""
        return (self.residual - jnp.clip(self.residual, -slack, slack)) / self.scale

    def loss(self, scored: "Errors") -> Array:
        """Absolute errors follow the majority of workers, where squared ones would follow the liars as well."""
        typical = jnp.log(jnp.abs(scored.residual) + LEAST_ERROR)
        return jnp.mean(jnp.abs(self.residual) + 0.1 * jnp.abs(self.log_scale - typical), axis=1)


def size_of(errors: Array) -> Array:
    """It grows ever more slowly, so that no one step decides."""
    return jnp.log1p(jnp.minimum(errors**2, 1e8) / 4)


def _either_way(scores: Array) -> Array:
    return jnp.concatenate([scores, -scores], axis=1)


def _gross(errors: Array) -> Array:
    return 4.0 * (jnp.abs(errors) > GROSS).any(1, keepdims=True)


class WorldModel(Module):
    """Its methods take a row for each step. A score is higher the more a step strays in one way; 4 is glaring."""

    encode: Inputs
    networks: tuple[Network, ...]
    n_actions: int = eqx.field(static=True)  # 0 for Box actions

    @abstractmethod
    def _widths(self) -> dict[str, int]: ...

    @abstractmethod
    def _samples(self, norms: Norms, steps: Watched) -> dict[str, tuple[Array, Array]]: ...

    @abstractmethod
    def _loss(self, parameters: tuple[Array, ...], state: ModelState, steps: Watched) -> Array: ...

    @abstractmethod
    def scores(self, state: ModelState, steps: Watched) -> dict[str, Array]:
        """Columns of scores, by what they speak of: observations, starts, effects, rewards and endings.

        Those of `resets` are compared only among the workers that began an episode in the same block.
        """

    def init(self, workers: int) -> ModelState:
        parameters = tuple(network.parameters() for network in self.networks)
        norms = Norms.empty(workers, {"reward": 1, "reward spread": 1, "reward size": 1} | self._widths())
        return ModelState(parameters, parameters, _ADAM.init(parameters), norms, jnp.int32(0))

    def with_norms(self, state: ModelState, steps: Watched, trusted: Array) -> ModelState:
        reward = steps.reward[:, None]
        samples = {
            "reward": (reward, steps.present),
            "reward spread": (jnp.abs(reward - state.norms.usual["reward"]), steps.present),
            "reward size": (jnp.abs(reward), steps.present & (steps.reward != 0)),
        }
        return state._replace(norms=state.norms.including(samples | self._samples(state.norms, steps), trusted))

    def learned(self, state: ModelState, steps: Watched, weights: Array, rate: Any = LEARNING_RATE) -> ModelState:
        gradient = jax.grad(lambda parameters: jnp.mean(weights * self._loss(parameters, state, steps)))(
            state.parameters
        )
        direction, optimiser = _ADAM.update(gradient, state.optimiser)
        parameters = jax.tree.map(lambda old, step: old - rate * step, state.parameters, direction)
        pull = jnp.maximum(8 / (state.updates + 8), 0.02)
        smoothed = jax.tree.map(lambda old, new: old + pull * (new - old), state.smoothed, parameters)
        return ModelState(parameters, smoothed, optimiser, state.norms, state.updates + 1)

    def reward_unit(self, norms: Norms) -> Array:
        unit = jnp.maximum(norms.usual["reward spread"], norms.usual["reward size"] / 4)
        return jnp.where(unit > 0, unit, 1)

    def _reward(self, norms: Norms, steps: Watched) -> Array:
        return jnp.clip((steps.reward[:, None] - norms.usual["reward"]) / self.reward_unit(norms), -1e4, 1e4)

    def _reward_scores(self, norms: Norms, steps: Watched, errors: Errors) -> dict[str, Array]:
        reported = steps.reward[:, None]
        ended = steps.ended[:, None]
        size = norms.usual["reward size"] + _TINY
        expected = reported - errors.residual * self.reward_unit(norms)
        z = errors.standard(_REWARD_SLACK * (jnp.abs(expected) + size) / self.reward_unit(norms))
        signed = [
            jnp.clip(z, -3, 3),
            jnp.clip(z, -3, 3) * jnp.clip(expected / size, -1, 1),  # a factor
            # Where rewards cannot be foreseen, their size can still be compared.
            ((reported != 0) & (jnp.abs(z) > 3)) * 3 * jnp.clip(jnp.log(jnp.abs(reported) / size + _TINY), -2, 2),
        ]
        withheld = (reported == 0) * (jnp.abs(z) > 1)
        unsigned = [size_of(z), 5 * size_of((reported - expected) / size), _gross(z), withheld]
        return {
            "rewards": jnp.concatenate([_either_way(jnp.concatenate(signed, axis=1)), *unsigned], axis=1),
            "endings": ended * jnp.concatenate([_either_way(jnp.clip(z, -8, 8)), 2 * size_of(z)], axis=1),
        }


class Surprises(NamedTuple):
    change: Errors
    reward: Errors
    start: Errors  # as an episode's first observation


class VectorModel(WorldModel):
    """One network foresees each feature's change, and another the reward. Both give their typical error too."""

    def _widths(self) -> dict[str, int]:
        widths = dict.fromkeys(("feature", "feature spread", "change", "start", "start spread"), self.encode.width)
        action = len(self.networks[0].inputs.offset) - self.encode.width
        return widths | ({} if self.n_actions else {"action": action, "action spread": action})

    def _samples(self, norms: Norms, steps: Watched) -> dict[str, tuple[Array, Array]]:
        x = self.encode(steps.obs)
        samples = {"change": (jnp.abs(self.encode(steps.next_obs) - x), steps.present & steps.paired)}
        located = {"feature": (x, steps.present), "start": (x, steps.present & steps.first)}
        located |= {} if self.n_actions else {"action": (steps.action, steps.present)}
        for name, (values, counted) in located.items():
            # A spread means nothing until there is a centre.
            is_centred = norms.counts[name].sum() > 0
            samples |= {
                name: (values, counted),
                f"{name} spread": (jnp.abs(values - norms.usual[name]), counted & is_centred),
            }
        return samples

    def _situation(self, norms: Norms, steps: Watched) -> Array:
        def standard(name: str, values: Array) -> Array:
            return jnp.clip((values - norms.usual[name]) / (norms.usual[f"{name} spread"] + _TINY), -10, 10)

        action = jax.nn.one_hot(steps.action, self.n_actions) if self.n_actions else standard("action", steps.action)
        return jnp.concatenate([standard("feature", self.encode(steps.obs)), action], axis=1)

    def surprises(self, parameters: tuple[Array, ...], norms: Norms, steps: Watched) -> Surprises:
        usual = norms.usual
        x = self.encode(steps.obs)
        change = (self.encode(steps.next_obs) - x) / (usual["change"] + _TINY)
        change = jnp.where(steps.paired[:, None], jnp.clip(change, -1e4, 1e4), 0)
        situation = self._situation(norms, steps)
        flags = jnp.stack([steps.terminated, steps.truncated, ~steps.paired], axis=1)
        outcome = jnp.concatenate([situation, jnp.clip(change, -10, 10), 3.0 * flags], axis=1)
        foresight, payer = map(Network.with_parameters, self.networks, parameters)
        spread = usual["feature spread"] + _TINY
        start_scale = jnp.broadcast_to(jnp.log(usual["start spread"] / spread + LEAST_ERROR), x.shape)
        return Surprises(
            Errors.of(change, foresight(situation)),
            Errors.of(self._reward(norms, steps), payer(outcome)),
            Errors(jnp.clip((x - usual["start"]) / spread, -1e4, 1e4), start_scale),
        )

    def _loss(self, parameters: tuple[Array, ...], state: ModelState, steps: Watched) -> Array:
        live = self.surprises(parameters, state.norms, steps)
        scored = self.surprises(state.smoothed, state.norms, steps)
        return steps.paired * live.change.loss(scored.change) + jnp.where(
            steps.ended, _ENDING_WEIGHT, 1
        ) * live.reward.loss(scored.reward)

    def _other_action(self, norms: Norms, action: Array) -> Array:
        if not self.n_actions:
            return 2 * norms.usual["action"] - action
        # In turn, so that every worker meets each of the others.
        turn = jnp.arange(len(action)) // len(norms.counts["reward"])
        return (action + 1 + turn % max(self.n_actions - 1, 1)) % self.n_actions

    def scores(self, state: ModelState, steps: Watched) -> dict[str, Array]:
        found = self.surprises(state.smoothed, state.norms, steps)
        otherwise = steps._replace(action=self._other_action(state.norms, steps.action))
        effect = self.surprises(state.smoothed, state.norms, otherwise).change.residual - found.change.residual
        z = steps.paired[:, None] * found.change.standard()
        shortfall = -jnp.sum(jnp.clip(z, -3, 3) * jnp.clip(effect / found.change.scale, -1, 1), axis=1, keepdims=True)
        start = steps.first[:, None] * jnp.clip(found.start.standard(), -8, 8)
        signed = _either_way(jnp.clip(z, -3, 3))
        return {
            "observations": jnp.concatenate([signed, size_of(z), size_of(z).sum(1, keepdims=True), _gross(z)], axis=1),
            "starts": _either_way(start),
            "resets": _either_way(2 * start),
            "effects": shortfall,  # not its opposite, which the healthy show beside a large faulty minority
            **self._reward_scores(state.norms, steps, found.reward),
        }


class FrameModel(WorldModel):
    """Frames are too many numbers to foresee. From their change, one network infers the action and the reward."""

    def _widths(self) -> dict[str, int]:
        return {"change": 1}

    def _change(self, steps: Watched) -> tuple[Array, Array]:
        """With its mean square."""
        change = jnp.where(steps.paired[:, None, None, None], self.encode(steps.next_obs) - self.encode(steps.obs), 0)
        return change, jnp.mean(change**2, axis=(1, 2, 3))[:, None]

    def _samples(self, norms: Norms, steps: Watched) -> dict[str, tuple[Array, Array]]:
        return {"change": (self._change(steps)[1], steps.present & steps.paired)}

    def _hindsight(self, parameters: tuple[Array, ...], norms: Norms, steps: Watched) -> tuple[Array, Errors]:
        """The evidence for each action, and the reward's error."""
        change = self._change(steps)[0] / (jnp.sqrt(norms.usual["change"][0, 0]) + _TINY)
        outputs = self.networks[0].with_parameters(parameters[0])(change)
        evidence, rewards, scales = jnp.split(outputs, 3, axis=1)
        action = steps.action if self.n_actions else jnp.zeros(len(outputs), int)
        own = jnp.stack([pick(rewards, action), pick(scales, action)], axis=1)
        return evidence, Errors.of(self._reward(norms, steps), own)

    def _loss(self, parameters: tuple[Array, ...], state: ModelState, steps: Watched) -> Array:
        evidence, reward = self._hindsight(parameters, state.norms, steps)
        loss = reward.loss(jax.lax.stop_gradient(reward))
        if not self.n_actions:
            return loss
        # With the policy as the prior, `evidence` is the likelihood of the outcome alone.
        prior = 0 if steps.log_probabilities is None else steps.log_probabilities
        return loss - steps.paired * pick(jax.nn.log_softmax(evidence + prior), steps.action)

    def scores(self, state: ModelState, steps: Watched) -> dict[str, Array]:
        evidence, reward = self._hindsight(state.smoothed, state.norms, steps)
        change = self._change(steps)[1] / (state.norms.usual["change"] + _TINY)
        taken = pick(evidence, steps.action) if self.n_actions else evidence[:, 0]
        paired = steps.paired[:, None]
        return {
            "observations": paired * jnp.concatenate([2.0 * (change > 4), 1.0 * (change == 0)], axis=1),
            "starts": jnp.zeros_like(change),
            "effects": paired * jnp.minimum(evidence.max(1) - taken, 2)[:, None],
            **self._reward_scores(state.norms, steps, reward),
        }


def new_world_model(
    shape: tuple[int, ...], n_actions: int, seed: int, *, image: bool, states: range | None, action_size: int = 0
) -> WorldModel:
    """`states` holds the values of a discrete observation. Box actions have an `action_size`, and no `n_actions`."""
    if image:
        encode = make_inputs(channels_last_shape(shape), image=True)
        return FrameModel(encode, (new_network(encode, [0.1] * 3 * max(n_actions, 1), seed),), n_actions)
    size = len(states) if states else math.prod(shape)
    encode = make_inputs((), states.start, n_states=size) if states else make_inputs((size,))
    situation = size + (n_actions or action_size)
    width = min(max(64, 2 * size), 256)
    foresight = new_network(make_inputs((situation,)), [0.1] * 2 * size, seed, Architecture((width, width)))
    payer = new_network(
        make_inputs((situation + size + 3,)), [0.1] * 2, stream(seed, "rewards"), Architecture((64, 64))
    )
    return VectorModel(encode, (foresight, payer), n_actions)
