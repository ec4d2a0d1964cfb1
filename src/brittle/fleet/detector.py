"""The detector, for other people's trainers."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.errors import InputError
from brittle.fleet.detection import DetectorState, History, Tests
from brittle.fleet.diagnosis import events
from brittle.fleet.watched import Watched
from brittle.fleet.world_model import new_world_model
from brittle.learn.rollout import Transitions
from brittle.settings import FALSE_ALARM_RATE


@jax.jit
def _observe(
    tests: Tests, state: DetectorState, history: History, batch: Transitions, probabilities: Array, steps: Array
) -> tuple[DetectorState, History]:
    batch, sound = batch.sanitised()
    sound &= jnp.isfinite(probabilities).all((0, 2))
    log_probabilities = jnp.log(jnp.maximum(jnp.nan_to_num(probabilities), 1e-30))
    state = tests.observe(state, Watched.of(batch, log_probabilities), sound)
    return state, history.after(state, steps)


class Detector:
    """Names faulty workers from their transitions. Most workers must be healthy, and all must face the same task.

    `false_alarm_rate` is the share of its time that a healthy worker may spend flagged. For discrete
    observations, give `n_states`. Actions are indices from 0.
    """

    def __init__(
        self,
        workers: int,
        n_actions: int,
        *,
        false_alarm_rate: float = FALSE_ALARM_RATE,
        n_states: int | None = None,
        feature_names: Sequence[str] = (),
        seed: int = 0,
    ) -> None:
        if workers < 3 or n_actions < 2 or not 0 < false_alarm_rate < 1:
            raise InputError(
                "The detector needs 3 workers or more, 2 actions or more, and a false-alarm rate between 0 and 1."
            )
        self._workers = workers
        self._n_actions = n_actions
        self._rate = false_alarm_rate
        self._states = range(n_states) if n_states else None
        self._names = feature_names
        self._seed = seed
        self._started: tuple[Tests, DetectorState] | None = None
        self._history = History.empty(workers)
        self._steps = 0

    @host.numerics()
    def update(
        self, observations: Any, actions: Any, rewards: Any, next_observations: Any, dones: Any, probabilities: Any
    ) -> np.ndarray:
        """Take arrays with the leading axes (step, worker), and give `flagged`.

        `probabilities` has a last axis of actions, under the policy that the workers were sent.
        `next_observations` is not used where `dones` is true.
        """
        columns = (observations, actions, rewards, next_observations, dones, dones)
        dtypes = (None, np.int32, np.float32, None, bool, bool)
        batch = Transitions(*(np.asarray(column, dtype) for column, dtype in zip(columns, dtypes, strict=True)))  # pyright: ignore[reportArgumentType]
        probabilities = np.asarray(probabilities, np.float32)
        self._check(batch, probabilities)
        if self._names and len(self._names) != batch.obs[0, 0].size:
            raise InputError(f"Give `feature_names` for each of the {batch.obs[0, 0].size} features.")
        if self._started is None:
            shape = batch.obs.shape[2:]
            model = new_world_model(shape, self._n_actions, self._seed, image=len(shape) == 3, states=self._states)
            tests = Tests(model, self._rate)
            self._started = tests, tests.init(Watched.blank(self._workers, host.narrowed(np.asarray(batch.obs[0, 0]))))
        tests, state = self._started
        pieces = -(-len(batch.action) // 8)  # so that a long rollout teaches the model as much as several short ones
        for rows in np.array_split(np.arange(len(batch.action)), pieces):
            self._steps += len(rows) * self._workers
            piece = jax.tree.map(itemgetter(rows), batch)
            state, self._history = _observe(
                tests, state, self._history, piece, probabilities[rows], np.int32(self._steps)
            )
        self._started = tests, state
        return self.flagged

    def _check(self, batch: Transitions, probabilities: np.ndarray) -> None:
        leading = (len(batch.action), self._workers)
        shapes = [
            batch.obs.shape[:2],
            batch.action.shape,
            batch.reward.shape,
            batch.terminated.shape,
            probabilities.shape[:-1],
        ]
        if (
            not len(batch.action)
            or any(shape != leading for shape in shapes)
            or batch.next_obs.shape != batch.obs.shape
        ):
            raise InputError(f"Every array must have the leading axes (step, worker) = {leading}, not {shapes}.")
        if probabilities.shape[-1] != self._n_actions or (np.abs(probabilities.sum(-1) - 1) > 1e-2).any():
            raise InputError(
                f"`probabilities` must hold {self._n_actions} probabilities, not logits, for each step and worker."
            )
        if batch.action.min() < 0 or batch.action.max() >= self._n_actions:
            raise InputError(f"`actions` must be indices from 0 to {self._n_actions - 1}.")

    @property
    def suspicion(self) -> np.ndarray:
        """For each worker: the evidence against it, as a share of the threshold."""
        return np.zeros(self._workers) if self._started is None else np.asarray(self._started[1].suspicions).max(0)

    @property
    def flagged(self) -> np.ndarray:
        """For each worker: whether it is flagged now."""
        return self.suspicion >= 1

    @host.numerics()
    def events(self) -> list[dict[str, Any]]:
        """For each worker ever flagged: `worker`, `first_flagged`, `flagged_since`, `released`, and its diagnosis.

        That is a short name for the `fault`, the `reason` in words, and the index of any `feature` to blame.
        """
        return events(self._started[0].model, self._started[1], self._history, self._names) if self._started else []
