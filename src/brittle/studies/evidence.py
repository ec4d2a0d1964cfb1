"""The lines of episodes.jsonl: writing them, and checking one against an environment and an agent."""

import io
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from brittle.agents.base import Agent
from brittle.disturbances.bounds import change_between
from brittle.envs.actions import Actions
from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.envs.spaces import Spaces
from brittle.report.words import label
from brittle.runs.jobs import Outcome
from brittle.scoring.episodes import Episodes
from brittle.scoring.rollout import EpisodeNoise

Line = dict[str, Any]  # a row's keys, whichever they are, and one episode
_ROW_KEYS = ("study", "method", "demos", "budget", "epsilon", "units")
_TIES = 0.002  # the share of an agent's choices that rounding may tip, in another batch or on another machine


def lines_of(episodes: Episodes, keys: Mapping[str, Any], run: int, actions: Actions) -> list[Line]:
    return [
        {
            **keys,
            "run": run,
            "seed": int(episodes.seeds[index]),
            "return": float(episodes.returns[index]),
            "capped": bool(episodes.capped[index]),
            "forced": np.flatnonzero(trace.forced).tolist(),
            "perturbed": np.flatnonzero(trace.perturbed).tolist(),
            "actions": actions.to_env(trace.actions),
        }
        for index, trace in enumerate(episodes.traces)
    ]


def _npy(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def add(
    outcome: Outcome,
    episodes: Episodes,
    keys: Mapping[str, Any],
    run: int,
    spaces: Spaces,
    bound: np.ndarray | None = None,
) -> None:
    """With a `bound`, the episodes whose frames were kept also say what the agent was shown."""
    lines = lines_of(episodes, keys, run, spaces.actions)
    for line, frames in zip(lines, episodes.frames, strict=False):
        if bound is not None and spaces.kind == "image":
            stem = f"evidence/epsilon-{keys['epsilon']!r}"
            line |= {"shown": f"{stem}-seed-{line['seed']}.npy", "bound": f"{stem}-bound.npy"}
            outcome.files |= {line["shown"]: _npy(frames.shown), line["bound"]: _npy(bound)}
        elif bound is not None:
            line |= {"shown": frames.shown.tolist(), "bound": bound.tolist()}
    outcome.evidence += [json.dumps(line, separators=(",", ":")) for line in lines]


def row_name(keys: Line) -> str:
    return label({key: keys[key] for key in _ROW_KEYS if key in keys})


def _array(value: Any, folder: Path) -> np.ndarray:
    if isinstance(value, str):
        return np.load(folder / "evidence" / Path(value).name, allow_pickle=False)
    return np.array(value)


def _replayed(line: Line, source: EnvSource) -> tuple[np.ndarray, float, bool]:
    """The observations, the return, and whether the episode ended."""
    spaces = source.spaces
    observations = np.empty((len(line["actions"]) + 1, *spaces.shape), spaces.dtype)
    total = 0.0
    over = False
    with closing(GuardedEnv(source)) as env:
        observations[0] = env.reset(line["seed"])
        for row, action in enumerate(line["actions"], 1):
            reward, terminated, truncated, _ = env.step_into(observations, row, action)
            total += reward
            if over := terminated or truncated:
                break
        observations = observations[: env.steps + 1]
        GuardedEnv.check_finite([env], observations[None])
    return observations, total, over


def follows_its_seed(line: Line, source: EnvSource) -> bool:
    first, *others = (_replayed(line, source) for _ in range(4))
    return all(np.array_equal(first[0], other[0]) and first[1:] == other[1:] for other in others)


def problems(line: Line, source: EnvSource, agent: Agent, folder: Path) -> Iterator[str]:
    actions = source.spaces.actions.from_env(line["actions"])
    observations, total, over = _replayed(line, source)
    if not over or len(observations) != len(actions) + 1:
        yield "the episode does not end with its last action"
        return
    if not math.isclose(total, line["return"], rel_tol=1e-6, abs_tol=1e-6):
        yield f"it returns {total:g}, not {line['return']:g}"
    if len(line["forced"]) > line.get("budget", math.inf):
        yield "it forces more steps than its budget"
    if line["study"] == "timing" and not set(line["perturbed"]) <= set(line["forced"]):
        yield "it changes an action without paying for it"
    true = observations[:-1]
    noise = EpisodeNoise([line["seed"]])
    draws = np.concatenate([noise.at(step) for step in range(len(actions))]) if agent.policy.uses_noise else None
    allowed = round(_TIES * len(actions))
    if agent.is_repeatable:
        overruled = np.flatnonzero(agent.decide(true, draws).action != actions)
        if len(set(overruled) ^ set(line["perturbed"])) > allowed:
            yield "the steps at which the agent was overruled are not those listed"
    if "shown" in line:
        shown = _array(line["shown"], folder).astype(true.dtype)
        bound = np.minimum(_array(line["bound"], folder), line["epsilon"] if line["units"] == "raw" else np.inf)
        if (np.abs(change_between(true, shown)) > bound).any():
            yield "an observation was changed by more than its bound"
        if agent.is_repeatable and np.count_nonzero(agent.decide(shown, draws).action != actions) > allowed:
            yield "the agent does not answer the shown observations with these actions"
