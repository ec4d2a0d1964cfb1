"""`brittle harden`: audit, train, choose, check, and audit afresh."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from brittle.agents import defended_file, native
from brittle.agents.base import Agent, NetworkAgent
from brittle.agents.crop import defend
from brittle.agents.onnx.export import can_export, to_onnx
from brittle.commands.audit import Subject, open_subject, run_audit
from brittle.commands.compare import opened_run
from brittle.commands.inputs import open_agent
from brittle.commands.publish import gather, publish, worst_first
from brittle.errors import InputError
from brittle.learn.copying import NEEDS_DISCRETE_ACTIONS, copy_by_cloning
from brittle.learn.hardening import LAST_RESORT, RECIPES, Recipe, can_keep_weights
from brittle.runs.files import write_atomically
from brittle.runs.folder import RunFolder, run_folder, stored_outcome
from brittle.runs.identity import UserCode
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding, Results, Verdict
from brittle.runs.schedule import Execution, run_jobs
from brittle.scoring.record import watch
from brittle.seeds import HELD_OUT, stream
from brittle.settings import PRESETS, AuditSettings, Rule
from brittle.settings.groups import InputOptions, Sensors
from brittle.settings.harden import HardenOptions, HardenSettings
from brittle.studies import harden_findings, sensor_units, suite
from brittle.studies.audit import Audit
from brittle.studies.baseline import BASELINE, Baseline
from brittle.studies.crop import VALUES_FILE
from brittle.studies.harden import CHECK_JOB, Hardening, Trainee, candidate_file
from brittle.studies.harden_findings import VERDICT, CleanCheck, refusal
from brittle.studies.harden_trials import Trial

_AGENT_FILES = ("agent.safetensors", "agent.onnx")
_AUDITS = ("before", "after")
_HEADLINE_STUDIES = ("faults", "clone", "timing", "perturb")
_STUDY_OF = {"sensors": "perturb", "actions": "timing", "faults": "faults", "copying": "crop"}
_TRIAL_EPISODES = 10
_WATCHED_FOR_A_COPY = 20_000


class _Stopped(Exception):
    """With the reason for which no agent is written."""


@dataclass
class _Work:
    subject: Subject
    settings: HardenSettings
    folder: RunFolder
    execution: Execution
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    findings: dict[str, Finding] = field(default_factory=dict)
    audits: dict[str, Results] = field(default_factory=dict)

    def _run(self, title: str, jobs: list[Job], finished: dict[str, Outcome]) -> None:
        """Adds to `finished` even where another job fails."""
        outcomes, failures = run_jobs(title, jobs, self.folder, self.subject.execution(self.execution))
        finished |= outcomes
        self.failures |= failures
        if failures:
            raise _Stopped("A job failed. The same command resumes.")

    def _audit(
        self,
        name: str,
        title: str,
        agent: Agent,
        settings: AuditSettings,
        *,
        rules: tuple[Rule, ...] = (),
        borrows: bool = False,
    ) -> Results:
        # A learner that resumes outside a twin ends with other weights, so an earlier candidate's audit may lie there.
        subject = replace(self.subject, agent=agent)
        out = self.folder.path / name
        results = run_audit(
            subject, settings, out, self.execution, title=title, supersedes=True, rules=rules, borrows=borrows
        )
        self.failures |= {f"{name}/{job}": reason for job, reason in results.failures.items()}
        if results.failures:
            raise _Stopped("A job of an audit failed. The same command resumes.")
        return results

    def _candidate(self, name: str) -> Agent:
        """From its file, as anyone else would get it."""
        return open_agent(self.folder.path / candidate_file(name), self.subject.task.source, InputOptions())[0]

    def _afresh(self, plan: Hardening, purpose: str, **changes: Any) -> AuditSettings:
        """In the original's raw units and against its line, with other seeds for the attacks and the episodes."""
        own = plan.original.settings
        fixed = {"fail_below": plan.base.line, "sampled": False, "seed": stream(own.seed, purpose)}
        spreads = tuple(plan.base.spread) if sensor_units.units(plan.original) == "spread" else None
        return own.model_copy(update=fixed | {"spreads": spreads} | changes)

    def _clean_losses(self, plan: Hardening, recipes: Mapping[str, Recipe]) -> dict[str, float]:
        jobs = plan.training_jobs(recipes)
        self._run("Hardening", jobs, self.outcomes)
        return {name: self.outcomes[job.name].read(Trainee).clean_loss for name, job in zip(recipes, jobs, strict=True)}

    def _trained(self, plan: Hardening) -> Agent:
        losses = self._clean_losses(plan, RECIPES)
        if min(losses.values()) > self.settings.tolerated_loss and can_keep_weights(self.subject.agent.policy):
            losses |= self._clean_losses(plan, LAST_RESORT)
        able = [name for name, loss in losses.items() if loss <= self.settings.tolerated_loss]
        if len(able) < 2:
            return self._candidate(min(losses, key=losses.__getitem__))
        against = self.settings.against
        trial = self._afresh(
            plan,
            "trial",
            preset="quick",
            only=tuple(_STUDY_OF[threat] for threat in against),
            seeds=1,
            episodes=_TRIAL_EPISODES,
            episode_seed=HELD_OUT - _TRIAL_EPISODES,  # beyond any that is scored
            steps=PRESETS["quick"].steps // 2,
            demo_counts=PRESETS["quick"].demo_counts,
        )
        trials = [Trial(name, replace(self.subject, agent=self._candidate(name)).study(trial)) for name in able]
        outcomes: dict[str, Outcome] = {}  # they stay out of the report
        self._run("Choosing", [job for one in trials for job in one.jobs()], outcomes)
        return max(trials, key=lambda one: one.strength(outcomes, plan.findings, against)).audit.agent

    def _defended(self, plan: Hardening) -> Agent:
        """An agent whose weights cannot be exported is copied first."""
        if not (omega := plan.findings["crop_omega"].value):
            raise _Stopped(plan.findings["crop_omega"].sentence)
        task = self.subject.task
        agent = self.subject.agent
        values = defended_file.read_values((self.folder.path / "before" / VALUES_FILE).read_bytes(), agent)
        if not can_export(agent):
            seed = plan.original.seed("harden")
            agent = copy_by_cloning(task, watch(task.source, agent.policy, _WATCHED_FOR_A_COPY, seed), seed)
        assert isinstance(agent, NetworkAgent)
        base = replace(agent, sampled=False, origin=task.origin(), takes_mask=task.source.is_masked)
        outcome = Outcome(files={candidate_file("crop"): native.to_bytes(defend(base, values, omega))})
        self.folder.store("crop", outcome)
        return self._candidate("crop")

    def find(self, original: Audit) -> Agent:
        against = self.settings.against
        own = original.settings
        before = self._audit("before", "Auditing the original", original.agent, own, borrows=True)
        self.audits["before"] = before
        base = Baseline.of({BASELINE: stored_outcome(self.folder.path / "before", BASELINE)})
        if not base.blind_play:
            raise _Stopped("The agent is no better than blind play, so it has no gain to keep.")
        if base.clean_return <= base.line:
            raise _Stopped("The agent is at or below --fail-below when left alone.")
        plan = Hardening(original, base, before.findings, self.settings)
        candidate = self._defended(plan) if "copying" in against else self._trained(plan)
        self._run("Checking", [plan.check_job(candidate)], self.outcomes)
        check = CleanCheck.of(self.outcomes[CHECK_JOB], plan.allowed_loss)
        self.findings = harden_findings.of_the_check(check, self.outcomes[CHECK_JOB])
        if check.loss > check.allowed:
            raise _Stopped("The new agent was not shown to keep the clean return within --tolerated-loss.")
        # Its weaknesses are harder to find, so its attackers train for longer.
        changes = {"only": _HEADLINE_STUDIES, "episode_seed": own.episode_seed + own.episodes, "steps": 2 * own.steps}
        self.audits["after"] = self._audit(
            "after", "Auditing the new agent", candidate, self._afresh(plan, "after", **changes), rules=plan.rules()
        )
        old, new = (opened_run(self.folder.path / name) for name in ("before", "after"))
        aim = max(sensor_units.given_sizes(original), default=None)
        self.findings |= harden_findings.of_the_audits(old, new, against, aim)
        return candidate


def _first_audit(subject: Subject, settings: HardenSettings) -> Audit:
    """Refuses what cannot be hardened, before any work."""
    spaces = subject.task.source.spaces
    if spaces.kind == "image":
        raise InputError(
            "harden does not take images: a new network for them needs far more steps than it spends. "
            "Give the environment a --wrapper that shows the agent's features."
        )
    if "copying" in settings.against and spaces.is_continuous:
        raise InputError(f"--against copying gives the CRoP agent, and CRoP {NEEDS_DISCRETE_ACTIONS}")
    shared = {*Sensors.model_fields, "sampled", "seed", "episode_seed", "episodes", "tolerated_loss", "fail_below"}
    studies = (*_HEADLINE_STUDIES, *["crop"] * ("copying" in settings.against))
    own = AuditSettings.of(**settings.model_dump(include=shared), preset=settings.effort.audits, only=studies)
    audit = subject.study(own)
    suite.check(audit)
    if "sensors" in settings.against and (obstacle := sensor_units.obstacle(audit)):
        raise InputError(f"{obstacle} Choose another --against.")
    return audit


def _with_the_audits(results: Results, audits: dict[str, Results]) -> None:
    """The rows that its figures need, and what the audits warned of."""
    for name, audited in audits.items():
        rows = [
            *audited.rows(method="worst"),
            *audited.rows(study="timing", metric="return"),
            *audited.rows(study="faults"),
        ]
        results.measurements += [{"agent": name} | row for row in (*audited.rows(study="clean"), *rows)]
        results.warnings += [
            f"In the audit of the {'original' if name == 'before' else 'new agent'}: {one}" for one in audited.warnings
        ]


def harden(options: HardenOptions, execution: Execution) -> Results:
    settings = options.part(HardenSettings)
    subject = open_subject(options.agent, options.env, options, settings.seed)
    original = _first_audit(subject, settings)
    identity = {"command": "harden", **subject.identity, **settings.model_dump()}
    code = None if subject.is_hashed_whole else UserCode(subject.files)
    label = f"{Path(subject.agent.origin.name).stem}-hardened"
    with run_folder(options.out, label, identity, code, outputs=(*_AGENT_FILES, *_AUDITS)) as folder:
        work = _Work(subject, settings, folder, execution)
        try:
            candidate = work.find(original)
        except _Stopped as reason:
            candidate = None
            work.findings |= refusal(str(reason))
        if "after" not in work.audits and not work.failures:
            RunFolder(folder.path / "after", {}).clear()  # of an earlier command's candidate
        verdict = work.findings[VERDICT]
        if candidate and verdict.value:
            write_atomically(folder.path / "agent.onnx", to_onnx(candidate).SerializeToString())
            write_atomically(folder.path / "agent.safetensors", Path(candidate.origin.path).read_bytes())
        results = gather("harden", folder, work.outcomes, work.failures)
        results.notes = list(subject.agent.origin.notes)
        results.findings = worst_first(work.findings)
        if "before" in work.audits:
            verdict.line = work.audits["before"].findings["clean_return"].line
        _with_the_audits(results, work.audits)
        if not work.failures:
            reason = f"it is {folder.path / 'agent.onnx'}" if verdict.value else "none was found"
            results.gate = [Verdict(rule="a better agent", passed=bool(verdict.value), reason=reason)]
        publish(results, folder, work.outcomes, options.tensorboard)
    return results
