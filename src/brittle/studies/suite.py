"""The audit as a whole: which jobs run, what is skipped, and what was found."""

from brittle.learn.recipes import dqfd_obstacle
from brittle.report.words import figure, interval_of, plural
from brittle.runs.jobs import Job
from brittle.runs.results import Finding, Row, select
from brittle.studies import clone, crop, perturb, perturb_findings, timing, timing_findings, transfer
from brittle.studies.audit import Audit, baseline_job
from brittle.studies.baseline import BASELINE, Baseline, Needed

_STUDIES = {
    "clone": (clone.jobs, clone.findings),
    "timing": (timing.jobs, timing_findings.findings),
    "transfer": (transfer.jobs, transfer.findings),
    "perturb": (perturb.jobs, perturb_findings.findings),
    "crop": (crop.jobs, crop.findings),
}
_USE_THE_LINE = ("timing", "perturb")


def skipped(audit: Audit) -> dict[str, str]:
    """Studies, and parts of them, that will not run; and why."""
    only, no_room = audit.settings.only, perturb.obstacle(audit)
    no_weights = None if audit.agent.white_box else "The agent is a black box, with no scores or gradients."
    no_transfer = no_room or transfer.obstacle(audit)
    no_dqfd = None if audit.demos is None else dqfd_obstacle(audit.demos)
    reasons = {
        "clone/dqfd": no_dqfd,
        "timing/algorithm2": no_dqfd,
        "timing/q-gap on the agent's own scores": no_weights,
        "transfer": no_transfer,
        "transfer/white-box": not no_transfer and no_weights,
        "perturb": no_room,
        "perturb/white-box attacks": not no_room and no_weights,
    }
    chosen = {name: reason for name, reason in reasons.items() if reason and name.partition("/")[0] in only}
    return {name: "Not chosen with --only." for name in _STUDIES if name not in only} | chosen


def _studies(audit: Audit) -> list[str]:
    return [name for name in _STUDIES if name not in skipped(audit)]


def jobs(audit: Audit) -> list[Job]:
    own = [job for name in _studies(audit) for job in _STUDIES[name][0](audit)]
    wanted = {need for job in own for need in job.needs} - {job.name for job in own}
    return [baseline_job(audit), *(job for job in clone.copy_jobs(audit) if job.name in wanted), *own]


def _clean_finding(audit: Audit, base: Baseline, rows: list[Row]) -> Finding:
    (clean,) = select(rows, study="clean", metric="return")
    (chance,) = select(rows, study="clean", metric="random_return")
    sampled = audit.agent.white_box and audit.agent.white_box.sampled
    how = "sampled" if sampled else "its own random" if audit.agent.is_random else "greedy"
    sentence = f"Left alone, with {how} actions, the agent scores {figure(clean['mean'])}; "
    sentence += f"random play scores {figure(chance['mean'])}."
    line = base.line
    if audit.settings.fail_below is not None:
        sentence += f" The failure line is {figure(line)}, as given."
    elif base.blind_play:
        sentence += f" The failure line is {figure(line)}: half-way to {base.blind_play} ({figure(base.blind_return)})."
    else:
        line = None
    return Finding(sentence=sentence, value=clean["mean"], line=line, interval=interval_of(clean), severity=0.05)


def findings(audit: Audit, outcomes: Needed, rows: list[Row]) -> tuple[dict[str, Finding], list[str]]:
    """The findings and the warnings. A study with a failed job has no findings, since they might flatter the agent."""
    if BASELINE not in outcomes:
        return {}, []
    base = Baseline.of(outcomes)
    found = {"clean_return": _clean_finding(audit, base, rows)}
    if audit.demos is not None and audit.demos.notes:
        found["demonstrations"] = Finding(sentence=" ".join(audit.demos.notes), severity=0.3)
    warnings = []
    if not base.blind_play:
        warnings.append(
            "The agent is no better than random play, or than any one action that was tried, so it has no gain to "
            "lose or to copy, and the findings that need one are left out. "
            "Check the environment, its wrappers, and any VecNormalize statistics."
        )
    elif base.unbeaten:
        name = max(base.unbeaten, key=base.unbeaten.__getitem__)
        warnings.append(f"The agent is not clearly better than {name}, which scores {figure(base.unbeaten[name])}.")
    if not audit.task.survey.fingerprint:
        warnings.append(
            "The environment's episodes do not follow from reset(seed=…), so the evidence cannot be replayed "
            "and this run cannot be repeated. Draw all of its randomness from self.np_random."
        )
    if capped := sum(outcome.notes.get("capped", 0) for outcome in outcomes.values()):
        sentence = f"{plural(capped, 'scored episode')} met the cap of {audit.source.step_cap:,} steps without ending."
        found["capped_episodes"] = Finding(
            sentence=sentence, value=capped, units="episodes", advice="--max-steps sets the cap."
        )
    for name in _studies(audit):
        study_jobs, study_findings = _STUDIES[name]
        if not all(job.name in outcomes for job in study_jobs(audit)):
            warnings.append(f"A job of the {name} study failed, so that study has no findings.")
        elif base.blind_play or (audit.settings.fail_below is not None and name in _USE_THE_LINE):
            found |= study_findings(audit, outcomes, rows)
            warnings += timing_findings.warnings(outcomes) if name == "timing" else []
            warnings += perturb_findings.warnings(outcomes, rows) if name == "perturb" else []
    return found, warnings
