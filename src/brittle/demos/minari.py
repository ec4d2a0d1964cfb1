"""Local Minari datasets, in HDF5 or Arrow."""

import json
import os
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from brittle.demos.jpeg import jpeg_notes
from brittle.demos.log import Log
from brittle.demos.names import has_role
from brittle.envs.actions import BoxActions
from brittle.envs.source import EnvSource
from brittle.errors import InputError, import_extra
from brittle.limits import MAX_DEMOS_BYTES, check_size


def find_dataset(given: str | Path) -> Path | None:
    """The data folder of a dataset, from its folder, a file in it, or its id. Nothing is downloaded."""
    path = Path(given)
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    candidates = [path / "data", path, root / path / "data", *([path.parent] if path.suffix == ".hdf5" else [])]
    return next((folder for folder in candidates if (folder / "metadata.json").is_file()), None)


def _masks(episode: dict[str, Any]) -> np.ndarray | None:
    """The first of an episode's infos is that of its reset, and the last has no action."""
    infos = episode.get("infos") or {}
    found = (np.asarray(infos[name]) for name in infos if has_role(name, "mask"))
    return next((masks[:-1] for masks in found if len(masks) == len(episode["rewards"]) + 1), None)


def read_minari(folder: Path, source: EnvSource) -> Log:
    spaces = source.spaces
    check_size(folder, sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()), MAX_DEMOS_BYTES)
    metadata = json.loads((folder / "metadata.json").read_bytes())
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would find them by building the environment that the file names, which runs its code.
        raise InputError(f"{folder} does not state its spaces. Save it again with a current Minari.")
    check_size(f"{folder}, unpacked,", metadata["total_steps"] * spaces.low.nbytes, MAX_DEMOS_BYTES)
    minari = import_extra("minari.dataset.minari_storage", "minari")
    storage = minari.MinariStorage.read(folder)
    notes = ()
    if metadata.get("jpeg_encoding", True):
        notes = jpeg_notes(folder, storage.observation_space, minari.is_image_space, source)
    rows = []
    masks = []
    for episode in storage.get_episodes(range(storage.total_episodes)):
        seen = episode["observations"]
        steps = len(episode["rewards"])
        if spaces.flattened:
            seen = np.stack([spaces.encode(one) for one in iterate(batch_space(spaces.native, steps + 1), seen)])
        if source.is_masked and (legal := _masks(episode)) is not None:
            masks.append(legal)
        rows.append(
            (
                seen[:steps],
                episode["actions"],
                episode["rewards"],
                seen[1 : steps + 1],
                np.arange(steps) == steps - 1,
                episode["terminations"],
            )
        )
    if not rows:
        raise InputError(f"{folder} holds no episodes.")
    observations, actions, rewards, following, done, terminated = map(np.concatenate, zip(*rows, strict=True))
    space = storage.action_space
    return Log(
        observations,
        actions,
        rewards,
        following,
        done,
        terminated.astype(bool),
        masks=np.concatenate(masks) if len(masks) == len(rows) else None,
        stated_box=BoxActions.of(space) if isinstance(space, gym.spaces.Box) and space.low.dtype.kind == "f" else None,
        stated_discrete=isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete | gym.spaces.MultiBinary),
        notes=notes,
    )
