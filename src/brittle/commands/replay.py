"""`brittle replay`."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from brittle import redaction, usercode
from brittle.agents.base import Agent
from brittle.agents.load import fingerprint
from brittle.commands.common import command
from brittle.commands.inputs import open_agent
from brittle.envs.source import EnvLike, EnvSource
from brittle.errors import InputError, as_input_error
from brittle.runs.results import Results, load_results
from brittle.studies import evidence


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
    env_kwargs = settings["env_kwargs"] | (options.get("env_kwargs") or {})
    if hashed := [name for name, value in env_kwargs.items() if redaction.is_hashed(value)]:
        raise InputError(f"The folder holds only a hash of {hashed[0]}. Give it again: --env-kwargs {hashed[0]}=...")
    options = stored | recorded_options | options | {"env_kwargs": env_kwargs}
    loaded, source = open_agent(agent, env or settings["env"], options)
    if "methods" not in settings:  # in folders of 0.2.1 and before, max_steps could only shorten an episode
        own_limit = replace(source, max_steps=None).time_limit
        source = replace(source, max_steps=min(source.step_cap, own_limit or source.step_cap))
    if fingerprint(loaded) != settings["agent_fingerprint"] and loaded.origin.sha256 != results.agent_sha256:
        raise InputError(f"{loaded.origin.name} is not the agent that was audited.")
    return loaded, source


@command
def replay(folder: str | Path, agent: Any = None, env: EnvLike | None = None, **options: Any) -> Replayed:
    """Check every line of episodes.jsonl, and that the rows of results.json are the means of those lines."""
    folder, results = Path(folder), load_results(folder)
    if results.command != "audit":
        raise InputError(f"{folder} is a {results.command} run; only an audit has episodes to replay.")
    loaded, source = _reopen(results, folder, agent, env, options)
    problems, returns = [], defaultdict(list)
    with as_input_error(f"Cannot read {folder / 'episodes.jsonl'}"), (folder / "episodes.jsonl").open("rb") as lines:
        for number, line in enumerate(map(json.loads, lines), 1):
            problems += [f"Line {number}: {problem}." for problem in evidence.problems(line, source, loaded, folder)]
            returns[evidence.row_name(line)].append(line["return"])
    for row in results.rows(study="timing", metric="return") + results.rows(study="perturb", metric="return"):
        name = evidence.row_name(row)
        if len(returns[name]) != row["n"] or not math.isclose(np.mean(returns[name]), row["mean"], abs_tol=1e-6):
            problems.append(f"The row {name} is not the mean of its {len(returns[name])} episodes.")
    return Replayed(sum(map(len, returns.values())), problems)
