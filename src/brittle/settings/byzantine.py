"""The options of `brittle byzantine`."""

import math
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from brittle.settings.base import CommandOptions, Settings
from brittle.settings.groups import EnvName, EnvOptions, FailBelow, RunOptions, ScoringSeeds
from brittle.settings.values import ActionPairs, Count, Episodes, OneOrMore, Seconds, Seeds, Share, Size, Steps, Workers

A2C_ROLLOUT = 5
FALSE_ALARM_RATE = 0.001
REWARD_FACTOR = 10.0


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


class _Faults(Settings):
    heading = "Faults"

    fault: str = "opposite"
    """One of opposite, random, stuck, flipped-reward, scaled-reward, noisy-observations, stale-observations, sign-flip,
    scaling, alie, ipm, nan."""
    faulty: OneOrMore[Count] = (1,)
    """How many workers are faulty."""
    rates: OneOrMore[Share] | None = None
    """Shares of a faulty worker's steps; by default 0,0.05,0.1,0.2,1."""
    wrong_steps: OneOrMore[Annotated[int, Field(ge=0, le=A2C_ROLLOUT)]] | None = None
    """How many of an update's 5 steps are wrong."""
    update_share: OneOrMore[Share] | None = None
    """Shares of the updates that are affected."""
    recorded: OneOrMore[Literal["executed", "intended"]] = ("executed", "intended")
    """The action that the learner is told."""
    opposites: ActionPairs | None = None
    """Pairs of opposite actions, as in 1:3,0:2."""
    stuck_action: int | None = None
    """For stuck; by default the first."""
    noise: Size = 0.5
    """For noisy-observations, in feature spreads."""
    reward_factor: float = REWARD_FACTOR
    """For scaled-reward; 0 is a dead reward."""
    gradient_factor: float = 100.0
    """For scaling and ipm."""
    fault_start: Count = 0
    """The step at which faults begin."""
    fault_stop: Steps | None = None
    """The step at which they end."""


class _Defences(Settings):
    heading = "Defences"

    defences: OneOrMore[str] = ("none",)
    """Any of none, quarantine, median, trimmed-mean, krum, geometric-median, centered-clipping."""
    false_alarm_rate: Annotated[float, Field(gt=0, lt=1)] = FALSE_ALARM_RATE
    """The share of healthy updates that quarantine may leave out."""
    assumed_faulty: Count | None = None
    """What trimmed-mean and krum allow for; by default a quarter."""


class WorkerPlacement(Settings):
    heading = "Remote workers"

    remote_workers: bool = False
    """Workers are Ray actors; without --ray, on this machine."""
    actors: Workers | None = None
    """Groups of workers; by default one a core of the cluster."""
    worker_timeout: Seconds = 30.0
    """Seconds after which a silent actor is replaced."""


class ByzantineSettings(WorkerPlacement, _Defences, _Faults, ScoringSeeds):
    preset: Literal["compact", "paper"] = "compact"
    """On Atari, the size of the frames and the network, and the steps."""
    workers: Workers = 16
    """The size of the fleet."""
    steps: Steps | None = None
    """Steps of the whole fleet, for each run."""
    seeds: Seeds = 3
    """Training seeds."""
    episodes: Episodes | None = None
    """Scored episodes; by default 100, and 20 on Atari."""
    fail_below: FailBelow = None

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
            counts = self.wrong_steps or (A2C_ROLLOUT,)
            shares = self.update_share or (1.0,)
            return [Dose(count, share) for count in counts for share in shares if count and share]
        return [dose_for(rate, whole_updates=whole_updates) for rate in self.rates or (0.05, 0.1, 0.2, 1.0) if rate]


class ByzantineOptions(CommandOptions, RunOptions, EnvOptions, ByzantineSettings):
    """Train A2C over a fleet in which some workers are faulty, and name them."""

    positional = ("env",)

    env: EnvName
