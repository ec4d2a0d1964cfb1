"""A table with a row for each state: of Q-values, of probabilities, or of the action itself."""

import ast
import itertools
import math
import re
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np

from brittle.agents.base import NetworkAgent
from brittle.agents.observing import preprocessing
from brittle.agents.origin import Origin
from brittle.agents.policy import Outputs
from brittle.agents.request import Request
from brittle.agents.wiring import Signal, Wiring
from brittle.errors import InputError
from brittle.limits import MAX_AGENT_BYTES, check_size
from brittle.networks.distributions import ILLEGAL

_WAY_OUT = "Give a Python function that looks the observation up, as file.py:name."


def _flat(key: Any) -> tuple[Any, ...]:
    return tuple(itertools.chain.from_iterable(map(_flat, key))) if isinstance(key, tuple) else (key,)


def _as_state(key: Any) -> Any:
    """People write `table[str(state)]`."""
    is_written_out = isinstance(key, str) and re.fullmatch(r"-?\d+|\((-?\d+|True|False)(, (-?\d+|True|False))+\)", key)
    return ast.literal_eval(key) if is_written_out else key


def table_in(content: Any) -> Any:
    """None unless it is an array or a dict of states, alone or as the one such entry of a dict."""
    if isinstance(content, dict) and content and all(isinstance(_as_state(key), str) for key in content):
        tables = [part for part in content.values() if isinstance(part, dict) or np.ndim(part) > 1]
        content = tables[0] if len(tables) == 1 else None
    if isinstance(content, dict):
        table = {_as_state(key): row for key, row in content.items()}
        return table if table and not any(isinstance(key, str) for key in table) else None
    return np.asarray(content) if isinstance(content, list | np.ndarray) else None


def _ranges(space: gym.Space[Any], name: str) -> list[range]:
    """For each part of a state."""
    if isinstance(space, gym.spaces.Discrete):
        return [range(int(space.start), int(space.start + space.n))]
    if isinstance(space, gym.spaces.MultiDiscrete):
        return [range(start, start + count) for start, count in zip(space.start.flat, space.nvec.flat, strict=True)]
    if isinstance(space, gym.spaces.Tuple):
        return [one for part in space for one in _ranges(part, name)]
    raise InputError(
        f"{name} is a table, but does not say how an observation of {type(space).__name__} picks its row. {_WAY_OUT}"
    )


def _from_dict(table: dict[Any, Any], ranges: list[range], name: str) -> np.ndarray:
    """`ranges` end with the actions'. What was never visited is 0, as in a defaultdict."""
    values = np.zeros(list(map(len, ranges)))
    for state, row in table.items():
        for action, value in row.items() if isinstance(row, dict) else [((), row)]:
            key = _flat((state, action))
            is_whole = all(isinstance(one, Integral | np.bool_) for one in key)
            is_inside = is_whole and all(int(one) in span for one, span in zip(key, ranges, strict=False))
            if not is_inside or len(key) > len(ranges) or np.shape(value) != values.shape[len(key) :]:
                raise InputError(
                    f"The entry {state!r} of {name} is not a state of the environment with a value for each action. "
                    f"Check --env. If the table has states of its own: {_WAY_OUT}"
                )
            values[tuple(int(one) - span.start for one, span in zip(key, ranges, strict=False))] = value
    return values


def _rows(table: np.ndarray, sizes: list[int], actions: range, name: str) -> tuple[np.ndarray, Outputs]:
    count = math.prod(sizes)
    if list(table.shape) == sizes and np.isin(table, actions).all():
        return np.where(table.reshape(count, 1) == np.array(actions), 0, ILLEGAL), "logits"
    if table.shape == (len(actions), count) != (count, len(actions)):
        table = table.T
    if table.shape != (*sizes, len(actions)):
        raise InputError(
            f"{name} is a table of shape {table.shape}, but the environment's states and actions need "
            f"{(*sizes, len(actions))}. Check --env. If the table has states of its own: {_WAY_OUT}"
        )
    rows = table.reshape(count, -1).astype(float)
    if (rows >= 0).all() and np.allclose(rows.sum(1), 1):
        return np.log(np.maximum(rows, 1e-30)), "logits"
    return rows, "values"


def _in_single_precision(rows: np.ndarray) -> np.ndarray:
    """Rounding must not make a tie that hands the choice to an earlier action."""
    rounded = rows.clip(ILLEGAL, -ILLEGAL).astype(np.float32)
    best = rows.argmax(1)
    lost = np.flatnonzero(rounded.argmax(1) != best)
    raised = np.nextafter(rounded[lost, best[lost]], np.float32(np.inf))
    rounded[lost, best[lost]] = np.where(abs(raised) < np.finfo(np.float32).tiny, np.finfo(np.float32).tiny, raised)
    return rounded


def read_table(table: Any, request: Request) -> NetworkAgent:
    name = request.name
    spaces = request.needed_source().spaces
    if spaces.is_continuous:
        raise InputError(f"{name} is a table, but does not say which Box action each column stands for. {_WAY_OUT}")
    ranges = _ranges(spaces.native, name)
    sizes = list(map(len, ranges))
    actions = range(spaces.action_start, spaces.action_start + spaces.n_actions)
    width = len(actions) + (sum(sizes) if len(sizes) > 1 else 0)
    check_size(f"{name}, as a network,", 8 * math.prod(sizes) * width, MAX_AGENT_BYTES)
    values = _from_dict(table, [*ranges, actions], name) if isinstance(table, dict) else table
    rows, outputs = _rows(values, sizes, actions, name)
    wiring = Wiring(preprocessing(spaces, None), spaces.shape, Origin())
    state = Signal(0, (sum(sizes),))
    if len(sizes) > 1:  # each part arrives one-hot, and a row's unit is 1 only where all its parts are
        places = np.indices(sizes).reshape(len(sizes), -1)
        parts = np.concatenate([np.arange(size)[:, None] == place for size, place in zip(sizes, places, strict=True)])
        state = wiring.activated(wiring.dense(state, parts, np.full(len(rows), 1 - len(sizes))), "relu")
    network = wiring.network(wiring.dense(state, _in_single_precision(rows)))
    origin = Origin().noting("Where actions tie, it takes the first, as `argmax` does.")
    return NetworkAgent(network=network, outputs=outputs, obs_shape=spaces.shape, actions=spaces.actions, origin=origin)
