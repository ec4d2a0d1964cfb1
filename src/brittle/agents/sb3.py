"""Stable-Baselines3 zips, rebuilt from their weights and their readable side fields."""

import base64
import functools
import json
import math
import re
import zipfile
from typing import Any

import gymnasium as gym
import numpy as np

from brittle.agents.base import NetworkAgent
from brittle.agents.origin import Origin
from brittle.agents.own_statistics import Trace
from brittle.agents.state_dict import WAY_OUT, dense_layer, without_compile_prefixes
from brittle.agents.statistics import Statistics
from brittle.agents.unpickle import read_pickle, read_torch
from brittle.agents.vecnormalize import space_of
from brittle.envs.actions import DiscreteActions
from brittle.envs.layout import layout_of
from brittle.envs.sb3_atari import AtariSettings
from brittle.envs.spaces import channels_first, channels_last_shape
from brittle.errors import InputError
from brittle.networks import (
    ACTIVATIONS,
    Activation,
    Affine,
    Convolution,
    Dense,
    Inputs,
    Network,
    Operation,
    make_inputs,
)
from brittle.networks.operations import on_device

_STANDARD_POLICIES = ("stable_baselines3.", "sb3_contrib.qrdqn.", "sb3_contrib.trpo.")
_STANDARD_EXTRACTORS = (
    r"<class 'stable_baselines3\.common\.torch_layers\.(FlattenExtractor|NatureCNN|CombinedExtractor)'>"
)
_NOT_USED_TO_ACT = (
    "q_net_target.",
    "quantile_net_target.",
    "value_net.",
    "mlp_extractor.value_net.",
    "vf_features_extractor.",
)
_NATURE_STRIDES = (4, 2, 1)


def _cannot_rebuild(what: str) -> InputError:
    return InputError(f"This agent has {what}, which brittle cannot rebuild exactly. {WAY_OUT}")


def _space_type(space: dict[str, Any]) -> str:
    return space[":type:"].rstrip("'>").rpartition(".")[2]


def _holds_pixels(space: dict[str, Any]) -> bool:
    bounds = [set(re.findall(r"\d+", str(space.get(name)))) for name in ("low", "high")]
    return space.get("dtype") == "uint8" and bounds == [{"0"}, {"255"}]


def _flattening_channels_last(operations: list[Operation], channels: int) -> list[Operation]:
    """PyTorch flattens an image channels first, so the first dense layer's rows change places."""
    operations = list(operations)
    for index, operation in enumerate(operations):
        if isinstance(operation, Convolution):
            channels = len(operation.bias)
        elif isinstance(operation, Dense):
            weight = np.asarray(operation.weight)
            reordered = weight.reshape(channels, -1, weight.shape[1]).swapaxes(0, 1).reshape(weight.shape)
            operations[index] = Dense(on_device(reordered), operation.bias)
            break
    return operations


class SavedModel:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        if "parameter_list" in archive.namelist():
            raise InputError(
                f"This agent was saved by Stable Baselines 2 (TensorFlow), not Stable-Baselines3. {WAY_OUT}"
            )
        self._data = json.loads(archive.read("data"))
        self._options = self._data.get("policy_kwargs") or {}
        if (kind := _space_type(self._data["action_space"])) != "Discrete":
            actions = "continuous" if kind == "Box" else kind
            raise InputError(f"This agent has {actions} actions; brittle needs a Discrete action space.")
        self._weights = without_compile_prefixes(read_torch(archive.read("policy.pth")))
        self._q_prefix = next((p for p in ("q_net", "quantile_net") if f"{p}.{p}.0.weight" in self._weights), None)

    def _unpickled(self, name: str) -> Any:
        field = self._data.get(name)
        return field and read_pickle(base64.b64decode(field[":serialized:"]))

    @functools.cached_property
    def _space(self) -> gym.Space[Any]:
        return space_of(self._unpickled("observation_space"))

    @functools.cached_property
    def trace(self) -> Trace:
        data = self._data
        steps = data.get("num_timesteps", 0)
        # On-policy, the progress is updated only when a rollout is complete.
        counted = (1 - data.get("_current_progress_remaining", 1)) * data.get("_total_timesteps", 0)
        return Trace(
            off_policy=self._q_prefix is not None,
            space=self._space,
            seen=self._unpickled("_last_obs"),
            original=self._unpickled("_last_original_obs"),
            steps=steps,
            n_envs=data.get("n_envs") or 1,
            between_rollouts=abs(counted - steps) < 0.5,
        )

    def _activation(self) -> str:
        named = self._options.get("activation_fn")
        if named is None:
            return "relu" if self._q_prefix else "tanh"
        match = re.fullmatch(r"<class 'torch\.nn\.modules\.(?:activation|linear)\.(\w+)'>", str(named))
        if not match or match[1].lower() not in ACTIVATIONS:
            raise _cannot_rebuild(f"the activation {named}")
        return match[1].lower()

    def _check_classes(self) -> None:
        module = str(self._data["policy_class"].get("__module__"))
        if not module.startswith(_STANDARD_POLICIES):
            raise _cannot_rebuild(f"a policy class from {module}")
        extractor = self._options.get("features_extractor_class")
        if extractor is not None and not re.fullmatch(_STANDARD_EXTRACTORS, str(extractor)):
            raise _cannot_rebuild(f"the features extractor {extractor}")

    def _operations(self) -> list[Operation]:
        """The layers that act. Every other weight must be one that acting never uses."""
        unread = {n: w for n, w in self._weights.items() if not n.startswith(_NOT_USED_TO_ACT)}
        activation = self._activation()

        def pop(name: str) -> tuple[np.ndarray, np.ndarray]:
            return unread.pop(f"{name}.weight"), unread.pop(f"{name}.bias")

        def sequence(prefix: str) -> list[tuple[np.ndarray, np.ndarray]]:
            found = []
            while f"{prefix}.{2 * len(found)}.weight" in unread:
                found.append(pop(f"{prefix}.{2 * len(found)}"))
            return found

        extractor = f"{self._q_prefix}.features_extractor" if self._q_prefix else "features_extractor"
        if any(name.startswith("pi_features_extractor.") for name in unread):
            unread = {n: w for n, w in unread.items() if not n.startswith(extractor)}
            extractor = "pi_features_extractor"
        operations: list[Operation] = []
        for (weight, bias), stride in zip(sequence(f"{extractor}.cnn"), _NATURE_STRIDES, strict=False):
            convolution = Convolution(on_device(weight.transpose(2, 3, 1, 0)), on_device(bias), stride)
            operations += [convolution, Activation("relu")]
        for weight, bias in sequence(f"{extractor}.linear"):
            operations += dense_layer(weight, bias, "relu")
        if self._q_prefix:
            *hidden, last = sequence(f"{self._q_prefix}.{self._q_prefix}")
        else:
            hidden = sequence("mlp_extractor.shared_net") + sequence("mlp_extractor.policy_net")
            last = pop("action_net")
        if unread:
            raise _cannot_rebuild(f"the weights {next(iter(unread))}")
        for weight, bias in hidden:
            operations += dense_layer(weight, bias, activation)
        return operations + dense_layer(*last, "identity")

    def _inputs(self, first: Affine, statistics: Statistics | None) -> tuple[Inputs, tuple[int, ...]]:
        space = self._data["observation_space"]
        kind = _space_type(space)
        if kind == "Discrete":
            return make_inputs((), n_states=int(space["n"])), ()
        shape = tuple(space.get("_shape", space.get("shape"))) if kind == "Box" else (len(first.weight),)
        pixels = len(shape) == 3 and _holds_pixels(space)
        image = pixels or isinstance(first, Convolution)
        if image and not channels_first(shape):
            raise _cannot_rebuild(f"images of shape {shape}, whose channels are not first")
        features = channels_last_shape(shape) if image else (math.prod(shape),)
        if statistics is None:
            scale = 255 if pixels and self._options.get("normalize_images", True) else 1
            return make_inputs(features, scale=scale, image=image), shape
        statistics.check(shape)
        statistics = statistics.arranged(layout_of(self._space))
        columns = (statistics.mean, statistics.deviation, statistics.clip)
        return make_inputs(
            features, *(c.transpose(1, 2, 0) if image else c.ravel() for c in columns), image=image
        ), shape

    def agent(self, statistics: Statistics | None, *, settled: bool = True) -> NetworkAgent:
        """Unless `settled`, an environment is still to confirm that the agent needs no statistics."""
        self._check_classes()
        operations = self._operations()
        assert isinstance(operations[0], Affine)
        inputs, shape = self._inputs(operations[0], statistics)
        if inputs.image:
            operations = _flattening_channels_last(operations, shape[0])
        network = Network.chain(inputs, operations)
        n_actions = int(self._data["action_space"]["n"])
        if self._q_prefix == "quantile_net":
            quantiles = network.n_outputs // n_actions
            network = network.then(np.tile(np.eye(n_actions), (quantiles, 1)) / quantiles)
        pair = None if settled else self.trace.pair
        origin = Origin(
            notes=(statistics.note,) if statistics else (),
            atari=AtariSettings() if inputs.image and shape[1] == shape[2] else None,
            layout=layout_of(self._space),
            action_start=0,  # `predict` never adds the space's `start`
            last_step=pair and np.stack(pair),
        )
        return NetworkAgent(
            network=network,
            outputs="values" if self._q_prefix else "logits",
            obs_shape=shape,
            actions=DiscreteActions(n_actions),
            origin=origin,
        )
