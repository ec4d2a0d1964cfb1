"""The one training loop. It runs in compiled chunks, with progress, validation and checkpoints between them."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.agents.network import Network
from brittle.envs.batch import Env, Step
from brittle.runs.context import Checkpoint, Context

CURVE_POINTS = 50


class Transitions(NamedTuple):
    """What a learner receives, with the leading axes (step, worker)."""

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminated: Array
    truncated: Array

    def sanitised(self) -> tuple["Transitions", Array]:
        """With zeros for each worker that sent NaN or infinity; and which workers did not."""
        real = {name: leaf for name, leaf in self._asdict().items() if jnp.issubdtype(leaf.dtype, jnp.floating)}
        sound = jnp.stack([jnp.isfinite(leaf).all((0, *range(2, leaf.ndim))) for leaf in real.values()]).all(0)
        zeroed = {name: jnp.where(sound.reshape(1, -1, *[1] * (leaf.ndim - 2)), leaf, 0) for name, leaf in real.items()}
        return self._replace(**zeroed), sound


class Learner(eqx.Module):
    @property
    @abstractmethod
    def rollout(self) -> int:
        """The steps that each worker takes between updates."""

    @abstractmethod
    def init(self, key: Array) -> Any: ...

    @abstractmethod
    def actor(self, state: Any, progress: Array) -> Callable[[Array, Array], Array]:
        """A function from observations, and a uniform number for each, to actions."""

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


class Judge(NamedTuple):
    merit: Callable[[Network], float]
    checkpoints: int = 10


class _Loop(NamedTuple):
    learner: Any
    env: Any
    obs: Array
    running_score: Array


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


@jax.jit
def _start(learner: Learner, env: Env, key: Array) -> _Loop:
    learner_key, env_key = jax.random.split(key)
    return _Loop(learner.init(learner_key), *env.reset(env_key), jnp.zeros(env.count))


@jax.jit
def _restart(learner: Learner, env: Env, loop: _Loop, key: Array) -> _Loop:
    return _Loop(learner.interrupted(loop.learner, env.count), *env.restart(loop.env, key), jnp.zeros(env.count))


@jax.jit(static_argnames="length")
def _run_chunk(
    learner: Learner, env: Env, loop: _Loop, key: Array, first: int, total: int, length: int
) -> tuple[_Loop, Array, dict[str, Array]]:
    luck_key, env_key, learner_key = jax.random.split(key, 3)
    draws = (
        jax.random.uniform(luck_key, (length, learner.rollout, env.count)),
        env.draw(env_key, (length, learner.rollout)),
        learner.draw(learner_key, length, env.count),
    )

    def one_update(index: Array, carry: tuple[_Loop, Array]) -> tuple[_Loop, Array]:
        loop, tally = carry
        luck, env_draw, learner_draw = jax.tree.map(lambda leaf: leaf[index], draws)
        progress = (first + index) / total
        act = learner.actor(loop.learner, progress)

        def one_step(carry: Any, draw: Any) -> tuple[Any, Transitions]:
            env_state, obs, score, tally = carry
            step: Step
            env_state, step = env.step(env_state, act(obs, draw[0]), draw[1])
            score = score + step.score
            tally = tally + jnp.stack([score * step.game_over, step.game_over])
            transition = Transitions(obs, step.action, step.reward, step.next_obs, step.terminated, step.truncated)
            return (env_state, step.obs, jnp.where(step.game_over, 0, score), tally), transition

        (*playing, tally), batch = jax.lax.scan(one_step, (*loop[1:], tally), (luck, env_draw))
        return _Loop(learner.update(loop.learner, batch, learner_draw, progress), *playing), tally

    loop, tally = jax.lax.fori_loop(
        0, jnp.minimum(length, total - first), one_update, (loop, jnp.zeros((2, env.count)))
    )
    return loop, tally, learner.gauges(loop.learner)


@jax.jit
def _network(learner: Learner, state: Any) -> Network:
    return learner.network(state)


def train(
    learner: Learner,
    env: Env,
    steps: int,
    seed: int,
    context: Context | None = None,
    judge: Judge | None = None,
) -> Trained:
    """Train for `steps` environment steps, rounded up to whole updates.

    With a `judge`, the result is the best of the networks seen at even intervals, and the later of equals.
    """
    with host.original_errors():
        return _train(learner, env, steps, jax.random.key(seed), context or Context(), judge)


def _train(learner: Learner, env: Env, steps: int, key: Array, context: Context, judge: Judge | None) -> Trained:
    loop = _start(learner, env, jax.random.fold_in(key, 0))
    steps_an_update = learner.rollout * env.count
    updates = -(-steps // steps_an_update)
    chunk_steps = 8000 if env.restorable else 2000 if loop.obs[0].size < 1000 else 400
    length = int(np.clip(chunk_steps // steps_an_update, 1, 1000))
    chunks = -(-updates // length)
    points = min(CURVE_POINTS, chunks)
    gauge_shapes = jax.eval_shape(lambda: learner.gauges(loop.learner))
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
    elif judge is not None:
        record["best_merit"] = judge.merit(record["best"])  # a pretrained learner may never be better than at its start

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
        if judge is not None and (chunk + 1) * judge.checkpoints // chunks > chunk * judge.checkpoints // chunks:
            merit = judge.merit(network)
            if merit >= record["best_merit"]:
                record["best"], record["best_merit"] = network, merit
        record["chunks_done"] = chunk + 1
        checkpoint.save_if_due(jax.tree.leaves((loop, record)))
        context.report((chunk + 1) / chunks)

    result = jax.tree.map(jnp.asarray, record["best"]) if judge else network
    sums, counts = record["tally"]
    return Trained(
        result, loop.learner, loop.env, not _is_finite(network), record["steps"], sums, counts, record["gauges"]
    )


def _is_finite(network: Network) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(network.layers))
