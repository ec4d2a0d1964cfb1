"""Jobs, and what they give back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from brittle.runs.results import Curve, Sample


@dataclass
class Outcome:
    samples: list[Sample] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)  # JSON, for later jobs and for the findings
    files: dict[str, bytes] = field(default_factory=dict)  # by their path within the run folder
    evidence: list[str] = field(default_factory=list)  # lines of episodes.jsonl; not handed to later jobs

    @property
    def file(self) -> bytes:
        (only,) = self.files.values()
        return only

    def measure(self, keys: Mapping[str, Any], run: int, **metrics: Any) -> None:
        """Add one training seed's values, one an episode. A trailing underscore lets a metric be called `return`."""
        for metric, values in metrics.items():
            numbers = [float(value) for value in values]
            self.samples.append(Sample(keys=dict(keys), metric=metric.rstrip("_"), run=run, values=numbers))


@dataclass(frozen=True)
class Job:
    """`function(context, needed)` gives an Outcome, and depends on nothing but its arguments and those bound to it."""

    name: str
    function: Callable[..., Outcome]
    cost: float  # rough seconds, for the order of work and the estimate of time left
    needs: tuple[str, ...] = ()
