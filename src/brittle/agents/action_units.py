"""The units of a Box action, for formats that do not say which they use."""

import numpy as np

from brittle.envs.actions import BoxActions
from brittle.errors import InputError
from brittle.networks import Network


def needs_scaling(name: str, actions: BoxActions, action_units: str | None, *, ends_in_tanh: bool) -> bool:
    """Exporters often leave out the step from tanh's range to the bounds, and half the torque would pass unnoticed."""
    has_unit_bounds = set(actions.lows) == {-1} and set(actions.highs) == {1}
    if action_units is None and ends_in_tanh and not has_unit_bounds:
        raise InputError(
            f"The actions of {name} seem to run from -1 to 1, as after a tanh, but the environment takes "
            f"{actions}. Pass --action-units unit to scale them to those bounds, as Stable-Baselines3's SAC and TD3 "
            "do, or --action-units env to play them as they are."
        )
    return action_units == "unit"


def scaled_to_bounds(network: Network, actions: BoxActions) -> Network:
    """From one whose outputs run from -1 to 1."""
    return network.then(np.diag(actions.radius[0]), actions.centre[0])
