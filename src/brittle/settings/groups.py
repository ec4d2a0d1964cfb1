"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from brittle.seeds import HELD_OUT
from brittle.settings.base import Settings
from brittle.settings.option import Usage
from brittle.settings.values import Code, CommaList, Count, Keywords, OneOrMore, Repeated, Seconds, Size, Steps
from brittle.watchdog import DEFAULT_TIMEOUT

NAMES_FILE = Usage(names_file=True)
_AGENT = (
    "A Stable-Baselines3 zip or RL Zoo folder; a safetensors, ONNX or state dict file; "
    "or a function or class as file.py:name."
)
_ENV = "A Gymnasium id, module:EnvId, or a factory as module:name or file.py:name."

AgentName = Annotated[Any, NAMES_FILE, Field(description=_AGENT)]
OptionalAgentName = Annotated[Any, NAMES_FILE, Field(description=f"{_AGENT} Left out, one is trained on the spot.")]
EnvName = Annotated[Code, NAMES_FILE, Field(description=_ENV)]
OptionalEnvName = Annotated[
    Code | None, NAMES_FILE, Field(description=f"{_ENV} Zoo folders and brittle's own files name theirs.")
]
FailBelow = Annotated[
    float | None, Field(description="The return that counts as failure; by default half-way to the best blind play.")
]


class EnvTimeout(Settings):
    heading = "Environment"

    env_timeout: Seconds = DEFAULT_TIMEOUT
    """Seconds after which a call to the environment or the agent counts as hung."""


class EnvChanges(EnvTimeout):
    heading = "Environment"

    env_kwargs: Annotated[Keywords | None, Usage(repeatable=True)] = None
    """Arguments for the environment: key=value or a JSON object."""
    wrappers: Annotated[Repeated[Code], Usage("--wrapper", repeatable=True, names_file=True)] = ()
    """A wrapper as module:name or file.py:name."""


class EnvOptions(EnvChanges):
    heading = "Environment"

    frame_stack: Annotated[int, Field(ge=1, le=1000)] = 1
    """Stack so many observations."""
    max_steps: Steps | None = None
    """The cap on an episode's steps: by default its own limit, or 10,000."""


class AgentFormat(Settings):
    heading = "Agent"

    vecnormalize: Path | None = None
    """The agent's VecNormalize statistics."""
    no_vecnormalize: bool = False
    """State that observations were not normalised."""
    activation: str | None = None
    """A state dict's activation, such as relu; or one for each layer, with commas."""
    acting: str | None = None
    """The part of a checkpoint that acts, or its layers in order, with commas; or a Keras model's last layer."""
    head: Literal["quantiles", "quantiles-first", "atoms", "gaussian", "squashed"] | None = None
    """What a network gives, where that is several numbers for each action."""
    pixels: Literal["raw", "unit"] | None = None
    """Whether a network takes pixels from 0 to 255, or divided by 255."""
    output: str | None = None
    """The ONNX output that holds scores or actions."""
    action_units: Literal["env", "unit"] | None = None
    """Whether ONNX, a state dict or code gives Box actions in the environment's units, or from -1 to 1."""


class Sampling(Settings):
    heading = "Agent"

    sampled: Annotated[bool, Usage("--sampled/--greedy")] = False
    """Sample the policy's actions, or by default take the likeliest."""


class InputOptions(Sampling, AgentFormat, EnvOptions):
    """How an agent and its environment are opened."""


class Sensors(Settings):
    heading = "Sensors"

    epsilons: OneOrMore[Size] | None = None
    """Sensor errors, in raw observation units; or with --feature-bounds, as multiples of those."""
    feature_bounds: OneOrMore[Size] | None = None
    """Each feature's own raw bound at ε = 1; 0 fixes it."""
    fixed_features: CommaList[Count] = ()
    """Features, counted from 0, that no attack or fault may single out."""
    feature_names: CommaList[str] = ()
    """A name for each feature; by default the environment's feature_names, or the keys of its Dict."""


class RootSeed(Settings):
    heading = "Running"

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The root of all training and attack randomness."""


class ScoringSeeds(RootSeed):
    heading = "Running"

    episode_seed: Annotated[int, Field(ge=0, le=HELD_OUT // 2)] = 0
    """Scored episode i starts from reset(seed=this + i)."""


class Progress(Settings):
    heading = "Running"

    progress: Annotated[bool, Usage("--progress/--no-progress")] = True
    """Show the progress and the time left, as by default, or do not."""


class Training(Progress):
    heading = "Running"

    tensorboard: Path | None = None
    """Also write the training curves here, for TensorBoard."""


class RunOptions(Training):
    """Of the commands that fill a run folder with jobs."""

    heading = "Running"

    jobs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Processes at once; by default one a core."""
    ray: str | None = None
    """Run on a Ray cluster: HOST:PORT, auto, or local to start one."""
    out: Path | None = None
    """The run folder; by default under brittle-runs. The same command resumes."""


class OutFile(Settings):
    out: Annotated[Path | None, Usage(shell_requires=True)] = None
    """The file to write."""
    force: bool = False
    """Replace a file that brittle did not write."""


class JsonOutput(Settings):
    as_json: Annotated[bool, Usage("--json", shell_only=True)] = False
    """Print JSON."""
