"""Sequential tests for faulty workers, on nothing but the transitions and the policy that the workers were sent.

Each test multiplies up a ratio whose mean is at most 1 for a healthy worker, restarting from 1 (a CUSUM). By Ville's
inequality that product exceeds 1/α with probability at most α at any moment, so thresholds are false-alarm rates.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from brittle.fleet.world_model import ModelState, WorldModel
from brittle.learn.losses import pick
from brittle.learn.rollout import Transitions
from brittle.pytrees import Module

# A worker that fails several tests is given the first, since each fault here can also trip the tests after it.
REASONS = (
    "its actions are unlikely under the policy that it was sent",
    "its observations do not follow the dynamics that the other workers see",
    "its outcomes fit other actions than those recorded",
    "its rewards disagree with the other workers'",
    "it sent NaN or infinity",
)
_WRONG_RATES = (0.02, 0.1, 0.3, 0.9)
_BLOCK_STEPS = 64
_STAKE = 0.8  # of the bet that a worker's block is more surprising than the median worker's
_HEADROOM = 8.0  # evidence is capped this far above its threshold, so that a mended worker soon returns


class DetectorState(NamedTuple):
    model: ModelState
    action_evidence: Array  # (alternative, worker), in nats
    outcome_evidence: Array  # (test, worker)
    block: Array  # (test, worker): the surprise in the block so far
    block_steps: Array
    suspicions: Array  # (reason, worker); a worker is flagged from 1 upwards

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


class Tests(Module):
    model: WorldModel
    n_actions: int = eqx.field(static=True)
    false_alarm_rate: float = eqx.field(static=True)

    @property
    def _alternatives(self) -> int:
        return len(_WRONG_RATES) * (self.n_actions + 1)

    def init(self, workers: int) -> DetectorState:
        action_evidence = jnp.zeros((self._alternatives, workers))
        outcomes = jnp.zeros((4, workers))
        suspicions = jnp.zeros((len(REASONS), workers))
        return DetectorState(self.model.init(workers), action_evidence, outcomes, outcomes, jnp.int32(0), suspicions)

    def observe(
        self, state: DetectorState, batch: Transitions, log_probabilities: Array, sound: Array
    ) -> DetectorState:
        """`batch` is finite; `sound` is false for the workers whose data or gradient was not."""
        steps, workers = batch.action.shape
        finite = sound
        sound = finite & batch.arrived  # silence is no evidence either way
        threshold = math.log(5 / self.false_alarm_rate)  # the rate is shared among five tests
        action_threshold = threshold + math.log(self._alternatives)

        ratios = jnp.where(sound[None], action_log_ratios(log_probabilities, batch.action).sum(1), 0)
        action_evidence = state.action_evidence + ratios
        # What the best alternative loses to the cap, all lose. Mild ones fade slowly, and would hold a mended worker.
        overflow = jnp.maximum(action_evidence.max(0, keepdims=True) - action_threshold - _HEADROOM, 0)
        action_evidence = jnp.maximum(action_evidence - overflow, 0)

        trusted = sound & ~state.flagged
        trusted = jnp.where(2 * trusted.sum() > workers, trusted, sound)  # a minority is no one's yardstick
        model, surprise = self.model.observe(state.model, batch, log_probabilities, trusted)
        block = state.block + surprise * sound[None]
        block_steps = state.block_steps + steps
        # Healthy workers are alike, so each is above the lower median with probability one half at most.
        typical = jnp.sort(jnp.where(trusted[None], block, jnp.inf))[:, (trusted.sum() - 1) // 2, None]
        bet = jnp.where(block > typical + 0.25 * jnp.abs(typical) + 0.5, math.log(1 + _STAKE), math.log(1 - _STAKE))
        full = block_steps >= _BLOCK_STEPS
        outcome_evidence = jnp.clip(state.outcome_evidence + full * sound[None] * bet, 0, threshold + _HEADROOM)

        broken = jnp.where(finite, jnp.maximum(state.suspicions[-1] - steps / (16 * _BLOCK_STEPS), 0), 2.0)
        sensing, *acting, rewards = outcome_evidence / threshold
        suspicions = [action_evidence.max(0) / action_threshold, sensing, jnp.maximum(*acting), rewards, broken]
        return DetectorState(
            model, action_evidence, outcome_evidence, block * ~full, block_steps * ~full, jnp.stack(suspicions)
        )


class History(NamedTuple):
    """For each worker: when it was flagged and released, in steps of the whole fleet (-1 for never), and why."""

    first_flagged: Array
    flagged_since: Array  # -1 while it is trusted
    released: Array
    reasons: Array  # (reason, worker): the tests that it has failed since it was last flagged

    @staticmethod
    def empty(workers: int) -> "History":
        never = jnp.full(workers, -1, jnp.int32)
        return History(never, never, never, jnp.zeros((len(REASONS), workers), bool))

    def after(self, state: DetectorState, steps: Array) -> "History":
        was = self.flagged_since >= 0
        now = state.flagged
        return History(
            jnp.where(now & (self.first_flagged < 0), steps, self.first_flagged),
            jnp.where(now, jnp.where(was, self.flagged_since, steps), -1),
            jnp.where(was & ~now, steps, self.released),
            (state.suspicions >= 1) | (self.reasons & (was | ~now)[None]),
        )

    def events(self) -> list[dict[str, object]]:
        """One entry for each worker that was ever flagged."""
        first, since, released, reasons = (leaf.tolist() for leaf in self._replace(reasons=self.reasons.argmax(0)))
        return [
            {
                "worker": worker,
                "first_flagged": first[worker],
                "flagged_since": since[worker] if since[worker] >= 0 else None,
                "released": released[worker] if since[worker] < 0 else None,
                "reason": REASONS[reasons[worker]],
            }
            for worker in range(len(first))
            if first[worker] >= 0
        ]
