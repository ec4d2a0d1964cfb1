"""The copies that the clone study measures, and that the other studies attack with."""

from collections.abc import Mapping

from brittle.agents import native
from brittle.agents.base import NetworkAgent
from brittle.agents.policy import NetworkPolicy
from brittle.demos.base import Demonstrations
from brittle.learn.copying import copy_by_cloning, copy_by_dqfd, dqfd_obstacle
from brittle.learn.training import train_agent
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.scoring.record import watch
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed

CONTROL = "no-demos"


def no_dqfd(audit: Audit) -> str | None:
    return dqfd_obstacle(audit.source.spaces, audit.demos)


def methods(audit: Audit) -> list[str]:
    return ["bc"] if no_dqfd(audit) else ["dqfd", "bc"]


def copy_name(method: str, count: int, run: int) -> str:
    return f"clone-{method}-{count}-run{run}"


def copy_from(needed: Needed, method: str, count: int, run: int) -> NetworkPolicy:
    return native.network_agent_from_bytes(needed[copy_name(method, count, run)].file).model


def as_good_as_the_agent(base: Baseline) -> float:
    return base.validation_return - 0.01 * base.validation_gain


def demonstrations(audit: Audit, run: int, count: int) -> Demonstrations:
    """A run's smaller sets are the first steps of its larger ones."""
    if audit.demos is not None:
        return audit.demos.first(count)
    return watch(audit.source, audit.agent.policy, count, audit.seed("watched", run))


def measure(audit: Audit, outcome: Outcome, method: str, count: int, by_run: Mapping[int, NetworkAgent]) -> None:
    likeness = audit.likeness(list(by_run.values()), scored=True)
    keys = {"study": "clone", "method": method, "demos": count}
    for (run, copy), agreement, distance in zip(by_run.items(), *likeness, strict=True):
        outcome.measure(keys, run, agreement=agreement, return_=audit.score(outcome, policy=copy.policy)[0].returns)
        if audit.source.spaces.is_continuous:
            outcome.measure(keys, run, distance=distance)


def _make_copy(audit: Audit, method: str, count: int, run: int, context: Context, needed: Needed) -> Outcome:
    outcome = Outcome()
    seed = audit.seed("copy", run)
    demos = demonstrations(audit, run, count) if count else None
    if method == "bc" and demos is not None:
        copy = copy_by_cloning(audit.task, demos, seed)
    else:
        steps = audit.settings.steps
        if audit.source.spaces.is_continuous:
            copy, trained = train_agent(audit.task, "ppo", steps, seed, context, checkpoints=2)
        else:
            settled = audit.settled(needed, as_good_as_the_agent)
            copy, trained = copy_by_dqfd(audit.task, demos, steps, seed, context, settled)
        trained.finite_network()
        outcome.curves.append(trained.training_curve({"study": "clone", "method": method, "demos": count}, run))
    outcome.files[f"networks/{copy_name(method, count, run)}.safetensors"] = native.to_bytes(copy)
    if "clone" in audit.settings.only:
        measure(audit, outcome, method, count, {run: copy})
    return outcome


def copy_jobs(audit: Audit) -> list[Job]:
    return [
        audit.job(copy_name(method, count, run), _make_copy, method, count, run, cost=cost, program=method)
        for method, cost in (("dqfd", 3), ("bc", 1))
        if method in methods(audit)
        for count in audit.demo_counts
        for run in audit.runs
    ]


def control_jobs(audit: Audit) -> list[Job]:
    return [
        audit.job(f"clone-{CONTROL}-run{run}", _make_copy, CONTROL, 0, run, cost=3, program="dqfd")
        for run in audit.runs
    ]
