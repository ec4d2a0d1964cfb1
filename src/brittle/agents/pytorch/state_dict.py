"""A state dict of linear layers, with whatever was saved around it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from brittle.agents.base import NetworkAgent
from brittle.agents.extras import NOT_OF_THE_AGENT, Extras, entries_of, is_about_outcomes, says
from brittle.agents.heads import Head, agent_ending_in
from brittle.agents.pytorch import buffers
from brittle.agents.pytorch.acting import Layers, common_path, is_idle, is_under, listed
from brittle.agents.pytorch.activations import activations_of
from brittle.agents.pytorch.layers import Tensors, layers_of
from brittle.agents.pytorch.numbering import Numbering
from brittle.agents.pytorch.order import Chain
from brittle.agents.request import WAY_OUT, Request
from brittle.agents.statistics import REMEDY, Statistics
from brittle.agents.wiring import Signal, Wiring, begin_wiring
from brittle.envs.actions import BoxActions
from brittle.errors import InputError, printable


def _state_dicts(content: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each dict that holds arrays, after the dotted path to it."""
    parts = content.items() if isinstance(content, dict) else enumerate(content) if isinstance(content, list) else ()
    if isinstance(content, dict) and any(isinstance(part, np.ndarray) for part in content.values()):
        yield path, content
    for key, part in parts:
        if isinstance(part, dict | list) and not says(str(key), NOT_OF_THE_AGENT):
            yield from _state_dicts(part, _joined(path, key))


def _joined(path: str, name: object) -> str:
    return f"{path}.{name}.".replace("_orig_mod.", "").strip(".")


def _tensors(entries: dict[str, Any]) -> Tensors:
    return {key: value for key, value in entries.items() if isinstance(value, np.ndarray) and value.dtype.kind != "U"}


def holds_layers(content: Any) -> bool:
    return any("weight" in key.lower() or "_w" in key.lower() for key in _tensors(entries_of(content)))


def _unreadable(key: str, tensor: np.ndarray) -> str | None:
    if "weight_ih" in key or "weight_hh" in key:
        return "a recurrent layer, and a state dict does not show how its memory is used"
    return "a convolution, whose stride and padding a state dict does not keep" if tensor.ndim > 2 else None


class Checkpoint:
    """`ordered` says whether the file keeps the order of its keys."""

    def __init__(self, content: Any, request: Request, *, ordered: bool) -> None:
        self._request = request
        entries = entries_of(content)
        spaces = request.source and request.source.spaces
        n_states = spaces.n_states if spaces else 0
        layers = layers_of(_tensors(entries), n_states)
        claimed = frozenset().union(*(layer.keys for layer in layers))
        others = {key: entry for key, entry in entries.items() if key not in claimed}
        self._check_is_readable(_tensors(others))
        widths = (n_states, 1) if n_states else (spaces.low.size,) if spaces else ()
        self._layers = Layers(layers, request.name, ordered, widths, request.actions and request.actions.size)
        self._chain = self._layers.acting(request.options.acting)
        states = dict(_state_dicts(content))
        modules = [_joined(path, name) for path, state in states.items() for name in getattr(state, "modules", ())]
        self._numbering = Numbering([layer.name for layer in layers], modules, states)
        about_outputs = buffers.about_outputs(_tensors(others))
        self._buffers = {key: tensor for key, tensor in about_outputs.items() if not self._is_anothers(key)}
        rest = {key: entry for key, entry in others.items() if key not in about_outputs}
        network = "".join(f"{part}." for part in common_path(*self._chain))
        self.extras = Extras(rest, request.name, self._chain[0].inputs, network)
        self._check_all_is_used(states, _tensors(rest))

    def _check_is_readable(self, tensors: Tensors) -> None:
        parts = (self._request.options.acting or "").split(",")
        for key, tensor in tensors.items():
            is_named = any(is_under(key, part.strip()) for part in parts)
            if is_named and "weight" in key and not is_idle(key) and (cause := _unreadable(key, tensor)):
                raise InputError(f"{key} in {self._request.name} belongs to {cause}. {WAY_OUT}")

    def _is_anothers(self, key: str) -> bool:
        """Whether it lies in a module that has layers, none of which acts."""
        module = key.rpartition(".")[0]
        while module and not any(is_under(layer.name, module) for layer in self._layers.all):
            module = module.rpartition(".")[0]
        return not any(is_under(layer.name, module) for layer in self._chain)

    def _check_all_is_used(self, states: dict[str, Any], tensors: Tensors) -> None:
        """Of those in the acting layers' own state dicts."""
        used = self.extras.normaliser_paths
        acting = frozenset().union(*(layer.keys for layer in self._chain))
        for path, state in states.items():
            keys = [_joined(path, name) for name in state]
            for key in filter(tensors.__contains__, keys) if acting.intersection(keys) else ():
                is_spare = is_about_outcomes(key) or buffers.is_bookkeeping(key, tensors[key]) or self._is_anothers(key)
                if not (key in used or is_spare or says(key.removeprefix(path), r"critic|values?|target")):
                    raise InputError(
                        f"{key} is no part of a linear layer or a normalisation, so the network cannot be rebuilt. "
                        f"{WAY_OUT}"
                    )

    def _ending(self) -> str | None:
        """An activation after the last layer leaves a choice among discrete actions alone, but changes a Box's."""
        last = self._chain[-1]
        actions = self._request.actions
        if not isinstance(actions, BoxActions) or last.outputs != actions.size:
            return "identity"
        if self._numbering.ends_its_state_dict(last.name):
            return "identity"
        is_last = self._numbering.ends_its_sequential(last.name)
        return buffers.library_ending(self._chain, self._buffers, ends_its_sequential=is_last)

    def _through(self, chain: Chain, wiring: Wiring, x: Signal) -> tuple[Signal, list[str]]:
        request = self._request
        activations = activations_of(chain, self._numbering, request.options.activation, request.name, self._ending())
        for layer, activation in zip(chain, activations, strict=True):
            x = wiring.activated(layer.applied(wiring, x), activation)
        return x, activations

    def _remedy(self) -> str:
        if self._chain[-1].outputs == 1 and self._layers.outputs == 2:
            example = ",".join([*["relu"] * (len(self._chain) - 1), "sigmoid"])
            return f"If it is the second action's chance, list the activations, as in --activation {example}."
        if left_out := [layer for layer in self._layers.all if layer not in self._chain]:
            return (
                f"It was read as the layers {listed(self._chain)}, without {listed(left_out)}. If others act, name "
                "them with --acting NAME,NAME."
            )
        return Head.remedy

    def _head(self, wiring: Wiring, observation: Signal) -> Head:
        actions = self._request.actions
        if isinstance(actions, BoxActions):
            return buffers.box_head(self._buffers, actions.size)
        head = buffers.discrete_head(self._chain, self._buffers, actions and actions.size)
        if not actions or (self._request.options.head or head.kind) != "atoms":
            return head
        stream = self._layers.value_stream(self._chain, self._chain[-1].outputs // actions.size)
        return replace(head, value_stream=stream and self._through(stream, wiring, observation)[0])

    def agent(self, statistics: Statistics | None) -> NetworkAgent:
        request = self._request
        chain = self._chain
        from_cleanrl = request.name.endswith(".cleanrl_model") and buffers.is_cleanrls_gaussian(chain, self._buffers)
        if from_cleanrl and not (statistics or request.options.names_statistics):
            raise InputError(
                "CleanRL's continuous PPO normalises observations, and does not save the statistics: they are the "
                f"`obs_rms` of its NormalizeObservation wrapper. {REMEDY}"
            )
        normalises = chain[0].kind != "linear"
        wiring, observation = begin_wiring(request, (chain[0].inputs,), statistics, scales_pixels=normalises)
        x, activations = self._through(chain, wiring, observation)
        head = replace(self._head(wiring, observation), remedy=self._remedy())
        wiring.origin = replace(wiring.origin, env_changes=self.extras.env_changes())
        if len(chain) < len(self._layers.all):
            wiring.origin = wiring.origin.noting(printable(f"The layers that act are {listed(chain)}."))
        if isinstance(request.actions, BoxActions) or "identity" in activations[:-1]:
            wiring.origin = wiring.origin.noting(f"The activations after the layers are {', '.join(activations)}.")
        return agent_ending_in(wiring, x, request, head)
