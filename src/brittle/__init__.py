"""Find out how your reinforcement-learning agent breaks."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from brittle.agents.base import Agent
    from brittle.commands.audit import audit
    from brittle.commands.basic import clone, evaluate, record, train
    from brittle.commands.byzantine import byzantine
    from brittle.commands.compare import compare
    from brittle.commands.inputs import crop, load_agent
    from brittle.commands.outputs import save_agent
    from brittle.commands.replay import replay
    from brittle.commands.reproduce import reproduce
    from brittle.errors import InputError
    from brittle.fleet.detector import Detector
    from brittle.fleet.wrapper import FaultyEnv
    from brittle.report.page import write_report
    from brittle.runs.results import Results, load_results

__all__ = [
    "Agent",
    "Detector",
    "FaultyEnv",
    "InputError",
    "Results",
    "audit",
    "byzantine",
    "clone",
    "compare",
    "crop",
    "evaluate",
    "load_agent",
    "load_results",
    "record",
    "replay",
    "reproduce",
    "save_agent",
    "train",
    "write_report",
]

# Imported on first use, so that `brittle --help` does not wait for JAX.
_HOMES = {
    "agents.base": ["Agent"],
    "commands.audit": ["audit"],
    "commands.basic": ["clone", "evaluate", "record", "train"],
    "commands.byzantine": ["byzantine"],
    "commands.compare": ["compare"],
    "commands.inputs": ["crop", "load_agent"],
    "commands.outputs": ["save_agent"],
    "commands.replay": ["replay"],
    "commands.reproduce": ["reproduce"],
    "errors": ["InputError"],
    "fleet.detector": ["Detector"],
    "fleet.wrapper": ["FaultyEnv"],
    "report.page": ["write_report"],
    "runs.results": ["Results", "load_results"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"brittle.{module}"), name)
    raise AttributeError(f"module 'brittle' has no attribute {name!r}")
