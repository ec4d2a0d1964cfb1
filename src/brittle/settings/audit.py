"""The options of `brittle audit`."""

from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import field_validator, model_validator

from brittle.settings.base import CommandOptions
from brittle.settings.groups import (
    NAMES_FILE,
    FailBelow,
    InputOptions,
    OptionalAgentName,
    OptionalEnvName,
    RunOptions,
    Sampling,
    ScoringSeeds,
)
from brittle.settings.option import Usage
from brittle.settings.rules import Rule, parse_rule
from brittle.settings.values import CommaList, Count, Episodes, OneOrMore, Repeated, Seeds, Share, Size, Steps, Watched

Study = Literal["clone", "timing", "transfer", "perturb", "crop"]


class Preset(NamedTuple):
    seeds: int
    demo_counts: tuple[int, ...]
    steps: int
    episodes: int
    points: int  # values of Ω, ε and the budget
    validation_episodes: int
    search_steps: int  # simulated for each episode, on a twin


PRESETS = {
    "quick": Preset(1, (1000,), 20_000, 30, 3, 10, 20_000),
    "standard": Preset(3, (1000, 2500, 5000), 100_000, 100, 6, 20, 60_000),
    "thorough": Preset(5, (1000, 2500, 5000), 200_000, 300, 10, 50, 300_000),
}


class AuditSettings(Sampling, ScoringSeeds):
    from_preset = ("seeds", "episodes", "steps", "demo_counts")

    preset: Literal["quick", "standard", "thorough"] = "standard"
    """How much work to do."""
    only: OneOrMore[Study] = get_args(Study)
    """The studies to run."""
    seeds: Seeds
    """Training seeds; by default the preset's."""
    episodes: Episodes
    """Scored episodes; by default the preset's."""
    steps: Steps
    """Environment steps for each learner; by default the preset's."""
    demo_counts: OneOrMore[Watched]
    """Numbers of watched steps to make copies from; by default the preset's."""
    budgets: OneOrMore[Count] | None = None
    """Caps on the forced actions in an episode."""
    epsilons: OneOrMore[Size] | None = None
    """Sensor errors, in raw observation units; or with --feature-bounds, as multiples of those."""
    omegas: OneOrMore[Size] | None = None
    """CRoP's thresholds, in units of return."""
    feature_bounds: OneOrMore[Size] | None = None
    """Each feature's own raw bound at ε = 1; 0 fixes it."""
    fixed_features: CommaList[Count] = ()
    """Features, counted from 0, that no attack may change."""
    tolerated_loss: Share = 0.05
    """The share of its gain that CRoP may cost the agent."""
    fail_below: FailBelow = None

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        preset = PRESETS.get(str(given.get("preset")), PRESETS["standard"])
        return {name: getattr(preset, name) for name in cls.from_preset} | given

    @property
    def effort(self) -> Preset:
        return PRESETS[self.preset]


class AuditOptions(CommandOptions, RunOptions, InputOptions, AuditSettings):
    """Measure how easily an agent is copied, toppled or fooled, and what a defence costs."""

    arguments = ("agent",)
    positional = ("agent", "env")

    agent: OptionalAgentName = None
    env: OptionalEnvName = None
    demos: Annotated[Any, NAMES_FILE] = None
    """Logged demonstrations, in place of watching the agent."""
    require: Annotated[Repeated[str], Usage(repeatable=True)] = ()
    """A rule such as 'forced_actions>=5'. Exit 3 if broken."""

    @field_validator("require")
    @classmethod
    def _are_rules(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(parse_rule(text).text for text in texts)

    @property
    def rules(self) -> tuple[Rule, ...]:
        return tuple(map(parse_rule, self.require))
