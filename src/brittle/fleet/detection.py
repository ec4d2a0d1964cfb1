"""Sequential tests for faulty workers, on nothing but their steps and the policy that they were sent."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle.fleet.evidence import BLOCK_STEPS, Block, Evidence, after_block
from brittle.fleet.watched import Watched
from brittle.fleet.world_model import ModelState, VectorModel, WorldModel
from brittle.learn.losses import pick
from brittle.pytrees import Module

TESTS = ("numbers", "gradients", "actions", "observations", "starts", "effects", "rewards", "endings")
DECISIVE = 3  # so many of the first tests name the fault by themselves
RECALLED_STEPS = 1024  # of a suspect, from which its fault is told
_WRONG_RATES = (0.02, 0.1, 0.3, 0.9)
_HEADROOM = 8.0  # of the action test, above its threshold
_PROBATION = 16 * BLOCK_STEPS  # after a number or a gradient that cannot be right
_WATCHED_FROM = 0.4


class DetectorState(NamedTuple):
    model: ModelState
    evidence: Evidence
    action_evidence: Array  # (alternative, worker), in nats
    action_began: Array  # the worker's last step without it
    block: Array  # (worker, score): the sums so far
    block_counts: Array  # (worker, 3): its steps, and its episodes' ends and starts
    block_steps: Array
    steps: Array  # for each worker
    begins: Array  # for each worker: whether its next step is an episode's first
    recalled: Watched | None  # (worker, step): each one's latest steps under suspicion, in a ring
    recalled_count: Array
    recalled_from: Array  # for each worker: the least suspicion at which its steps are kept
    suspicions: Array  # (test, worker); a worker is flagged from 1 upwards
    onsets: Array  # (test, worker): the worker's own step from which that evidence dates

    @property
    def flagged(self) -> Array:
        return self.suspicions.max(0) >= 1


def action_log_ratios(log_probabilities: Array, action: Array) -> Array:
    """log [P(action | faulty) / P(action | healthy)], with a leading axis for the ways of being faulty.

    A faulty worker leaves its policy at some rate, for any other action or for one fixed action.
    """
    n_actions = log_probabilities.shape[-1]
    healthy = jnp.maximum(jnp.exp(pick(log_probabilities, action)), 1e-12)
    fixed = jnp.moveaxis(jax.nn.one_hot(action, n_actions), -1, 0)
    astray = jnp.concatenate([(1 - healthy[None]) / (n_actions - 1), fixed]) / healthy[None]
    return jnp.concatenate([jnp.log(1 - rate + rate * astray) for rate in _WRONG_RATES])


def in_rows(steps: Watched) -> Watched:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), steps)


class Tests(Module):
    model: WorldModel
    false_alarm_rate: float = eqx.field(static=True)  # of one worker, at one moment
    recalls: bool = eqx.field(static=True, default=True)

    def _threshold(self, alternatives: int) -> float:
        return math.log(2 * alternatives / self.false_alarm_rate)  # the rate is shared between two kinds of test

    def _scores(self, model: ModelState, rows: Watched) -> dict[str, Array]:
        deviation = jnp.zeros((len(rows.reward), 1)) if rows.deviation is None else rows.deviation
        return {"actions": deviation} | self.model.scores(model, rows)

    def init(self, example: Watched) -> DetectorState:
        """Only the shapes of `example` count."""
        workers = example.reward.shape[1]
        model = self.model.init(workers)
        example = example._replace(first=example.present)
        scores = jax.eval_shape(lambda steps: self._scores(model, in_rows(steps)), example)
        width = sum(columns.shape[1] for columns in scores.values())
        actions = jnp.zeros((len(_WRONG_RATES) * (self.model.n_actions + 1), workers))
        counts = jnp.zeros(workers, jnp.int32)
        recalled = None
        if self.recalls and isinstance(self.model, VectorModel):
            kept = example._replace(log_probabilities=None, deviation=None)
            recalled = jax.tree.map(
                lambda leaf: jnp.zeros((workers, RECALLED_STEPS, *leaf.shape[2:]), leaf.dtype), kept
            )
        tests = jnp.zeros((len(TESTS), workers))
        return DetectorState(
            model=model,
            evidence=Evidence.empty(workers, width),
            action_evidence=actions,
            action_began=actions,
            block=jnp.zeros((workers, width)),
            block_counts=jnp.zeros((workers, 3), jnp.int32),
            block_steps=jnp.int32(0),
            steps=counts,
            begins=jnp.ones(workers, bool),
            recalled=recalled,
            recalled_count=counts,
            recalled_from=jnp.full(workers, _WATCHED_FROM, jnp.float32),
            suspicions=tests,
            onsets=tests,
        )

    def _with_action_test(self, state: DetectorState, steps: Watched) -> DetectorState:
        """Exact, since a healthy worker's draws follow these probabilities whatever else it does."""
        threshold = self._threshold(len(state.action_evidence))
        ratios = jnp.where(steps.present[None], action_log_ratios(steps.log_probabilities, steps.action), 0)
        evidence = state.action_evidence + ratios.sum(1)
        # What the best alternative loses to the cap, all lose. Mild ones fade slowly, and would hold a mended worker.
        overflow = jnp.maximum(evidence.max(0, keepdims=True) - threshold - _HEADROOM, 0)
        evidence = jnp.maximum(evidence - overflow, 0)
        return state._replace(
            action_evidence=evidence, action_began=jnp.where(evidence > 0, state.action_began, state.steps[None])
        )

    def _with_block(self, state: DetectorState, kinds: np.ndarray) -> DetectorState:
        taken, ends, starts = state.block_counts.T
        present = 4 * taken >= 3 * state.block_steps
        sums = state.block * (state.block_steps / jnp.maximum(taken, 1))[:, None]
        suspicion = state.suspicions.max(0)
        threshold = self._threshold(state.evidence.nats[:, 0].size)
        counted = present[:, None] & ((starts > 0)[:, None] | (kinds != "resets")[None])
        evidence = after_block(state.evidence, Block(sums, counted, ends > 0, state.steps), suspicion, threshold)
        emptied = jax.tree.map(jnp.zeros_like, (state.block, state.block_counts, state.block_steps))
        return state._replace(evidence=evidence, block=emptied[0], block_counts=emptied[1], block_steps=emptied[2])

    def _with_recalled(self, state: DetectorState, steps: Watched) -> DetectorState:
        """Only while the suspicion is at its highest, since a worker may be mended."""
        suspicion = state.suspicions[DECISIVE:].max(0)
        is_kept = (suspicion >= state.recalled_from) & steps.present.all(0)
        state = state._replace(recalled_from=jnp.maximum(state.recalled_from, suspicion - 0.02))
        places = (state.recalled_count[None] + jnp.arange(len(steps.reward))[:, None]) % RECALLED_STEPS
        index = jnp.arange(len(is_kept))[None], jnp.where(is_kept[None], places, RECALLED_STEPS)
        kept = steps._replace(log_probabilities=None, deviation=None)
        recalled = jax.tree.map(lambda ring, leaf: ring.at[index].set(leaf, mode="drop"), state.recalled, kept)
        return state._replace(recalled=recalled, recalled_count=state.recalled_count + is_kept * len(steps.reward))

    def _judged(self, state: DetectorState, kinds: np.ndarray, caught: Array, count: int) -> DetectorState:
        """`caught` has a row for each of the tests that need no statistics."""
        evidence = state.evidence
        on_probation = jnp.where(caught, 2.0, jnp.maximum(state.suspicions[:2] - count / _PROBATION, 0))
        onsets = [jnp.where(caught & (state.suspicions[:2] == 0), state.steps[None] - count, state.onsets[:2])]
        suspicions = [on_probation]
        for test in TESTS[2:]:
            columns = np.flatnonzero(np.where(kinds == "resets", "starts", kinds) == test)
            nats, began = (
                part[..., columns].swapaxes(1, 2).reshape(-1, len(state.steps))
                for part in (evidence.nats / self._threshold(evidence.nats[:, 0].size), evidence.began)
            )
            if test == "actions":
                nats = jnp.concatenate([nats, state.action_evidence / self._threshold(len(state.action_evidence))])
                began = jnp.concatenate([began, state.action_began])
            suspicions.append(nats.max(0, keepdims=True))
            # Chance may have given the strongest evidence a head start.
            onsets.append(jnp.where(nats >= 0.7 * suspicions[-1], began, 0).max(0, keepdims=True))
        return state._replace(suspicions=jnp.concatenate(suspicions), onsets=jnp.concatenate(onsets))

    def observe(
        self, state: DetectorState, steps: Watched, finite: Array, forged: Array | None = None
    ) -> DetectorState:
        """`steps` hold zeros for workers whose numbers were not `finite`. `forged` marks gradients found false."""
        count = len(steps.reward)
        first = jnp.concatenate([state.begins[None], steps.ended[:-1]])
        state = state._replace(
            begins=jnp.where(steps.present[-1], steps.ended[-1], state.begins), steps=state.steps + steps.present.sum(0)
        )
        steps = steps._replace(first=first, present=steps.present & finite[None])  # silence is no evidence either way
        if steps.log_probabilities is not None:
            state = self._with_action_test(state, steps)
        if state.recalled is not None:
            state = self._with_recalled(state, steps)

        trusted = ~state.flagged | (2 * state.flagged.sum() >= len(finite))  # a minority is no one's yardstick
        rows = in_rows(steps)
        model = self.model.with_norms(state.model, rows, trusted)
        scores = self._scores(model, rows)  # before the model has learned from these steps
        columns = jnp.where(rows.present[:, None], jnp.concatenate(list(scores.values()), axis=1), 0)
        state = state._replace(
            model=self.model.learned(model, rows, rows.present & jnp.tile(trusted, count)),
            block=state.block + columns.reshape(count, len(finite), -1).sum(0),
            block_counts=state.block_counts
            + (jnp.stack([steps.present, steps.ended, first], axis=2) & steps.present[..., None]).sum(0),
            block_steps=state.block_steps + count,
        )
        kinds = np.repeat(list(scores), [part.shape[1] for part in scores.values()])
        light = state._replace(model=None, recalled=None)  # a branch would copy whatever passes through it
        light = jax.lax.cond(
            state.block_steps >= BLOCK_STEPS, lambda full: self._with_block(full, kinds), lambda same: same, light
        )
        state = light._replace(model=state.model, recalled=state.recalled)
        caught = jnp.stack([~finite, jnp.zeros_like(finite) if forged is None else forged])
        return self._judged(state, kinds, caught, count)


class History(NamedTuple):
    """For each worker: when it was flagged and released, in steps of the whole fleet (-1 for never), and by what."""

    first_flagged: Array
    flagged_since: Array  # -1 while it is trusted
    released: Array
    onset: Array  # in the worker's own steps, of the evidence that first flagged it
    peaks: Array  # (test, worker): the highest suspicion while it was flagged
    failures: Array  # (test, worker): how often that test flagged it

    @property
    def telling_peaks(self) -> Array:
        """Without those of a test that settles the diagnosis, where it failed only briefly beside another."""
        is_brief = 2 * self.failures < self.failures.max(0, keepdims=True)
        return jnp.where(is_brief & (jnp.arange(len(TESTS)) < DECISIVE)[:, None], 0, self.peaks)

    @staticmethod
    def empty(workers: int) -> "History":
        never = jnp.full(workers, -1, jnp.int32)
        none = jnp.zeros((len(TESTS), workers))
        return History(never, never, never, never, none, none)

    def after(self, state: DetectorState, steps: Array) -> "History":
        was = self.flagged_since >= 0
        now = state.flagged
        is_first = now & (self.first_flagged < 0)
        onset = jnp.take_along_axis(state.onsets, state.suspicions.argmax(0, keepdims=True), axis=0)[0]
        return History(
            jnp.where(is_first, steps, self.first_flagged),
            jnp.where(now, jnp.where(was, self.flagged_since, steps), -1),
            jnp.where(was & ~now, steps, self.released),
            jnp.where(is_first, onset.astype(jnp.int32), self.onset),
            jnp.maximum(self.peaks, now[None] * state.suspicions),
            self.failures + (state.suspicions >= 1),
        )
