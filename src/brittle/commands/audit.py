"""`brittle audit`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from brittle.agents import native
from brittle.agents.base import Agent
from brittle.agents.load import fingerprint
from brittle.commands.inputs import for_training, open_agent, open_source, user_files
from brittle.commands.publish import gather, publish, worst_first
from brittle.commands.record import check_watched
from brittle.commands.train import trained_agent
from brittle.demos.base import Demonstrations
from brittle.envs.sharing import Sharing
from brittle.envs.source import EnvSource
from brittle.envs.survey import survey
from brittle.errors import InputError
from brittle.learn.task import Task
from brittle.provenance import files_read
from brittle.report import gate_files
from brittle.runs.files import write_atomically
from brittle.runs.folder import run_folder
from brittle.runs.identity import UserCode
from brittle.runs.results import Results
from brittle.runs.schedule import Execution, run_jobs
from brittle.scoring.rollout import play
from brittle.seeds import held_out
from brittle.settings.audit import AuditOptions, AuditSettings
from brittle.studies import explanations, films, gate, resuming, suite
from brittle.studies.audit import Audit

_DEMONSTRATION_STEPS = 60_000  # enough for PPO on CartPole
_ON_THE_SPOT = "agent.safetensors"


def _trained_on_the_spot(options: AuditOptions) -> tuple[Agent, EnvSource]:
    source = for_training(open_source(options.env or "CartPole-v1", options))
    steps = _DEMONSTRATION_STEPS if source.name == "CartPole-v1" else None
    agent, _ = trained_agent("ppo", source, steps, options.seed, options.progress)
    return replace(agent, origin=replace(agent.origin, path=_ON_THE_SPOT)), source


def _logged_demos(options: AuditOptions, source: EnvSource) -> Demonstrations | None:
    if options.demos is None:
        return None
    from brittle.demos.load import load_demonstrations  # it brings pandas and SciPy

    return load_demonstrations(options.demos, source)


def audit(options: AuditOptions, execution: Execution) -> Results:
    settings = options.part(AuditSettings)
    on_the_spot = options.agent is None
    with files_read() as read:
        agent, env = _trained_on_the_spot(options) if on_the_spot else (options.agent, options.env)
        loaded, source = open_agent(agent, env, options)
        check_watched(max(settings.demo_counts), source)
        task = Task(source, survey(source, settings.seed), needs_memory=loaded.policy.has_memory)
        # An environment that fails does so here, before any training.
        play(source, loaded.policy, held_out(2, settings.seed, "trial"))
    watched = _logged_demos(options, source)
    study = Audit(task, loaded, settings, watched, rules=options.rules)
    suite.check(study)
    work = suite.jobs(study)
    if source.sharing is Sharing.SIMULATOR:
        execution = replace(execution, jobs=1)  # the simulator may be shared between processes too

    identity = {"command": "audit", "agent": loaded.origin.name, **source.describe(), **settings.model_dump()}
    identity |= {"agent_sha256": loaded.origin.sha256 or fingerprint(loaded), "agent_fingerprint": fingerprint(loaded)}
    identity |= {"env_fingerprint": task.survey.fingerprint, "demos_sha256": watched and watched.sha256()}
    code = None
    if not (source.is_stock and loaded.white_box):
        code = UserCode(user_files(source, read) | loaded.origin.files, partial(resuming.contradiction, study))
    with run_folder(options.out, f"{Path(loaded.origin.name).stem}-{settings.preset}", identity, code) as folder:
        if on_the_spot:
            write_atomically(folder.path / "networks" / _ON_THE_SPOT, native.to_bytes(loaded))
        outcomes, failures = run_jobs("Auditing", work, folder, execution)
        if code and (difference := resuming.clean_contradiction(study, folder)):
            folder.clear()
            raise InputError(
                f"The jobs played another agent or environment than this process has: {difference}. Its code changed "
                "during the run, or a module was changed after its import, which workers cannot see; jobs=1 can."
            )
        results = gather("audit", folder, outcomes, failures)
        results.agent_source = _agent_source(loaded)
        results.notes = list(loaded.origin.notes)
        found, results.warnings = suite.findings(study, outcomes, results.measurements)
        results.findings = worst_first(found)
        results.skipped = suite.skipped(study)
        unfinished = suite.unfinished(study, outcomes)
        sound = [row for row in results.measurements if row["study"] not in unfinished]
        results.gate = [gate.verdict_on(rule, found, sound) for rule in options.rules]
        explanations.explain(study, folder, outcomes, results)
        films.add_film(study, folder, outcomes, results)
        write_atomically(folder.path / "gate.xml", gate_files.junit(results))
        write_atomically(folder.path / "gate.md", gate_files.markdown(results))
        publish(results, folder, outcomes, options.tensorboard)
    return results


def _agent_source(agent: Agent) -> dict[str, Any]:
    """How `replay` can load the agent again. It is no part of the run's identity, since files move."""
    return agent.origin.loading | ({"agent": agent.origin.path} if agent.origin.path else {})
