"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_ENV, _AGENT, _RUN = "Environment", "Agent", "Running"
AGENT_HELP = "A Stable-Baselines3 zip or RL Zoo folder, a safetensors, ONNX or state dict file, or file.py:function."
_ENV_HELP = "A Gymnasium id, module:EnvId, or a factory as module:name or file.py:name."

Agent = Annotated[str, Argument(help=AGENT_HELP, show_default=False)]
Folder = Annotated[Path, Argument(help="A run folder.", show_default=False)]
Env = Annotated[str, Option(help=_ENV_HELP, show_default=False)]
AgentEnv = Annotated[str | None, Option(help=f"{_ENV_HELP} Zoo folders and brittle's own files name theirs.")]
EnvKwargs = Annotated[
    list[str] | None,
    Option(help="Arguments for the environment: key=value or a JSON object. Repeatable.", rich_help_panel=_ENV),
]
Wrappers = Annotated[
    list[str] | None,
    Option("--wrapper", help="A wrapper as module:name or file.py:name. Repeatable.", rich_help_panel=_ENV),
]
FrameStack = Annotated[int | None, Option(help="Stack so many observations.", rich_help_panel=_ENV)]
MaxSteps = Annotated[
    int | None, Option(help="The cap on an episode's steps: by default its own limit, or 10,000.", rich_help_panel=_ENV)
]
EnvTimeout = Annotated[
    float | None,
    Option(
        help="Seconds after which a call to the environment or the agent counts as hung; by default 60.",
        rich_help_panel=_ENV,
    ),
]
FailBelow = Annotated[
    float | None, Option(help="The return that counts as failure; by default half-way to the best blind play.")
]
Force = Annotated[bool, Option("--force", help="Replace a file that brittle did not write.")]
VecNormalize = Annotated[Path | None, Option(help="The agent's VecNormalize statistics.", rich_help_panel=_AGENT)]
NoVecNormalize = Annotated[
    bool, Option("--no-vecnormalize", help="State that observations were not normalised.", rich_help_panel=_AGENT)
]
Activation = Annotated[
    str | None, Option(help="A state dict's activation, such as relu; or one for each layer.", rich_help_panel=_AGENT)
]
Output = Annotated[str | None, Option(help="The ONNX output that holds scores or actions.", rich_help_panel=_AGENT)]
Sampled = Annotated[
    bool,
    Option("--sampled/--greedy", help="Sample the policy's actions, or take the likeliest.", rich_help_panel=_AGENT),
]
Seed = Annotated[int, Option(help="The root of all training and attack randomness.", rich_help_panel=_RUN)]
EpisodeSeed = Annotated[int, Option(help="Scored episode i starts from reset(seed=this + i).", rich_help_panel=_RUN)]
Jobs = Annotated[int | None, Option(help="Processes at once; by default one a core.", rich_help_panel=_RUN)]
Ray = Annotated[
    str | None,
    Option(
        help="Run on a Ray cluster: HOST:PORT, auto, or local to start one.", metavar="ADDRESS", rich_help_panel=_RUN
    ),
]
OutFolder = Annotated[
    Path | None,
    Option(help="The run folder; by default under brittle-runs. The same command resumes.", rich_help_panel=_RUN),
]
OutFile = Annotated[Path, Option(help="The file to write.", show_default=False)]
Seeds = Annotated[int | None, Option(help="Training seeds.")]
Episodes = Annotated[int | None, Option(help="Scored episodes.")]
Steps = Annotated[int | None, Option(help="Environment steps for each learner.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
TensorBoard = Annotated[
    Path | None, Option(help="Also write the training curves here, for TensorBoard.", rich_help_panel=_RUN)
]


def numbers(help_text: str, panel: str | None = None) -> object:
    return Option(help=help_text, metavar="N,...", rich_help_panel=panel)
