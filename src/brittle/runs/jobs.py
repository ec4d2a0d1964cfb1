"""Jobs, and what they give back."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel

from brittle.runs.context import Context
from brittle.runs.results import Curve, Sample

Record = TypeVar("Record", bound=BaseModel)


@dataclass
class Outcome:
    samples: list[Sample] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)  # its records, for later jobs and for the findings
    files: dict[str, bytes] = field(default_factory=dict)  # by their path within the run folder
    evidence: list[str] = field(default_factory=list)  # lines of episodes.jsonl; not handed to later jobs

    @property
    def file(self) -> bytes:
        (only,) = self.files.values()
        return only

    @property
    def capped(self) -> int:
        """How many of its scored episodes met the step cap."""
        return self.notes.get("capped", 0)

    def add_capped(self, count: int) -> None:
        self.notes["capped"] = self.capped + count

    def note(self, record: BaseModel) -> None:
        self.notes |= record.model_dump()

    def read(self, kind: type[Record]) -> Record:
        """The record of this type that the job noted."""
        return kind.model_validate(self.notes)

    def add(self, part: "Outcome") -> None:
        """All but its records."""
        self.add_capped(part.capped)
        self.samples += part.samples
        self.curves += part.curves
        self.files |= part.files
        self.evidence += part.evidence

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
    wide: bool = False  # it gains from more than one thread
    variant: str = ""  # what it depends on beside the run's identity; an outcome of another variant is not reused
    program: str = ""  # jobs that compile the same one do best in the same process


def within(scope: str, keys: Mapping[str, Any], job: Job) -> Job:
    """The job as one of several studies in a folder: with `scope` in its names, and `keys` in its rows."""
    needs = tuple(f"{scope}-{need}" for need in job.needs)
    return replace(
        job, name=f"{scope}-{job.name}", function=partial(_run_within, scope, keys, job.function), needs=needs
    )


def outcomes_within(scope: str, outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """By the names that their own study knows."""
    return {
        name.removeprefix(f"{scope}-"): outcome for name, outcome in outcomes.items() if name.startswith(f"{scope}-")
    }


def _run_within(
    scope: str,
    keys: Mapping[str, Any],
    function: Callable[..., Outcome],
    context: Context,
    needed: Mapping[str, Outcome],
) -> Outcome:
    outcome = function(context, outcomes_within(scope, needed))
    for item in (*outcome.samples, *outcome.curves):
        item.keys = {**item.keys, **keys}
    outcome.files = {name.replace("/", f"/{scope}/", 1): content for name, content in outcome.files.items()}
    outcome.evidence = [json.dumps({**keys, **json.loads(line)}, separators=(",", ":")) for line in outcome.evidence]
    return outcome
