"""`brittle audit`."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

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
from brittle.report.tensorboard import write_curves
from brittle.runs.files import write_atomically
from brittle.runs.folder import RunFolder, default_path, run_folder
from brittle.runs.identity import UserCode
from brittle.runs.results import Results
from brittle.runs.schedule import Execution, run_jobs
from brittle.scoring.rollout import play
from brittle.seeds import held_out
from brittle.settings import Rule
from brittle.settings.audit import AuditOptions, AuditSettings, Study
from brittle.settings.groups import InputOptions
from brittle.studies import advice, explanations, films, gate, resuming, suite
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

    return load_demonstrations(options.demos, source, options.feature_columns)


@dataclass(frozen=True, eq=False)
class Subject:
    """An agent in its environment."""

    agent: Agent
    task: Task
    read: frozenset[Path]  # while they were opened

    @property
    def identity(self) -> dict[str, Any]:
        agent = self.agent
        digest = fingerprint(agent)
        hashes = {"agent_sha256": agent.origin.sha256 or digest, "agent_fingerprint": digest}
        described = {"agent": agent.origin.name, **self.task.source.describe()}
        return described | hashes | {"env_fingerprint": self.task.survey.fingerprint}

    @property
    def is_hashed_whole(self) -> bool:
        return bool(self.task.source.is_stock and self.agent.white_box)

    @property
    def files(self) -> set[Path]:
        return user_files(self.task.source, self.read) | self.agent.origin.files

    def study(
        self, settings: AuditSettings, demos: Demonstrations | None = None, rules: tuple[Rule, ...] = ()
    ) -> Audit:
        task = replace(self.task, needs_memory=self.agent.policy.has_memory)
        return Audit(task, self.agent, settings, demos, rules=rules)

    def execution(self, wanted: Execution) -> Execution:
        """A simulator may be shared between processes too."""
        return replace(wanted, jobs=1) if self.task.source.sharing is Sharing.SIMULATOR else wanted


def open_subject(agent: Any, env: Any, options: InputOptions, seed: int) -> Subject:
    with files_read() as read:
        loaded, source = open_agent(agent, env, options)
        task = Task(source, survey(source, seed), needs_memory=loaded.policy.has_memory)
        # An environment that fails does so here, before any training.
        play(source, loaded.policy, held_out(2, seed, "trial"))
    return Subject(loaded, task, frozenset(read))


def run_audit(
    subject: Subject,
    settings: AuditSettings,
    out: Path | None,
    execution: Execution,
    *,
    title: str = "Auditing",
    demos: Demonstrations | None = None,
    rules: tuple[Rule, ...] = (),
    keeps_agent: bool = False,
    supersedes: bool = False,
    borrows: bool = False,
) -> Results:
    """One that `borrows` takes finished jobs from the default folder of an audit that had every study."""
    agent = subject.agent
    study = subject.study(settings, demos, rules)
    suite.check(study)
    work = suite.jobs(study)
    identity = {
        "command": "audit",
        **subject.identity,
        **settings.model_dump(),
        "demos_sha256": demos and demos.sha256(),
    }
    code = None if subject.is_hashed_whole else UserCode(subject.files, partial(resuming.contradiction, study))
    label = f"{Path(agent.origin.name).stem}-{settings.preset}"
    with run_folder(out, label, identity, code, supersedes=supersedes) as folder:
        if keeps_agent:
            write_atomically(folder.path / "networks" / _ON_THE_SPOT, native.to_bytes(agent))
        if borrows and code is None:
            whole = identity | {"only": get_args(Study)}
            folder.borrow(work, RunFolder(default_path(label, whole), whole))
        outcomes, failures = run_jobs(title, work, folder, subject.execution(execution))
        if code and (difference := resuming.clean_contradiction(study, folder)):
            folder.clear()
            raise InputError(
                f"The jobs played another agent or environment than this process has: {difference}. Its code changed "
                "during the run, or a module was changed after its import, which workers cannot see; jobs=1 can."
            )
        results = gather("audit", folder, outcomes, failures)
        results.agent_source = _agent_source(agent)
        results.notes = list(agent.origin.notes)
        found, results.warnings = suite.findings(study, outcomes, results.measurements)
        results.findings = worst_first(found)
        results.skipped = suite.skipped(study)
        unfinished = suite.unfinished(study, outcomes)
        sound = [row for row in results.measurements if row["study"] not in unfinished]
        results.gate = [gate.verdict_on(rule, found, sound) for rule in rules]
        explanations.explain(study, folder, outcomes, results)
        advice.recommend_hardening(study, results)
        films.add_film(study, folder, outcomes, results)
        write_atomically(folder.path / "gate.xml", gate_files.junit(results))
        write_atomically(folder.path / "gate.md", gate_files.markdown(results))
        publish(results, folder, outcomes, None)
    return results


def audit(options: AuditOptions, execution: Execution) -> Results:
    settings = options.part(AuditSettings)
    on_the_spot = options.agent is None
    with files_read() as read:
        agent, env = _trained_on_the_spot(options) if on_the_spot else (options.agent, options.env)
    subject = open_subject(agent, env, options, settings.seed)
    subject = replace(subject, read=subject.read | read)
    check_watched(max(settings.demo_counts), subject.task.source)
    demos = _logged_demos(options, subject.task.source)
    results = run_audit(
        subject, settings, options.out, execution, demos=demos, rules=options.rules, keeps_agent=on_the_spot
    )
    write_curves(results.curves, options.tensorboard)
    return results


def _agent_source(agent: Agent) -> dict[str, Any]:
    """How `replay` can load the agent again. It is no part of the run's identity, since files move."""
    return agent.origin.loading | ({"agent": agent.origin.path} if agent.origin.path else {})
