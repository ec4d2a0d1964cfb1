"""From the last layer of a network whose file does not say what that gives, to an agent."""

from dataclasses import dataclass

import numpy as np

from brittle.agents.action_units import needs_scaling, scaled_to_bounds
from brittle.agents.base import NetworkAgent
from brittle.agents.policy import Outputs
from brittle.agents.request import Request
from brittle.agents.wiring import Signal, Wiring, logits_behind
from brittle.envs.actions import Actions, BoxActions, DiscreteActions
from brittle.errors import InputError
from brittle.networks import Network

GAUSSIAN_HEADS = ("gaussian", "squashed")
_SQUASHING = ("tanh", "hardtanh", "softsign")  # their results run from -1 to 1


@dataclass(frozen=True)
class Head:
    """What the file shows of its outputs."""

    kind: str | None = None  # as --head names it
    support: np.ndarray | None = None  # the return at each atom
    value_stream: Signal | None = None  # of a dueling network, with a logit for each atom
    log_deviation: np.ndarray | None = None
    scaling: tuple[np.ndarray, np.ndarray] | None = None  # the factor and offset of a Box action
    remedy: str = "Give the file of the whole network that acts, and its own --env."  # for outputs that do not fit


def _misfit(request: Request, x: Signal, head: Head) -> InputError:
    gives = "one output, as a critic does" if x.size == 1 else f"{x.size} outputs"
    return InputError(f"{request.name} gives {gives}, but the environment takes {request.actions}. {head.remedy}")


def unclear_gaussian(name: str) -> InputError:
    return InputError(
        f"{name} gives two numbers for each dimension of the action, as if means and then deviations. Pass "
        "--head gaussian if the means are the action, as in PPO, or --head squashed if a tanh follows, as in SAC."
    )


def _expected_returns(wiring: Wiring, x: Signal, count: int, head: Head) -> Signal:
    atoms = x.size // count
    if head.value_stream:
        centring = np.kron(np.eye(count) - 1 / count, np.eye(atoms))
        advantages = wiring.dense(x.reshaped(-1), centring).reshaped(count, atoms)
        x = wiring.operator("Add", advantages, head.value_stream.reshaped(1, atoms))
    # Any evenly spaced support ranks the actions alike.
    support = np.arange(atoms) if head.support is None else head.support
    chances = wiring.activated(x.reshaped(count, atoms), "softmax")
    return wiring.dense(chances.reshaped(-1), np.kron(np.eye(count), support.reshape(atoms, 1)))


def _scores(wiring: Wiring, x: Signal, request: Request, head: Head) -> Signal:
    x = logits_behind(x)
    kind = request.options.head or head.kind
    count = request.needed_source().spaces.n_actions if request.source or kind else x.size
    each = x.size // count
    if x.size == count:
        return x
    if (x.size, count) == (1, 2) and x.before and x.activation == "sigmoid":
        wiring.origin = wiring.origin.noting("Its one output is taken as the chance of the second action.")
        return wiring.dense(x.before.reshaped(1), np.array([[0, 1]]))
    if x.size % count:
        raise _misfit(request, x, head)
    if kind not in ("quantiles", "quantiles-first", "atoms"):
        raise InputError(
            f"{request.name} gives {x.size} outputs for {count} actions. If each action has {each}, pass "
            "--head quantiles where they lie together, as in Tianshou's QR-DQN; --head quantiles-first where the "
            f"actions alternate, as in sb3-contrib's; or --head atoms for C51. Otherwise: {head.remedy}"
        )
    wiring.origin = wiring.origin.noting(f"An action's score is the mean over its {each} {kind.split('-')[0]}.")
    if kind == "atoms":
        return _expected_returns(wiring, x, count, head)
    mean = np.full((each, 1), 1 / each)
    return wiring.dense(
        x.reshaped(-1), np.kron(np.eye(count), mean) if kind == "quantiles" else np.kron(mean, np.eye(count))
    )


def _box_network(wiring: Wiring, x: Signal, request: Request, head: Head, box: BoxActions) -> tuple[Network, Outputs]:
    if x.size == 2 * box.size:
        if request.options.head not in GAUSSIAN_HEADS:
            raise unclear_gaussian(request.name)
        means = wiring.dense(x.reshaped(-1), np.eye(x.size, box.size))
        x = wiring.activated(means, "tanh" if request.options.head == "squashed" else "identity")
    if x.size != box.size:
        raise _misfit(request, x, head)
    network = wiring.network(x)
    units = request.options.action_units
    if head.scaling and not units:
        factor, offset = (np.broadcast_to(part.ravel(), box.size).astype(float) for part in head.scaling)
        return network.then(np.diag(factor), offset), "actions"
    if needs_scaling(request.name, box, units, ends_in_tanh=x.activation in _SQUASHING):
        return scaled_to_bounds(network, box), "actions"
    if head.log_deviation is None or x.activation:  # after a tanh, the noise may have come before it or after
        return network, "actions"
    offset = np.concatenate([np.zeros(box.size), np.broadcast_to(head.log_deviation.ravel(), box.size)])
    return network.then(np.eye(box.size, 2 * box.size), offset), "gaussian"


def agent_ending_in(wiring: Wiring, x: Signal, request: Request, head: Head | None = None) -> NetworkAgent:
    """Unless the environment's actions are a Box, the outputs are taken as scores of discrete ones."""
    head = head or Head()
    actions: Actions | None = request.actions
    if isinstance(actions, BoxActions):
        network, outputs = _box_network(wiring, x, request, head, actions)
    else:
        scores = _scores(wiring, x, request, head)
        network = wiring.network(scores)
        outputs = "logits"  # the file cannot say that they are values, so they are never taken to be in units of return
        actions = DiscreteActions(scores.size)
    if not network.nodes:
        raise InputError(f"{request.name} has no layer with weights.")
    return NetworkAgent(
        network=network, outputs=outputs, obs_shape=wiring.obs_shape, actions=actions, origin=wiring.origin
    )
