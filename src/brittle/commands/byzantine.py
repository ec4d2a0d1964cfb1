"""`brittle byzantine`."""

from pathlib import Path
from typing import Any

import numpy as np

from brittle.commands.common import ENV_OPTIONS, for_training, gather, publish, take, worst_first
from brittle.envs.batch import training_identity
from brittle.envs.source import EnvLike, open_env
from brittle.envs.survey import survey
from brittle.errors import InputError
from brittle.fleet.aggregators import AGGREGATORS
from brittle.fleet.faults import FAULTS, Details, opposites_of
from brittle.learn.recipes import DEFAULT_STEPS, Task
from brittle.report.tensorboard import check_available
from brittle.runs.cluster import LOCAL
from brittle.runs.folder import default_folder, open_run
from brittle.runs.results import Results
from brittle.runs.schedule import Execution, run_jobs
from brittle.settings import ByzantineSettings
from brittle.studies import byzantine as study
from brittle.studies.byzantine_findings import findings

_ATARI_STEPS = {"compact": 2_000_000, "paper": 10_000_000}


def _details(task: Task, settings: ByzantineSettings) -> Details:
    spaces, observations = task.source.spaces, task.survey.observations
    opposites = np.arange(spaces.n_actions)
    if settings.fault == "opposite":
        with task.source.make() as env:
            opposites = opposites_of(env, settings.opposites)
    if FAULTS[settings.fault].target == "observation" and spaces.categorical.all():
        raise InputError(f"{task.source.name} has discrete observations, which take no noise. Choose another --fault.")
    if FAULTS[settings.fault].target == "gradient" and settings.wrong_steps:
        raise InputError("A gradient stands for a whole update. Leave out --wrong-steps.")
    stuck = 0 if settings.stuck_action is None else settings.stuck_action - spaces.action_start
    if not 0 <= stuck < spaces.n_actions:
        raise InputError(
            f"--stuck-action must be from {spaces.action_start} to {spaces.action_start + spaces.n_actions - 1}."
        )
    noise = np.asarray(settings.noise * observations.std(0, dtype=np.float32) * ~spaces.categorical, np.float32)
    return Details(opposites.astype(np.int32), np.int32(stuck), noise, np.float32(settings.gradient_factor))


def plan(env: EnvLike, **options: Any) -> study.Fleet:
    env_options = take(options, ENV_OPTIONS)
    settings = ByzantineSettings.of(**options)
    for option, names, known in (("fault", [settings.fault], FAULTS), ("defences", settings.defences, AGGREGATORS)):
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"--{option} cannot be {unknown[0]!r}: choose from {', '.join(known)}.")
    if settings.remote_workers and FAULTS[settings.fault].target == "gradient":
        raise InputError(
            f"Remote workers send steps, not gradients, so they cannot have the fault {settings.fault}. "
            "Leave out --remote-workers."
        )
    source = for_training(open_env(env, **env_options), settings.preset)
    task = Task(source, survey(source, settings.seed))
    steps = settings.steps or (_ATARI_STEPS[settings.preset] if source.is_atari else DEFAULT_STEPS["a2c"])
    episodes = settings.episodes or (20 if source.is_atari else 100)
    return study.Fleet(task, settings, _details(task, settings), steps, episodes, study.sweep(settings))


def byzantine(
    env: EnvLike,
    *,
    out: str | Path | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    progress: bool = True,
    tensorboard: str | Path | None = None,
    **options: Any,
) -> Results:
    """Train A2C with faulty workers. `options` are the command's, with underscores for dashes."""
    remote = bool(options.get("remote_workers"))
    execution = Execution(jobs, progress, ray or (LOCAL if remote else None), jobs_stay=remote)
    check_available(tensorboard)
    fleet = plan(env, **options)
    source = fleet.task.source
    identity = {
        "command": "byzantine",
        **source.describe(),
        **fleet.settings.model_dump(exclude={"remote_workers", "actors", "worker_timeout"}),
    }
    identity |= {"remote_workers": True} if remote else {}  # their checkpoints differ
    identity |= study.learner_identity(source.spaces.kind, fleet.settings.preset) | training_identity(source)
    identity |= {"steps": fleet.steps, "episodes": fleet.episodes, "env_fingerprint": fleet.task.survey.fingerprint}
    path = out or default_folder(f"byzantine-{source.name}", identity, bool(identity["env_fingerprint"]))
    with open_run(Path(path), identity) as folder:
        outcomes, failures = run_jobs("Training", study.jobs(fleet), folder, execution)
        results = gather("byzantine", folder, outcomes, failures)
        found, results.warnings = findings(fleet, outcomes, results.measurements)
        results.findings = worst_first(found)
        publish(results, folder, outcomes, tensorboard)
    return results
