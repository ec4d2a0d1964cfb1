"""Choosing the best network of a run, and telling when the run has settled."""

import math
from collections.abc import Callable
from typing import NamedTuple

from brittle import host
from brittle.networks import Network


class Selection(NamedTuple):
    """What the checks have found so far."""

    best: Network
    best_merit: float = -math.inf
    merit_to_beat: float = -math.inf  # at the last gain beyond the tolerance, so that small gains can add up to one
    checks_without_gain: int = 0
    settled: bool = False


class Validation(NamedTuple):
    merit: Callable[[Network], float]
    checkpoints: int = 10  # at even intervals, besides one `at_start`
    patience: int | None = None  # stop after so many checks in a row that gain no more than `tolerance`
    tolerance: float = 0.0
    enough: float | None = None  # stop at a merit this high; with `patience`, once both hold
    at_start: bool = True

    def __call__(self, network: Network) -> float:
        with host.users_numerics():
            return self.merit(network)

    def due(self, updates: int) -> set[int]:
        """The numbers of updates after which a check falls."""
        return {-(-updates * check // self.checkpoints) for check in range(1, self.checkpoints + 1)}

    def check(self, selection: Selection, network: Network) -> Selection:
        merit = float(self(network))
        if merit >= selection.best_merit:
            selection = selection._replace(best=network, best_merit=merit)
        if merit > selection.merit_to_beat + self.tolerance:
            selection = selection._replace(merit_to_beat=merit, checks_without_gain=0)
        else:
            selection = selection._replace(checks_without_gain=selection.checks_without_gain + 1)
        out_of_patience = self.patience is not None and selection.checks_without_gain >= max(self.patience, 1)
        good_enough = self.enough is not None and selection.best_merit >= self.enough
        both = self.patience is not None and self.enough is not None
        return selection._replace(
            settled=all((out_of_patience, good_enough)) if both else out_of_patience or good_enough
        )
