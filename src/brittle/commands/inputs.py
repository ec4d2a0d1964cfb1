"""The agent and the environment that a command works on."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from brittle.agents.base import Agent
from brittle.agents.crop import defend
from brittle.agents.defended_file import read_values
from brittle.agents.env_changes import missing_changes
from brittle.agents.load import LoadOptions, fit, read_agent, with_sampling
from brittle.commands.common import ENV_OPTIONS, command, take
from brittle.envs.source import EnvLike, EnvSource, open_env
from brittle.errors import InputError, as_input_error

_AGENT_OPTIONS = ("vecnormalize", "no_vecnormalize", "activation", "output")


def open_agent(agent: Any, env: EnvLike | None, options: dict[str, Any]) -> tuple[Agent, EnvSource]:
    """Takes its own options out of `options`, except for `sampled`, which is a recorded setting."""
    env_options, load_options = take(options, ENV_OPTIONS), LoadOptions(**take(options, _AGENT_OPTIONS))
    source = None if env is None else open_env(env, **env_options)
    loaded = read_agent(agent, source, load_options)
    if source is None:
        # A name from a file must be a registered id: `module:name` would import what the file says.
        if loaded.origin.env is None or ":" in loaded.origin.env:
            raise InputError(f"{loaded.origin.name} does not name a registered environment. Give one with --env.")
        source = open_env(loaded.origin.env, **env_options)
    if missing := missing_changes(loaded.origin, source):
        if env_options.get("env_kwargs") != {}:
            raise InputError(
                f"{loaded.origin.name} was trained with {loaded.origin.env_changes}, and the environment lacks "
                f"{', '.join(missing)}. Repeat that with --wrapper and --env-kwargs, or pass --env-kwargs '{{}}' "
                "to use the environment as it is."
            )
        waived = replace(loaded.origin, env_changes="")
        loaded = replace(
            loaded, origin=waived.noting(f"It is played without {', '.join(missing)}, unlike in training.")
        )
    loaded, source = fit(loaded, source)
    return with_sampling(loaded, bool(options.get("sampled"))), source


@command
def load_agent(agent: Any, env: EnvLike | None = None, **options: Any) -> Agent:
    """An agent from a path, a live Stable-Baselines3 model or a function. With `env`, it is checked against it."""
    if env is None:
        loaded = read_agent(agent, None, LoadOptions(**take(options, _AGENT_OPTIONS)))
    else:
        loaded, _ = open_agent(agent, env, options)
    if unknown := options.keys() - {"sampled"}:
        raise InputError(f"load_agent has no option {min(unknown)} here.")
    return with_sampling(loaded, bool(options.get("sampled")))


def crop(agent: Agent, values: str | Path, omega: float) -> Agent:
    """Defend a loaded agent by CRoP, with the action values that an audit saved as networks/crop-values.safetensors."""
    with as_input_error(f"Cannot read action values from {values}"):
        network = read_values(Path(values).read_bytes(), agent)
    if network.n_outputs != agent.n_actions or not omega >= 0:
        raise InputError(f"CRoP needs Ω of 0 or more, and values for the agent's {agent.n_actions} actions.")
    return defend(agent, network, omega)
