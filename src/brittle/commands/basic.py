"""`brittle evaluate`, `train`, `record` and `clone`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from brittle.agents.base import Agent, NetworkAgent
from brittle.agents.native import is_agent_file
from brittle.commands.common import ENV_OPTIONS, command, for_training, take, user_files
from brittle.commands.inputs import open_agent
from brittle.commands.outputs import is_recording, note_written, save_agent, writable
from brittle.demos.base import Demonstrations
from brittle.demos.load import load_demonstrations, save_demonstrations, source_for
from brittle.demos.minari import find_dataset
from brittle.envs.source import EnvLike, EnvSource, open_env
from brittle.envs.survey import survey
from brittle.errors import InputError
from brittle.learn import recipes
from brittle.learn.driver import Trained
from brittle.limits import MAX_DEMOS_BYTES, check_size
from brittle.provenance import files_read
from brittle.report.tensorboard import check_available, write_curves
from brittle.runs.context import Context
from brittle.runs.progress import progress_display
from brittle.runs.results import interval
from brittle.scoring.play import play, scores
from brittle.scoring.record import watch
from brittle.settings import BasicSettings, RecordSettings


@dataclass(frozen=True)
class Evaluation:
    mean: float
    low: float | None
    high: float | None
    returns: list[float]
    capped: int  # episodes that met the step cap
    notes: tuple[str, ...] = ()  # on how the agent was read


@dataclass(frozen=True)
class Copy:
    agent: NetworkAgent
    steps: int
    episodes: int
    terminals: int  # true terminal states
    evaluation: Evaluation
    notes: tuple[str, ...]  # on how the demonstrations were read


def _evaluation(agent: Agent, source: EnvSource, settings: BasicSettings) -> Evaluation:
    episodes = play(source, agent, range(settings.episode_seed, settings.episode_seed + settings.episodes))
    capped = sum(episode.capped for episode in episodes)
    return Evaluation(*interval([scores(episodes)]), scores(episodes).tolist(), capped, agent.origin.notes)


@command
def evaluate(agent: Any, env: EnvLike | None = None, **options: Any) -> Evaluation:
    """The agent's return in Gymnasium, from `reset(seed=episode_seed + i)`."""
    loaded, source = open_agent(agent, env, options)
    return _evaluation(loaded, source, BasicSettings.of(**options))


def trained_agent(
    algorithm: str, source: EnvSource, steps: int | None, seed: int, progress: bool
) -> tuple[NetworkAgent, Trained]:
    task = recipes.Task(source, survey(source, seed))
    with progress_display("Training", progress) as show:
        return recipes.train_agent(task, algorithm, steps or recipes.DEFAULT_STEPS[algorithm], seed, Context(show))


@command
def train(
    algorithm: str,
    env: EnvLike,
    *,
    out: str | Path | None = None,
    force: bool = False,
    progress: bool = True,
    tensorboard: str | Path | None = None,
    **options: Any,
) -> NetworkAgent:
    """Train a `dqn`, `a2c` or `ppo` agent."""
    env_options = take(options, ENV_OPTIONS)
    settings = BasicSettings.of(algorithm=algorithm, **options)
    with files_read() as read:
        source = for_training(open_env(env, **env_options))
    path = out and writable(out, is_agent_file, user_files(source, read), force=force)
    check_available(tensorboard)
    agent, trained = trained_agent(algorithm, source, settings.steps, settings.seed, progress)
    if path:
        save_agent(agent, path, force=True)
    write_curves([trained.training_curve({"algorithm": algorithm}, 0)], tensorboard)
    return agent


def check_watched(steps: int, source: EnvSource) -> None:
    """What would be too large to read again is not recorded."""
    check_size(f"A recording of {steps:,} steps", steps * (2 * source.spaces.low.nbytes + 10), MAX_DEMOS_BYTES)


@command
def record(
    agent: Any,
    env: EnvLike | None = None,
    *,
    steps: int,
    out: str | Path | None = None,
    force: bool = False,
    **options: Any,
) -> Demonstrations:
    """Watch an agent for so many steps."""
    with files_read() as read:
        loaded, source = open_agent(agent, env, options)
    settings = RecordSettings.of(steps=steps, **options)
    check_watched(steps, source)
    path = out and writable(out, is_recording, user_files(source, read) | loaded.origin.files, force=force)
    demos = watch(source, loaded, steps, settings.seed)
    if path:
        save_demonstrations(demos, source, path)
        note_written(path)
    return replace(demos, notes=loaded.origin.notes)


@command
def clone(
    demos: str | Path | Demonstrations,
    env: EnvLike,
    *,
    out: str | Path | None = None,
    force: bool = False,
    progress: bool = True,
    **options: Any,
) -> Copy:
    """Copy an agent from demonstrations, by `method` `dqfd` or `bc`."""
    with files_read() as read:
        source = source_for(demos, open_env(env, **take(options, ENV_OPTIONS)))
    settings = BasicSettings.of(**options)
    if not isinstance(demos, Demonstrations):
        read.add(find_dataset(Path(demos).expanduser()) or Path(demos).expanduser())
    path = out and writable(out, is_agent_file, user_files(source, read), force=force)
    watched = load_demonstrations(demos, source)
    if settings.method == "dqfd" and (obstacle := recipes.dqfd_obstacle(watched)):
        raise InputError(f"{obstacle} Or use --method bc.")
    task = recipes.Task(source, survey(source, settings.seed))
    if settings.method == "bc":
        agent = recipes.copy_by_cloning(task, watched, settings.seed)
    else:
        with progress_display("Cloning", progress) as show:
            steps = settings.steps or recipes.DEFAULT_STEPS["dqn"]
            agent, _ = recipes.copy_by_dqfd(task, watched, steps, settings.seed, Context(show))
    if path:
        save_agent(agent, path, force=True)
    evaluation = _evaluation(agent, source, settings)
    return Copy(agent, len(watched), watched.episodes, watched.terminals, evaluation, watched.notes)
