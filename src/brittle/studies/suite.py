"""The audit as a whole: which jobs run, what is skipped, and what was found."""

from typing import get_args

from brittle import settings
from brittle.errors import InputError
from brittle.report.words import plural
from brittle.runs.jobs import Job
from brittle.runs.results import Finding, Row
from brittle.studies import clean, copies
from brittle.studies.audit import Audit
from brittle.studies.baseline import BASELINE, Baseline, Needed
from brittle.studies.study import Study, study_named


def _chosen(audit: Audit) -> dict[str, Study]:
    return {name: study_named(name, audit) for name in get_args(settings.Study) if name in audit.settings.only}


def _running(audit: Audit) -> dict[str, Study]:
    return {name: study for name, study in _chosen(audit).items() if not study.obstacle()}


def skipped(audit: Audit) -> dict[str, str]:
    """Studies, and parts of them, that will not run; and why."""
    reasons = {name: "Not chosen with --only." for name in get_args(settings.Study) if name not in audit.settings.only}
    for name, study in _chosen(audit).items():
        if obstacle := study.obstacle():
            reasons[name] = obstacle
        else:
            reasons |= {f"{name}/{part}": reason for part, reason in study.omissions().items() if reason}
    return reasons


def check(audit: Audit) -> None:
    _ = audit.sensors  # refuses the wrong number of names
    spaces = audit.source.spaces
    count = 1 if spaces.kind == "image" else spaces.low.size
    if (spreads := audit.settings.spreads) and len(spreads) != count:
        raise InputError(
            f"--spreads has {len(spreads)} numbers, and these observations have {plural(count, 'spread')}."
        )
    for name, study in _chosen(audit).items():
        ruled = [rule for rule in audit.rules if rule.key and rule.study == name]
        if ruled and (obstacle := study.obstacle()):
            raise InputError(f"The rule {ruled[0].text!r} cannot be measured. {obstacle}")
        study.check()


def unfinished(audit: Audit, outcomes: Needed) -> list[str]:
    """The studies in which a job failed."""
    return [name for name, study in _running(audit).items() if not all(job.name in outcomes for job in study.jobs())]


def jobs(audit: Audit) -> list[Job]:
    own = [job for study in _running(audit).values() for job in study.jobs()]
    wanted = {need for job in own for need in job.needs} - {job.name for job in own}
    return [clean.baseline_job(audit), *(job for job in copies.copy_jobs(audit) if job.name in wanted), *own]


def findings(audit: Audit, outcomes: Needed, rows: list[Row]) -> tuple[dict[str, Finding], list[str]]:
    """The findings and the warnings. A study with a failed job has no findings, since they might flatter the agent."""
    if BASELINE not in outcomes:
        return {}, []
    base = Baseline.of(outcomes)
    found = {"clean_return": clean.finding(audit, base, rows)}
    warnings = clean.warnings(audit, base)
    if audit.demos is not None and audit.demos.notes:
        found["demonstrations"] = Finding(sentence=" ".join(audit.demos.notes), severity=0.3)
    if capped := sum(outcome.capped for outcome in outcomes.values()):
        sentence = f"{plural(capped, 'scored episode')} met the cap of {audit.source.step_cap:,} steps without ending."
        found["capped_episodes"] = Finding(
            sentence=sentence, value=capped, units="episodes", advice="--max-steps sets the cap."
        )
    failed = unfinished(audit, outcomes)
    for name, study in _running(audit).items():
        if name in failed:
            warnings.append(
                f"This audit is incomplete: a job of the {name} study failed, so that study has no findings, "
                "and any rule on it fails."
            )
        elif base.blind_play or (audit.settings.fail_below is not None and study.needs_only_a_line):
            found |= study.findings(outcomes, rows)
            warnings += study.warnings(outcomes, rows)
    return found, warnings
