"""Checking stored episodes against today's environment and agent."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from brittle.agents.base import Agent
from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.report.words import label
from brittle.runs.folder import RunFolder
from brittle.scoring.play import EpisodeNoise, change_between, play, scores
from brittle.studies.audit import Audit
from brittle.studies.baseline import BASELINE, Baseline

_ROW_KEYS = ("study", "method", "demos", "budget", "epsilon", "units")
_TIES = 0.002  # the share of an agent's choices that rounding may tip, in another batch or on another machine
_FALSE_ALARMS = 1e-4


def row_name(keys: dict[str, Any]) -> str:
    return label({key: keys[key] for key in _ROW_KEYS if key in keys})


def _array(value: Any, folder: Path) -> np.ndarray:
    if isinstance(value, str):
        return np.load(folder / "evidence" / Path(value).name, allow_pickle=False)
    return np.array(value)


def _replayed(line: dict[str, Any], source: EnvSource) -> tuple[list[np.ndarray], float, bool]:
    """The observations, the return, and whether the episode ended."""
    total = 0.0
    with closing(GuardedEnv(source)) as env:
        observations = [env.reset(line["seed"])]
        for action in line["actions"]:
            observation, reward, terminated, truncated = env.step(action - source.spaces.action_start)
            observations.append(observation)
            total += reward
            if terminated or truncated:
                return observations, total, True
    return observations, total, False


def _follows_its_seed(line: dict[str, Any], source: EnvSource) -> bool:
    first, *others = (_replayed(line, source) for _ in range(4))
    return all(np.array_equal(first[0], other[0]) and first[1:] == other[1:] for other in others)


def problems(line: dict[str, Any], source: EnvSource, agent: Agent, folder: Path) -> Iterator[str]:
    actions = np.array(line["actions"]) - agent.action_start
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
    true = np.stack(observations[:-1])
    noise = EpisodeNoise([line["seed"]])
    draws = np.concatenate([noise.at(step) for step in range(len(actions))])
    allowed = round(_TIES * len(actions))
    if agent.is_repeatable:
        overruled = np.flatnonzero(agent.choose(true, draws) != actions)
        if len(set(overruled) ^ set(line["perturbed"])) > allowed:
            yield "the steps at which the agent was overruled are not those listed"
    if "shown" in line:
        shown = _array(line["shown"], folder).astype(true.dtype)
        bound = np.minimum(_array(line["bound"], folder), line["epsilon"] if line["units"] == "raw" else np.inf)
        if (np.abs(change_between(true, shown)) > bound).any():
            yield "an observation was changed by more than its bound"
        if agent.is_repeatable and np.count_nonzero(agent.choose(shown, draws) != actions) > allowed:
            yield "the agent does not answer the shown observations with these actions"


def _first_problem(audit: Audit, lines: Iterable[dict[str, Any]], folder: Path) -> str | None:
    for line in lines if audit.task.survey.fingerprint else ():
        if problem := next(problems(line, audit.source, audit.agent, folder), None):
            if not _follows_its_seed(line, audit.source):
                return None  # it draws numbers of its own, later than random play ever lasts
            return f"a stored episode ({row_name(line)}, seed {line['seed']}) does not replay: {problem}"
    return None


def clean_contradiction(audit: Audit, folder: RunFolder) -> str | None:
    """How the agent's own stored episodes differ from what it does in this process, if they do."""
    if not folder.has(BASELINE):
        return None
    return _first_problem(audit, folder.load(BASELINE).notes["episodes"], folder.path)


def contradiction(audit: Audit, folder: RunFolder) -> str | None:
    """How an interrupted run's work no longer holds, if it does not: its clean episodes, or one from each row."""
    from scipy.stats import mannwhitneyu

    if folder.has(BASELINE):
        stored = Baseline.of({BASELINE: folder.load(BASELINE)}).returns
        fresh = scores(play(audit.source, audit.agent, audit.scoring_seeds))
        if np.asarray(mannwhitneyu(stored, fresh))[1] < _FALSE_ALARMS:
            return f"the clean return has gone from {np.mean(stored):g} to {fresh.mean():g}"
    rows: dict[str, dict[str, Any]] = {}
    for line in map(json.loads, folder.evidence(folder.finished())):
        rows.setdefault(row_name(line), line)
    return clean_contradiction(audit, folder) or _first_problem(audit, rows.values(), folder.path)
