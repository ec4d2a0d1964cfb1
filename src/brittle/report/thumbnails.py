"""A scorecard's small pictures: a few points against a level, as coordinates for the template to draw."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from brittle.report.words import figure

Points = list[tuple[float, float]]

# The plot's edges, in a picture of 220 by 104.
_LEFT = 44
_RIGHT = 212
_TOP = 8
_BOTTOM = 72
_LABEL_HEIGHT = 11
_MOST_MARKS = 14
_SHOWN_BEYOND = 3  # times the breaking point
_LONGEST_LABEL = 36


def lowest_by_size(points: Iterable[tuple[float, float]], *, may_use_less: bool = False) -> Points:
    """An attacker `may_use_less` than it is allowed, so its line never rises."""
    lowest = dict(sorted(points, key=lambda point: -point[1]))
    sizes = sorted(lowest)
    values = [lowest[size] for size in sizes]
    return list(zip(sizes, np.minimum.accumulate(values).tolist() if may_use_less else values, strict=True))


def around(points: Points, size: float) -> Points:
    """Far larger sizes would squeeze the fall into a corner."""
    shown = sum(own <= _SHOWN_BEYOND * size for own, _ in points)
    return points[: max(shown, 2)]


class Thumbnail(NamedTuple):
    x_label: str
    lines: Mapping[str, Points]  # the last one matters most
    level: float
    level_name: str = "failed"
    is_worse_above: bool = False

    @property
    def description(self) -> str:
        """For a reader who cannot see it."""
        ends = (
            f"{name} goes from {figure(points[0][1])} at {figure(points[0][0])} "
            f"to {figure(points[-1][1])} at {figure(points[-1][0])}"
            for name, points in self.lines.items()
        )
        return f"Against {self.x_label}, {'; '.join(ends)}."

    def geometry(self) -> dict[str, Any]:
        every = np.array([point for points in self.lines.values() for point in points], float)
        least = min(every[:, 0].min(), 0)
        most = every[:, 0].max()
        low = min(every[:, 1].min(), self.level)
        high = max(every[:, 1].max(), self.level)

        def x_of(size: float) -> float:
            return round(_LEFT + (_RIGHT - _LEFT) * (size - least) / (most - least or 1), 1)

        def y_of(value: float) -> float:
            return round(_BOTTOM - (_BOTTOM - _TOP) * (value - low) / (high - low or 1), 1)

        def is_bad(value: float) -> bool:
            return value >= self.level if self.is_worse_above else value <= self.level

        level = y_of(self.level)
        ends = [(y_of(value), figure(value)) for value in (low, high) if abs(y_of(value) - level) > _LABEL_HEIGHT]
        lines = [
            {
                "path": " ".join(f"{x_of(size)},{y_of(value)}" for size, value in points),
                "marks": [(x_of(size), y_of(value), is_bad(value)) for size, value in points]
                * (len(points) <= _MOST_MARKS),
            }
            for points in self.lines.values()
        ]
        x_label = self.x_label if len(self.x_label) <= _LONGEST_LABEL else f"{self.x_label[: _LONGEST_LABEL - 1]}…"
        return {
            "edges": {"left": _LEFT, "right": _RIGHT},
            "level": level,
            "shade": (_TOP - 4, level - _TOP + 4) if self.is_worse_above else (level, _BOTTOM + 4 - level),
            "y_labels": [(level, figure(self.level)), *ends],
            "x_labels": (figure(least), x_label, figure(most)),
            "lines": lines,
        }
