"""The options of `brittle audit`."""

from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import field_validator, model_validator

from brittle import redaction
from brittle.errors import InputError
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
    Sensors,
)
from brittle.settings.option import Usage
from brittle.settings.rules import Rule, check_rule, parse_rule
from brittle.settings.values import (
    CommaList,
    Count,
    Episodes,
    OneOrMore,
    Repeated,
    Seeds,
    Share,
    Size,
    Steps,
    Variations,
    Watched,
)

Study = Literal["faults", "clone", "timing", "transfer", "perturb", "crop"]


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


class AuditSettings(Sampling, Sensors, ScoringSeeds):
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
    omegas: OneOrMore[Size] | None = None
    """CRoP's thresholds, in units of return."""
    spreads: OneOrMore[Size] | None = None
    """Each feature's spread, in place of the agent's own: another audit's, to measure in its units."""
    vary: Annotated[Variations | None, Usage(repeatable=True)] = None
    """An argument of the environment, and values to try it at, as in gravity=8,12."""
    tolerated_loss: Share = 0.05
    """The share of its gain that CRoP may cost the agent."""
    fail_below: FailBelow = None

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        preset = PRESETS.get(str(given.get("preset")), PRESETS["standard"])
        return {name: getattr(preset, name) for name in cls.from_preset} | given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.spreads and (self.epsilons or self.feature_bounds):
            raise InputError("--spreads, --epsilons and --feature-bounds each set the units. Leave out --spreads.")
        if self.vary and "faults" not in self.only:
            raise InputError("--vary is part of the faults study. Add that to --only.")
        for name, values in (self.vary or {}).items():
            if redaction.secrets_in({name: [value for value in values if isinstance(value, str)]}):
                raise InputError(f"--vary {name} looks like a secret, and its values would stand in the report.")
        return self

    @property
    def effort(self) -> Preset:
        return PRESETS[self.preset]


class AuditOptions(CommandOptions, RunOptions, InputOptions, AuditSettings):
    """Measure which everyday faults an agent survives, and how easily it is copied, toppled or fooled."""

    arguments = ("agent",)
    positional = ("agent", "env")

    agent: OptionalAgentName = None
    env: OptionalEnvName = None
    demos: Annotated[Any, NAMES_FILE] = None
    """Logged demonstrations, in place of watching the agent."""
    feature_columns: CommaList[str] = ()
    """The log's columns or arrays that hold the observation, in the environment's order."""
    require: Annotated[Repeated[str], Usage(repeatable=True)] = ()
    """A rule such as 'forced_actions>=5' or 'return[delay=2]>=400'. Exit 3 if broken."""

    @field_validator("require")
    @classmethod
    def _are_rules(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(parse_rule(text).text for text in texts)

    @model_validator(mode="after")
    def _rules_fit(self) -> Self:
        for rule in self.rules:
            check_rule(rule, self.only, self.vary or ())
        return self

    @property
    def rules(self) -> tuple[Rule, ...]:
        return tuple(map(parse_rule, self.require))
