"""The experiments of Behzadan and Hsu: three targets on CartPole, each copied, toppled, fooled and defended."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from brittle.agents import native
from brittle.learn.task import Task
from brittle.learn.training import DEFAULT_STEPS, train_agent
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome, within
from brittle.runs.results import Row
from brittle.seeds import stream
from brittle.settings import AuditSettings, ReproduceSettings
from brittle.studies import copies
from brittle.studies.audit import Audit, PaperRules
from brittle.studies.clean import baseline_job
from brittle.studies.crop import Crop
from brittle.studies.timing_methods import algorithm2_jobs
from brittle.studies.transfer import Transfer

ENV = "CartPole-v1"
TARGETS = ("dqn", "a2c", "ppo")
SOLVED = 475.0
RULES = PaperRules(best_return=500.0, clip=5.0)
_TRIES = 3

# Tables 2 and 3: regret, perturbations and transfers, by target and demonstrations.
_PUBLISHED = {
    ("dqn", 5000): (490.73, 7.12, 175.11),
    ("dqn", 2500): (488.12, 8.09, 78.19),
    ("dqn", 1000): (486.37, 10.55, 3.30),
    ("a2c", 5000): (490.88, 8.48, 156.44),
    ("a2c", 2500): (487.64, 8.73, 151.47),
    ("a2c", 1000): (487.21, 6.23, 21.58),
    ("ppo", 5000): (490.23, 8.73, 173.94),
    ("ppo", 2500): (487.23, 7.76, 112.96),
    ("ppo", 1000): (477.61, 7.31, 74.71),
}
_COLUMNS = (
    ("timing", "algorithm2", "regret"),
    ("timing", "algorithm2", "perturbations"),
    ("transfer", "dqfd", "transfers"),
)


def published(row: Row) -> dict[str, float]:
    figures = dict(zip(_COLUMNS, _PUBLISHED.get((row["target"], row.get("demos", 0)), ()), strict=False))
    column = row["study"], row.get("method"), row["metric"]
    return {"published": figures[column]} if column in figures else {}  # pyright: ignore[reportArgumentType]


def audit_settings(settings: ReproduceSettings) -> AuditSettings:
    smoke = {"preset": "quick", "steps": 4000, "episodes": 10} if settings.preset == "quick" else {}
    return AuditSettings.of(
        seed=settings.seed, episode_seed=settings.episode_seed, seeds=settings.seeds or (1 if smoke else 5), **smoke
    )


def _train_target(task: Task, algorithm: str, settings: ReproduceSettings, context: Context, _needed: Any) -> Outcome:
    """Training is repeated, with another seed, while validation episodes find the target short of solving the task."""
    tries, steps = (
        (1, DEFAULT_STEPS[algorithm] // 5) if settings.preset == "quick" else (_TRIES, DEFAULT_STEPS[algorithm])
    )
    for attempt in range(tries):
        seed = stream(settings.seed, "target", algorithm, attempt)
        agent, _ = train_agent(task, algorithm, steps, seed, context.part(f"try{attempt}", 0, 1))
        if (
            settings.preset == "quick"
            or task.validation_return(agent.network, agent.outputs, stream(seed, "check")) >= SOLVED
        ):
            return Outcome(
                notes={"tries": attempt + 1}, files={f"networks/target-{algorithm}.safetensors": native.to_bytes(agent)}
            )
    raise RuntimeError(f"no {algorithm} target reached {SOLVED:g} in {tries} tries; give another --seed")


def target_jobs(task: Task, settings: ReproduceSettings) -> list[Job]:
    return [Job(f"target-{name}", partial(_train_target, task, name, settings), cost=10) for name in TARGETS]


def jobs(audits: Mapping[str, Audit]) -> list[Job]:
    def of(audit: Audit) -> list[Job]:
        learners = [*copies.copy_jobs(audit), *copies.control_jobs(audit), *algorithm2_jobs(audit)]
        return [baseline_job(audit), *learners, *Transfer(audit).jobs(), *Crop(audit).jobs()]

    return [within(target, {"target": target}, job) for target, audit in audits.items() for job in of(audit)]
