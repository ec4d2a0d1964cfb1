"""How each family of Stable-Baselines3's and sb3-contrib's policies gets from observations to its action."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from brittle.agents.action_units import scaled_to_bounds
from brittle.agents.policy import Outputs
from brittle.agents.sb3_weights import Layer, Weights, cannot_rebuild, dense_layers
from brittle.envs.actions import BoxActions, DiscreteActions
from brittle.networks import ACTIVATIONS, Activation, Network, Operation
from brittle.networks.operations import Clip

_CLIP_MEAN = 2.0  # SAC's and TQC's default


class Actor(NamedTuple):
    operations: list[Operation]
    outputs: Outputs
    finish: Callable[[Network], Network] = lambda network: network


@dataclass(frozen=True)
class SavedPolicy:
    weights: Weights
    options: dict[str, Any]  # `policy_kwargs`, in which whatever JSON cannot hold is text
    actions: DiscreteActions | BoxActions

    def switch(self, name: str, *, default: bool) -> bool:
        value = self.options.get(name, default)
        return bool(value) and value != "False"

    def perceptron(self, hidden: list[Layer], last: Layer, default_activation: str) -> list[Operation]:
        return dense_layers(hidden, self._activation(default_activation)) + dense_layers([last], "identity")

    def _activation(self, default: str) -> str:
        named = self.options.get("activation_fn")
        if named is None:
            return default
        match = re.fullmatch(r"<class 'torch\.nn\.modules\.(?:activation|linear)\.(\w+)'>", str(named))
        if not match or match[1].lower() not in ACTIVATIONS:
            raise cannot_rebuild(f"the activation {named}")
        return match[1].lower()

    def squashed(self, operations: list[Operation]) -> Actor:
        assert isinstance(self.actions, BoxActions)
        return Actor([*operations, Activation("tanh")], "actions", partial(scaled_to_bounds, actions=self.actions))


def _side_by_side(one: Layer, other: Layer) -> Layer:
    return np.concatenate([one[0], other[0]]), np.concatenate([one[1], other[1]])


def _q_network(policy: SavedPolicy, name: str) -> list[Operation]:
    extractor = policy.weights.extractor(f"{name}.features_extractor")
    *hidden, last = policy.weights.sequence(f"{name}.{name}")
    return extractor + policy.perceptron(hidden, last, "relu")


def _dqn(policy: SavedPolicy) -> Actor:
    return Actor(_q_network(policy, "q_net"), "values")


def _qrdqn(policy: SavedPolicy) -> Actor:
    def averaged(network: Network) -> Network:
        quantiles = network.n_outputs // policy.actions.size
        return network.then(np.tile(np.eye(policy.actions.size), (quantiles, 1)) / quantiles)

    return Actor(_q_network(policy, "quantile_net"), "values", averaged)


def _actor_critic(policy: SavedPolicy) -> Actor:
    weights = policy.weights
    extractor = "features_extractor"
    if weights.has("pi_features_extractor."):
        weights.discard(extractor)  # the same weights under a second name
        extractor = "pi_features_extractor"
    trunk = weights.extractor(extractor) + weights.lstm("lstm_actor")
    hidden = weights.sequence("mlp_extractor.shared_net") + weights.sequence("mlp_extractor.policy_net")
    last = weights.layer("action_net")
    if isinstance(policy.actions, DiscreteActions):
        return Actor(trunk + policy.perceptron(hidden, last, "tanh"), "logits")
    log_deviation = weights.take("log_std")
    squashes = policy.switch("squash_output", default=False)
    if log_deviation.ndim == 2:  # gSDE, whose noise lasts for many steps and so cannot be drawn afresh at each
        mean = trunk + policy.perceptron(hidden, last, "tanh")
        return policy.squashed(mean) if squashes else Actor(mean, "actions")
    if squashes:
        raise cannot_rebuild("squash_output without gSDE")
    last = _side_by_side(last, (np.zeros_like(last[0]), log_deviation))
    return Actor(trunk + policy.perceptron(hidden, last, "tanh"), "gaussian")


def _sac(policy: SavedPolicy) -> Actor:
    weights = policy.weights
    extractor = weights.extractor("actor.features_extractor")
    hidden = weights.sequence("actor.latent_pi")
    if weights.has("actor.log_std.weight"):
        last = _side_by_side(weights.layer("actor.mu"), weights.layer("actor.log_std"))
        return Actor(extractor + policy.perceptron(hidden, last, "relu"), "squashed")
    weights.discard("actor.log_std")  # gSDE's
    clips = weights.has("actor.mu.0.")
    mean = extractor + policy.perceptron(hidden, weights.layer("actor.mu.0" if clips else "actor.mu"), "relu")
    return policy.squashed([*mean, Clip(float(policy.options.get("clip_mean", _CLIP_MEAN)))] if clips else mean)


def _td3(policy: SavedPolicy) -> Actor:
    extractor = policy.weights.extractor("actor.features_extractor")
    *hidden, last = policy.weights.sequence("actor.mu")
    return policy.squashed(extractor + policy.perceptron(hidden, last, "relu"))


def _ars(policy: SavedPolicy) -> Actor:
    # Early releases did not put a linear policy in a Sequential.
    *hidden, last = policy.weights.sequence("action_net") or [policy.weights.layer("action_net")]
    operations = policy.perceptron(hidden, last, "relu")
    if isinstance(policy.actions, DiscreteActions):
        return Actor(operations, "logits")
    is_linear_policy = not hidden and "net_arch" not in policy.options  # an MlpPolicy may have no hidden layer too
    squashes = policy.switch("squash_output", default=not is_linear_policy)
    return policy.squashed(operations) if squashes else Actor(operations, "actions")


class Family(NamedTuple):
    read: Callable[[SavedPolicy], Actor]
    off_policy: bool = False
    takes_mask: bool = False
    keeps_first_observation: bool = False  # as its `_last_obs`


# By the module of the policy's class. The first that fits counts.
_FAMILIES = {
    "stable_baselines3.dqn.": Family(_dqn, off_policy=True),
    "stable_baselines3.sac.": Family(_sac, off_policy=True),
    "stable_baselines3.td3.": Family(_td3, off_policy=True),
    "stable_baselines3.": Family(_actor_critic),
    "sb3_contrib.qrdqn.": Family(_qrdqn, off_policy=True),
    "sb3_contrib.tqc.": Family(_sac, off_policy=True),
    "sb3_contrib.ars.": Family(_ars, keeps_first_observation=True),
    "sb3_contrib.trpo.": Family(_actor_critic),
    "sb3_contrib.common.recurrent.": Family(_actor_critic),
    "sb3_contrib.common.maskable.": Family(_actor_critic, takes_mask=True),
}


def family_of(module: str) -> Family:
    for prefix, family in _FAMILIES.items():
        if module.startswith(prefix):
            return family
    is_crossq = module.startswith("sb3_contrib.crossq.")
    raise cannot_rebuild("a CrossQ policy" if is_crossq else f"a policy class from {module}")
