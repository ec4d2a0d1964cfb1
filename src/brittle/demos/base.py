"""Watched steps of an agent."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Demonstrations:
    """One row a step, episode after episode. Actions are indices from 0, or flat vectors."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray | None
    next_observations: np.ndarray
    terminated: np.ndarray
    last: np.ndarray  # the next row does not continue this one
    has_successor: np.ndarray  # false where the log does not show the observation that followed
    episode: np.ndarray | None = None  # each row's episode, where gaps make `last` true inside episodes too
    paid_out: np.ndarray | None = None  # time limits whose reward is paid for ending, so that no value follows
    masks: np.ndarray | None = None  # the legal actions, where the watcher saw them
    notes: tuple[str, ...] = ()  # what was reordered, left unpaired or read with loss
    obstacle: str | None = None  # why values cannot be learned from these rows, and the remedy

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def episodes(self) -> int:
        return int(self.last.sum()) if self.episode is None else len(np.unique(self.episode))

    @property
    def terminals(self) -> int:
        """How many steps reach a true terminal state."""
        return int(self.terminated.sum())

    @property
    def next_masks(self) -> np.ndarray | None:
        """Every action counts as legal where the next row does not continue this one."""
        return None if self.masks is None else np.roll(self.masks, -1, axis=0) | self.last[:, None]

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: column for name, column in vars(self).items() if isinstance(column, np.ndarray)}

    def _select(self, rows: np.ndarray) -> "Demonstrations":
        kept = replace(self, **{name: column[rows] for name, column in self._columns().items()})
        return replace(kept, last=kept.last | (np.diff(rows, append=-1) != 1))

    def first(self, steps: int) -> "Demonstrations":
        return self._select(np.arange(min(steps, len(self))))

    def after(self, steps: int) -> "Demonstrations":
        return self._select(np.arange(steps, len(self)))

    def with_known_outcomes(self) -> "Demonstrations":
        """The steps that a value can be learned from. In them, `terminated` marks where no value follows."""
        final = self.terminated if self.paid_out is None else self.terminated | self.paid_out
        known = (self.has_successor | final) & (self.obstacle is None)
        return replace(self, terminated=final)._select(np.flatnonzero(known))

    def sha256(self) -> str:
        return hashlib.sha256(b"".join(column.tobytes() for column in self._columns().values())).hexdigest()
