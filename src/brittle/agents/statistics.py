"""VecNormalize statistics: finding, reading and applying them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from brittle.agents.unpickle import read_pickle
from brittle.errors import InputError, blaming
from brittle.limits import MAX_AGENT_BYTES, check_file

REMEDY = "Name them with --vecnormalize FILE, or pass --no-vecnormalize if its observations were not normalised."


@dataclass(frozen=True, eq=False)
class Statistics:
    mean: np.ndarray
    deviation: np.ndarray
    clip: np.ndarray

    def check(self, shape: tuple[int, ...]) -> None:
        if self.mean.shape != shape:
            raise InputError(
                f"The VecNormalize statistics have the shape {self.mean.shape}, but the agent observes {shape}. "
                "Name this agent's own with --vecnormalize FILE, or give the agent as a Python function."
            )

    def apply(self, obs: np.ndarray) -> np.ndarray:
        return np.clip((obs - self.mean) / self.deviation, -self.clip, self.clip).astype(np.float32)


def _attributes(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else vars(value)


def _flat_size(space: dict[str, Any]) -> int:
    if "nvec" in space:
        return int(np.sum(space["nvec"]))
    return int(np.prod(space.get("_shape", space.get("shape")) or space.get("n", 1)))


def statistics_of(vecnormalize: Any) -> Statistics | None:
    """From a live VecNormalize or its unpickled state. None where it leaves observations alone."""
    state = _attributes(vecnormalize)
    if not state["norm_obs"]:
        return None

    def columns(moments: Any) -> np.ndarray:
        mean, variance = (np.asarray(_attributes(moments)[name], float) for name in ("mean", "var"))
        return np.stack([mean, np.sqrt(variance + state["epsilon"]), np.full(mean.shape, state["clip_obs"])])

    spaces = _attributes(state["observation_space"]).get("spaces")
    if spaces is None:
        table = columns(state["obs_rms"])
    else:
        parts = [
            columns(state["obs_rms"][key]).reshape(3, -1)
            if key in state["obs_rms"]
            else np.tile([[0], [1], [np.inf]], _flat_size(_attributes(space)))
            for key, space in spaces.items()
        ]
        table = np.concatenate(parts, axis=1)
    if not np.isfinite(table[:2]).all():
        raise InputError("The VecNormalize statistics hold NaN or infinity.")
    return Statistics(*table)


def read_statistics(path: Path) -> Statistics | None:
    check_file(path, MAX_AGENT_BYTES)
    with blaming(f"{path} is corrupt, or holds no VecNormalize statistics"):
        return statistics_of(read_pickle(path.read_bytes()))


def find_statistics(agent: Path, zoo_folder: Path | None) -> Path | None:
    """The file that is named after the agent, or else the one general file beside it."""
    own = [f"{agent.stem}_vecnormalize.pkl", f"{agent.stem}_vec_normalize.pkl"]
    if checkpoint := re.fullmatch(r"(.*)_(\d+)_steps", agent.stem):
        own.append(f"{checkpoint[1]}_vecnormalize_{checkpoint[2]}_steps.pkl")
    folders = [agent.parent, *([zoo_folder] if zoo_folder else [])]
    for names in (own, ["vecnormalize.pkl", "vec_normalize.pkl"]):
        found = [folder / name for folder in folders for name in names if (folder / name).is_file()]
        if len(found) > 1:
            raise InputError(f"Both {found[0]} and {found[1]} could hold the agent's statistics. {REMEDY}")
        if found:
            return found[0]
    return None
