"""Local Minari datasets, in HDF5 or Arrow."""

import json
import math
import os
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from brittle.demos.jpeg import jpeg_notes
from brittle.demos.log import Log, read_workers
from brittle.demos.names import has_role
from brittle.envs.actions import BoxActions
from brittle.envs.source import EnvSource
from brittle.errors import InputError, import_extra
from brittle.hdf5 import open_hdf5
from brittle.limits import MAX_DEMOS_BYTES, check_size


def find_dataset(given: str | Path) -> Path | None:
    """The data folder of a dataset, from its folder, a file in it, or its id. Nothing is downloaded."""
    path = Path(given)
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    candidates = [path / "data", path, root / path / "data", *([path.parent] if path.suffix == ".hdf5" else [])]
    return next((folder for folder in candidates if (folder / "metadata.json").is_file()), None)


def _metadata(folder: Path) -> dict[str, Any]:
    metadata = json.loads((folder / "metadata.json").read_bytes())
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would find them by building the environment that the file names, which runs its code.
        raise InputError(f"{folder} does not state its spaces. Save it again with a current Minari.")
    return metadata


def stated_shape(folder: Path) -> tuple[int, ...]:
    """Of an observation, where that is a Box."""
    return tuple(json.loads(_metadata(folder)["observation_space"]).get("shape", ()))


def _observed(episode: dict[str, Any]) -> int:
    """How many observations it has: one more than steps, unless the last was not kept."""
    seen = episode["observations"]
    while isinstance(seen, dict | tuple):
        seen = next(iter(seen.values() if isinstance(seen, dict) else seen))
    steps = len(episode["rewards"])
    if len(seen) not in (steps, steps + 1):
        raise InputError(f"Episode {episode['id']} has {len(seen):,} observations for {steps:,} steps.")
    return len(seen)


def _masks(episode: dict[str, Any]) -> np.ndarray | None:
    """The first of an episode's infos is that of its reset, and any after the last step has no action."""
    steps = len(episode["rewards"])
    infos = episode.get("infos") or {}
    found = (np.asarray(infos[name]) for name in infos if has_role(name, "mask"))
    return next((masks[:steps] for masks in found if len(masks) == _observed(episode)), None)


def _workers(episode: dict[str, Any], attributes: dict[str, Any]) -> dict[str, np.ndarray]:
    """For each step, from the episode's own attributes or its last `info`."""
    last = {name: values[-1] for name, values in (episode.get("infos") or {}).items() if has_role(name, "worker")}
    named = last | {name: value for name, value in attributes.items() if has_role(name, "worker")}
    return {name: np.full(len(episode["rewards"]), value) for name, value in named.items()}


def _observations(episode: dict[str, Any], space: gym.Space[Any], source: EnvSource | None) -> np.ndarray:
    space = source.spaces.native if source else space
    if isinstance(space, gym.spaces.Box | gym.spaces.Discrete):
        return episode["observations"]
    encode = source.spaces.encode if source else partial(gym.spaces.flatten, space)
    return np.stack(
        [np.asarray(encode(one)) for one in iterate(batch_space(space, _observed(episode)), episode["observations"])]
    )


def read_minari(folder: Path, source: EnvSource | None) -> Log:
    check_size(folder, sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()), MAX_DEMOS_BYTES)
    metadata = _metadata(folder)
    each = source.spaces.low.nbytes if source else math.prod(stated_shape(folder))
    check_size(f"{folder}, unpacked,", metadata["total_steps"] * each, MAX_DEMOS_BYTES)
    for path in folder.glob("main_data.hdf5"):
        with open_hdf5(path, path, MAX_DEMOS_BYTES, "minari"):
            pass
    minari = import_extra("minari.dataset.minari_storage", "minari")
    storage = minari.MinariStorage.read(folder)
    notes = ()
    if source and metadata.get("jpeg_encoding", True):
        notes = jpeg_notes(folder, storage.observation_space, minari.is_image_space, source)
    rows = []
    masks = []
    workers = []
    episodes = range(storage.total_episodes)
    attributes = iter(storage.get_episode_metadata(() if source else episodes))
    for episode in storage.get_episodes(episodes):
        seen = _observations(episode, storage.observation_space, source)
        steps = len(episode["rewards"])
        workers.append({} if source else _workers(episode, next(attributes)))
        if (source is None or source.is_masked) and (legal := _masks(episode)) is not None:
            masks.append(legal)
        rows.append(
            (
                seen[:steps],
                episode["actions"],
                episode["rewards"],
                seen[1 : steps + 1],
                np.arange(steps) == steps - 1,
                episode["terminations"],
                np.arange(steps),
            )
        )
    if not rows:
        raise InputError(f"{folder} holds no episodes.")
    observations, actions, rewards, following, done, terminated, step = map(np.concatenate, zip(*rows, strict=True))
    is_whole = len(following) == len(actions)
    space = storage.action_space
    return Log(
        observations,
        actions,
        rewards,
        following if is_whole else None,
        done,
        terminated.astype(bool),
        step=None if is_whole else step,
        masks=np.concatenate(masks) if len(masks) == len(rows) else None,
        stated_box=BoxActions.of(space) if isinstance(space, gym.spaces.Box) and space.low.dtype.kind == "f" else None,
        stated_discrete=isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete | gym.spaces.MultiBinary),
        notes=notes,
        **read_workers({name: np.concatenate([one[name] for one in workers]) for name in workers[0]}),
    )
