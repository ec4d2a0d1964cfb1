"""What a reader is told about an agent's file."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from brittle.agents.statistics import Statistics
from brittle.agents.statistics_files import read_statistics
from brittle.envs.actions import Actions
from brittle.envs.source import EnvSource
from brittle.errors import InputError

WAY_OUT = "Export it to ONNX, or give a Python function as file.py:name."


@dataclass(frozen=True)
class LoadOptions:
    vecnormalize: str | Path | None = None
    no_vecnormalize: bool = False
    activation: str | None = None
    acting: str | None = None
    head: str | None = None
    pixels: str | None = None
    output: str | None = None
    action_units: str | None = None

    def __post_init__(self) -> None:
        if self.vecnormalize and self.no_vecnormalize:
            raise InputError("Give either --vecnormalize or --no-vecnormalize.")

    @property
    def names_statistics(self) -> bool:
        return bool(self.vecnormalize or self.no_vecnormalize)

    @property
    def given(self) -> dict[str, Any]:
        """Those that are set, as they can be stored."""
        named = {"vecnormalize": str(Path(self.vecnormalize).resolve())} if self.vecnormalize else {}
        return {name: value for name, value in asdict(self).items() if value} | named

    def named_statistics(self) -> Statistics | None:
        return read_statistics(Path(self.vecnormalize)) if self.vecnormalize else None


@dataclass(frozen=True)
class Request:
    name: str  # of the file
    source: EnvSource | None
    options: LoadOptions

    @property
    def actions(self) -> Actions | None:
        return self.source and self.source.spaces.actions

    def needed_source(self) -> EnvSource:
        if self.source is None:
            raise InputError(f"{self.name} does not say what it observes. Name its environment with --env.")
        return self.source
