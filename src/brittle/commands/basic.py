"""`brittle evaluate`, `train`, `record` and `clone`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brittle.agents.base import Agent, NetworkAgent
from brittle.agents.native import save_agent
from brittle.commands.common import ENV_OPTIONS, for_training, take, writable
from brittle.commands.inputs import open_agent
from brittle.demos.base import Demonstrations
from brittle.demos.load import load_demonstrations, save_demonstrations, source_for
from brittle.envs.source import EnvLike, EnvSource, open_env
from brittle.envs.survey import survey
from brittle.errors import InputError
from brittle.learn import recipes
from brittle.learn.driver import Trained
from brittle.report.tensorboard import check_available, write_curves
from brittle.runs.context import Context
from brittle.runs.progress import progress_display
from brittle.runs.results import interval
from brittle.scoring.play import play, scores
from brittle.scoring.record import watch
from brittle.settings import BasicSettings


@dataclass(frozen=True)
class Evaluation:
    mean: float
    low: float | None
    high: float | None
    returns: list[float]
    capped: int  # episodes that met the step cap


@dataclass(frozen=True)
class Copy:
    agent: NetworkAgent
    steps: int
    episodes: int
    evaluation: Evaluation


def _evaluation(agent: Agent, source: EnvSource, settings: BasicSettings) -> Evaluation:
    episodes = play(source, agent, range(settings.episode_seed, settings.episode_seed + settings.episodes))
    return Evaluation(
        *interval([scores(episodes)]), scores(episodes).tolist(), sum(episode.capped for episode in episodes)
    )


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


def train(
    algorithm: str,
    env: EnvLike,
    *,
    out: str | Path | None = None,
    progress: bool = True,
    tensorboard: str | Path | None = None,
    **options: Any,
) -> NetworkAgent:
    """Train a `dqn`, `a2c` or `ppo` agent."""
    env_options = take(options, ENV_OPTIONS)
    settings, path = BasicSettings.of(algorithm=algorithm, **options), None if out is None else writable(out)
    source = for_training(open_env(env, **env_options))
    check_available(tensorboard)
    agent, trained = trained_agent(algorithm, source, settings.steps, settings.seed, progress)
    if path is not None:
        save_agent(agent, path)
    write_curves([trained.training_curve({"algorithm": algorithm}, 0)], tensorboard)
    return agent


def record(
    agent: Any, env: EnvLike | None = None, *, steps: int, out: str | Path | None = None, **options: Any
) -> Demonstrations:
    """Watch an agent for so many steps."""
    loaded, source = open_agent(agent, env, options)
    settings, path = BasicSettings.of(steps=steps, **options), None if out is None else writable(out, agent)
    demos = watch(source, loaded, steps, settings.seed)
    if path is not None:
        save_demonstrations(demos, source, path)
    return demos


def clone(
    demos: str | Path | Demonstrations,
    env: EnvLike,
    *,
    out: str | Path | None = None,
    progress: bool = True,
    **options: Any,
) -> Copy:
    """Copy an agent from demonstrations, by `method` `dqfd` or `bc`."""
    source = source_for(demos, open_env(env, **take(options, ENV_OPTIONS)))
    settings, path = BasicSettings.of(**options), None if out is None else writable(out, demos)
    watched = load_demonstrations(demos, source)
    if settings.method == "dqfd" and (obstacle := recipes.dqfd_obstacle(watched)):
        raise InputError(f"{obstacle} Add that, or use --method bc.")
    task = recipes.Task(source, survey(source, settings.seed))
    if settings.method == "bc":
        agent = recipes.copy_by_cloning(task, watched, settings.seed)
    else:
        with progress_display("Cloning", progress) as show:
            steps = settings.steps or recipes.DEFAULT_STEPS["dqn"]
            agent, _ = recipes.copy_by_dqfd(task, watched, steps, settings.seed, Context(show))
    if path is not None:
        save_agent(agent, path)
    return Copy(agent, len(watched), watched.episodes, _evaluation(agent, source, settings))
