"""The statistics that normalise an agent's observations."""

from dataclasses import dataclass, replace

import numpy as np

from brittle.envs.layout import Layout, describe_layout, positions
from brittle.errors import InputError

REMEDY = "Name them with --vecnormalize FILE, or pass --no-vecnormalize if its observations were not normalised."
_OTHERS = "Name this agent's own with --vecnormalize FILE, or give the agent as a Python function."


@dataclass(frozen=True, eq=False)
class Statistics:
    mean: np.ndarray
    deviation: np.ndarray
    clip: np.ndarray
    source: str  # where they were read, for people; empty for those of --pixels unit
    layout: Layout = ()

    def __post_init__(self) -> None:
        if not (np.isfinite(self.mean).all() and np.isfinite(self.deviation).all() and (self.deviation > 0).all()):
            raise InputError(f"The statistics in {self.source} hold NaN, infinity or a deviation of 0. {_OTHERS}")

    @property
    def note(self) -> str:
        if not self.source:
            return "Pixels are divided by 255."
        bounds = self.clip[np.isfinite(self.clip)]
        clipping = f"clipped to ±{bounds.max():g}" if bounds.size else "not clipped"
        return f"Observations are normalised with the statistics in {self.source}, and {clipping}."

    def check(self, shape: tuple[int, ...]) -> None:
        if self.mean.shape != shape:
            raise InputError(
                f"The statistics in {self.source} have the shape {self.mean.shape}, but the agent observes {shape}. "
                f"{_OTHERS}"
            )

    def arranged(self, layout: Layout) -> "Statistics":
        """In another order of the same keys."""
        if not (layout and self.layout):
            return self
        if sorted(layout) != sorted(self.layout):
            raise InputError(
                f"The statistics in {self.source} are for {describe_layout(self.layout)}, "
                f"but the agent observes {describe_layout(layout)}. {_OTHERS}"
            )
        order = positions(layout, self.layout)
        return replace(
            self, mean=self.mean[order], deviation=self.deviation[order], clip=self.clip[order], layout=layout
        )

    def apply(self, obs: np.ndarray) -> np.ndarray:
        return np.clip((obs - self.mean) / self.deviation, -self.clip, self.clip).astype(np.float32)
