"""Training an agent from nothing."""

from brittle.agents.base import NetworkAgent
from brittle.agents.policy import Outputs
from brittle.envs.batch import training_env
from brittle.learn.dqn import DQNConfig
from brittle.learn.driver import train
from brittle.learn.history import usual_view
from brittle.learn.learner import Learner
from brittle.learn.task import Task
from brittle.learn.trained import Trained
from brittle.learn.validation import Validation
from brittle.runs.context import Context

DEFAULT_STEPS = {"dqn": 100_000, "a2c": 500_000, "ppo": 300_000}
_DQN = DQNConfig(final_learning_rate=5e-5, n_step=5, batch=64, exploration_share=0.2)


def train_agent(
    task: Task, algorithm: str, steps: int, seed: int, context: Context, checkpoints: int = 10
) -> tuple[NetworkAgent, Trained]:
    """The checkpoint with the best greedy return on validation episodes."""
    view = usual_view(task.inputs, with_memory=task.needs_memory)
    learner: Learner
    outputs: Outputs = "gaussian" if task.source.spaces.is_continuous else "logits"
    if algorithm == "dqn":
        learner = task.new_dqn(_DQN, seed, view, **task.an_update_a_step)
        workers = learner.workers
        outputs = "values"
    else:
        learner = task.new_ppo(seed, view) if algorithm == "ppo" else task.new_a2c(seed)
        workers = task.workers(16)
    validation = Validation(lambda network: task.validation_return(view.whole(network), outputs, seed), checkpoints)
    with training_env(task.source, workers) as env:
        trained = train(learner, view.of_env(env), steps, seed, context, validation)
    return task.agent(view.whole(trained.network), outputs, algorithm), trained
