"""An agent in an environment: each as the other needs it, or a refusal."""

from dataclasses import asdict, replace

import numpy as np

from brittle import usercode
from brittle.agents.base import Agent, NetworkAgent
from brittle.agents.crop import CropAgent
from brittle.agents.env_changes import with_its_time_feature
from brittle.agents.statistics import REMEDY
from brittle.envs import time_feature
from brittle.envs.actions import Actions, BoxActions
from brittle.envs.layout import Layout, describe_layout, layout_of, positions
from brittle.envs.masks import no_masks
from brittle.envs.sb3_atari import AtariSettings, settings_of
from brittle.envs.source import EnvSource
from brittle.envs.strides import could_be_a_step
from brittle.errors import InputError
from brittle.networks import Network


def with_its_frames(agent: Agent, source: EnvSource) -> EnvSource:
    """The environment with the preprocessing and the stack that the agent was trained on."""
    origin = agent.origin
    source = with_its_time_feature(origin, source)
    if origin.frame_size and source.is_atari and not source.frame_size:
        # The file names the preprocessing, so the user's wrappers go on top of it.
        wrappers = source.wrappers
        if origin.atari and wrappers and settings_of(usercode.resolve(wrappers[0])) == AtariSettings():
            wrappers = wrappers[1:]
        if not any(settings_of(usercode.resolve(wrapper)) for wrapper in wrappers):
            source = replace(source, wrappers=wrappers, frame_size=origin.frame_size, atari=origin.atari)
    source = source.showing_agent(agent.obs_shape, origin.atari)
    if not agent.accepts(source.spaces.shape) and source.frame_stack == 1:
        return replace(source, frame_stack=origin.frame_stack)
    return source


def with_its_masks(agent: Agent, source: EnvSource) -> EnvSource:
    """For an agent that takes a mask, one in `info` is more than a hint."""
    if not agent.takes_mask or source.is_masked or source.spaces.is_continuous:
        return source
    if source.spaces.masks is None:
        raise no_masks(agent.origin.name, source.name)
    return replace(source, heeds_masks=True)


def _atari_notes(source: EnvSource) -> list[str]:
    if source.atari:
        arguments = ", ".join(f"{name}={value}" for name, value in asdict(source.atari).items())
        return [f"Frames are those of Stable-Baselines3's AtariWrapper({arguments}). Scores are for whole games."]
    if source.frame_size:
        return ["Frames have brittle's own Atari preprocessing. Scores are for whole games."]
    if source.is_atari and source.spaces.kind == "image" and not source.shows_raw_screen:
        return ["Frames have the Atari preprocessing of the wrappers that were given."]
    return []


def _time_notes(source: EnvSource) -> list[str]:
    return ["Observations have the RL Zoo's time feature, as in training."] if source.time_feature else []


def _takes_the_same_actions(own: Actions, given: Actions) -> bool:
    if isinstance(own, BoxActions) and isinstance(given, BoxActions):
        return own.size == given.size and np.allclose([own.lows, own.highs], [given.lows, given.highs], rtol=1e-5)
    return type(own) is type(given) and own.size == given.size


def _remedy(agent: Agent, source: EnvSource) -> str:
    spaces = source.spaces
    if not _takes_the_same_actions(agent.actions, spaces.actions):
        if type(agent.actions) is not type(spaces.actions):
            return "The actions are of another kind. Check --env."
        if spaces.is_continuous and agent.actions.size == spaces.actions.size:
            return "The actions have other bounds. Check --env, or give the --wrapper that rescaled them in training."
        return "Check --env."
    if not len(agent.obs_shape) == len(spaces.shape) == 1:
        return "Check --env."
    if agent.obs_shape[0] == spaces.shape[0] + source.frame_stack and not source.time_feature:
        return (
            f"If its last feature is that of the RL Zoo's TimeFeatureWrapper, add --wrapper {time_feature.REFERENCE}. "
            "Otherwise check --env and --frame-stack."
        )
    return "Check --env and --frame-stack."


def _check_sizes(agent: Agent, source: EnvSource) -> None:
    spaces = source.spaces
    states = agent.network.inputs.n_states if isinstance(agent, NetworkAgent) else spaces.n_states
    acts_alike = _takes_the_same_actions(agent.actions, spaces.actions)
    if not agent.accepts(spaces.shape) or not acts_alike or states != spaces.n_states:
        raise InputError(
            f"{agent.origin.name} does not fit {source.name}: it takes observations of shape {agent.obs_shape}"
            f"{f' with {states} values' if states else ''} and has {agent.actions}, where the environment has "
            f"{spaces.shape}{f' with {spaces.n_states} values' if spaces.n_states else ''} and {spaces.actions}. "
            f"{_remedy(agent, source)}"
        )


def _check_starts(agent: Agent, source: EnvSource) -> None:
    spaces = source.spaces
    base = agent.base if isinstance(agent, CropAgent) else agent
    starts = {} if spaces.is_continuous else {"actions": (agent.origin.action_start, spaces.action_start)}
    if isinstance(base, NetworkAgent) and spaces.n_states:
        starts["observations"] = (int(base.network.inputs.offset), int(spaces.low))
    for what, (own, given) in starts.items():
        if own not in (None, given):
            why = " (Stable-Baselines3 ignores a Discrete space's `start`)" if own == 0 else ""
            raise InputError(
                f"{agent.origin.name} counts {what} from {own}{why}, but those of {source.name} start at {given}. "
                f"Give a --wrapper whose {what} start at {own}, and which maps them as your deployment does."
            )


def rearranged(network: Network, wanted: Layout, held: Layout) -> Network:
    """The same function of a Dict, for features in another order of its keys."""
    return network.reordered(positions(wanted, held))


def in_key_order(agent: Agent, wanted: Layout, held: Layout) -> Agent:
    """The agent is rearranged, since logs and bounds on features follow the environment's order."""
    origin = replace(agent.origin, layout=wanted)
    if not held or held == wanted:
        return replace(agent, origin=origin)
    if sorted(held) == sorted(wanted):
        if isinstance(agent, NetworkAgent):
            return replace(agent, network=rearranged(agent.network, wanted, held), origin=origin)
        if isinstance(agent, CropAgent):
            base = in_key_order(agent.base, wanted, held)
            return replace(agent, base=base, values=rearranged(agent.values, wanted, held), origin=origin)
    raise InputError(
        f"{origin.name} reads {describe_layout(held)}, but the environment gives {describe_layout(wanted)}. "
        "Check --env, or give a --wrapper that shows the agent its own observations."
    )


def _check_not_normalised(agent: Agent, held: Layout, source: EnvSource) -> None:
    """The agent is in the environment's order of keys, and its last step still in the order `held`."""
    origin = agent.origin
    if origin.last_step is None:
        return
    before, after = origin.last_step
    if held:
        order = positions(origin.layout, held)
        before = before[:, order]
        after = after[:, order]

    def own_action(obs: np.ndarray) -> np.ndarray:
        return source.spaces.actions.from_env(agent.act(obs[None]))[0]

    # A body that has learned to run moves much faster than random play ever does.
    driver = own_action if source.spaces.is_continuous else None
    if before.shape[1:] == source.spaces.shape and not could_be_a_step(before, after, source, driver):
        raise InputError(
            f"{origin.name} seems to have been trained under VecNormalize: its last observation is none that "
            f"{source.name} would give. Its statistics are missing. {REMEDY}"
        )


def fitted(agent: Agent, source: EnvSource) -> Agent:
    spaces = source.spaces
    _check_sizes(agent, source)
    _check_starts(agent, source)
    arranged = in_key_order(agent, layout_of(spaces.native), agent.origin.layout)
    _check_not_normalised(arranged, agent.origin.layout, source)
    origin = replace(arranged.origin, last_step=None).noting(*_atari_notes(source), *_time_notes(source))
    return replace(arranged, actions=spaces.actions, spaces=spaces, origin=origin)
