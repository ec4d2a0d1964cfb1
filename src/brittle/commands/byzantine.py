"""`brittle byzantine`."""

from dataclasses import replace
from typing import Any

import numpy as np

from brittle.commands.inputs import for_training, open_source, user_files
from brittle.commands.publish import gather, publish, worst_first
from brittle.envs.sharing import Sharing
from brittle.envs.source import EnvLike
from brittle.envs.survey import survey
from brittle.errors import InputError
from brittle.fleet.aggregators import AGGREGATORS
from brittle.fleet.faults import FAULTS, FaultParameters, opposites_of
from brittle.learn.task import Task
from brittle.learn.training import DEFAULT_STEPS
from brittle.provenance import files_read
from brittle.runs.folder import run_folder
from brittle.runs.identity import UserCode
from brittle.runs.results import Results
from brittle.runs.schedule import Execution, run_jobs
from brittle.settings.byzantine import A2C_ROLLOUT, ByzantineOptions, ByzantineSettings, WorkerPlacement
from brittle.studies import byzantine as study
from brittle.studies.byzantine_findings import findings

_ATARI_STEPS = {"compact": 3_000_000, "paper": 10_000_000}


def _details(task: Task, settings: ByzantineSettings) -> FaultParameters:
    spaces = task.source.spaces
    observations = task.survey.observations
    opposites = np.arange(spaces.n_actions)
    if settings.fault == "opposite":
        with task.source.make() as env:
            opposites = opposites_of(env, settings.opposites)
    if settings.fault == "noisy-observations" and spaces.categorical.all():
        raise InputError(f"{task.source.name} has discrete observations, which take no noise. Choose another --fault.")
    if FAULTS[settings.fault].target == "gradient" and settings.wrong_steps:
        raise InputError("A gradient stands for a whole update. Leave out --wrong-steps.")
    stuck = 0 if settings.stuck_action is None else settings.stuck_action - spaces.action_start
    if not 0 <= stuck < spaces.n_actions:
        raise InputError(
            f"--stuck-action must be from {spaces.action_start} to {spaces.action_start + spaces.n_actions - 1}."
        )
    noise = np.asarray(settings.noise * observations.std(0, dtype=np.float32) * ~spaces.categorical, np.float32)
    factors = map(np.float32, (settings.gradient_factor, settings.reward_factor))
    return FaultParameters(opposites.astype(np.int32), np.int32(stuck), noise, *factors)


def _check_faults_happen(fleet: study.Fleet) -> None:
    """A fault that never strikes would be reported as tolerated."""
    settings = fleet.settings
    faulty = [setting for setting in fleet.tried if setting.dose != study.NO_FAULT]
    if not faulty:
        return
    update = settings.workers * A2C_ROLLOUT
    if settings.fault_start >= fleet.steps:
        raise InputError(
            f"--fault-start {settings.fault_start:,} is not before the last of the {fleet.steps:,} steps, "
            "so the fault would never start. Give an earlier one, or more --steps."
        )
    updates = min(settings.fault_stop or np.inf, fleet.steps + update - 1) // update + -settings.fault_start // update
    if min(updates * setting.faulty * setting.dose.update_share for setting in faulty) < 1:
        raise InputError(
            f"The fault would strike less than once in the {max(updates, 0):,.0f} whole updates of {update} steps in "
            "which it is on. Give a higher rate, more --steps, or more room between --fault-start and --fault-stop."
        )
    details = fleet.details
    unchanged = {
        "opposite": (details.opposites == np.arange(len(details.opposites))).all(),
        "noisy-observations": not details.noise.any(),
        "scaling": details.gradient_factor == 1,
        "scaled-reward": details.reward_factor == 1,
    }
    if unchanged.get(settings.fault):
        raise InputError(
            f"The fault {settings.fault} would change nothing here. Check --opposites, --noise or its factor."
        )


def _fleet(options: ByzantineOptions) -> study.Fleet:
    settings = options.part(ByzantineSettings)
    for option, names, known in (("fault", [settings.fault], FAULTS), ("defences", settings.defences, AGGREGATORS)):
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"--{option} cannot be {unknown[0]!r}: choose from {', '.join(known)}.")
    if settings.fault in ("alie", "ipm") and max(settings.faulty) == settings.workers:
        raise InputError(f"The fault {settings.fault} is made of the honest workers' gradients. Leave one honest.")
    if settings.remote_workers and FAULTS[settings.fault].target == "gradient":
        raise InputError(
            f"Remote workers send steps, not gradients, so they cannot have the fault {settings.fault}. "
            "Leave out --remote-workers."
        )
    # A faulty worker plays wrong actions, legal or not.
    source = replace(for_training(open_source(options.env, options), settings.preset), heeds_masks=False)
    if source.spaces.is_continuous:
        raise InputError(f"byzantine needs discrete actions, and {source.name} has {source.spaces.actions}.")
    if source.sharing is Sharing.SIMULATOR and settings.workers > (settings.actors or 1):
        raise InputError(
            f"Instances of {source.name} share one simulator, and a fleet's workers step side by side. Give each "
            f"instance its own, or each worker a process: --remote-workers --actors {settings.workers}."
        )
    task = Task(source, survey(source, settings.seed))
    steps = settings.steps or (_ATARI_STEPS[settings.preset] if source.is_atari else DEFAULT_STEPS["a2c"])
    episodes = settings.episodes or (20 if source.is_atari else 100)
    fleet = study.Fleet(task, settings, _details(task, settings), steps, episodes, study.sweep(settings))
    _check_faults_happen(fleet)
    return fleet


def plan(env: EnvLike, **options: Any) -> study.Fleet:
    """The fleet that `brittle.byzantine` would train, given the same."""
    return _fleet(ByzantineOptions.of(env=env, **options))


def byzantine(options: ByzantineOptions, execution: Execution) -> Results:
    with files_read() as read:
        fleet = _fleet(options)
    source = fleet.task.source
    identity = {"command": "byzantine", **source.describe()}
    identity |= fleet.settings.model_dump(exclude=set(WorkerPlacement.model_fields))
    identity |= {"remote_workers": True} if options.remote_workers else {}  # their checkpoints differ
    identity |= {"steps": fleet.steps, "episodes": fleet.episodes, "env_fingerprint": fleet.task.survey.fingerprint}
    code = None if source.is_stock else UserCode(user_files(source, read))
    with run_folder(options.out, f"byzantine-{source.name}", identity, code) as folder:
        outcomes, failures = run_jobs("Training", [*study.jobs(fleet), study.blind_play_job(fleet)], folder, execution)
        results = gather("byzantine", folder, outcomes, failures)
        found, results.warnings = findings(fleet, outcomes, results.measurements)
        results.findings = worst_first(found)
        publish(results, folder, outcomes, options.tensorboard)
    return results
