"""A log's actions and masks, checked against an environment's."""

import functools
import re
from dataclasses import replace

import numpy as np

from brittle.demos.log import Log
from brittle.demos.names import plain
from brittle.envs.actions import BoxActions, DiscreteActions, is_legal
from brittle.envs.sensors import action_names
from brittle.envs.source import EnvSource
from brittle.errors import InputError

_CHECK_ENV = "Check --env and --wrapper."


def actions_named(words: np.ndarray, source: EnvSource) -> np.ndarray:
    """The environment's own number for each, in any letter case, and NaN for a word that names none or several."""
    names = [plain(name) for name in action_names(source)]
    numbers = {name: index + source.spaces.action_start for index, name in enumerate(names) if names.count(name) == 1}

    @functools.cache
    def number(word: str | bytes) -> float:
        text = word.decode() if isinstance(word, bytes) else word
        member = re.fullmatch(r"<?\w+\.(\w+)(: \d+>)?", text)  # as an Enum is printed
        return numbers.get(plain(text), numbers.get(plain(member[1]), np.nan) if member else np.nan)

    return np.fromiter(map(number, words.ravel()), float)


def no_such_action(source: EnvSource) -> str:
    return (
        f"is not one of {source.name}'s actions: {', '.join(action_names(source))}. Log each action's number, or list "
        "their names in order in the environment's attribute `action_names`."
    )


def _indices(log: Log, actions: DiscreteActions, source: EnvSource) -> np.ndarray:
    values = log.actions
    env = source.name
    if values.dtype.kind in "USO":
        words = values.ravel()
        values = actions_named(words, source)
        if len(unknown := np.flatnonzero(np.isnan(values))):
            raise InputError(f"Step {unknown[0] + 1}: {str(words[unknown[0]])!r} {no_such_action(source)}")
    if log.stated_box is not None:
        raise InputError(f"The log holds {log.stated_box}, but {env} has {actions}. {_CHECK_ENV}")
    if values.size != len(values):
        raise InputError(
            f"Each action has the shape {values.shape[1:]}, as continuous or one-hot actions do, but {env} has "
            f"{actions}. Check --env, or give one whole number a step."
        )
    values = values.ravel()
    allowed = np.arange(actions.count) + actions.start
    if not (valid := np.isin(values, allowed)).all():
        step = valid.argmin()
        cause = " The log's actions seem continuous." if np.isfinite(values[step]) and values[step] % 1 else ""
        raise InputError(
            f"Step {step + 1} has the action {values[step]:g}, but {env}'s are the whole numbers "
            f"{allowed[0]} to {allowed[-1]}.{cause} {_CHECK_ENV}"
        )
    return values.astype(np.int32) - actions.start


def _check_stated(log: Log, actions: BoxActions, env: str) -> None:
    if log.stated_discrete:
        raise InputError(f"The log holds discrete actions, but {env} has {actions}. {_CHECK_ENV}")
    box = log.stated_box
    if box and not (box.size == actions.size and np.allclose([box.lows, box.highs], [actions.lows, actions.highs])):
        raise InputError(f"The log holds {box}, but {env} has {actions}. {_CHECK_ENV}")


def _index_notes(values: np.ndarray, actions: BoxActions, env: str) -> tuple[str, ...]:
    """Whole numbers from 0 are real amounts where the bounds agree, as for a switch or an order of goods."""
    if values.min() < 0 or not values.any() or (values % 1).any():
        return ()
    exceeds = (values > actions.high).any()
    if not exceeds and min(actions.lows) >= 0:
        return ()
    found = f"The log's actions are all whole numbers from 0 to {values.max():g}, as discrete actions are"
    if exceeds or values.dtype.kind != "f":
        raise InputError(
            f"{found}, but {env} has {actions}. Check --env, or save the actions as real numbers within those bounds."
        )
    return (f"{found}. They were read as {env}'s {actions}.",)


def _vectors(log: Log, actions: BoxActions, env: str) -> Log:
    _check_stated(log, actions, env)
    values = log.actions.reshape(len(log.actions), -1)
    shape = tuple(length for length in log.actions.shape[1:] if length > 1)
    if shape not in ((actions.size,), tuple(length for length in actions.env_shape if length > 1)):
        whole = values.shape[1] == 1 and not (np.nan_to_num(values) % 1).any()
        found = "is one whole number, as discrete actions are" if whole else f"has the shape {shape or (1,)}"
        raise InputError(f"Each of the log's actions {found}, but {env} has {actions}. {_CHECK_ENV}")
    with np.errstate(over="ignore"):
        vectors = values.astype(np.float32, copy=False)
    if not (finite := np.isfinite(vectors).all(1)).all():
        raise InputError(f"The action of step {finite.argmin() + 1} is NaN or infinite. Remove that step's episode.")
    notes = () if log.stated_box else _index_notes(values, actions, env)
    return replace(log, actions=vectors, notes=(*log.notes, *notes))


def _masks(masks: np.ndarray, count: int, env: str) -> np.ndarray:
    if masks[0].size != count:
        raise InputError(
            f"The log's action masks have {masks[0].size} entries, but {env} has {count} actions. "
            "Give true or false for each action, or remove the masks."
        )
    if not np.isin(masks, (0, 1)).all():
        raise InputError("The log's action masks hold more than true and false, or 1 and 0. Save them so.")
    return masks.reshape(-1, count).astype(bool)


def with_checked_actions(log: Log, source: EnvSource) -> Log:
    """With actions as indices from 0, or as flat vectors that are not yet clipped."""
    actions = source.spaces.actions
    masks = None if log.masks is None else _masks(log.masks, actions.size, source.name)
    if isinstance(actions, BoxActions):
        return _vectors(log, actions, source.name)
    assert isinstance(actions, DiscreteActions)
    return replace(log, actions=_indices(log, actions, source), masks=masks)


def check_legal(log: Log, played: np.ndarray, source: EnvSource) -> None:
    """Of the rows whose actions were `played`, since a row that only resets an environment may hold anything."""
    if log.masks is None or not len(illegal := played[~is_legal(log.actions, log.masks)[played]]):
        return
    step = illegal.min()
    raise InputError(
        f"Step {step + 1} has the action {source.spaces.actions.to_env(log.actions[step])}, which its action mask "
        "forbids. Log the mask from before each step, true for the legal actions, or remove the masks."
    )
