"""The agent left alone, and the blind play that it is measured against."""

from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel

from brittle.runs.jobs import Outcome

Needed = Mapping[str, Outcome]
BASELINE = "baseline"
GOAL = 0.95  # of the agent's gain or of its actions, that a copy must have


class Baseline(BaseModel):
    """Choices use only the line and the figures from validation episodes."""

    returns: list[float]
    lengths: list[int]
    line: float  # at or below this mean return the agent has failed
    blind_play: str | None  # the best that the agent clearly beats
    blind_return: float  # that play's; random play's where the agent beats none
    unbeaten: dict[str, float]  # the blind plays that it does not clearly beat
    validation_returns: list[float]
    validation_blind_return: float
    validation_length: float
    fully_forced_return: float  # on validation episodes, with every action overruled at random
    fully_forced_length: float
    spread: list[float]  # of each feature on validation episodes; one for all of an image's pixels

    @property
    def clean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def gain(self) -> float:
        return self.clean_return - self.blind_return

    @property
    def validation_return(self) -> float:
        return float(np.mean(self.validation_returns))

    @property
    def validation_line(self) -> float:
        return self.validation_line_over(len(self.validation_returns))

    def validation_line_over(self, episodes: int) -> float:
        """As far below the return of the first validation episodes as the line is below the clean return."""
        return float(np.mean(self.validation_returns[:episodes])) - (self.clean_return - self.line)

    @property
    def validation_gain(self) -> float:
        return self.validation_return - self.validation_blind_return

    @staticmethod
    def of(needed: Needed) -> "Baseline":
        return needed[BASELINE].read(Baseline)
