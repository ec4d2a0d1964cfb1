"""The audit as a whole: which jobs run, what is skipped, and what was found."""

import numpy as np

from brittle.agents.base import NetworkAgent
from brittle.learn.recipes import dqfd_obstacle
from brittle.report.words import figure, interval_of, plural
from brittle.runs.jobs import Job
from brittle.runs.results import Finding, Row, interval, select
from brittle.studies import clone, crop, perturb, timing, timing_findings, transfer
from brittle.studies.audit import BASELINE, Audit, Needed, baseline_job

_STUDIES = {
    "clone": (clone.jobs, clone.findings),
    "timing": (timing.jobs, timing_findings.findings),
    "transfer": (transfer.jobs, transfer.findings),
    "perturb": (perturb.jobs, perturb.findings),
    "crop": (crop.jobs, crop.findings),
}


def skipped(audit: Audit) -> dict[str, str]:
    """Studies, and parts of them, that will not run; and why."""
    only, no_room = audit.settings.only, perturb.obstacle(audit)
    no_weights = (
        None if isinstance(audit.agent, NetworkAgent) else "The agent is a black box, with no scores or gradients."
    )
    no_dqfd = None if audit.demos is None else dqfd_obstacle(audit.demos)
    reasons = {
        "clone/dqfd": no_dqfd,
        "timing/algorithm2": no_dqfd,
        "timing/search": timing.search_obstacle(audit),
        "timing/q-gap on the agent's own scores": no_weights,
        "transfer": no_room,
        "transfer/white-box": not no_room and no_weights,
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


def findings(audit: Audit, outcomes: Needed, rows: list[Row]) -> tuple[dict[str, Finding], list[str]]:
    """The findings and the warnings. A study with a failed job has no findings, since they might flatter the agent."""
    if BASELINE not in outcomes:
        return {}, []
    (clean,), (chance,) = (
        select(rows, study="clean", metric="return"),
        select(rows, study="clean", metric="random_return"),
    )
    how = "sampled" if audit.settings.sampled else "its own random" if audit.agent.is_random else "greedy"
    sentence = (
        f"Left alone, with {how} actions, the agent scores {figure(clean['mean'])}; "
        f"random play scores {figure(chance['mean'])}."
    )
    found = {
        "clean_return": Finding(sentence=sentence, value=clean["mean"], interval=interval_of(clean), severity=0.05)
    }
    warnings = []
    returns, random_returns = (np.array(sample.values) for sample in outcomes[BASELINE].samples)
    gain, least, _ = interval([returns - random_returns])
    skilled = (gain if least is None else least) > 0
    if not skilled:
        warnings.append(
            "The agent is no better than random play, so there is no score to halve or to copy, "
            "and those findings are left out. "
            "Check the environment, its wrappers, and any VecNormalize statistics."
        )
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
        elif skilled:
            found |= study_findings(audit, outcomes, rows)
            warnings += perturb.warnings(outcomes, rows) if name == "perturb" else []
    return found, warnings
