"""Does training survive faulty workers? (Zhao, Queralta and Westerlund, with detection and defences added.)"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from brittle import host
from brittle.agents import native
from brittle.agents.policy import Policy, RandomPolicy
from brittle.envs.batch import Env, outline, training_env
from brittle.envs.sensors import feature_names
from brittle.envs.spaces import Spaces
from brittle.fleet.aggregators import AGGREGATORS
from brittle.fleet.detection import Tests
from brittle.fleet.diagnosis import events
from brittle.fleet.faults import FAULTS, FaultParameters
from brittle.fleet.remote import remote_fleet
from brittle.fleet.server import GradientFault, Server
from brittle.fleet.watched import Watched
from brittle.fleet.workers import FaultyWorkers, Schedule
from brittle.fleet.world_model import WorldModel, new_world_model
from brittle.learn.driver import train
from brittle.learn.task import Task
from brittle.learn.trained import Trained
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Curve
from brittle.scoring.rollout import play
from brittle.seeds import stream
from brittle.settings import A2C_ROLLOUT, ByzantineSettings, Dose
from brittle.studies.failure import best_beaten, blind_plays

NO_FAULT = Dose(0, 0.0)
BLIND_PLAY = "blind-play"


class Setting(NamedTuple):
    faulty: int
    dose: Dose
    recorded: str | None  # None where the fault changes no action
    defence: str

    @property
    def keys(self) -> dict[str, Any]:
        keys = {"faulty": self.faulty, "rate": self.dose.rate, **self.dose._asdict()}
        return keys | ({"recorded": self.recorded} if self.recorded else {}) | {"defence": self.defence}

    @property
    def name(self) -> str:
        if self.dose == NO_FAULT:
            return f"clean-{self.defence}"
        parts = [
            f"{self.faulty}faulty",
            f"{self.dose.wrong_steps}x{self.dose.update_share:.12g}",
            self.recorded,
            self.defence,
        ]
        return "-".join(filter(None, parts))


def sweep(settings: ByzantineSettings) -> list[Setting]:
    """Every row's setting, the clean undefended one first. Those without faults share a run for each defence."""
    target = FAULTS[settings.fault].target
    doses = settings.doses(whole_updates=target == "gradient")
    tried = (
        Setting(faulty, dose, recorded, defence)
        for defence in ("none", *settings.defences)
        for faulty in settings.faulty
        for recorded in (settings.recorded if target == "action" else [None])
        for dose in [NO_FAULT, *(doses if faulty and defence in settings.defences else [])]
        if dose != NO_FAULT or defence == "none" or not faulty or 0 in (settings.rates or [0])
    )
    return list(dict.fromkeys(tried))


@dataclass(frozen=True, eq=False)
class Fleet:
    task: Task
    settings: ByzantineSettings
    details: FaultParameters
    steps: int
    episodes: int
    tried: list[Setting]

    def keys(self, setting: Setting) -> dict[str, Any]:
        return {"study": "byzantine", "env": self.task.source.name, "fault": self.settings.fault, **setting.keys}

    @property
    def scoring_seeds(self) -> range:
        return range(self.settings.episode_seed, self.settings.episode_seed + self.episodes)

    def score(self, policy: Policy, seeds: Sequence[int] | None = None) -> np.ndarray:
        return play(self.task.source, policy, seeds or self.scoring_seeds).returns


def _world_model(spaces: Spaces, seed: int) -> WorldModel:
    states = range(int(spaces.low), int(spaces.high) + 1) if spaces.kind == "discrete" else None
    return new_world_model(
        spaces.shape, spaces.n_actions, stream(seed, "detector"), image=spaces.kind == "image", states=states
    )


@host.numerics()
def assemble(fleet: Fleet, setting: Setting, seed: int, healthy: Env) -> tuple[Server, FaultyWorkers]:
    settings = fleet.settings
    spaces = fleet.task.source.spaces
    fault = FAULTS[fleet.settings.fault]
    order = np.random.default_rng(stream(seed, "faulty")).permutation(settings.workers)
    schedule = Schedule(
        faulty=jnp.asarray((order < setting.faulty) & (setting.dose != NO_FAULT)),
        wrong_steps=jnp.int32(setting.dose.wrong_steps),
        update_share=jnp.float32(setting.dose.update_share),
        start=jnp.int32(settings.fault_start),
        stop=jnp.int32(settings.fault_stop or np.iinfo(np.int32).max),
    )
    tests = Tests(_world_model(spaces, seed), settings.false_alarm_rate) if setting.defence == "quarantine" else None
    server = Server(
        a2c=fleet.task.new_a2c(seed, settings.preset),
        tests=tests,
        blank=tests and Watched.blank(settings.workers, host.narrowed(spaces.low)),
        gradient_fault=GradientFault(fault, fleet.details, schedule) if fault.target == "gradient" else None,
        assumed_faulty=jnp.int32(settings.workers // 4 if settings.assumed_faulty is None else settings.assumed_faulty),
        aggregator=AGGREGATORS[setting.defence],
        workers=settings.workers,
    )
    return server, FaultyWorkers(
        healthy, fault, fleet.details, schedule, jnp.asarray(setting.recorded == "executed"), settings.workers
    )


@host.numerics()
def _detection(trained: Trained, schedule: Schedule) -> dict[str, list[float]]:
    state = trained.learner_state
    faulty = np.asarray(schedule.faulty)
    metrics = {}
    if faulty.any() and schedule.is_on(state.steps - 1):
        metrics["recall"] = [np.asarray(state.detector.flagged)[faulty].mean()]
    if not faulty.all():
        updates = int(state.steps) / (len(faulty) * A2C_ROLLOUT)
        metrics["false_alarms"] = [np.asarray(state.left_out)[~faulty].mean() / updates]
    return metrics


def train_fleet(fleet: Fleet, setting: Setting, seed: int, context: Context) -> tuple[Trained, Schedule]:
    source = fleet.task.source
    settings = fleet.settings
    if not settings.remote_workers:
        with training_env(source, settings.workers) as healthy:
            server, workers = assemble(fleet, setting, seed, healthy)
            return train(server, workers, fleet.steps, seed, context), workers.schedule
    server, workers = assemble(fleet, setting, seed, outline(source, settings.workers))
    policy = server.a2c.network(server.a2c.init(jax.random.key(seed)))
    with remote_fleet(source, workers, policy, settings.actors, settings.worker_timeout) as remote:
        return train(server, remote, fleet.steps, seed, context), workers.schedule


def _train_and_score(fleet: Fleet, setting: Setting, run: int, context: Context, _needed: object) -> Outcome:
    seed = stream(fleet.settings.seed, "byzantine", run)
    trained, schedule = train_fleet(fleet, setting, seed, context)
    agent = fleet.task.agent(trained.network, "logits")
    faulty = np.asarray(schedule.faulty)
    outcome = Outcome(notes={"diverged": trained.diverged, "faulty_workers": np.flatnonzero(faulty).tolist()})
    if not trained.diverged:
        outcome.files[f"networks/{setting.name}-run{run}.safetensors"] = native.to_bytes(agent)
    # Weights that diverged are no policy at all, so they count as random play.
    policy = RandomPolicy(agent.actions) if trained.diverged else replace(agent, sampled=True).policy
    steps = int(trained.env_state.steps)
    missed = int(np.asarray(trained.env_state.inner).sum()) if fleet.settings.remote_workers else 0
    wrong_share = int(np.asarray(trained.env_state.wrong_actions).sum()) / (steps - missed)
    metrics: dict[str, Any] = {"return_": fleet.score(policy), "wrong_share": [wrong_share]}
    if fleet.settings.remote_workers:
        metrics["missed_share"] = [missed / steps]
    curves = {"healthy_return": trained.curve(~faulty), "faulty_return": trained.curve(faulty)}
    if "suspicion" in trained.gauges:
        metrics |= _detection(trained, schedule)
        source = fleet.task.source
        state = trained.learner_state
        outcome.notes["flags"] = events(
            _world_model(source.spaces, seed), state.detector, state.history, feature_names(source)
        )
    sharing = [other for other in fleet.tried if other.name == setting.name]
    for keys in map(fleet.keys, sharing):
        outcome.measure(keys, run, **metrics)
        outcome.curves += [
            Curve(keys=keys, metric=name, run=run, steps=x, values=y) for name, (x, y) in curves.items() if x
        ]
    for worker, values in enumerate(np.transpose(trained.gauges.get("suspicion", []))):
        keys = fleet.keys(setting) | {"worker": worker, "is_faulty": bool(faulty[worker])}
        curve = Curve(
            keys=keys, metric="suspicion", run=run, steps=trained.steps.tolist(), values=values.round(3).tolist()
        )
        outcome.curves.append(curve)
    return outcome


def _score_random_play(fleet: Fleet, _context: Context, _needed: object) -> Outcome:
    outcome = Outcome()
    outcome.measure({"study": "clean"}, 0, random_return=fleet.score(RandomPolicy(fleet.task.source.spaces.actions)))
    return outcome


def _score_blind_play(fleet: Fleet, _context: Context, needed: Mapping[str, Outcome]) -> Outcome:
    """The best that the runs without faults clearly beat."""
    spaces = fleet.task.source.spaces
    clean = np.mean([next(s.values for s in run.samples if s.metric == "return") for run in needed.values()], axis=0)
    plays = blind_plays(fleet.score, fleet.scoring_seeds, spaces.actions, clean)
    blind = best_beaten(plays, clean) or plays[0]
    outcome = Outcome(notes={"name": blind.name})
    outcome.measure({"study": "clean"}, 0, blind_return=blind.returns)
    return outcome


def blind_play_job(fleet: Fleet) -> Job:
    clean = tuple(job_name(fleet.tried[0], run) for run in range(fleet.settings.seeds))
    return Job(BLIND_PLAY, partial(_score_blind_play, fleet), cost=1e-3, needs=clean)


def job_name(setting: Setting, run: int) -> str:
    return f"{setting.name}-run{run}"


def jobs(fleet: Fleet) -> list[Job]:
    wide = fleet.task.source.spaces.kind == "image" and fleet.settings.preset == "paper"
    distinct: dict[str, Setting] = {}
    for setting in fleet.tried:
        distinct.setdefault(setting.name, setting)
    return [
        Job("random-play", partial(_score_random_play, fleet), cost=1e-3),
        *(
            Job(
                job_name(setting, run),
                partial(_train_and_score, fleet, setting, run),
                cost=1 if setting.defence == "none" else 3,
                wide=wide,
            )
            for run in range(fleet.settings.seeds)
            for setting in distinct.values()
        ),
    ]
