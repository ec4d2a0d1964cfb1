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
from brittle.agents.request import WAY_OUT
from brittle.agents.sb3_policies import SavedPolicy, family_of
from brittle.agents.sb3_weights import Weights, cannot_rebuild, flattening_channels_last, wired
from brittle.agents.statistics import Statistics
from brittle.agents.unpickle import read_pickle, read_torch
from brittle.agents.vecnormalize import space_of
from brittle.envs.actions import BoxActions, DiscreteActions, actions_of
from brittle.envs.layout import layout_of
from brittle.envs.sb3_atari import AtariSettings
from brittle.envs.spaces import channels_first, channels_last_shape
from brittle.errors import InputError
from brittle.networks import Affine, Convolution, Inputs, make_inputs

_STANDARD_EXTRACTORS = (
    r"<class 'stable_baselines3\.common\.torch_layers\.(FlattenExtractor|NatureCNN|CombinedExtractor)'>"
)


def _space_type(space: dict[str, Any]) -> str:
    return space[":type:"].rstrip("'>").rpartition(".")[2]


def _holds_pixels(space: dict[str, Any]) -> bool:
    bounds = [set(re.findall(r"\d+", str(space.get(name)))) for name in ("low", "high")]
    return space.get("dtype") == "uint8" and bounds == [{"0"}, {"255"}]


class SavedModel:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        if "parameter_list" in archive.namelist():
            raise InputError(
                f"This agent was saved by Stable Baselines 2 (TensorFlow), not Stable-Baselines3. {WAY_OUT}"
            )
        self._data = json.loads(archive.read("data"))
        self._options = self._data.get("policy_kwargs") or {}
        self._family = family_of(str(self._data["policy_class"].get("__module__")))
        extractor = self._options.get("features_extractor_class")
        if extractor is not None and not re.fullmatch(_STANDARD_EXTRACTORS, str(extractor)):
            raise cannot_rebuild(f"the features extractor {extractor}")
        self._actions = self._read_actions()
        weights = Weights(read_torch(archive.read("policy.pth")))
        self._actor = self._family.read(SavedPolicy(weights, self._options, self._actions))
        weights.check_all_taken()

    def _unpickled(self, name: str) -> Any:
        field = self._data.get(name)
        return field and read_pickle(base64.b64decode(field[":serialized:"]))

    def _read_actions(self) -> DiscreteActions | BoxActions:
        described = self._data["action_space"]
        kind = _space_type(described)
        if kind == "Discrete":
            return DiscreteActions(int(described["n"]))
        if kind != "Box":
            raise InputError(
                f"This agent has {kind} actions, and brittle needs Discrete or Box ones. Give a --wrapper that offers "
                "one of those, and the agent as a Python function (file.py:name) that chooses among them."
            )
        state = self._unpickled("action_space")  # the readable fields are rounded, and long ones are cut short
        space = gym.spaces.Box(state["low"], state["high"], dtype=state["low"].dtype.type)
        return actions_of(space, "This agent")

    @functools.cached_property
    def _space(self) -> gym.Space[Any]:
        return space_of(self._unpickled("observation_space"))

    @functools.cached_property
    def trace(self) -> Trace:
        data = self._data
        steps = data.get("num_timesteps", 0)
        # On-policy, the progress is updated only when a rollout is complete.
        counted = (1 - data.get("_current_progress_remaining", 1)) * data.get("_total_timesteps", 0)
        seen = self._unpickled("_last_obs")
        original = self._unpickled("_last_original_obs")
        if self._family.keeps_first_observation:
            # Both date from the first reset: they show whether it was normalised, but not by which statistics.
            original = None if np.array_equal(seen, original) else original
            seen = None
        return Trace(
            off_policy=self._family.off_policy,
            space=self._space,
            seen=seen,
            original=original,
            steps=steps,
            n_envs=data.get("n_envs") or 1,
            between_rollouts=abs(counted - steps) < 0.5,
        )

    def _inputs(self, first: Affine, statistics: Statistics | None) -> tuple[Inputs, tuple[int, ...]]:
        space = self._data["observation_space"]
        kind = _space_type(space)
        if kind == "Discrete":
            return make_inputs((), n_states=int(space["n"])), ()
        shape = tuple(space.get("_shape", space.get("shape"))) if kind == "Box" else (len(first.weight),)
        pixels = len(shape) == 3 and _holds_pixels(space)
        image = pixels or isinstance(first, Convolution)
        if image and not channels_first(shape):
            raise cannot_rebuild(f"images of shape {shape}, whose channels are not first")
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
        operations = self._actor.operations
        assert isinstance(operations[0], Affine)
        inputs, shape = self._inputs(operations[0], statistics)
        if inputs.image:
            operations = flattening_channels_last(operations, shape[0])
        pair = None if settled else self.trace.pair
        origin = Origin(
            notes=(statistics.note,) if statistics else (),
            atari=AtariSettings() if inputs.image and shape[1] == shape[2] else None,
            layout=layout_of(self._space),
            action_start=0 if isinstance(self._actions, DiscreteActions) else None,  # `predict` never adds a `start`
            last_step=pair and np.stack(pair),
        )
        return NetworkAgent(
            network=self._actor.finish(wired(inputs, operations)),
            outputs=self._actor.outputs,
            obs_shape=shape,
            actions=self._actions,
            takes_mask=self._family.takes_mask,
            origin=origin,
        )
