"""brittle's side: `ours.py WORK STEPS`. These are the learners that its studies use, with nothing switched off."""

import os
import sys

from work import WORK, Stopwatch

from brittle.commands.inputs import for_training
from brittle.runs.runtime import jax_environment

os.environ |= jax_environment()  # before JAX is imported, as on the command line

from brittle.agents.policy import RandomPolicy
from brittle.envs.batch import training_env
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn import dqn
from brittle.learn.driver import train
from brittle.learn.task import Task
from brittle.runs.context import Context
from brittle.scoring.record import watch


def learner_for(work, task):
    if work.algorithm == "a2c":
        return task.new_a2c(0, "paper" if task.source.is_atari else "compact"), 16
    if work.algorithm == "dqn":
        return task.new_dqn(dqn.DQNConfig(), 0, **task.an_update_a_step), task.an_update_a_step["workers"]
    demos = watch(task.source, RandomPolicy(task.source.spaces.actions), 5000, 0)
    return task.new_dqn(dqn.DQFD, 0, demos=demos), 1


if __name__ == "__main__":
    work = WORK[sys.argv[1]]
    steps = int(sys.argv[2])
    source = for_training(open_env(work.env), "paper")
    learner, workers = learner_for(work, Task(source, survey(source)))
    stopwatch = Stopwatch(steps)
    with training_env(source, workers) as env:
        state = train(learner, env, steps, 0, Context(stopwatch.at)).learner_state
    stopwatch.print(int(state.updates) if work.algorithm != "a2c" else -(-steps // (workers * learner.rollout)))
