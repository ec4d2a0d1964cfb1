"""The options of `brittle harden`."""

from typing import Literal, NamedTuple, Self

from pydantic import model_validator

from brittle.errors import InputError
from brittle.settings.base import CommandOptions
from brittle.settings.groups import (
    AgentName,
    FailBelow,
    InputOptions,
    OptionalEnvName,
    RunOptions,
    Sampling,
    ScoringSeeds,
    Sensors,
)
from brittle.settings.values import Episodes, OneOrMore, Share, Steps

Threat = Literal["sensors", "actions", "faults", "copying"]


class HardeningPreset(NamedTuple):
    training: float  # times the usual number of steps
    audits: Literal["quick", "standard"]


_PRESETS = {
    "quick": HardeningPreset(0.3, "quick"),
    "standard": HardeningPreset(1, "quick"),
    "thorough": HardeningPreset(3, "standard"),
}


class HardenSettings(Sampling, Sensors, ScoringSeeds):
    against: OneOrMore[Threat] = ("sensors",)
    """What the new agent is to bear; copying stands alone."""
    preset: Literal["quick", "standard", "thorough"] = "standard"
    """How much work to do."""
    steps: Steps | None = None
    """Environment steps for each of the two new agents that are trained; by default the preset's."""
    episodes: Episodes | None = None
    """Scored episodes in the audits; by default the preset's."""
    tolerated_loss: Share = 0.05
    """The share of the agent's gain that the new one may lose when left alone."""
    fail_below: FailBelow = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "copying" in self.against and len(set(self.against)) > 1:
            raise InputError("--against copying stands alone. Harden against the others first, and then that agent.")
        if self.epsilons and not max(self.epsilons):
            raise InputError("--epsilons is the sensor error to aim for. Give one above 0.")
        return self

    @property
    def effort(self) -> HardeningPreset:
        return _PRESETS[self.preset]


class HardenOptions(CommandOptions, RunOptions, InputOptions, HardenSettings):
    """Train a sturdier agent from this one, and audit both. Exit 3 if none is found."""

    arguments = ("agent",)
    positional = ("agent", "env")

    agent: AgentName
    env: OptionalEnvName = None
