"""`brittle evaluate`."""

from dataclasses import dataclass

from brittle.agents.base import Agent
from brittle.commands.inputs import open_agent
from brittle.envs.source import EnvSource
from brittle.runs.results import interval
from brittle.scoring.rollout import play
from brittle.settings.basic import EvaluateOptions


@dataclass(frozen=True)
class Evaluation:
    """An agent's return when left alone."""

    mean: float
    low: float | None  # with `high`, the 95% interval
    high: float | None
    returns: list[float]
    capped: int  # episodes that met the step cap
    notes: tuple[str, ...] = ()  # on how the agent was read


def evaluation_of(agent: Agent, source: EnvSource, count: int, first_seed: int) -> Evaluation:
    episodes = play(source, agent.policy, range(first_seed, first_seed + count))
    capped = int(episodes.capped.sum())
    return Evaluation(*interval([episodes.returns]), episodes.returns.tolist(), capped, agent.origin.notes)


def evaluate(options: EvaluateOptions) -> Evaluation:
    agent, source = open_agent(options.agent, options.env, options)
    return evaluation_of(agent, source, options.episodes, options.episode_seed)
