"""The one training loop. It runs in compiled chunks, with progress, validation and checkpoints between them."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.agents.network import Network
from brittle.envs.batch import Env
from brittle.learn.rollout import Act, Playing, RemoteWorkers, Transitions, roll_out
from brittle.runs.context import Checkpoint, Context
from brittle.runs.results import Curve

CURVE_POINTS = 50


class Learner(eqx.Module):
    @property
    @abstractmethod
    def rollout(self) -> int:
        """The steps that each worker takes between updates."""

    @abstractmethod
    def init(self, key: Array) -> Any: ...

    @abstractmethod
    def actor(self, state: Any, progress: Array) -> Act: ...

    @abstractmethod
    def update(self, state: Any, batch: Transitions, draw: Any, progress: Array) -> Any: ...

    @abstractmethod
    def network(self, state: Any) -> Network:
        """The result: one score an action."""

    def draw(self, key: Array, updates: int, workers: int) -> Any:
        """The randomness of so many updates."""
        return ()

    def interrupted(self, state: Any, workers: int) -> Any:
        """The state, after its episodes were cut short by a resume."""
        return state

    def gauges(self, state: Any) -> dict[str, Array]:
        """Values to record over time."""
        return {}


class Validation(NamedTuple):
    merit: Callable[[Network], float]
    checkpoints: int = 10

    def __call__(self, network: Network) -> float:
        with host.users_numerics():
            return self.merit(network)


class _Loop(NamedTuple):
    learner: Any
    playing: Playing


@dataclass(frozen=True, eq=False)
class Trained:
    network: Network
    learner_state: Any
    env_state: Any
    diverged: bool
    steps: np.ndarray  # at each point of the curves
    score_sums: np.ndarray  # (point, worker): of the episodes that ended since the point before
    episode_counts: np.ndarray
    gauges: dict[str, np.ndarray]

    def curve(self, workers: np.ndarray | slice = slice(None)) -> tuple[list[float], list[float]]:
        """Steps and mean training scores, wherever these workers finished an episode."""
        sums, counts = self.score_sums[:, workers].sum(1), self.episode_counts[:, workers].sum(1)
        return self.steps[counts > 0].tolist(), (sums[counts > 0] / counts[counts > 0]).tolist()

    def training_curve(self, keys: Mapping[str, Any], run: int) -> Curve:
        steps, values = self.curve()
        return Curve(keys=dict(keys), metric="training_return", run=run, steps=steps, values=values)

    def finite_network(self) -> Network:
        if self.diverged:
            raise FloatingPointError("training diverged: the weights are no longer finite")
        return self.network


@jax.jit
def _start(learner: Learner, env: Env | RemoteWorkers, key: Array) -> _Loop:
    learner_key, env_key = jax.random.split(key)
    return _Loop(learner.init(learner_key), Playing.of(*env.reset(env_key)))


@jax.jit
def _restart(learner: Learner, env: Env | RemoteWorkers, loop: _Loop, key: Array) -> _Loop:
    return _Loop(learner.interrupted(loop.learner, env.count), Playing.of(*env.restart(loop.playing.env, key)))


def _gauges(learner: Learner, env: Env | RemoteWorkers, loop: _Loop) -> dict[str, Array]:
    return learner.gauges(loop.learner) | env.gauges(loop.playing.env)


@jax.jit(static_argnames="length")
def _run_chunk(
    learner: Learner, env: Env | RemoteWorkers, loop: _Loop, key: Array, first: int, total: int, length: int
) -> tuple[_Loop, Array, dict[str, Array]]:
    noise_key, env_key, learner_key = jax.random.split(key, 3)
    draws = (
        jax.random.uniform(noise_key, (length, learner.rollout, env.count)),
        env.draw(env_key, (length, learner.rollout)),
        learner.draw(learner_key, length, env.count),
    )

    def one_update(index: Array, carry: tuple[_Loop, Array]) -> tuple[_Loop, Array]:
        loop, tally = carry
        noise, env_draw, learner_draw = jax.tree.map(lambda leaf: leaf[index], draws)
        progress = (first + index) / total
        if isinstance(env, RemoteWorkers):
            playing, batch, ended = env.roll_out(learner.network(loop.learner), loop.playing, noise, env_draw)
        else:
            playing, batch, ended = roll_out(learner.actor(loop.learner, progress), env, loop.playing, noise, env_draw)
        return _Loop(learner.update(loop.learner, batch, learner_draw, progress), playing), tally + ended

    loop, tally = jax.lax.fori_loop(
        0, jnp.minimum(length, total - first), one_update, (loop, jnp.zeros((2, env.count)))
    )
    return loop, tally, _gauges(learner, env, loop)


@jax.jit
def _network(learner: Learner, state: Any) -> Network:
    return learner.network(state)


def train(
    learner: Learner,
    env: Env | RemoteWorkers,
    steps: int,
    seed: int,
    context: Context | None = None,
    validation: Validation | None = None,
) -> Trained:
    """Train for `steps` environment steps, rounded up to whole updates.

    With a `validation`, the result is the best of the networks seen at even intervals, and the later of equals.
    """
    with host.original_errors(), host.numerics():
        return _train(learner, env, steps, jax.random.key(seed), context or Context(), validation)


def _train(
    learner: Learner, env: Env | RemoteWorkers, steps: int, key: Array, context: Context, validation: Validation | None
) -> Trained:
    loop = _start(learner, env, jax.random.fold_in(key, 0))
    steps_an_update = learner.rollout * env.count
    updates = -(-steps // steps_an_update)
    chunk_steps = 8000 if env.restorable else 2000 if loop.playing.obs[0].size < 1000 else 400
    length = int(np.clip(chunk_steps // steps_an_update, 1, 1000))
    chunks = -(-updates // length)
    points = min(CURVE_POINTS, chunks)
    gauge_shapes = jax.eval_shape(lambda: _gauges(learner, env, loop))
    record: dict[str, Any] = {
        "chunks_done": 0,
        "steps": np.zeros(points),
        "tally": np.zeros((2, points, env.count)),
        "gauges": {name: np.zeros((points, *gauge.shape)) for name, gauge in gauge_shapes.items()},
        "best": _network(learner, loop.learner),
        "best_merit": -np.inf,
    }
    checkpoint = Checkpoint(context)
    if saved := checkpoint.load():
        loop, record = jax.tree.unflatten(jax.tree.structure((loop, record)), saved)
        if not env.restorable:
            loop = _restart(learner, env, loop, jax.random.fold_in(key, chunks + int(record["chunks_done"])))
    elif validation is not None:
        record["best_merit"] = validation(record["best"])  # a pretrained learner may never be better than at its start

    network = _network(learner, loop.learner)
    for chunk in range(int(record["chunks_done"]), chunks):
        chunk_key = jax.random.fold_in(key, 1 + chunk)
        loop, tally, gauges = _run_chunk(learner, env, loop, chunk_key, chunk * length, updates, length)
        point = chunk * points // chunks
        record["tally"][:, point] += np.asarray(tally)
        record["steps"][point] = min((chunk + 1) * length, updates) * steps_an_update
        for name, gauge in gauges.items():
            record["gauges"][name][point] = gauge
        network = _network(learner, loop.learner)
        if not _is_finite(network):
            break
        if (
            validation is not None
            and (chunk + 1) * validation.checkpoints // chunks > chunk * validation.checkpoints // chunks
        ):
            merit = validation(network)
            if merit >= record["best_merit"]:
                record["best"], record["best_merit"] = network, merit
        record["chunks_done"] = chunk + 1
        checkpoint.save_if_due(jax.tree.leaves((loop, record)))
        context.report((chunk + 1) / chunks)

    result = jax.tree.map(jnp.asarray, record["best"]) if validation else network
    sums, counts = record["tally"]
    return Trained(
        result, loop.learner, loop.playing.env, not _is_finite(network), record["steps"], sums, counts, record["gauges"]
    )


def _is_finite(network: Network) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(network.layers))
