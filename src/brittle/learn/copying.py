"""Copying an agent from demonstrations."""

from dataclasses import replace

import numpy as np

from brittle.agents.base import NetworkAgent
from brittle.agents.policy import NetworkPolicy
from brittle.demos.base import Demonstrations
from brittle.envs.batch import training_env
from brittle.envs.spaces import Spaces
from brittle.learn import dqn
from brittle.learn.cloning import FEWEST_UPDATES, clone_behaviour
from brittle.learn.driver import train
from brittle.learn.history import View, usual_view, views_with_memory
from brittle.learn.task import Settled, Task, settling
from brittle.learn.trained import Trained
from brittle.learn.validation import Validation
from brittle.networks import Network, standardising
from brittle.runs.context import Context

NEEDS_DISCRETE_ACTIONS = "is defined on the Q-values of discrete actions, and these actions are continuous."
_CLONING_UPDATES = 5000
_TIE_BREAKING_STEPS = 5000
_FEWEST_TO_HOLD_OUT = 40
_CLEARLY_CLOSER = 0.8  # for a longer history to be worth its extra weights


def _mean_distance(task: Task, network: Network, seen: Demonstrations) -> float:
    """Between the watched actions and those of a network without memory."""
    actions = task.source.spaces.actions
    policy = NetworkPolicy(network, actions, task.cloned_outputs, takes_mask=task.source.is_masked)
    return float(np.mean(actions.distance(policy((), seen.observations, seen.masks, None)[1].mode, seen.actions)))


def _cloned(task: Task, view: View, seen: Demonstrations, seed: int, updates: int | None = None) -> Network:
    most = _CLONING_UPDATES // (3 if task.source.spaces.kind == "image" else 1)
    return clone_behaviour(seen, view.learner_inputs(seen), task.source.spaces.actions, seed, most, updates)


def view_for(task: Task, demos: Demonstrations, seed: int) -> View:
    """Of an agent with memory: the history that best predicts the last quarter of its steps from the others."""
    inputs = standardising(task.source.spaces, demos.observations, task.survey.observations)
    if not task.needs_memory:
        return View(inputs)
    views = views_with_memory(inputs)
    if len(views) == 1 or len(demos) < _FEWEST_TO_HOLD_OUT:
        return views[min(1, len(views) - 1)]  # the shortest history
    known = len(demos) * 3 // 4
    best = views[0]
    to_beat = np.inf
    for view in views:
        seen = view.of_demos(demos)
        distance = _mean_distance(task, _cloned(task, view, seen.first(known), seed, FEWEST_UPDATES), seen.after(known))
        if distance < to_beat:
            best = view
            to_beat = _CLEARLY_CLOSER * distance
    return best


def copy_by_cloning(task: Task, demos: Demonstrations, seed: int) -> NetworkAgent:
    view = view_for(task, demos, seed)
    return task.agent(view.whole(_cloned(task, view, view.of_demos(demos), seed)), task.cloned_outputs, "bc")


def dqfd_obstacle(spaces: Spaces, demos: Demonstrations | None) -> str | None:
    """What DQfD lacks in this environment, or in the user's demonstrations, if anything."""
    if spaces.is_continuous:
        return f"DQfD {NEEDS_DISCRETE_ACTIONS}"
    if demos is None:
        return None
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
    view = usual_view(task.inputs, with_memory=task.needs_memory) if demos is None else view_for(task, demos, seed)
    seen = demos and view.of_demos(demos)
    if seen is None:
        config = replace(dqn.DQFD, pretraining=0, initial_exploration=1.0, learning_starts=1000)
        learner = task.new_dqn(config, seed, view, **task.an_update_a_step)
    else:
        usable = seen.with_known_outcomes()
        if task.source.frame_size:
            usable = replace(usable, rewards=np.sign(np.asarray(usable.rewards)))
        learner = task.new_dqn(dqn.DQFD, seed, view, usable, **task.an_update_a_step)
    watched = seen and seen.first(_TIE_BREAKING_STEPS)

    def merit(network: Network) -> float:
        """The return, with ties going to the checkpoint that best fits what was watched."""
        misfit = _mean_distance(task, network, watched) if watched else 0
        return task.validation_return(view.whole(network), "logits", seed) + 1e-3 * task.reward_scale * (1 - misfit)

    validation = settling(
        Validation(merit, 10 if steps > 30_000 else 4, at_start=demos is not None), settled, patience=1
    )
    with training_env(task.source, learner.workers) as env:
        trained = train(learner, view.of_env(env), steps, seed, context, validation)
    return task.agent(view.whole(trained.network), "values", "dqfd"), trained
