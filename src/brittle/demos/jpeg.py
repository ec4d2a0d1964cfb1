"""Frames that were stored as JPEG: a picture survives that, and a grid of codes does not."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from brittle.envs.source import EnvSource
from brittle.envs.survey import survey
from brittle.errors import InputError

_DARKEST_PICTURE = 64
_MOST_CODES = 32
_TOLERATED_CONFUSION = 0.02


def _leaves(tree: Any) -> Iterator[Any]:
    """The parts of a space or of an observation, in one order for both."""
    if isinstance(tree, dict | gym.spaces.Dict):
        tree = tuple(tree[key] for key in sorted(tree.keys()))
    if isinstance(tree, tuple | gym.spaces.Tuple):
        for part in tree:
            yield from _leaves(part)
    else:
        yield tree


def _through_jpeg(frame: np.ndarray) -> np.ndarray:
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, format="JPEG")
    return np.asarray(Image.open(buffer))


def _are_codes(frames: np.ndarray) -> bool:
    """Whether the values are too small to be brightness, or are a few that JPEG turns into one another."""
    if 0 < frames.max() < _DARKEST_PICTURE:
        return True
    channels = 1 if frames.ndim == 3 else frames.shape[-1]
    pixels = frames.reshape(-1, channels)
    packed = pixels @ 256 ** np.arange(channels)
    _, firsts, true, counts = np.unique(packed, return_index=True, return_inverse=True, return_counts=True)
    if not 1 < len(firsts) <= _MOST_CODES:
        return False
    from scipy.spatial import KDTree  # slow to import

    foreground = true != counts.argmax()
    stored = np.stack([_through_jpeg(frame) for frame in frames]).reshape(-1, channels)
    nearest = KDTree(pixels[firsts]).query(stored[foreground])[1]
    return bool(np.mean(nearest != true[foreground]) > _TOLERATED_CONFUSION)


def jpeg_notes(
    path: Path, stored: gym.Space[Any], is_jpeg: Callable[[Any], bool], source: EnvSource
) -> tuple[str, ...]:
    """Judged on the environment's own frames, since the stored ones have already lost their values."""
    lossy = [is_jpeg(part) for part in _leaves(stored)]
    if not any(lossy):
        return ()
    if not source.is_atari:
        shown = [list(_leaves(source.spaces.decode(one))) for one in survey(source).observations[::25]]
        for frames, was_jpeg, space in zip(zip(*shown, strict=True), lossy, _leaves(stored), strict=False):
            if was_jpeg and np.shape(frames[0]) == space.shape and _are_codes(np.array(frames, np.uint8)):
                raise InputError(
                    f"{path} stores its frames as JPEG, which changes their values, and {source.name}'s values are "
                    "codes, not brightness. Record the dataset again with Minari's jpeg_encoding=False."
                )
    return ("The log's frames were stored as JPEG, so they differ slightly from those that the agent saw.",)
