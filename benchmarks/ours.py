"""brittle's side: `ours.py WORK STEPS`. These are the learners that its studies use, with nothing switched off."""

import sys

from work import WORK, Stopwatch

from brittle.commands.common import for_training
from brittle.envs.batch import training_env
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn import dqn
from brittle.learn.driver import train
from brittle.learn.recipes import Task
from brittle.runs.context import Context
from brittle.scoring.play import RandomActor
from brittle.scoring.record import watch


def learner_for(work, task):
    if work.algorithm == "a2c":
        return task.new_a2c(0, "paper" if task.source.is_atari else "compact"), 16
    if work.algorithm == "dqn":
        return task.new_dqn(dqn.DQNConfig(), 0), 1
    demos = watch(task.source, RandomActor(task.source.spaces.n_actions), 5000, 0)
    return task.new_dqn(dqn.DQFD, 0, demos=demos), 1


if __name__ == "__main__":
    work, steps = WORK[sys.argv[1]], int(sys.argv[2])
    source = for_training(open_env(work.env), "paper")
    (learner, workers), stopwatch = learner_for(work, Task(source, survey(source))), Stopwatch(steps)
    with training_env(source, workers) as env:
        state = train(learner, env, steps, 0, Context(stopwatch.at)).learner_state
    stopwatch.print(int(state.updates) if workers == 1 else -(-steps // (workers * learner.rollout)))
