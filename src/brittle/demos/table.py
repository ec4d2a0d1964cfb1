"""Logs that are tables, with a column for each feature or a vector in each cell."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from brittle.demos.action_columns import action_columns, number_in
from brittle.demos.actions import actions_named, no_such_action
from brittle.demos.base import Demonstrations
from brittle.demos.cells import Cells
from brittle.demos.feature_columns import likely_features, named_features, next_features, split_by_step, usual_features
from brittle.demos.log import Log, read_counters, read_flags, read_labels, read_workers
from brittle.demos.names import find_roles, unread_ends
from brittle.demos.probabilities import read_probabilities
from brittle.demos.table_files import read_cells
from brittle.envs.source import EnvSource
from brittle.envs.spaces import Spaces
from brittle.runs.files import write_atomically


def _other_columns(cells: Cells, roles: dict[str, list[str]]) -> tuple[dict[str, str], dict[str, str]]:
    taken = set(itertools.chain(*roles.values()))
    return split_by_step(column for column in cells.table.columns if column not in taken)


def _labels(cells: Cells, columns: Sequence[str]) -> dict[str, np.ndarray]:
    for column in columns:
        cells.refuse(column, cells.is_empty(column), "is empty. Give every row its episode and environment.")
    return {column: cells.labels(column) for column in columns}


def _actions(cells: Cells, columns: list[str], source: EnvSource | None) -> np.ndarray:
    is_worded = len(columns) == 1 and cells.holds_words(columns[0])
    if source is None:
        return cells.labels(columns[0]) if is_worded else cells.values(columns)
    spaces = source.spaces
    if is_worded and not spaces.is_continuous:
        named = actions_named(cells.text(columns[0]).to_numpy(), source)
        cells.refuse(columns[0], np.isnan(named), no_such_action(source))
        return named
    actions = cells.values(columns)
    if not spaces.is_continuous and actions.shape[1] == 1:
        allowed = np.arange(spaces.n_actions) + spaces.action_start
        cause = "The log's actions seem continuous. " if (actions % 1).mean() > 0.1 else ""
        problem = f"is not a discrete action from {allowed[0]} to {allowed[-1]}. {cause}Check --env."
        cells.refuse(columns[0], ~np.isin(actions[:, 0], allowed), problem)
    return actions


def _feature_names(cells: Cells, features: list[str]) -> tuple[str, ...]:
    widths = {column: cells.width([column]) for column in features}
    return tuple(
        f"{column}[{index}]" if width > 1 else column for column, width in widths.items() for index in range(width)
    )


def read_table(path: Path, source: EnvSource | None, given: Sequence[str] = ()) -> Log:
    """`given` are the user's names for the features' columns."""
    cells = read_cells(path)
    cells.allows_nan = source is None
    features = named_features(cells, source, given)
    others = [column for column in cells.table.columns if column not in features]
    roles = find_roles(others)
    continuous = source is not None and source.spaces.is_continuous
    roles["action"] = action_columns(others, roles.get("action", []), continuous=continuous)
    present, following = _other_columns(cells, roles)
    policy = {}
    if source is None:
        spare = [column for column in present.values() if column not in features and not cells.holds_words(column)]
        policy, spent = read_probabilities(spare, cells.values)
        present = {name: column for name, column in present.items() if column not in spent}
        features = features or likely_features(present, following, cells)
    elif not features:
        lacks_workers = len(present) + len(roles.get("worker", ())) == math.prod(source.spaces.shape)
        if lacks_workers and not any(map(cells.holds_vectors, present.values())):
            roles.pop("worker", None)  # a word such as `rank` names a feature here, or one would be missing
            present, following = _other_columns(cells, roles)
        features = usual_features(present, cells, source)
    successors = next_features(features, following, cells, source)

    masks = sorted(roles.get("mask", ()), key=number_in) if source is None or source.is_masked else []
    steps = [cells.values([column])[:, 0] for column in roles.get("step", ())]
    clocks = [cells.times(column) for column in (*roles.get("clock", ()), *roles.get("index", ()))]
    return Log(
        observations=cells.values(features),
        actions=_actions(cells, roles["action"], source),
        rewards=cells.values(roles["reward"]) if "reward" in roles else None,
        next_observations=cells.values(successors) if successors else None,
        episode=read_labels(list(_labels(cells, roles["episode"]).values())) if "episode" in roles else None,
        masks=cells.flag_rows(masks) if masks else None,
        feature_names=_feature_names(cells, features),
        notes=unread_ends(column for column in present.values() if column not in features),
        **policy,
        **read_workers(_labels(cells, roles.get("worker", ()))),
        **read_flags(roles, cells.flags),
        **read_counters(steps, [clock for clock in clocks if np.isfinite(clock).all()]),
    )


def _numbered(prefix: str, values: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{prefix}_{index}": column for index, column in enumerate(values.reshape(len(values), -1).T)}


def write_table(demos: Demonstrations, spaces: Spaces, path: Path) -> None:
    actions = (
        _numbered("action", demos.actions) if spaces.is_continuous else {"action": demos.actions + spaces.action_start}
    )
    columns = {**_numbered("obs", demos.observations), **actions, "reward": demos.rewards}
    columns |= _numbered("next_obs", demos.next_observations)
    columns |= {"terminated": demos.terminated, "truncated": demos.last & ~demos.terminated}
    if demos.masks is not None:
        columns |= _numbered("action_mask", demos.masks)
    write_atomically(
        path, pd.DataFrame(columns).to_csv(index=False, sep="\t" if path.suffix.lower() == ".tsv" else ",")
    )
