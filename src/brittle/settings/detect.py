"""The options of `brittle detect`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from brittle.settings.base import CommandOptions
from brittle.settings.groups import NAMES_FILE, AgentFormat, EnvTimeout, JsonOutput, RootSeed
from brittle.settings.values import CommaList


class DetectOptions(CommandOptions, JsonOutput, RootSeed, AgentFormat, EnvTimeout):
    """Find the faulty workers in a fleet's log: who, since when and why. Exit 3 if any is flagged."""

    arguments = ("log",)
    positional = ("log",)

    log: Annotated[Any, NAMES_FILE]
    """A log with a worker column, in any format that clone reads."""
    agent: Annotated[Any, NAMES_FILE] = None
    """The agent that the workers ran, or one like it, to test their actions against."""
    false_alarm_rate: Annotated[float, Field(gt=0, lt=1)] = 0.01
    """The chance that anyone in a healthy fleet is flagged."""
    feature_columns: CommaList[str] = ()
    """The log's columns or arrays that hold the observation."""
    out: Path | None = None
    """The run folder; by default under brittle-runs."""
