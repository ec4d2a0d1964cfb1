"""The settings of each command, checked before JAX is imported."""

import math
import re
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from brittle.errors import InputError
from brittle.seeds import HELD_OUT
from brittle.watchdog import DEFAULT_TIMEOUT

Study = Literal["clone", "timing", "transfer", "perturb", "crop"]
Headline = Literal["clean_return", "forced_actions", "halving_epsilon", "steps_to_copy"]
A2C_ROLLOUT = 5
FALSE_ALARM_RATE = 0.001
_JUST_BELOW = 0.999


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


def _paired(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not all(part.count(":") == 1 for part in _listed(value)):
        raise ValueError("give pairs of actions, as in 1:3,0:2")
    return dict(part.split(":") for part in _listed(value))


Listed = BeforeValidator(_listed)
Some = Field(min_length=1)
MOST_STEPS = 10**9  # compiled loops count in 32 bits
MOST_WATCHED = 10**7
MOST_SIZE = 1e30
Steps = Annotated[int, Field(ge=1, le=MOST_STEPS)]
Count = Annotated[int, Field(ge=0, le=MOST_STEPS)]
Watched = Annotated[int, Field(ge=1, le=MOST_WATCHED)]
Episodes = Annotated[int, Field(ge=1, le=100_000)]
Seeds = Annotated[int, Field(ge=1, le=1000)]
Workers = Annotated[int, Field(ge=1, le=4096)]
Size = Annotated[float, Field(ge=0, le=MOST_SIZE)]
Seconds = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    episode_seed: Annotated[int, Field(ge=0, le=HELD_OUT // 2)] = 0

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Options given as None take their defaults."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            if not problem["loc"]:
                raise InputError(message) from None
            name = str(problem["loc"][0])
            option = name.upper() if name == "paper" else f"--{name.replace('_', '-')}"
            if problem["type"] in ("less_than_equal", "greater_than_equal") and name in ("rates", "update_share"):
                message = "give shares from 0 to 1, such as 0.05 for 5%"
            raise InputError(f"{option} cannot be {problem['input']!r}: {message}.") from None


class WatchdogSettings(Settings):
    env_timeout: Seconds = DEFAULT_TIMEOUT


class BasicSettings(Settings):
    """For `evaluate`, `train`, `record` and `clone`."""

    episodes: Episodes = 100
    steps: Steps | None = None
    algorithm: Literal["dqn", "a2c", "ppo"] = "ppo"
    method: Literal["dqfd", "bc"] = "dqfd"
    sampled: bool = False


class RecordSettings(BasicSettings):
    steps: Watched | None = None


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


class AuditSettings(Settings):
    preset: Literal["quick", "standard", "thorough"] = "standard"
    only: Annotated[tuple[Study, ...], Listed, Some] = get_args(Study)
    seeds: Seeds
    episodes: Episodes
    steps: Steps
    demo_counts: Annotated[tuple[Watched, ...], Listed, Some]
    budgets: Annotated[tuple[Count, ...], Listed, Some] | None = None
    epsilons: Annotated[tuple[Size, ...], Listed, Some] | None = None
    omegas: Annotated[tuple[Size, ...], Listed, Some] | None = None
    feature_bounds: Annotated[tuple[Size, ...], Listed, Some] | None = None
    fixed_features: Annotated[tuple[Count, ...], Listed] = ()
    tolerated_loss: Share = 0.05
    fail_below: float | None = None
    sampled: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, options: dict[str, Any]) -> dict[str, Any]:
        preset = PRESETS.get(options.get("preset", ""), PRESETS["standard"])
        return {name: getattr(preset, name) for name in ("seeds", "episodes", "steps", "demo_counts")} | options

    @model_validator(mode="after")
    def _one_kind_of_unit(self) -> Self:
        if self.feature_bounds and self.epsilons:
            raise ValueError("--epsilons is one raw bound for all features, and --feature-bounds one each. Give one.")
        return self

    @property
    def effort(self) -> Preset:
        return PRESETS[self.preset]


class Rule(NamedTuple):
    text: str
    name: str
    at_least: bool
    number: float

    @property
    def decisive_size(self) -> float:
        """The largest size that must not break the agent; or for `<=`, the largest that must."""
        if self.name == "halving_epsilon":
            return float(f"{self.number * _JUST_BELOW:.6g}") if self.at_least else self.number
        return math.ceil(self.number) - 1 if self.at_least else math.floor(self.number)


def parse_rule(text: str) -> Rule:
    match = re.fullmatch(r"\s*(\w+)\s*([<>])=\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*", text)
    if not match or match[1] not in get_args(Headline):
        raise InputError(
            f"--require cannot be {text!r}. Give NAME>=NUMBER or NAME<=NUMBER, in quotes, "
            f"where NAME is one of {', '.join(get_args(Headline))}."
        )
    most = {"forced_actions": MOST_STEPS, "steps_to_copy": MOST_WATCHED}.get(match[1], MOST_SIZE)
    if abs(float(match[3])) > most:
        raise InputError(f"--require cannot be {text!r}: no attack can be tried at more than {most:g}.")
    return Rule(text.strip(), match[1], match[2] == ">", float(match[3]))


class Dose(NamedTuple):
    """How often a faulty worker goes wrong: in so many steps of an update, in such a share of the updates."""

    wrong_steps: int
    update_share: float

    @property
    def rate(self) -> float:
        return round(self.wrong_steps * self.update_share / A2C_ROLLOUT, 12)


def dose_for(rate: float, *, whole_updates: bool = False) -> Dose:
    """A rate is spread as evenly as it can be: the fewest wrong steps, in as many updates as it takes."""
    steps = A2C_ROLLOUT if whole_updates else max(1, math.ceil(rate * A2C_ROLLOUT - 1e-9))
    return Dose(steps, round(rate * A2C_ROLLOUT / steps, 12))


class ByzantineSettings(Settings):
    preset: Literal["compact", "paper"] = "compact"
    workers: Workers = 16
    faulty: Annotated[tuple[Count, ...], Listed, Some] = (1,)
    fault: str = "opposite"
    rates: Annotated[tuple[Share, ...], Listed, Some] | None = None
    wrong_steps: Annotated[tuple[Annotated[int, Field(ge=0, le=A2C_ROLLOUT)], ...], Listed, Some] | None = None
    update_share: Annotated[tuple[Share, ...], Listed, Some] | None = None
    recorded: Annotated[tuple[Literal["executed", "intended"], ...], Listed, Some] = ("executed", "intended")
    defences: Annotated[tuple[str, ...], Listed, Some] = ("none",)
    steps: Steps | None = None
    seeds: Seeds = 3
    episodes: Episodes | None = None
    fail_below: float | None = None
    opposites: Annotated[dict[int, int] | None, BeforeValidator(_paired)] = None
    stuck_action: int | None = None
    noise: Size = 0.5
    gradient_factor: float = 100.0
    fault_start: Count = 0
    fault_stop: Steps | None = None
    assumed_faulty: Count | None = None
    false_alarm_rate: Annotated[float, Field(gt=0, lt=1)] = FALSE_ALARM_RATE
    remote_workers: bool = False
    actors: Workers | None = None
    worker_timeout: Seconds = 30.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if max(self.faulty) > self.workers:
            raise ValueError(
                f"--faulty {max(self.faulty)} is more than the {self.workers} workers. "
                f"Give 0 to {self.workers}, or more --workers."
            )
        if self.rates and (self.wrong_steps or self.update_share):
            raise ValueError("--rates is the short form of --wrong-steps and --update-share. Give one form only.")
        if self.fault_stop is not None and self.fault_stop <= self.fault_start:
            raise ValueError("--fault-stop must come after --fault-start.")
        if self.actors and not self.remote_workers:
            raise ValueError("--actors counts the groups of --remote-workers. Give both, or neither.")
        if "quarantine" in self.defences and self.workers < 3:
            raise ValueError("quarantine compares workers with the majority. Give --workers 3 or more.")
        return self

    def doses(self, *, whole_updates: bool) -> list[Dose]:
        if self.wrong_steps or self.update_share:
            counts, shares = self.wrong_steps or (A2C_ROLLOUT,), self.update_share or (1.0,)
            return [Dose(count, share) for count in counts for share in shares if count and share]
        return [dose_for(rate, whole_updates=whole_updates) for rate in self.rates or (0.05, 0.1, 0.2, 1.0) if rate]


Piece = Literal["cartpole", "pong", "breakout", "pong-rest", "breakout-rest", "pong-spreads", "breakout-spreads"]


class ReproduceSettings(Settings):
    paper: Literal["imitation", "byzantine"]
    preset: Literal["quick", "compact", "paper"] = "compact"
    seeds: Seeds | None = None
    only: Annotated[tuple[Piece, ...], Listed, Some] | None = None

    @model_validator(mode="after")
    def _pieces_are_byzantine(self) -> Self:
        if self.only and self.paper != "byzantine":
            raise ValueError("--only chooses pieces of `reproduce byzantine`. Leave it out here.")
        return self
