"""`brittle train`."""

from brittle.agents.base import NetworkAgent
from brittle.agents.native import is_agent_file
from brittle.commands.inputs import for_training, open_source, user_files
from brittle.commands.outputs import save_agent, writable
from brittle.envs.source import EnvSource
from brittle.envs.survey import survey
from brittle.errors import InputError
from brittle.learn.task import Task
from brittle.learn.trained import Trained
from brittle.learn.training import DEFAULT_STEPS, train_agent
from brittle.provenance import files_read
from brittle.report.tensorboard import check_available, write_curves
from brittle.runs.context import Context
from brittle.runs.progress import progress_display
from brittle.settings.basic import TrainOptions


def trained_agent(
    algorithm: str, source: EnvSource, steps: int | None, seed: int, progress: bool
) -> tuple[NetworkAgent, Trained]:
    task = Task(source, survey(source, seed))
    with progress_display("Training", progress) as show:
        return train_agent(task, algorithm, steps or DEFAULT_STEPS[algorithm], seed, Context(show))


def train(options: TrainOptions) -> NetworkAgent:
    with files_read() as read:
        source = for_training(open_source(options.env, options))
    if options.algorithm == "dqn" and source.spaces.is_continuous:
        raise InputError(f"DQN needs discrete actions, and {source.name} has {source.spaces.actions}. Train ppo.")
    path = options.out and writable(options.out, is_agent_file, user_files(source, read), force=options.force)
    check_available(options.tensorboard)
    agent, trained = trained_agent(options.algorithm, source, options.steps, options.seed, options.progress)
    if path:
        save_agent(agent, path, force=True)
    write_curves([trained.training_curve({"algorithm": options.algorithm}, 0)], options.tensorboard)
    return agent
