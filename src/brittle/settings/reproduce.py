"""The options of `brittle reproduce`."""

from typing import Literal, Self

from pydantic import model_validator

from brittle.settings.base import CommandOptions
from brittle.settings.groups import EnvTimeout, RunOptions, ScoringSeeds
from brittle.settings.values import OneOrMore, Seeds

Piece = Literal[
    "cartpole",
    "pong",
    "breakout",
    "pong-clean",
    "breakout-clean",
    "pong-quarantine",
    "breakout-quarantine",
    "pong-rest",
    "breakout-rest",
    "pong-spreads",
    "breakout-spreads",
]


class ReproduceSettings(ScoringSeeds):
    paper: Literal["imitation", "byzantine"]
    """The paper."""
    preset: Literal["quick", "compact", "paper"] = "compact"
    """The size of the experiments; quick is a smoke run."""
    seeds: Seeds | None = None
    """Training seeds."""
    only: OneOrMore[Piece] | None = None
    """For byzantine, the pieces to add to the folder."""

    @model_validator(mode="after")
    def _pieces_are_byzantine(self) -> Self:
        if self.only and self.paper != "byzantine":
            raise ValueError("--only chooses pieces of `reproduce byzantine`. Leave it out here.")
        return self


class ReproduceOptions(CommandOptions, RunOptions, EnvTimeout, ReproduceSettings):
    """Run a paper's experiments, and set the results beside its claims."""

    arguments = ("paper",)
    positional = ("paper",)
