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
from brittle.demos.feature_columns import named_features, next_features, split_by_step, usual_features
from brittle.demos.log import Log, read_counters, read_flags, read_labels
from brittle.demos.names import find_roles, unread_ends
from brittle.demos.table_files import read_cells
from brittle.envs.source import EnvSource
from brittle.envs.spaces import Spaces
from brittle.runs.files import write_atomically


def _other_columns(cells: Cells, roles: dict[str, list[str]]) -> tuple[dict[str, str], dict[str, str]]:
    taken = set(itertools.chain(*roles.values()))
    return split_by_step(column for column in cells.table.columns if column not in taken)


def _labels(cells: Cells, columns: list[str]) -> np.ndarray:
    for column in columns:
        cells.refuse(column, cells.is_empty(column), "is empty. Give every row its episode and environment.")
    return read_labels([cells.labels(column) for column in columns])


def _actions(cells: Cells, columns: list[str], source: EnvSource) -> np.ndarray:
    spaces = source.spaces
    if not spaces.is_continuous and len(columns) == 1 and cells.holds_words(columns[0]):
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


def read_table(path: Path, source: EnvSource, given: Sequence[str] = ()) -> Log:
    """`given` are the user's names for the features' columns."""
    spaces = source.spaces
    cells = read_cells(path)
    features = named_features(cells, source, given)
    others = [column for column in cells.table.columns if column not in features]
    roles = find_roles(others)
    roles["action"] = action_columns(others, roles.get("action", []), continuous=spaces.is_continuous)
    present, following = _other_columns(cells, roles)
    lacks_workers = len(present) + len(roles.get("worker", ())) == math.prod(spaces.shape)
    if not features and lacks_workers and not any(map(cells.holds_vectors, present.values())):
        roles.pop("worker", None)  # a word such as `rank` names a feature here, or one would be missing
        present, following = _other_columns(cells, roles)
    features = features or usual_features(present, cells, source)
    successors = next_features(features, following, cells, source)

    masks = sorted(roles.get("mask", ()), key=number_in) if source.is_masked else []
    steps = [cells.values([column])[:, 0] for column in roles.get("step", ())]
    clocks = [cells.times(column) for column in (*roles.get("clock", ()), *roles.get("index", ()))]
    return Log(
        observations=cells.values(features),
        actions=_actions(cells, roles["action"], source),
        rewards=cells.values(roles["reward"]) if "reward" in roles else None,
        next_observations=cells.values(successors) if successors else None,
        workers=(_labels(cells, roles["worker"]),) if "worker" in roles else (),
        episode=_labels(cells, roles["episode"]) if "episode" in roles else None,
        masks=cells.flag_rows(masks) if masks else None,
        notes=unread_ends(column for column in present.values() if column not in features),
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
