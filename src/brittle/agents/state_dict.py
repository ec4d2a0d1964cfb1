"""The state dict of a plain multilayer perceptron, such as CleanRL saves."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from brittle.agents.action_units import needs_scaling, scaled_to_bounds
from brittle.agents.base import NetworkAgent
from brittle.agents.checkpoint import Extras, entries_of, is_about_outcomes
from brittle.agents.numbering import Numbering
from brittle.agents.origin import Origin
from brittle.agents.statistics import Statistics
from brittle.envs.actions import Actions, BoxActions, DiscreteActions
from brittle.errors import InputError
from brittle.networks import ACTIVATIONS, Activation, Dense, Network, Operation, make_inputs
from brittle.networks.operations import on_device

WAY_OUT = "Export it to ONNX, or give a Python function as file.py:name."
_NOT_USED_TO_ACT = re.compile(r"critic|value|target|(^|[._])v[f]?([._]|$)")
_SQUASHING = ("tanh", "hardtanh", "softsign")  # their results run from -1 to 1


def dense_layer(weight: np.ndarray, bias: np.ndarray, activation: str) -> list[Operation]:
    """From PyTorch's weights, which have the axes (out, in)."""
    return [Dense(on_device(weight.T), on_device(bias)), Activation(activation)]


def without_compile_prefixes(weights: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("_orig_mod.", ""): tensor for name, tensor in weights.items()}


def _is_state_dict(content: Any) -> bool:
    return isinstance(content, dict) and any(
        str(name).endswith("weight") and np.ndim(content[name]) for name in content
    )


def _state_dicts(content: Any, path: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Those that could act, each after the dotted path to it."""
    if _is_state_dict(content):
        yield path, content
    elif isinstance(content, dict) and path.count(".") < 4:
        for name, part in content.items():
            if not _NOT_USED_TO_ACT.search(str(name).replace("actor_critic", "")):
                yield from _state_dicts(part, f"{path}{name}.")


def _in_order(names: list[str], ordered: bool) -> list[str]:
    """By number where the layers differ only in that, and otherwise as they were defined."""
    if len({re.sub(r"\d+", "", name) for name in names}) == 1:
        return sorted(names, key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    if not ordered:
        raise InputError(f"The file does not keep the order of the layers {', '.join(names)}. {WAY_OUT}")
    return names


class Checkpoint:
    """A state dict, with whatever was saved around it. `ordered` says whether the file keeps the order of its keys."""

    def __init__(self, content: Any, file: str, *, ordered: bool) -> None:
        found = list(_state_dicts(content))
        if len(found) != 1:
            raise InputError(
                f"The file holds {len(found)} state dicts that could act, and brittle needs one. {WAY_OUT}"
            )
        path, state = found[0]
        arrays = {name: w for name, w in without_compile_prefixes(state).items() if isinstance(w, np.ndarray)}
        acting = {name: w for name, w in arrays.items() if not _NOT_USED_TO_ACT.search(name.lower())}
        self._weights = acting if _is_state_dict(acting) else arrays
        self._names = _in_order(
            [name.removesuffix("weight") for name in self._weights if name.endswith("weight")], ordered
        )
        self._file = file
        modules = [f"{name}.".replace("_orig_mod.", "").lstrip(".") for name in getattr(state, "modules", ())]
        self._numbering = Numbering([name.rpartition(".")[0] for name in arrays], modules)
        # Only a Sequential that was saved by itself has no `forward` that could do more after its last module.
        self._ends_in_its_layer = modules[-1:] == self._names[-1:] and not self._names[-1].strip("0123456789.")
        self._size = self._weights[f"{self._names[0]}weight"].shape[-1]
        others = {name: entry for name, entry in entries_of(content).items() if not name.endswith((".weight", ".bias"))}
        module = "".join(self._names[0].partition(".")[:2])
        self.extras = Extras(
            others, file, self._size, path + module if all(name.startswith(module) for name in self._names) else path
        )
        buffers = {name.removeprefix(path) for name in self.extras.normaliser_paths}
        for name, tensor in self._weights.items():
            if name in buffers or is_about_outcomes(name):
                continue
            if (name.rpartition(".")[2], tensor.ndim) not in (("weight", 2), ("bias", 1)):
                raise InputError(
                    f"{name} is no part of a plain linear layer, so the network cannot be rebuilt. {WAY_OUT}"
                )

    def _activations(self, given: str | None, *, continuous: bool) -> list[str]:
        """The one after each layer. A list from the user overrules what the numbering shows.

        One after the last layer leaves a choice among discrete actions alone, but it changes a `continuous` action.
        """
        named = [name.strip() for name in (given or "").lower().replace("_", "").split(",")]
        places = [*self._numbering.activations_between(self._names), False]
        linear = all(place is False for place in places)
        is_list = len(named) > 1 or (continuous and bool(given) and len(places) == 1)
        if continuous and not is_list and not self._ends_in_its_layer:
            hidden = [named[0] or "relu" if place is not False else "identity" for place in places[:-1]]
            raise InputError(
                f"{self._file} does not show whether a tanh ends its network. Name the activation after each layer, "
                f"as in --activation {','.join([*hidden, 'tanh'])} or --activation {','.join([*hidden, 'identity'])}."
            )
        if linear and not is_list and (len(places) == 1 or self._numbering.knows_modules):
            return ["identity"] * len(places)
        if not set(named) <= ACTIVATIONS.keys():
            raise InputError(
                "A state dict does not say which activation its network uses. Name it with --activation "
                f"(CleanRL's DQN has relu, and its PPO tanh): one of {', '.join(ACTIVATIONS)}."
            )
        if is_list:
            if len(named) != len(places):
                raise InputError(
                    f"--activation lists {len(named)} names. Give one, or one for each of the {len(places)} layers."
                )
            return named
        certain = [named[0] if place else "identity" for place in places]
        possible = [named[0] if place is not False or linear else "identity" for place in places[:-1]] + ["identity"]
        if certain != possible:
            layer = self._names[0 if linear else places.index(None)].rstrip(".")
            raise InputError(
                f"The file does not show whether an activation follows the layer {layer}. Name one for each layer: "
                f"--activation {','.join(possible)} or --activation {','.join(certain)}."
            )
        return certain

    def agent(
        self,
        activation: str | None,
        statistics: Statistics | None,
        *,
        actions: Actions | None = None,
        action_units: str | None = None,
    ) -> NetworkAgent:
        """Unless the environment's `actions` are a Box, the outputs are taken as scores of discrete ones."""
        names = self._names
        matrices = [self._weights[f"{name}weight"] for name in names]
        if any(later.shape[1] != earlier.shape[0] for earlier, later in itertools.pairwise(matrices)):
            raise InputError(f"The layers {', '.join(names)} do not form one chain. {WAY_OUT}")
        box = actions if isinstance(actions, BoxActions) else None
        if box and len(matrices[-1]) != box.size:
            raise InputError(
                f"{self._file} has {len(matrices[-1])} outputs, and the environment takes {box}. Check --env. "
                f"A network that also gives deviations cannot be read from a state dict. {WAY_OUT}"
            )
        activations = self._activations(activation, continuous=box is not None)
        operations: list[Operation] = []
        for name, matrix, after in zip(names, matrices, activations, strict=True):
            operations += dense_layer(matrix, self._weights.get(f"{name}bias", np.zeros(len(matrix))), after)
        shape = (self._size,)
        inputs = make_inputs(shape)
        origin = Origin(env_changes=self.extras.env_changes())
        if box or "identity" in activations[:-1]:
            origin = origin.noting(f"The activations after the layers are {', '.join(activations)}.")
        if statistics is not None:
            statistics.check(shape)
            inputs = make_inputs(shape, statistics.mean, statistics.deviation, statistics.clip)
            origin = replace(origin, layout=statistics.layout).noting(statistics.note)
        network = Network.chain(inputs, operations)
        if box and needs_scaling(self._file, box, action_units, ends_in_tanh=activations[-1] in _SQUASHING):
            network = scaled_to_bounds(network, box)
        # The file cannot say that its outputs are values, so they are never taken to be in units of return.
        return NetworkAgent(
            network=network,
            outputs="actions" if box else "logits",
            obs_shape=shape,
            actions=box or DiscreteActions(len(matrices[-1])),
            origin=origin,
        )
