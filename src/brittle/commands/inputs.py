"""The agent and the environment that a command works on."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from brittle import usercode
from brittle.agents.base import Agent
from brittle.agents.crop import defend
from brittle.agents.defended_file import read_values
from brittle.agents.env_changes import missing_changes, waived, with_its_time_feature
from brittle.agents.load import fit, read_agent, with_sampling
from brittle.agents.request import LoadOptions
from brittle.envs.actions import DiscreteActions
from brittle.envs.source import EnvLike, EnvSource, open_env
from brittle.errors import InputError, as_input_error
from brittle.settings.basic import LoadAgentOptions
from brittle.settings.groups import AgentFormat, EnvOptions, InputOptions

_ATARI_FRAMES = {"compact": (64, 3), "paper": (84, 4)}


def open_source(env: EnvLike | EnvSource, options: EnvOptions) -> EnvSource:
    return open_env(
        env,
        env_kwargs=options.env_kwargs,
        wrappers=options.wrappers,
        frame_stack=options.frame_stack,
        max_steps=options.max_steps,
    )


def for_training(source: EnvSource, preset: str = "compact") -> EnvSource:
    """The environment as a new agent will see it: an Atari game gets the preset's frames."""
    if not source.shows_raw_screen:
        return source
    size, stack = _ATARI_FRAMES[preset]
    return replace(source, frame_size=size, frame_stack=source.frame_stack if source.frame_stack > 1 else stack)


def user_files(source: EnvSource, read: Iterable[Path]) -> set[Path]:
    """What was read while the inputs were opened, with the code of the user's own and of their environment."""
    return {*read, *usercode.code_files(), *source.code_files}


def load_options(options: AgentFormat) -> LoadOptions:
    return LoadOptions(**options.part(AgentFormat).model_dump())


def open_agent(agent: Any, env: EnvLike | EnvSource | None, options: InputOptions) -> tuple[Agent, EnvSource]:
    source = None if env is None else open_source(env, options)
    loaded = read_agent(agent, source, load_options(options))
    if source is None:
        # A name from a file must be a registered id: `module:name` would import what the file says.
        if loaded.origin.env is None or ":" in loaded.origin.env:
            raise InputError(f"{loaded.origin.name} does not name a registered environment. Give one with --env.")
        source = open_source(loaded.origin.env, options)
    source = with_its_time_feature(loaded.origin, source)
    if missing := missing_changes(loaded.origin, source):
        if options.env_kwargs != {}:
            raise InputError(
                f"{loaded.origin.name} was trained with {loaded.origin.env_changes}, and the environment lacks "
                f"{', '.join(missing)}. Repeat that with --wrapper and --env-kwargs, or pass --env-kwargs '{{}}' "
                "to use the environment as it is."
            )
        note = f"It is played without {', '.join(missing)}, unlike in training."
        loaded = replace(loaded, origin=waived(loaded.origin).noting(note))
    loaded, source = fit(loaded, source)
    return with_sampling(loaded, options.sampled), source


def load_agent(options: LoadAgentOptions) -> Agent:
    if options.env is not None:
        return open_agent(options.agent, options.env, options)[0]
    if unused := options.model_fields_set & EnvOptions.model_fields.keys() - {"env_timeout"}:
        raise InputError(f"{min(unused)} describes the environment. Give env too.")
    return with_sampling(read_agent(options.agent, None, load_options(options)), options.sampled)


def crop(agent: Agent, values: str | Path, omega: float) -> Agent:
    """Defend a loaded agent by CRoP, with the action values that an audit saved as networks/crop-values.safetensors."""
    with as_input_error(f"Cannot read action values from {values}"):
        network = read_values(Path(values).read_bytes(), agent)
    if not isinstance(agent.actions, DiscreteActions) or network.n_outputs != agent.actions.count or not omega >= 0:
        raise InputError(
            f"CRoP needs Ω of 0 or more, and a value for each discrete action. The agent has {agent.actions}."
        )
    return defend(agent, network, omega)
