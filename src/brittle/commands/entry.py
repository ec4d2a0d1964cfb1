"""Where each command begins, for the command line and for Python alike.

Each imports its own module only when called: by then JAX has its settings, and the workers are starting.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from brittle import redaction, usercode, watchdog
from brittle.errors import InputError
from brittle.runs.runtime import configure_jax
from brittle.settings.audit import AuditOptions
from brittle.settings.basic import (
    CloneOptions,
    CompareOptions,
    EvaluateOptions,
    LoadAgentOptions,
    RecordOptions,
    ReplayOptions,
    ReportOptions,
    TrainOptions,
)
from brittle.settings.byzantine import ByzantineOptions
from brittle.settings.detect import DetectOptions
from brittle.settings.groups import EnvChanges, EnvTimeout, RunOptions
from brittle.settings.harden import HardenOptions
from brittle.settings.reproduce import ReproduceOptions

if TYPE_CHECKING:
    from brittle.agents.base import Agent
    from brittle.commands.clone import Copy
    from brittle.commands.compare import Comparison
    from brittle.commands.detect import Detection
    from brittle.commands.evaluate import Evaluation
    from brittle.commands.replay import Replayed
    from brittle.demos.base import Demonstrations
    from brittle.runs.results import Results
    from brittle.runs.schedule import Execution


def _prepare_the_report() -> None:
    from brittle.report import warm_up

    importlib.import_module("scipy.special")  # for intervals
    warm_up()


@contextmanager
def _running(options: EnvTimeout) -> Iterator[None]:
    """A command sees the user's files as they are now, notices a hang, and keeps secrets out of its errors."""
    configure_jax()
    usercode.forget_changed_files()
    try:
        with watchdog.watching(options.env_timeout):
            yield
    except InputError as error:
        if isinstance(options, EnvChanges):
            error.args = (redaction.scrubbed(str(error), redaction.secrets_in(options.env_kwargs)),)
        raise


@contextmanager
def _execution(options: RunOptions, module: str, *, remote_workers: bool = False) -> Iterator["Execution"]:
    """`module` holds the command, and so imports all that its jobs need."""
    from brittle.report.tensorboard import check_available
    from brittle.runs.cluster import LOCAL
    from brittle.runs.schedule import Execution

    check_available(options.tensorboard)
    ray = options.ray or (LOCAL if remote_workers else None)
    execution = Execution(options.jobs, options.progress, ray, remote_workers, while_idle=_prepare_the_report)
    with execution.started_early(module) as started:
        yield started


def audit(options: AuditOptions) -> "Results":
    with _running(options), _execution(options, "brittle.commands.audit") as execution:
        from brittle.commands.audit import audit

        return audit(options, execution)


def harden(options: HardenOptions) -> "Results":
    with _running(options), _execution(options, "brittle.commands.harden") as execution:
        from brittle.commands.harden import harden

        return harden(options, execution)


def byzantine(options: ByzantineOptions) -> "Results":
    remote = options.remote_workers
    with _running(options), _execution(options, "brittle.commands.byzantine", remote_workers=remote) as execution:
        from brittle.commands.byzantine import byzantine

        return byzantine(options, execution)


def detect(options: DetectOptions) -> "Detection":
    with _running(options):
        from brittle.commands.detect import detect

        return detect(options)


def reproduce(options: ReproduceOptions) -> "Results":
    with _running(options), _execution(options, "brittle.commands.reproduce") as execution:
        from brittle.commands.reproduce import reproduce

        return reproduce(options, execution)


def evaluate(options: EvaluateOptions) -> "Evaluation":
    with _running(options):
        from brittle.commands.evaluate import evaluate

        return evaluate(options)


def train(options: TrainOptions) -> "Agent":
    with _running(options):
        from brittle.commands.train import train

        return train(options)


def record(options: RecordOptions) -> "Demonstrations":
    with _running(options):
        from brittle.commands.record import record

        return record(options)


def clone(options: CloneOptions) -> "Copy":
    with _running(options):
        from brittle.commands.clone import clone

        return clone(options)


def replay(options: ReplayOptions) -> "Replayed":
    with _running(options):
        from brittle.commands.replay import replay

        return replay(options)


def load_agent(options: LoadAgentOptions) -> "Agent":
    with _running(options):
        from brittle.commands.inputs import load_agent

        return load_agent(options)


def write_report(options: ReportOptions) -> Path:
    from brittle.report.page import write_report

    return write_report(options.folder)


def compare(options: CompareOptions) -> "Comparison":
    from brittle.commands.compare import compare

    return compare(options)
