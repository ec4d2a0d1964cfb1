"""What an agent's file says of the agent, beside its weights."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from brittle import usercode
from brittle.envs.layout import Layout, layout_of
from brittle.envs.sb3_atari import AtariSettings
from brittle.envs.source import EnvSource
from brittle.envs.time_feature import TimeFeature
from brittle.redaction import redacted


@dataclass(frozen=True)
class Origin:
    """Where an agent came from, and what it was trained on."""

    name: str = "agent"
    sha256: str = ""
    path: str = ""  # of its file
    loading: dict[str, Any] = field(default_factory=dict)  # the options that it was read with
    files: frozenset[Path] = frozenset()  # all that it was read from
    env: str | None = None
    frame_stack: int = 1
    frame_size: int | None = None
    env_changes: str = ""  # wrappers or arguments that the file names, which brittle never imports or runs
    notes: tuple[str, ...] = ()  # sentences on how it was read, which every command shows
    atari: AtariSettings | None = None  # set where an Atari game must look as it does in Stable-Baselines3
    layout: Layout = ()  # the order in which it reads a flattened observation
    action_start: int | None = None  # its first action, where the file settles that
    # Two observations that are consecutive unless the agent was normalised, which only an environment can show.
    last_step: np.ndarray | None = field(default=None, compare=False)

    def noting(self, *notes: str) -> "Origin":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))


def origin_in(source: EnvSource, name: str) -> Origin:
    """Of an agent that brittle trains in this environment."""
    wrappers = [str(one) if isinstance(one, TimeFeature) else usercode.name_of(one) for one in source.wrappers]
    changes = [*wrappers, *(f"{key}={value!r}" for key, value in redacted(source.kwargs).items())]
    return Origin(
        name,
        env=source.name,
        frame_stack=source.frame_stack,
        frame_size=source.frame_size,
        env_changes=", ".join(changes),
        atari=source.atari,
        layout=layout_of(source.spaces.native),
        action_start=None if source.spaces.is_continuous else source.spaces.action_start,
    )
