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
from brittle.commands.inputs import open_agent
from brittle.envs.source import EnvSource
from brittle.errors import InputError, as_input_error
from brittle.runs.results import Results, load_results
from brittle.settings.basic import ReplayOptions
from brittle.settings.groups import AgentFormat, InputOptions
from brittle.studies import evidence

_WITH_EVIDENCE = ("faults", "timing", "perturb")


@dataclass(frozen=True)
class Replayed:
    """The evidence holds if there are no problems."""

    episodes: int
    problems: list[str]


def _audited_agent(results: Results, options: ReplayOptions) -> Any:
    if options.agent:
        return options.agent
    for path in (options.folder / "networks" / "agent.safetensors", results.agent_source.get("agent")):
        if path and Path(path).exists():
            return Path(path)
    raise InputError(f"Name the audited agent ({results.settings['agent']}) with --agent.")


def _input_options(results: Results, options: ReplayOptions) -> InputOptions:
    """The audit's own, under those that the caller gives."""
    settings = results.settings
    env_kwargs = settings["env_kwargs"] | (options.env_kwargs or {})
    if hashed := [name for name, value in env_kwargs.items() if redaction.is_hashed(value)]:
        raise InputError(f"The folder holds only a hash of {hashed[0]}. Give it again: --env-kwargs {hashed[0]}=...")
    agent_format = {name: getattr(options, name) or results.agent_source.get(name) for name in AgentFormat.model_fields}
    return InputOptions.of(
        **agent_format,
        env_kwargs=env_kwargs,
        wrappers=options.wrappers,
        frame_stack=None if settings["frame_size"] else settings["frame_stack"],
        max_steps=settings["max_steps"],
        sampled=settings["sampled"],
    )


def _reopen(results: Results, options: ReplayOptions) -> tuple[Agent, EnvSource]:
    """Code is run only where the caller names it: a run folder may come from anyone."""
    settings = results.settings
    agent = _audited_agent(results, options)
    if options.env is None and usercode.is_reference(settings["env"]):
        raise InputError(f"The audit's environment is code. To run it, say so: --env {settings['env']}")
    if settings["wrappers"] and not options.wrappers:
        raise InputError(
            f"The audit's wrappers are code. To run them, name each with --wrapper: {', '.join(settings['wrappers'])}"
        )
    loaded, source = open_agent(agent, options.env or settings["env"], _input_options(results, options))
    # In folders of 0.2.1 and before, max_steps could only shorten an episode, and masks were not heeded.
    if "methods" not in settings:
        own_limit = replace(source, max_steps=None).time_limit
        source = replace(source, max_steps=min(source.step_cap, own_limit or source.step_cap), heeds_masks=False)
        if source.spaces.masks and not loaded.origin.path:
            return loaded, source  # a function was known by other states, so only its episodes can vouch for it
    if fingerprint(loaded) != settings["agent_fingerprint"] and loaded.origin.sha256 != results.agent_sha256:
        raise InputError(f"{loaded.origin.name} is not the agent that was audited.")
    return loaded, source


def replay(options: ReplayOptions) -> Replayed:
    """Check every line of episodes.jsonl, and that the rows of results.json are the means of those lines."""
    folder = options.folder
    results = load_results(folder)
    if results.command != "audit":
        raise InputError(f"{folder} is a {results.command} run; only an audit has episodes to replay.")
    loaded, source = _reopen(results, options)
    problems: list[str] = []
    returns: dict[str, list[float]] = defaultdict(list)
    with as_input_error(f"Cannot read {folder / 'episodes.jsonl'}"), (folder / "episodes.jsonl").open("rb") as lines:
        for number, line in enumerate(map(json.loads, lines), 1):
            problems += [f"Line {number}: {problem}." for problem in evidence.problems(line, source, loaded, folder)]
            returns[evidence.row_name(line)].append(line["return"])
    for row in (row for study in _WITH_EVIDENCE for row in results.rows(study=study, metric="return")):
        name = evidence.row_name(row)
        if len(returns[name]) != row["n"] or not math.isclose(np.mean(returns[name]), row["mean"], abs_tol=1e-6):
            problems.append(f"The row {name} is not the mean of its {len(returns[name])} episodes.")
    return Replayed(sum(map(len, returns.values())), problems)
