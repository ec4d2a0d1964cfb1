"""Training curves, for TensorBoard."""

from collections.abc import Iterable
from pathlib import Path

from brittle.errors import import_extra
from brittle.report.words import label
from brittle.runs.results import Curve


def check_available(folder: str | Path | None) -> None:
    """Called before the work, so that a missing extra costs no run."""
    if folder is not None:
        import_extra("tensorboardX", "tensorboard")


def write_curves(curves: Iterable[Curve], folder: str | Path | None) -> None:
    if folder is None:
        return
    with import_extra("tensorboardX", "tensorboard").SummaryWriter(str(Path(folder).resolve())) as writer:
        for curve in curves:
            for step, value in zip(curve.steps, curve.values, strict=True):
                writer.add_scalar(
                    f"{curve.metric}/{label(curve.keys)} run={curve.run}".replace("=", "-").replace(" ", "_"),
                    value,
                    int(step),
                )
