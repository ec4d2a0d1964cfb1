"""The one training loop. It runs in compiled chunks, with progress, validation and checkpoints between them."""

from typing import NamedTuple

import jax
import numpy as np

from brittle import callbacks, host
from brittle.envs.batch import Env
from brittle.learn.chunks import Chunks, Loop, Report
from brittle.learn.learner import Learner
from brittle.learn.rollout import RemoteWorkers
from brittle.learn.trained import Trained
from brittle.learn.validation import Selection, Validation
from brittle.runs.context import Checkpoint, Context

CURVE_POINTS = 50


class _Curves(NamedTuple):
    """Each array has a row for each point. Those that the run has not reached have 0 steps."""

    steps: np.ndarray
    ended: np.ndarray
    gauges: dict[str, np.ndarray]

    @staticmethod
    def empty(points: int, like: Report) -> "_Curves":
        gauges = {name: np.zeros((points, *gauge.shape)) for name, gauge in like.gauges.items()}
        return _Curves(np.zeros(points), np.zeros((points, *like.ended.shape)), gauges)

    def add(self, point: int, steps: int, report: Report) -> None:
        self.steps[point] = steps
        self.ended[point] += np.asarray(report.ended)
        for name, gauge in report.gauges.items():
            self.gauges[name][point] = gauge

    def reached(self) -> "_Curves":
        return jax.tree.map(lambda rows: rows[self.steps > 0], self)


class _Run(NamedTuple):
    """All that a checkpoint holds."""

    loop: Loop
    done: int  # updates
    curves: _Curves
    selection: Selection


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
    It may also end the run early.
    """
    with callbacks.original_errors(), host.numerics(large=host.has_gpu() and _shows_large_observations(env)):
        updates = -(-steps // (learner.rollout * env.count))
        return _train(Chunks(learner, env, seed, updates), context or Context(), validation)


@host.numerics()
def _shows_large_observations(env: Env | RemoteWorkers) -> bool:
    _, obs = jax.eval_shape(lambda: env.reset(jax.random.key(0)))
    return host.is_large(jax.tree.leaves(obs)[0])


def _begin(chunks: Chunks, checkpoint: Checkpoint, validation: Validation | None) -> _Run:
    """From the checkpoint, if there is one."""
    saved = checkpoint.load()
    loop = chunks.start() if saved else chunks.pretrain(chunks.start())
    report = chunks.report(loop)
    run = _Run(loop, 0, _Curves.empty(min(CURVE_POINTS, chunks.count(loop)), report), Selection(report.network))
    if saved:
        run = jax.tree.unflatten(jax.tree.structure(run), saved)
        done = int(run.done)
        return run._replace(done=done, loop=run.loop if chunks.env.restorable else chunks.restart(run.loop, done))
    if validation is None or not validation.at_start:
        return run
    # A pretrained learner may never be better than at its start.
    return run._replace(selection=validation.check(run.selection, report.network))


def _train(chunks: Chunks, context: Context, validation: Validation | None) -> Trained:
    checkpoint = Checkpoint(context)
    loop, done, curves, selection = _begin(chunks, checkpoint, validation)
    length = chunks.length(loop)
    checks = validation.due(chunks.updates) if validation else set()
    pauses = {*range(length, chunks.updates, length), *checks, chunks.updates}
    network = None
    for stop in sorted(pause for pause in pauses if pause > done):
        if selection.settled:
            break
        loop, report = chunks.run(loop, done, stop)
        curves.add(done // length * len(curves.steps) // chunks.count(loop), stop * chunks.steps_an_update, report)
        done = stop
        network = report.network
        if not network.is_finite():
            break
        if validation and done in checks:
            selection = validation.check(selection, network)
        checkpoint.save_if_due(jax.tree.leaves(_Run(loop, done, curves, selection)))
        context.report(1.0 if selection.settled else done / chunks.updates)

    network = network or chunks.report(loop).network
    curves = curves.reached()
    return Trained(
        network=jax.device_put(selection.best) if validation else network,
        learner_state=loop.learner,
        env_state=loop.playing.env,
        diverged=not network.is_finite(),
        steps=curves.steps,
        score_sums=curves.ended[:, 0],
        episode_counts=curves.ended[:, 1],
        gauges=curves.gauges,
    )
