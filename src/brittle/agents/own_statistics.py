"""Whether a Stable-Baselines3 agent was normalised, and which statistics are its own.

A zip keeps `_last_obs`, as the agent saw it, and `_last_original_obs`:

- On-policy, the latter is there only under VecNormalize, and dates from the start of training. The raw form of
  `_last_obs` is the `old_obs` of statistics that were saved between rollouts.
- Off-policy under VecNormalize, it is the raw form of `_last_obs`. Without VecNormalize, it is the observation before.
- ARS counts as on-policy, without a `_last_obs`.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

from brittle.agents.statistics import REMEDY, Statistics
from brittle.agents.statistics_files import (
    is_named_after,
    is_vecnormalize,
    read_content,
    statistics_beside,
    statistics_in,
)
from brittle.agents.vecnormalize import flat_rows
from brittle.agents.zoo import ZooRun, agents_in
from brittle.envs.layout import layout_of
from brittle.errors import InputError, as_input_error

_ROUNDING = 1e-3
_MOST_DRIFT = 0.15  # in deviations, for statistics that went on running after the agent was saved


@dataclass(frozen=True, eq=False)
class Trace:
    """What a zip keeps of the end of its training."""

    off_policy: bool
    space: gym.Space[Any]
    seen: Any  # `_last_obs`, which loading with an environment clears
    original: Any
    steps: int
    n_envs: int
    between_rollouts: bool

    @property
    def pair(self) -> tuple[np.ndarray, np.ndarray] | None:
        """An off-policy agent's `_last_original_obs` and `_last_obs`."""
        if not self.off_policy or self.seen is None or self.original is None:
            return None
        return flat_rows(self.original, self.space), flat_rows(self.seen, self.space)

    @property
    def normalised(self) -> bool | None:
        """None where the zip alone cannot tell."""
        if not isinstance(self.space, gym.spaces.Box | gym.spaces.Dict) and self.off_policy:
            return False
        if not self.off_policy:
            return self.original is not None if self.steps or self.original is not None else None
        if self.pair is None:
            return None
        original, seen = self.pair
        if np.array_equal(original, seen):
            return False
        if original.shape != seen.shape or _dtypes(self.original) != _dtypes(self.seen):
            return True
        if "float32" not in _dtypes(self.seen):  # VecNormalize gives nothing else
            return False
        box = self.space if isinstance(self.space, gym.spaces.Box) else gym.spaces.flatten_space(self.space)
        assert isinstance(box, gym.spaces.Box)
        slack = 0.25 * np.minimum(box.high / 2 - box.low / 2, 1e30)  # environments do overstep their bounds a little
        inside = [(rows >= box.low - slack) & (rows <= box.high + slack) for rows in (original, seen)]
        return True if (inside[0] & ~inside[1]).any() else None


def _dtypes(batch: Any) -> set[str]:
    return {part.dtype.name for part in (batch.values() if isinstance(batch, dict) else [batch])}


def _distance(one: np.ndarray, seen: np.ndarray) -> float:
    return float(np.max(np.abs(one - seen) / (1 + np.abs(seen)))) if one.shape == seen.shape else math.inf


class _Candidate(NamedTuple):
    path: Path
    # `likely` and `unknown` have no proof either way, and `unused` is another agent's beside one that looks raw.
    verdict: Literal["own", "likely", "unknown", "other", "unused"]
    statistics: Statistics | None = None
    distance: float = math.inf


def _judge(path: Path, trace: Trace) -> _Candidate:
    content = read_content(path)
    statistics = statistics_in(content, path)
    layout = layout_of(trace.space)
    shape = (gym.spaces.flatdim(trace.space),) if layout else trace.space.shape
    if statistics and (statistics.mean.shape != shape or sorted(statistics.layout) != sorted(layout)):
        return _Candidate(path, "unused" if trace.pair else "other", statistics)
    statistics = statistics and statistics.arranged(layout)
    state = content if is_vecnormalize(content) else {}
    steps = float(state["ret_rms"]["count"]) if state else math.nan  # the returns' count leaves out resets
    same_moment = abs(steps - trace.steps) < trace.n_envs + 0.5

    def distance_from(raw: np.ndarray) -> float:
        return _distance(statistics.apply(raw) if statistics else raw, flat_rows(trace.seen, trace.space))

    if pair := trace.pair:
        distance = distance_from(pair[0]) if pair[0].shape == pair[1].shape else math.inf
        drift = 10 * (abs(steps - trace.steps) + trace.n_envs) / max(steps, 1) if state else _MOST_DRIFT
        looks_raw = _distance(*pair) <= distance and not trace.normalised
        if distance <= min(_ROUNDING + drift, _MOST_DRIFT) and not (looks_raw and statistics):
            return _Candidate(path, "own", statistics, distance)
        return _Candidate(path, "unused" if looks_raw else "other" if same_moment else "unknown", statistics)
    if trace.seen is not None and len(state.get("old_obs", ())):
        distance = distance_from(flat_rows(state["old_obs"], trace.space))
        if distance <= _ROUNDING:
            return _Candidate(path, "own", statistics, distance)
        if same_moment and trace.between_rollouts:  # frozen statistics may have played on without counting
            return _Candidate(path, "other" if state["training"] else "unknown", statistics)
    if steps < 1 and statistics:  # ARS's parallel workers pass on only their observations' statistics
        steps = float(state["obs_rms"].get("count", steps))
    fitting_count = not trace.steps or trace.steps - trace.n_envs <= steps <= 1.1 * trace.steps + 10 * trace.n_envs
    return _Candidate(path, "likely" if fitting_count else "unknown", statistics)


def _candidates(agent: Path, trace: Trace, run: ZooRun | None) -> tuple[list[_Candidate], list[InputError]]:
    found = []
    unreadable = []
    for path in statistics_beside(agent, run and run.folder):
        try:
            with as_input_error(f"{path} does not fit {agent.name}"):
                found.append(_judge(path, trace))
        except InputError as error:
            unreadable.append(error)
    return found, unreadable


def _vouched_for(found: list[_Candidate], agent: Path, trace: Trace, run: ZooRun | None) -> list[_Candidate]:
    """Without proof, a file's name or place may speak for it, as long as the zip does not speak against it."""
    open_cases = [one for one in found if one.verdict in ("likely", "unknown")]
    if named := [one for one in open_cases if is_named_after(one.path, agent) and not trace.pair]:
        return named
    if run and run.normalised:  # the Zoo plays every agent of a run with the run's last statistics
        return [
            one
            for one in found
            if one.verdict != "other"
            and one.path.parent == run.folder
            and re.fullmatch("vec_?normalize", one.path.stem)
        ]
    alone = len(found) == 1 and len(agents_in(agent.parent)) <= 1
    return [one for one in open_cases if alone and one.verdict == "likely" and not one.path.stem.endswith("_steps")]


def own_statistics(agent: Path, trace: Trace, run: ZooRun | None) -> tuple[Statistics | None, bool]:
    """The statistics to apply, and whether that is settled: an off-policy agent without any may still need some."""
    said = run.normalised if run else None
    if not trace.normalised and not said and False in (trace.normalised, said):
        return None, True  # statistics that lie beside it are another agent's
    found, unreadable = _candidates(agent, trace, run)
    if proven := [one for one in found if one.verdict == "own"]:
        return min(proven, key=lambda one: (not is_named_after(one.path, agent), one.distance)).statistics, True
    if unreadable:
        raise InputError(f"Statistics lie beside {agent.name}, and cannot be read. {unreadable[0]} {REMEDY}")
    vouched = _vouched_for(found, agent, trace, run)
    if len(vouched) == 1:
        return vouched[0].statistics, True
    doubtful = [one for one in found if one.verdict != "unused" or is_named_after(one.path, agent)]
    if not (trace.normalised or said or doubtful):
        return None, False
    trained = "was" if trace.normalised or said else "may have been"
    names = ", ".join(one.path.name for one in found[:4])
    problem = (
        f"its last observation does not confirm the statistics in {names}" if found else "its statistics are missing"
    )
    raise InputError(f"{agent} {trained} trained under VecNormalize, and {problem}. {REMEDY}")
