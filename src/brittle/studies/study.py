"""An audit's study. To add one, write a module here with a `STUDY`, and name it in `settings.Study`."""

import importlib
from abc import ABC, abstractmethod
from dataclasses import dataclass

from brittle.runs.jobs import Job
from brittle.runs.results import Finding, Row
from brittle.studies.audit import Audit
from brittle.studies.baseline import Needed

NO_WEIGHTS = "The agent is a black box, with no scores or gradients."


@dataclass(frozen=True)
class Study(ABC):
    audit: Audit

    needs_only_a_line = False  # its findings hold for an agent without a gain, if the failure line is given

    def obstacle(self) -> str | None:
        """Why it cannot run at all."""
        return None

    def omissions(self) -> dict[str, str | None]:
        """For each of its parts, why that cannot run."""
        return {}

    def check(self) -> None:  # noqa: B027 - most have nothing to refuse
        """Refuse, before any work, options and rules that it cannot serve."""

    @abstractmethod
    def jobs(self) -> list[Job]: ...

    @abstractmethod
    def findings(self, outcomes: Needed, rows: list[Row]) -> dict[str, Finding]: ...

    def warnings(self, outcomes: Needed, rows: list[Row]) -> list[str]:
        return []


def study_named(name: str, audit: Audit) -> Study:
    return importlib.import_module(f"brittle.studies.{name}").STUDY(audit)
