"""The detector's tests, run over a whole log."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from brittle.fleet.detection import DetectorState, History, Tests, in_rows
from brittle.fleet.diagnosis import Diagnosis, diagnose
from brittle.fleet.evidence import BLOCK_STEPS
from brittle.fleet.watched import Watched, finite_or_zero
from brittle.fleet.world_model import LEARNING_RATE, ModelState, VectorModel, WorldModel, new_world_model

_ROUND_VALUES = 2**22  # of observations, in one call
_LESSONS = 2000  # updates of the model before the tests, and a tenth as many on images
_LESSON_ROWS = 256
_TERMINAL_SHARE = 0.03
_STUDIED_STEPS = 2048  # from which a fault is told
_MOST_STATES = 512


@dataclass(frozen=True, eq=False)
class FleetLog:
    """Each worker's steps in order, one worker after another."""

    steps: Watched
    worker: np.ndarray
    time: np.ndarray  # on any one clock, which says only who played beside whom
    n_actions: int  # 0 for Box actions

    @property
    def starts(self) -> np.ndarray:
        """Of each worker's rows, and then their end."""
        return np.searchsorted(self.worker, np.arange(self.worker[-1] + 2))


class Flag(NamedTuple):
    worker: int
    onset: int  # this and the next two are in the worker's own steps
    flagged: int
    released: int | None  # None if it is flagged when its log ends
    diagnosis: Diagnosis


class Scan(NamedTuple):
    flags: list[Flag]
    steps: np.ndarray  # (round, worker): each one's own, so far
    suspicions: np.ndarray  # (round, test, worker)


def _rounds(log: FleetLog) -> np.ndarray:
    """The first row of the block that each worker has in each round, or -1. A slow worker sits some rounds out."""
    starts = log.starts
    firsts = [np.arange(start, stop, BLOCK_STEPS) for start, stop in itertools.pairwise(starts)]
    times = np.sort(log.time[np.concatenate(firsts)])
    count = max(max(map(len, firsts)), math.ceil(len(times) / len(firsts)))
    rounds = np.full((count, len(firsts)), -1)
    for worker, own in enumerate(firsts):
        order = np.arange(len(own))
        due = np.searchsorted(times, log.time[own]) * count // len(times)
        rounds[np.minimum(np.maximum.accumulate(due - order), count - len(own)) + order, worker] = own
    return rounds


def _rows(log: FleetLog, rows: np.ndarray, present: np.ndarray) -> Watched:
    """With zeros where they are not `present`, or not finite."""
    steps = jax.tree.map(lambda column: column[np.where(present, rows, 0)], log.steps)
    finite = np.ones_like(present)
    for column in (steps.obs, steps.action, steps.reward, steps.next_obs):
        finite &= np.isfinite(column).reshape(*rows.shape, -1).all(-1)
    cleaned = jax.tree.map(finite_or_zero, steps)
    return cleaned._replace(present=present & steps.present & finite)


def _blocks(log: FleetLog, rounds: np.ndarray) -> Iterator[tuple[Watched, np.ndarray]]:
    """A few rounds at a time, with the axes (round, step, worker); and whose numbers were finite in each."""
    at_once = min(len(rounds), max(1, _ROUND_VALUES // (BLOCK_STEPS * rounds.shape[1] * log.steps.obs[0].size)), 32)
    padded = np.pad(rounds, [(0, -len(rounds) % at_once), (0, 0)], constant_values=-1)
    for some in np.split(padded, len(padded) // at_once):
        rows = some[:, None] + np.arange(BLOCK_STEPS)[:, None]
        taken = (some[:, None] >= 0) & (rows < log.starts[1:])
        taken &= log.steps.present[np.where(taken, rows, 0)]
        steps = _rows(log, rows, taken)
        yield steps._replace(present=taken), (steps.present == taken).all(1)


@jax.jit
def _observe(tests: Tests, carry: tuple[DetectorState, History], blocks: Watched, finite: Array) -> Any:
    def one_round(carry: tuple[DetectorState, History], block: tuple[Watched, Array]) -> Any:
        state = tests.observe(carry[0], *block)
        return (state, carry[1].after(state, state.steps)), (state.steps, state.suspicions)

    return jax.lax.scan(one_round, carry, (blocks, finite))


@jax.jit
def _study(model: WorldModel, state: ModelState, lessons: Watched, rates: Array, trusted: Array) -> ModelState:
    def one_lesson(state: ModelState, lesson: tuple[Watched, Array]) -> tuple[ModelState, None]:
        rows = in_rows(lesson[0])
        typical = in_rows(jax.tree.map(lambda leaf: leaf[:-1], lesson[0]))
        return model.learned(model.with_norms(state, typical, trusted), rows, rows.present, lesson[1]), None

    return jax.lax.scan(one_lesson, state, (lessons, rates))[0]


def _studied(model: WorldModel, state: ModelState, log: FleetLog, trusted: np.ndarray, rng: Any) -> ModelState:
    """Every worker gives as many steps, so that a long log outvotes no one.

    A lesson's last step may be a terminal one. Those are too rare to be learned otherwise, and would then be held
    against a worker that only explores more.
    """
    starts = log.starts
    count = _LESSONS if isinstance(model, VectorModel) else _LESSONS // 10
    each = -(-_LESSON_ROWS // len(trusted))
    rates = LEARNING_RATE * np.linspace(2, 0.1, count, dtype=np.float32)
    terminals = np.append(np.flatnonzero(log.steps.terminated), starts[-1])
    own = np.searchsorted(terminals, starts)
    for some in np.split(rates, 20 if log.steps.obs[0].size < 1000 else count):
        rows = rng.integers(starts[:-1], starts[1:], (len(some), each, len(trusted)))
        drawn = own[:-1] + (rng.random(rows[:, :1].shape) * np.diff(own)).astype(int)
        is_shown = (np.diff(own) > 0) & (rng.random(drawn.shape) < _TERMINAL_SHARE * each)
        present = np.concatenate([np.ones(rows.shape, bool), is_shown], axis=1) & trusted
        state = _study(
            model, state, _rows(log, np.concatenate([rows, terminals[drawn]], axis=1), present), some, trusted
        )
    return state


def _model_for(log: FleetLog, seed: int) -> WorldModel:
    obs = log.steps.obs
    states = None
    if obs[0].size == 1 and not (obs % 1).any() and np.ptp(obs) < _MOST_STATES:
        states = range(int(obs.min()), int(obs.max()) + 1)
    size = 0 if log.n_actions else log.steps.action.shape[1]
    return new_world_model(obs.shape[1:], log.n_actions, seed, image=obs.ndim == 4, states=states, action_size=size)


def _while_faulty(log: FleetLog, worker: int, onset: int, flagged: int, last: int) -> Watched:
    """The onset is only an estimate, so the steps soon after it are used only where the later ones are few."""
    start = log.starts[worker]
    first = np.clip(last - _STUDIED_STEPS, (onset + flagged) // 2, flagged)
    rows = start + first + np.arange(_STUDIED_STEPS)
    return _rows(log, rows, rows < start + last)


def scan(log: FleetLog, false_alarm_rate: float, seed: int, names: list[str]) -> Scan:
    """`false_alarm_rate` is the chance that anyone in a healthy fleet is ever flagged."""
    rng = np.random.default_rng(seed)
    rounds = _rounds(log)
    workers = rounds.shape[1]
    model = _model_for(log, seed)
    tests = Tests(model, false_alarm_rate / rounds.size, recalls=False)
    state = tests.init(jax.tree.map(lambda leaf: leaf[0], next(_blocks(log, rounds))[0]))
    # The model favours no worker, so it may learn from the whole log first.
    carry = state._replace(model=_studied(model, state.model, log, np.ones(workers, bool), rng)), History.empty(workers)
    records = []
    for blocks, finite in _blocks(log, rounds):
        carry, record = _observe(tests, carry, blocks, finite)
        records.append(record)
    steps, suspicions = (np.concatenate(parts)[: len(rounds)] for parts in zip(*records, strict=True))
    history = jax.device_get(carry[1])
    faulty = history.first_flagged >= 0
    healthy = carry[0].model
    if isinstance(model, VectorModel) and 0 < faulty.sum() < workers:
        healthy = _studied(model, healthy, log, ~faulty, rng)
    flags = []
    for worker in np.flatnonzero(faulty).tolist():
        onset = int(history.onset[worker])
        flagged = int(history.first_flagged[worker])
        released = int(history.released[worker]) if history.flagged_since[worker] < 0 else None
        highest = suspicions[..., worker].max(1)
        last = steps[highest >= highest.max() - 1e-3, worker][-1]  # from then on, it may have been mended
        own = _while_faulty(log, worker, onset, flagged, max(last, flagged)) if isinstance(model, VectorModel) else None
        diagnosis = diagnose(model, healthy, np.asarray(history.telling_peaks[:, worker]), own, names)
        flags.append(Flag(worker, onset, flagged, released, diagnosis))
    return Scan(flags, steps, suspicions)
