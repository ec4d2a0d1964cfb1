"""The state dict of a plain multilayer perceptron, such as CleanRL saves."""

import itertools
import re
from typing import Any

import jax.numpy as jnp
import numpy as np

from brittle.agents.base import NetworkAgent
from brittle.agents.network import ACTIVATIONS, Layer, Network, make_inputs
from brittle.agents.statistics import Statistics
from brittle.errors import InputError

WAY_OUT = "Export it to ONNX, or give a Python function as file.py:name."
_NOT_USED_TO_ACT = re.compile(r"critic|value|target|(^|[._])v[f]?([._]|$)")


def dense_layer(weight: np.ndarray, bias: np.ndarray, activation: str) -> Layer:
    return Layer(jnp.asarray(weight.T, jnp.float32), jnp.asarray(bias, jnp.float32), activation)


def without_compile_prefixes(weights: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("_orig_mod.", ""): tensor for name, tensor in weights.items()}


def _is_state_dict(content: Any) -> bool:
    return isinstance(content, dict) and any(
        str(name).endswith("weight") and np.ndim(content[name]) for name in content
    )


def _acting_weights(content: Any) -> dict[str, np.ndarray]:
    if not _is_state_dict(content):
        inner = content.items() if isinstance(content, dict) else ()
        found = [part for name, part in inner if _is_state_dict(part) and not _NOT_USED_TO_ACT.search(str(name))]
        if len(found) != 1:
            raise InputError(
                f"The file holds {len(found)} state dicts that could act, and brittle needs one. {WAY_OUT}"
            )
        content = found[0]
    weights = without_compile_prefixes(content)
    acting = {name: w for name, w in weights.items() if not _NOT_USED_TO_ACT.search(name.lower())} or weights
    return {name: tensor for name, tensor in acting.items() if isinstance(tensor, np.ndarray)}


def _in_order(names: list[str], ordered: bool) -> list[str]:
    """By number where the layers differ only in that, and otherwise as they were defined."""
    if len({re.sub(r"\d+", "", name) for name in names}) == 1:
        return sorted(names, key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    if not ordered:
        raise InputError(f"The file does not keep the order of the layers {', '.join(names)}. {WAY_OUT}")
    return names


def agent_from_state_dict(
    content: Any, activation: str | None, statistics: Statistics | None, *, ordered: bool
) -> NetworkAgent:
    weights = _acting_weights(content)
    for name, tensor in weights.items():
        if (name.rpartition(".")[2], tensor.ndim) not in (("weight", 2), ("bias", 1)):
            raise InputError(f"{name} is no part of a plain linear layer, so the network cannot be rebuilt. {WAY_OUT}")
    names = _in_order([name.removesuffix("weight") for name in weights if name.endswith("weight")], ordered)
    matrices = [weights[f"{name}weight"] for name in names]
    if any(later.shape[1] != earlier.shape[0] for earlier, later in itertools.pairwise(matrices)):
        raise InputError(f"The layers {', '.join(names)} do not form one chain. {WAY_OUT}")
    activation = (activation or "").lower().replace("_", "")
    if len(names) > 1 and activation not in ACTIVATIONS:
        raise InputError(
            "A state dict does not say which activation its network uses. Name it with --activation "
            f"(CleanRL's DQN has relu, and its PPO tanh): one of {', '.join(ACTIVATIONS)}."
        )
    layers = tuple(
        dense_layer(
            matrix, weights.get(f"{name}bias", np.zeros(len(matrix))), activation if name != names[-1] else "identity"
        )
        for name, matrix in zip(names, matrices, strict=True)
    )
    shape = (matrices[0].shape[1],)
    inputs = make_inputs(shape)
    if statistics is not None:
        statistics.check(shape)
        inputs = make_inputs(shape, statistics.mean, statistics.deviation, statistics.clip)
    # The file cannot say that its outputs are values, so they are never taken to be in units of return.
    return NetworkAgent(network=Network(inputs, layers), outputs="logits", obs_shape=shape, n_actions=len(matrices[-1]))
