"""Watched steps of an agent."""

import hashlib
from dataclasses import dataclass, fields, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Demonstrations:
    """One row a step, episode after episode. Actions are indices from 0."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray | None
    next_observations: np.ndarray
    terminated: np.ndarray
    last: np.ndarray  # the next row does not continue this one
    has_successor: np.ndarray  # false where a log ends without the observation that followed

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def episodes(self) -> int:
        return int(self.last.sum())

    def _select(self, rows: np.ndarray) -> "Demonstrations":
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        kept = replace(self, **{name: column[rows] for name, column in columns.items() if column is not None})
        return replace(kept, last=kept.last | (np.diff(rows, append=-1) != 1))

    def first(self, steps: int) -> "Demonstrations":
        return self._select(np.arange(min(steps, len(self))))

    def with_known_outcomes(self) -> "Demonstrations":
        """The steps that a value can be learned from."""
        return self._select(np.flatnonzero(self.has_successor | self.terminated))

    def sha256(self) -> str:
        columns = (getattr(self, field.name) for field in fields(self))
        return hashlib.sha256(b"".join(column.tobytes() for column in columns if column is not None)).hexdigest()
