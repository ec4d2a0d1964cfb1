"""The sensors behind an observation: the features of a single frame, under the user's own names."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from brittle.envs.atari import action_meanings
from brittle.envs.guarded import GuardedEnv
from brittle.envs.layout import leaves
from brittle.envs.source import EnvSource
from brittle.errors import InputError

# Gymnasium's own environments name their features only in its manual.
_STOCK_NAMES = {
    "CartPole": ("cart position", "cart speed", "pole angle", "pole spin"),
    "Acrobot": ("shoulder cosine", "shoulder sine", "elbow cosine", "elbow sine", "shoulder spin", "elbow spin"),
    "MountainCar": ("position", "speed"),
    "Pendulum": ("angle cosine", "angle sine", "spin"),
    "LunarLander": ("x", "y", "x speed", "y speed", "angle", "spin", "left leg", "right leg"),
}


class Sensor(NamedTuple):
    feature: int  # its first, counted from 0 in the flattened frame
    width: int  # more than 1 for a category that is coded one-hot
    name: str


def _widths(space: gym.Space[Any]) -> list[int]:
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        return np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec).tolist()
    return [1] * gym.spaces.flatdim(space)


def _unnamed(source: EnvSource) -> Iterator[Sensor]:
    if source.spaces.kind == "discrete":
        yield Sensor(0, 1, "the observation")
        return
    if not source.spaces.flattened:
        count = source.spaces.low.size // source.stacking.count
        yield from (Sensor(feature, 1, f"feature {feature}") for feature in range(count))
        return
    feature = 0
    is_dict = isinstance(source.spaces.native, gym.spaces.Dict)
    for key, space in leaves(source.spaces.native):
        widths = _widths(space)
        for index, width in enumerate(widths):
            name = key if len(widths) == 1 else f"{key}[{index}]"
            yield Sensor(feature, width, name if is_dict else f"feature {feature}")
            feature += width


def _names_in(source: EnvSource, attribute: str) -> list[str]:
    with closing(GuardedEnv(source)) as guarded:  # which takes its turn at a shared simulator
        names = guarded.env.get_wrapper_attr(attribute) if guarded.env.has_wrapper_attr(attribute) else ()
    return list(map(str, names)) if isinstance(names, list | tuple | np.ndarray) else []


def _stock_names(source: EnvSource) -> list[str]:
    family = source.name.partition("-")[0].removesuffix("Continuous")
    return list(_STOCK_NAMES.get(family, ())) if source.is_stock else []


def sensors_of(source: EnvSource, given: Sequence[str] = ()) -> list[Sensor]:
    """An image has none. The environment's own names are passed over where a wrapper has changed their number."""
    if source.spaces.kind == "image":
        if given:
            raise InputError("The observations are images, whose pixels have no names. Leave out --feature-names.")
        return []
    sensors = list(_unnamed(source))
    names = list(given) or _names_in(source, "feature_names") or _stock_names(source)
    if source.time_feature and not source.spaces.flattened and len(names) == len(sensors) - 1:
        names.append("time left")
    if len(names) == sum(sensor.width for sensor in sensors):
        names = [names[sensor.feature] for sensor in sensors]
    if len(names) == len(sensors):
        return [sensor._replace(name=name) for sensor, name in zip(sensors, names, strict=True)]
    if given:
        of_a_frame = " of a single frame" if source.stacking.count > 1 else ""
        raise InputError(
            f"--feature-names has {len(given)} names; give one for each of the {len(sensors)} features{of_a_frame}."
        )
    return sensors


def feature_names(source: EnvSource) -> list[str]:
    """One for each number of a flat observation, or none where a frame stack repeats them."""
    return [] if source.stacking.count > 1 else [one.name for one in sensors_of(source) for _ in range(one.width)]


def covered(sensors: Sequence[Sensor], source: EnvSource) -> np.ndarray:
    """A frame that is true in the features of these sensors."""
    frame = np.zeros(source.stacking.frame_shape(source.spaces.shape), bool)
    for sensor in sensors:
        frame.reshape(-1)[sensor.feature : sensor.feature + sensor.width] = True
    return frame


def action_names(source: EnvSource) -> list[str]:
    """Of each discrete action, or each number of a Box action."""
    spaces = source.spaces
    names = _names_in(source, "action_names")
    if not names:
        with closing(GuardedEnv(source)) as guarded:
            if guarded.env.has_wrapper_attr("get_action_meanings"):
                names = list(map(str, action_meanings(guarded.env)))
    if len(names) == spaces.actions.size:
        return names
    first = 0 if spaces.is_continuous else spaces.action_start
    return [f"action {first + index}" for index in range(spaces.actions.size)]
