"""The options of the small commands, which run no jobs."""

from pathlib import Path
from typing import Annotated, Any, Literal

from brittle.settings.base import CommandOptions
from brittle.settings.groups import (
    NAMES_FILE,
    AgentFormat,
    AgentName,
    EnvChanges,
    EnvName,
    EnvOptions,
    InputOptions,
    JsonOutput,
    OptionalEnvName,
    OutFile,
    Progress,
    RootSeed,
    ScoringSeeds,
    Training,
)
from brittle.settings.values import Code, CommaList, Episodes, Steps, Watched


class _OneAgent(CommandOptions, InputOptions):
    arguments = ("agent",)
    positional = ("agent", "env")

    agent: AgentName
    env: OptionalEnvName = None


class _Scoring(JsonOutput, ScoringSeeds):
    episodes: Episodes = 100
    """Scored episodes."""


class LoadAgentOptions(_OneAgent):
    """An agent from a path, a live Stable-Baselines3 model or a function. With `env`, it is checked against it."""


class EvaluateOptions(_OneAgent, _Scoring):
    """Score an agent in Gymnasium."""


class TrainOptions(CommandOptions, Training, RootSeed, EnvOptions, OutFile):
    """Train an agent, and save its best checkpoint."""

    arguments = ("algorithm",)
    positional = ("algorithm", "env")

    algorithm: Literal["dqn", "a2c", "ppo"]
    """The learner."""
    env: EnvName
    steps: Steps | None = None
    """Environment steps; by default the algorithm's own number."""


class RecordOptions(_OneAgent, RootSeed, OutFile):
    """Watch an agent, and save what it did: as a NumPy archive, or as a table if --out ends in .csv or .tsv."""

    steps: Watched
    """How many steps to watch."""


class CloneOptions(CommandOptions, Progress, _Scoring, EnvOptions, OutFile):
    """Copy an agent from demonstrations."""

    arguments = ("demos",)
    positional = ("demos", "env")

    demos: Annotated[Any, NAMES_FILE]
    """A log: a table, a NumPy or HDF5 archive, a folder of imitation's, or a Minari dataset's id or folder."""
    feature_columns: CommaList[str] = ()
    """The log's columns or arrays that hold the observation, in the environment's order."""
    env: EnvName
    method: Literal["dqfd", "bc"] | None = None
    """Deep Q-learning from demonstrations, which is the default for discrete actions; or behavioural cloning."""
    memory: bool = False
    """The watched agent has a memory, so give the copy the history that fits it best."""
    steps: Steps | None = None
    """DQfD's steps of interaction."""


class ReportOptions(CommandOptions):
    """Draw a run's report again, from its folder alone."""

    arguments = ("folder",)
    positional = ("folder",)

    folder: Path
    """A run folder."""


class ReplayOptions(CommandOptions, AgentFormat, EnvChanges):
    """Check a run's evidence against Gymnasium, the agent and the budgets. Exit 1 if any fails."""

    arguments = ("folder",)
    positional = ("folder", "agent", "env")

    folder: Path
    """An audit's run folder."""
    agent: Annotated[Any, NAMES_FILE] = None
    """The audited agent, if it has moved or is code."""
    env: Annotated[Code | None, NAMES_FILE] = None
    """The audit's environment, if it is code."""


class CompareOptions(CommandOptions, JsonOutput):
    """Say which of two audited agents is sturdier, or what changed between two other runs."""

    arguments = ("before", "after")
    positional = ("before", "after")

    before: Path
    """The earlier run's folder."""
    after: Path
    """The later run's folder."""
    fail_below: float | None = None
    """The return that counts as failure for both agents; by default the earlier run's line."""
    fail_on_regression: bool = False
    """Exit 3 if the earlier agent is clearly sturdier on any headline."""
    out: Path | None = None
    """A folder in which to write the comparison as report.html."""
