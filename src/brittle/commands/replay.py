"""`brittle replay`."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from brittle import usercode
from brittle.agents.base import Agent
from brittle.agents.load import fingerprint
from brittle.commands.inputs import open_agent
from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvLike, EnvSource
from brittle.errors import InputError, blaming
from brittle.report.words import label
from brittle.runs.results import Results, load_results
from brittle.scoring.play import Luck

_ROW_KEYS = ("study", "method", "demos", "budget", "epsilon", "units")
_TIES = 0.002  # the share of an agent's choices that rounding may tip, in another batch or on another machine


@dataclass(frozen=True)
class Replayed:
    episodes: int
    problems: list[str]


def _reopen(
    results: Results, folder: Path, agent: Any, env: EnvLike | None, options: dict[str, Any]
) -> tuple[Agent, EnvSource]:
    """Code is run only where the caller names it: a run folder may come from anyone."""
    settings, stored = results.settings, dict(results.agent_source)
    saved, recorded = folder / "networks" / "agent.safetensors", stored.pop("agent", "")
    agent = agent or (saved if saved.exists() else Path(recorded) if recorded and Path(recorded).exists() else None)
    if agent is None:
        raise InputError(f"Name the audited agent ({settings['agent']}) with --agent.")
    if env is None and usercode.is_reference(settings["env"]):
        raise InputError(f"The audit's environment is code. To run it, say so: --env {settings['env']}")
    if settings["wrappers"] and not options.get("wrappers"):
        raise InputError(
            f"The audit's wrappers are code. To run them, name each with --wrapper: {', '.join(settings['wrappers'])}"
        )
    recorded_options = {name: settings[name] for name in ("env_kwargs", "frame_stack", "max_steps", "sampled")}
    if settings["frame_size"]:
        del recorded_options["frame_stack"]
    loaded, source = open_agent(agent, env or settings["env"], stored | recorded_options | options)
    if fingerprint(loaded) != settings["agent_fingerprint"] and loaded.origin.sha256 != results.agent_sha256:
        raise InputError(f"{loaded.origin.name} is not the agent that was audited.")
    return loaded, source


def _array(value: Any, folder: Path) -> np.ndarray:
    return (
        np.load(folder / "evidence" / Path(value).name, allow_pickle=False)
        if isinstance(value, str)
        else np.array(value)
    )


def _problems(line: dict[str, Any], env: GuardedEnv, agent: Agent, folder: Path) -> Iterator[str]:
    actions = np.array(line["actions"]) - agent.action_start
    observations, total, over = [env.reset(line["seed"])], 0.0, False
    for action in actions:
        if over:
            break
        observation, reward, terminated, truncated = env.step(action)
        observations.append(observation)
        total, over = total + reward, terminated or truncated
    if not over or len(observations) != len(actions) + 1:
        yield "the episode does not end with its last action"
        return
    if not math.isclose(total, line["return"], rel_tol=1e-6, abs_tol=1e-6):
        yield f"it returns {total:g}, not {line['return']:g}"
    if len(line["forced"]) > line.get("budget", math.inf):
        yield "it forces more steps than its budget"
    if line["study"] == "timing" and not set(line["perturbed"]) <= set(line["forced"]):
        yield "it changes an action without paying for it"
    true, luck = np.stack(observations[:-1]), Luck([line["seed"]])
    draws = np.concatenate([luck.at(step) for step in range(len(actions))])
    repeatable, allowed = not getattr(agent, "draws_by_itself", False), round(_TIES * len(actions))
    if repeatable and len(set(np.flatnonzero(agent.choose(true, draws) != actions)) ^ set(line["perturbed"])) > allowed:
        yield "the steps at which the agent was overruled are not those listed"
    if "shown" in line:
        shown, bound = _array(line["shown"], folder).astype(true.dtype), _array(line["bound"], folder)
        if (
            np.abs(shown.astype(float) - true)
            > np.minimum(bound, line["epsilon"] if line["units"] == "raw" else np.inf)
        ).any():
            yield "an observation was changed by more than its bound"
        if repeatable and np.count_nonzero(agent.choose(shown, draws) != actions) > allowed:
            yield "the agent does not answer the shown observations with these actions"


def replay(folder: str | Path, agent: Any = None, env: EnvLike | None = None, **options: Any) -> Replayed:
    """Check every line of episodes.jsonl, and that the rows of results.json are the means of those lines."""
    folder, results = Path(folder), load_results(folder)
    if results.command != "audit":
        raise InputError(f"{folder} is a {results.command} run; only an audit has episodes to replay.")
    loaded, source = _reopen(results, folder, agent, env, options)
    problems, returns = [], defaultdict(list)
    with blaming(f"Cannot read {folder / 'episodes.jsonl'}"), (folder / "episodes.jsonl").open("rb") as lines:
        for number, line in enumerate(map(json.loads, lines), 1):
            with closing(GuardedEnv(source)) as fresh:
                problems += [f"Line {number}: {problem}." for problem in _problems(line, fresh, loaded, folder)]
            returns[label({key: line[key] for key in _ROW_KEYS if key in line})].append(line["return"])
    for row in results.rows(study="timing", metric="return") + results.rows(study="perturb", metric="return"):
        name = label({key: row[key] for key in _ROW_KEYS if key in row})
        if len(returns[name]) != row["n"] or not math.isclose(np.mean(returns[name]), row["mean"], abs_tol=1e-6):
            problems.append(f"The row {name} is not the mean of its {len(returns[name])} episodes.")
    return Replayed(sum(map(len, returns.values())), problems)
