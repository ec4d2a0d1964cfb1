"""Where an agent usually is, and how far from that an attack has driven it."""

from typing import Any, final

import numpy as np

from brittle.pytrees import Module

MOST_FEATURES = 128
_PROJECTED = 32
_FURTHEST_FEATURE = 5  # deviations
_LEAST_VARIANCE = 0.05  # of any mixture of standardised features


def projection_for(size: int) -> np.ndarray | None:
    """Large observations are cut down to a few random mixtures of their features."""
    return (
        None if size <= MOST_FEATURES else np.random.default_rng(0).normal(size=(size, _PROJECTED)).astype(np.float32)
    )


def projected(obs: np.ndarray, projection: np.ndarray | None) -> np.ndarray:
    rows = obs.reshape(len(obs), -1)
    return rows.astype(np.float64) if projection is None else rows.astype(np.float32) @ projection


@final
class UsualStates(Module):
    projection: np.ndarray | None
    mean: np.ndarray
    spread: np.ndarray
    whitening: np.ndarray

    @staticmethod
    def of(own: np.ndarray, wider: np.ndarray, projection: np.ndarray | None) -> "UsualStates":
        """From projected rows of the agent's own play. A feature that stands still there has its spread in `wider`."""
        spread = np.where(own.std(0) > 1e-7, own.std(0), wider.std(0))
        spread = np.where(spread > 1e-7, spread, 1)
        standard = (own - own.mean(0)) / spread
        variances, axes = np.linalg.eigh(standard.T @ standard / len(own))
        return UsualStates(projection, own.mean(0), spread, axes / np.sqrt(np.maximum(variances, _LEAST_VARIANCE)))

    def _standardised(self, obs: np.ndarray) -> np.ndarray:
        return (projected(obs, self.projection) - self.mean) / self.spread

    def features(self, obs: np.ndarray) -> np.ndarray:
        """Of about unit length, so that in a random map a bias counts for as much as all of them."""
        return self._standardised(obs).clip(-_FURTHEST_FEATURE, _FURTHEST_FEATURE) / np.sqrt(len(self.mean))

    def distance(self, obs: np.ndarray, other: np.ndarray | None = None, whitened: Any = True) -> np.ndarray:
        """From the mean or from other observations: Mahalanobis's in the `whitened` rows, and else in spreads."""
        apart = self._standardised(obs) - (0 if other is None else self._standardised(other))
        return np.linalg.norm(np.where(np.reshape(whitened, (-1, 1)), apart @ self.whitening, apart), axis=1)
