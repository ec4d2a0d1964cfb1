"""One fault at one size, as rows and evidence state it, and the disturbance that it stands for."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from brittle.disturbances.base import Attack
from brittle.disturbances.faults import disturbance_for
from brittle.envs.sensors import covered, sensors_of
from brittle.envs.source import EnvSource
from brittle.scoring.rollout import EpisodeNoise
from brittle.settings import SCALES

Direction = Literal["high", "low"]
SIGNS: dict[Direction, int] = {"high": 1, "low": -1}

_sensors = functools.lru_cache(1)(sensors_of)


@functools.lru_cache(16)
def _varied(source: EnvSource, argument: str, value: Any, _kind: type) -> EnvSource:
    return replace(source, kwargs={**source.kwargs, argument: value})


@dataclass(frozen=True)
class Case:
    fault: str
    size: Any
    feature: int | None = None
    direction: Direction | None = None
    unit: Any = field(default=1.0, compare=False)  # the raw error at a size of 1: a frame, or one feature's

    @property
    def keys(self) -> dict[str, Any]:
        own = {"fault": self.fault, "size": self.size, "feature": self.feature, "direction": self.direction}
        return {"study": "faults"} | {name: value for name, value in own.items() if value is not None}

    @staticmethod
    def of(line: Mapping[str, Any], unit: np.ndarray) -> "Case":
        return Case(line["fault"], line["size"], line.get("feature"), line.get("direction"), unit)

    def environment(self, source: EnvSource) -> EnvSource:
        if self.fault in SCALES:
            return source
        return _varied(source, self.fault.removeprefix("env."), self.size, type(self.size))

    def attack(self, source: EnvSource) -> Attack:
        if self.fault not in SCALES:
            return Attack()
        size = self.size * self.unit if self.fault in ("noise", "bias") else self.size
        if self.feature is not None:
            sensor = [sensor for sensor in _sensors(source) if sensor.feature == self.feature]
            size = size * SIGNS[self.direction or "high"] * covered(sensor, source)
        return Attack(disturbance_for(self.fault, np.asarray(size)[None], source))


def _repeated(rows: np.ndarray | None, step: int, count: int) -> Any:
    return None if rows is None else np.repeat(rows[step : step + 1], count, axis=0)


def shown_along(
    attack: Attack, seed: int, obs: np.ndarray, masks: np.ndarray | None, count: int = 1
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """At each step of an episode that has been played, what each of a fault's variants would show, and the mask."""
    draws = EpisodeNoise.of(attack, [seed] * count)
    state = attack.init(_repeated(obs, 0, count), np.arange(count))
    for step in range(len(obs)):
        mask = _repeated(masks, step, count)
        state, shown = attack.sense(state, _repeated(obs, step, count), mask, draws and draws.at(step))
        yield shown, mask


def executed_along(
    attack: Attack, seed: int, obs: np.ndarray, masks: np.ndarray | None, actions: np.ndarray
) -> Iterator[np.ndarray]:
    """What a fault would make of each of the agent's actions."""
    draws = EpisodeNoise.of(attack, [seed])
    state = attack.init(obs[:1], np.arange(1))
    for step in range(len(obs)):
        now = slice(step, step + 1)
        state, executed = attack.actuate(
            state, obs[now], _repeated(masks, step, 1), actions[now], draws and draws.at(step)
        )
        yield executed
