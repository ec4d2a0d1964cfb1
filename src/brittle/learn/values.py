"""The action values of an agent that has none of its own."""

from brittle.agents.policy import Policy
from brittle.envs.batch import training_env
from brittle.learn.dqn import DQNConfig
from brittle.learn.driver import train
from brittle.learn.task import Task
from brittle.networks import Network
from brittle.runs.context import Context
from brittle.seeds import stream

_WORKERS = 8
_EVALUATION = DQNConfig(
    final_learning_rate=5e-5,
    batch=128,
    capacity=100_000,
    target_period=50,
    initial_exploration=0.8,
    final_exploration=0.1,
    exploration_share=1.0,
)


def evaluate_policy(task: Task, policy: Policy, steps: int, seed: int, context: Context) -> Network:
    """Learned while it plays with a falling share of random actions."""
    workers = task.workers(_WORKERS)
    learner = task.new_dqn(_EVALUATION, seed, workers=workers, evaluated=policy)
    with training_env(task.source, workers) as env:
        return train(learner, env, steps, stream(seed, "evaluation"), context).network
