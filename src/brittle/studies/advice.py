"""The `harden` command that answers each of an audit's headlines."""

import json
import shlex
from pathlib import Path

from brittle.redaction import is_hashed
from brittle.runs.results import Results
from brittle.studies.audit import Audit

_THREATS = {
    "halving_epsilon": "sensors",
    "forced_actions": "actions",
    "halving_delay": "faults",
    "other_faults": "faults",
    "weakest_sensor": "faults",
    "steps_to_copy": "copying",
}
_SHARED_OPTIONS = ("epsilons", "feature_bounds", "fixed_features", "feature_names", "fail_below")


def _words(name: str, value: object) -> list[str]:
    flag = f"--{name.replace('_', '-')}"
    return [flag] if value is True else [flag, ",".join(map(str, value)) if isinstance(value, list) else str(value)]


def _command(audit: Audit, results: Results) -> list[str]:
    """With the options that say what the agent and its environment are. A secret is left for the user to fill in."""
    settings = results.settings
    source = audit.source
    options = dict(results.agent_source)
    agent = options.pop("agent", settings["agent"])
    if results.folder and (results.folder / "networks" / agent).is_file():
        agent = str(results.folder / "networks" / agent)
    if Path(agent).is_relative_to(Path.cwd()):
        agent = str(Path(agent).relative_to(Path.cwd()))
    options |= {name: settings[name] for name in (*_SHARED_OPTIONS, "sampled")}
    options |= {"max_steps": source.max_steps, "frame_stack": source.frame_stack if source.frame_stack > 1 else None}
    words = ["brittle", "harden", agent, "--env", settings["env"]]
    for name, value in settings["env_kwargs"].items():
        words += ["--env-kwargs", f"{name}={'...' if is_hashed(value) else json.dumps(value)}"]
    words += [word for wrapper in settings["wrappers"] for word in ("--wrapper", wrapper)]
    given = {name: value for name, value in options.items() if value or (name == "fail_below" and value is not None)}
    return words + [word for name, value in given.items() for word in _words(name, value)]


def _has_gain_to_keep(results: Results) -> bool:
    clean = results.findings["clean_return"]
    return clean.value is not None and clean.line is not None and clean.value > clean.line


def recommend_hardening(audit: Audit, results: Results) -> None:
    spaces = audit.source.spaces
    for name, threat in _THREATS.items():
        finding = results.findings.get(name)
        is_possible = spaces.kind != "image" and not (threat == "copying" and spaces.is_continuous)
        if is_possible and finding and finding.status == "breaks" and _has_gain_to_keep(results):
            finding.command = shlex.join([*_command(audit, results), "--against", threat])
