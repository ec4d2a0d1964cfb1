"""Recurrent layers. Inputs have the axes (time, batch, feature), and states (direction, batch, hidden)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle.networks.onnx import arithmetic

_State = tuple[Array, ...]
_Functions = Sequence[Callable[[Array], Array]]


def _simple(sums: Array, state: _State, weight: Array, bias: Array, functions: _Functions) -> _State:
    return (functions[0](sums + state[0] @ weight + bias),)


def _lstm(sums: Array, state: _State, weight: Array, bias: Array, functions: _Functions) -> _State:
    gate, squash, squash_cell = functions
    output, cell = state
    admit, reveal, keep, candidate = jnp.split(sums + output @ weight + bias, 4, axis=-1)
    cell = gate(keep) * cell + gate(admit) * squash(candidate)
    return gate(reveal) * squash_cell(cell), cell


def _gru(
    sums: Array, state: _State, weight: Array, bias: Array, functions: _Functions, *, linear_before_reset: int = 0
) -> _State:
    gate, squash = functions
    (output,) = state
    gates = 2 * len(weight)
    recalled = output @ weight + bias
    keep, reset = jnp.split(gate(sums[:, :gates] + recalled[:, :gates]), 2, axis=-1)
    past = reset * recalled[:, gates:] if linear_before_reset else (reset * output) @ weight[:, gates:] + bias[gates:]
    return ((1 - keep) * squash(sums[:, gates:] + past) + keep * output,)


def _one_way(advance: Callable[[Array, _State], _State], sums: Array, state: _State, *, reverse: bool) -> _State:
    """Every step's output, and then the last state."""

    def step(state: _State, now: Array) -> tuple[_State, Array]:
        state = advance(now, state)
        return state, state[0]

    state, outputs = jax.lax.scan(step, state, sums, reverse=reverse, unroll=len(sums) == 1)
    return outputs, *state


def _layer(
    cell: Callable[..., _State],
    usual_activations: Sequence[str],
    n_states: int,
    x: Array,
    weights: Array,
    recurrent_weights: Array,
    biases: Array | None = None,
    lengths: Any = None,
    *initial: Array | None,
    hidden_size: int,
    direction: str = "forward",
    activations: Sequence[str] = (),
    layout: int = 0,
    input_forget: int = 0,
    **settings: int,
) -> _State:
    if layout or input_forget or any(peepholes is not None for peepholes in initial[n_states:]):
        raise NotImplementedError("it has peepholes, coupled gates or the batch first")
    if lengths is not None and not (isinstance(lengths, np.ndarray) and (lengths == len(x)).all()):
        raise NotImplementedError("its sequences vary in length")
    ways, width, _ = weights.shape
    biases = jnp.zeros((ways, 2 * width), x.dtype) if biases is None else biases
    given = [*initial, None, None][:n_states]
    states = [jnp.zeros((ways, x.shape[1], hidden_size), x.dtype) if state is None else state for state in given]
    results = []
    for way, names in enumerate(np.reshape(activations or [usual_activations] * ways, (ways, -1))):
        functions = [arithmetic.OPERATORS[name] for name in names]
        advance = partial(
            cell, weight=recurrent_weights[way].T, bias=biases[way, width:], functions=functions, **settings
        )
        sums = x @ weights[way].T + biases[way, :width]
        start = tuple(state[way] for state in states)
        results.append(_one_way(advance, sums, start, reverse=way == 1 or direction == "reverse"))
    return tuple(jnp.stack(parts, axis=-3) for parts in zip(*results, strict=True))


OPERATORS: dict[str, Callable[..., Any]] = {
    "GRU": partial(_layer, _gru, ("Sigmoid", "Tanh"), 1),
    "LSTM": partial(_layer, _lstm, ("Sigmoid", "Tanh", "Tanh"), 2),
    "RNN": partial(_layer, _simple, ("Tanh",), 1),
}
