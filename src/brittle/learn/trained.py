"""The result of training, and its learning curves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from brittle.networks import Network
from brittle.runs.results import Curve


@dataclass(frozen=True, eq=False)
class Trained:
    network: Network
    learner_state: Any
    env_state: Any
    diverged: bool
    steps: np.ndarray  # at each point of the curves
    score_sums: np.ndarray  # (point, worker): of the episodes that ended since the point before
    episode_counts: np.ndarray
    gauges: dict[str, np.ndarray]

    def curve(self, workers: np.ndarray | slice = slice(None)) -> tuple[list[float], list[float]]:
        """Steps and mean training scores, wherever these workers finished an episode."""
        sums = self.score_sums[:, workers].sum(1)
        counts = self.episode_counts[:, workers].sum(1)
        return self.steps[counts > 0].tolist(), (sums[counts > 0] / counts[counts > 0]).tolist()

    def training_curve(self, keys: Mapping[str, Any], run: int) -> Curve:
        steps, values = self.curve()
        return Curve(keys=dict(keys), metric="training_return", run=run, steps=steps, values=values)

    def finite_network(self) -> Network:
        if self.diverged:
            raise FloatingPointError("training diverged: the weights are no longer finite")
        return self.network
