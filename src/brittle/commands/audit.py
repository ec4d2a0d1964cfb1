"""`brittle audit`."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from brittle.agents.base import Agent, NetworkAgent
from brittle.agents.load import fingerprint
from brittle.agents.native import save_agent
from brittle.commands.basic import trained_agent
from brittle.commands.common import ENV_OPTIONS, for_training, gather, publish, take, worst_first
from brittle.commands.inputs import open_agent
from brittle.demos.load import load_demonstrations
from brittle.envs.batch import training_identity
from brittle.envs.source import EnvLike, open_env
from brittle.envs.survey import survey
from brittle.learn.recipes import Task
from brittle.report.tensorboard import check_available
from brittle.runs.folder import default_folder, open_run
from brittle.runs.results import Results
from brittle.runs.schedule import Execution, run_jobs
from brittle.scoring.play import play
from brittle.seeds import held_out
from brittle.settings import AuditSettings, parse_rule
from brittle.studies import films, gate, suite
from brittle.studies.audit import Audit

_DEMONSTRATION_STEPS = 60_000  # enough for PPO on CartPole


def _trained_on_the_spot(env: EnvLike | None, options: dict[str, Any], progress: bool) -> tuple[Agent, Any]:
    source = for_training(open_env(env or "CartPole-v1", **take(options, ENV_OPTIONS)))
    steps = _DEMONSTRATION_STEPS if source.name == "CartPole-v1" else None
    return trained_agent("ppo", source, steps, options.get("seed") or 0, progress)[0], source


def audit(
    agent: Any = None,
    env: EnvLike | None = None,
    *,
    demos: str | Path | None = None,
    require: str | Sequence[str] = (),
    out: str | Path | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    progress: bool = True,
    tensorboard: str | Path | None = None,
    **options: Any,
) -> Results:
    """Find how an agent breaks. `options` are the command's, with underscores for dashes."""
    execution = Execution(jobs, progress, ray)
    check_available(tensorboard)
    rules = [parse_rule(text) for text in ([require] if isinstance(require, str) else require)]
    on_the_spot, given = agent is None, dict(options)
    if on_the_spot:
        agent, env = _trained_on_the_spot(env, options, progress)
    path = str(Path(agent).resolve()) if isinstance(agent, str | Path) and Path(agent).exists() else agent
    loaded, source = open_agent(agent, env, options)
    settings = AuditSettings.of(**options)
    watched = None if demos is None else load_demonstrations(demos, source)
    study = Audit(Task(source, survey(source, settings.seed)), loaded, settings, watched)
    work, skipped = suite.jobs(study), suite.skipped(study)
    # An environment that fails does so here, before any training.
    trial = play(source, loaded, held_out(2, settings.seed, "trial"))

    identity = {"command": "audit", "agent": loaded.origin.name, **source.describe(), **settings.model_dump()}
    identity |= {"agent_sha256": loaded.origin.sha256 or fingerprint(loaded), "agent_fingerprint": fingerprint(loaded)}
    identity |= {"env_fingerprint": study.task.survey.fingerprint, "demos_sha256": watched and watched.sha256()}
    identity |= training_identity(source)
    repeatable = bool(identity["agent_fingerprint"] and identity["env_fingerprint"])
    if repeatable and not isinstance(loaded, NetworkAgent):  # a function may differ only where it takes itself
        identity["play_fingerprint"] = hashlib.sha256(repr([e.actions for e in trial]).encode()).hexdigest()[:16]
    label = f"{Path(loaded.origin.name).stem}-{settings.preset}"
    with open_run(Path(out or default_folder(label, identity, repeatable)), identity) as folder:
        if on_the_spot:
            save_agent(loaded, folder.path / "networks" / "agent.safetensors")
        outcomes, failures = run_jobs("Auditing", work, folder, execution)
        results = gather("audit", folder, outcomes, failures)
        results.agent_source = _agent_source(path, given)
        found, results.warnings = suite.findings(study, outcomes, results.measurements)
        results.findings, results.skipped = worst_first(found), skipped
        results.gate = [gate.judge(rule, found) for rule in rules]
        films.add_film(study, folder, outcomes, results)
        publish(results, folder, outcomes, tensorboard)
    return results


def _agent_source(path: Any, options: dict[str, Any]) -> dict[str, Any]:
    """How `replay` can load the agent again. It is no part of the run's identity, since files move."""
    loading = {name: options[name] for name in ("no_vecnormalize", "activation", "output") if options.get(name)}
    if options.get("vecnormalize"):
        loading["vecnormalize"] = str(Path(options["vecnormalize"]).resolve())
    return {"agent": path, **loading} if isinstance(path, str) else {}
