"""Copying an agent from demonstrations."""

from dataclasses import replace

import numpy as np

from brittle.agents.base import NetworkAgent
from brittle.agents.policy import scores_of
from brittle.demos.base import Demonstrations
from brittle.envs.batch import training_env
from brittle.learn import dqn
from brittle.learn.cloning import clone_behaviour
from brittle.learn.driver import train
from brittle.learn.task import Settled, Task, settling
from brittle.learn.trained import Trained
from brittle.learn.validation import Validation
from brittle.networks import Inputs, Network, standardising
from brittle.runs.context import Context

_CLONING_UPDATES = 5000
_TIE_BREAKING_STEPS = 5000


def _copy_inputs(task: Task, demos: Demonstrations) -> Inputs:
    return standardising(task.source.spaces, demos.observations, task.survey.observations)


def copy_by_cloning(task: Task, demos: Demonstrations, seed: int) -> NetworkAgent:
    updates = _CLONING_UPDATES // (3 if task.source.spaces.kind == "image" else 1)
    network = clone_behaviour(demos, _copy_inputs(task, demos), task.source.spaces.n_actions, seed, updates)
    return task.agent(network, "logits", "bc")


def dqfd_obstacle(demos: Demonstrations) -> str | None:
    """What DQfD lacks in these demonstrations, if anything."""
    if demos.rewards is None:
        return "DQfD needs rewards, and these demonstrations have no reward column. Add one."
    if demos.obstacle:
        return demos.obstacle
    if not len(demos.with_known_outcomes()):
        return "DQfD needs to know where episodes end. Add a column such as done, episode or next_obs."
    return None


def copy_by_dqfd(
    task: Task, demos: Demonstrations | None, steps: int, seed: int, context: Context, settled: Settled | None = None
) -> tuple[NetworkAgent, Trained]:
    """Without demonstrations, this is the `no-demos` control: the same learner, exploring as a plain DQN does."""
    if demos is None:
        config = replace(dqn.DQFD, pretraining=0, initial_exploration=1.0, learning_starts=1000)
        learner = task.new_dqn(config, seed, **task.an_update_a_step)
    else:
        usable = demos.with_known_outcomes()
        if task.source.frame_size:
            usable = replace(usable, rewards=np.sign(np.asarray(usable.rewards)))
        learner = task.new_dqn(dqn.DQFD, seed, _copy_inputs(task, demos), demos=usable, **task.an_update_a_step)
    watched = demos and demos.first(_TIE_BREAKING_STEPS)

    def merit(network: Network) -> float:
        """The return, with ties going to the checkpoint that best fits what was watched."""
        fit = np.mean(scores_of(network, watched.observations).argmax(-1) == watched.actions) if watched else 0
        return task.validation_return(network, seed) + 1e-3 * task.reward_scale * float(fit)

    validation = settling(
        Validation(merit, 10 if steps > 30_000 else 4, at_start=demos is not None), settled, patience=1
    )
    with training_env(task.source, learner.workers) as env:
        trained = train(learner, env, steps, seed, context, validation)
    return task.agent(trained.network, "values", "dqfd"), trained
