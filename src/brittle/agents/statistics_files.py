"""Files of statistics: finding them beside an agent, and reading them."""

import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from brittle.agents.extras import Extras, entries_of
from brittle.agents.statistics import Statistics
from brittle.agents.unpickle import read_torch
from brittle.agents.vecnormalize import statistics_of
from brittle.errors import InputError, as_input_error
from brittle.limits import MAX_AGENT_BYTES, check_file
from brittle.provenance import glancing

_NAMES = re.compile(
    r"vec[_-]?norm|normali[sz](e(?!d)|ation)|scaler|running[_-]?(mean|stat)|(^|[_-])(rms|norm)([_-]|$)"
    r"|(obs?|observation|state)[_-]?(rms|norm|stat|mean|std|var)|mean[_-]?std",
    re.IGNORECASE,
)
_OF_REWARDS = re.compile(r"(^|[_-])(ret|return|rew|reward|value)s?[_-]?(rms|norm|scaler)", re.IGNORECASE)
_PICKLES = (".pkl", ".pickle", ".p", "")
_ARRAYS = (".npz", ".npy", ".json", ".pt", ".pth", ".joblib")


def _holds_statistics(path: Path) -> bool:
    if path.suffix not in _PICKLES + _ARRAYS or not path.is_file() or _OF_REWARDS.search(path.stem):
        return False
    if path.suffix in _ARRAYS:
        # Agents are named `ppo_norm.pt` too, so a PyTorch file must not hold layers.
        return bool(_NAMES.search(path.stem)) and not (path.suffix in (".pt", ".pth") and b"weight" in _start(path))
    start = _start(path)
    named_inside = re.search(rb"VecNormalize|RunningMeanStd|obs_rms", start[:256])
    return start.startswith(b"\x80") and bool(_NAMES.search(path.stem) or named_inside)


def _start(path: Path) -> bytes:
    try:
        with glancing(), path.open("rb") as file:
            return file.read(4096)
    except PermissionError:
        return b"\x80"  # its name alone decides


def statistics_beside(agent: Path, zoo_folder: Path | None) -> list[Path]:
    folders = dict.fromkeys([agent.parent, zoo_folder or agent.parent])
    return [
        path for folder in folders for path in sorted(folder.iterdir()) if path != agent and _holds_statistics(path)
    ]


def is_named_after(path: Path, agent: Path) -> bool:
    """As `NAME_vecnormalize.pkl` is after `NAME.zip`, and `PREFIX_vecnormalize_N_steps.pkl` after a checkpoint."""
    rest = re.sub(r"[_.-]?(vec_?norm(ali[sz]e)?|obs_rms)(_stats)?", "", path.stem, flags=re.IGNORECASE)
    return rest.strip("_-") == agent.stem


def read_content(path: Path) -> Any:
    check_file(path, MAX_AGENT_BYTES)
    data = path.read_bytes()
    with as_input_error(f"{path} is corrupt, or holds no statistics"):
        if path.suffix == ".json":
            return json.loads(data)
        if path.suffix == ".npz":
            with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
                return dict(arrays)
        return read_torch(data)


def is_vecnormalize(content: Any) -> bool:
    return isinstance(content, dict) and {"norm_obs", "observation_space"} <= content.keys()


def statistics_in(content: Any, path: Path) -> Statistics | None:
    """None for a VecNormalize that leaves observations alone."""
    with as_input_error(f"{path} is corrupt, or holds no statistics"):
        if is_vecnormalize(content):
            return statistics_of(content, path.name)
        if found := Extras(entries_of(content), path.name).statistics():
            return found
    raise InputError(f"{path} holds no statistics: brittle needs a VecNormalize, or a `mean` with a `var` or `std`.")


def read_statistics(path: Path) -> Statistics | None:
    return statistics_in(read_content(path), path)
