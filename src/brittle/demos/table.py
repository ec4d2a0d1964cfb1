"""CSV and TSV logs, with a column for each feature or a vector in each cell."""

import csv
import itertools
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brittle.demos.action_columns import action_columns, number_in, opens_action
from brittle.demos.base import Demonstrations
from brittle.demos.cells import Cells
from brittle.demos.log import Log, read_counters, read_flags, read_labels
from brittle.demos.names import find_roles, has_role, plain, unread_ends
from brittle.envs.source import EnvSource
from brittle.envs.spaces import Spaces
from brittle.errors import InputError
from brittle.runs.files import write_atomically

_IGNORED = r"seed|infos?"
_OBSERVATION = r"(?:s|obs|observations?|states?)(?:\d+|_.+)?"
_TITLE_ROWS = 50


def _find_header(path: Path) -> tuple[int, str, list[str]]:
    """The first row with an action column and another beside it: its position, its separator and its names."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for position, line in enumerate(itertools.islice(iter(lambda: file.readline(2**16), ""), _TITLE_ROWS)):
            for separator in "\t;,|":
                names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if sum(map(bool, names)) > 1 and any(map(opens_action, names)):
                    return position, separator, [name.strip() for name in names]
    raise InputError(
        f"{path} has no header with a column named `action`, or `action_0`, `action_1` and so on. "
        "Save it as UTF-8 CSV, with a header row."
    )


def _read_cells(path: Path) -> Cells:
    position, separator, names = _find_header(path)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for _ in range(position):
            file.readline()
        table: Any = pd.read_csv(
            file,
            sep=separator,
            header=None,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    table = table.fillna("").apply(lambda column: column.str.strip())
    table.index += position + 1
    table = table[(table != "").any(axis=1) & (table != table.iloc[0]).any(axis=1)]  # joined logs repeat the header
    table.columns = names
    spare = pd.Index(names).duplicated() & [has_role(name, "index") for name in names]
    table = table.loc[:, ~spare & [not re.fullmatch(_IGNORED, plain(name)) for name in names]]
    if table.empty:
        raise InputError(f"{path} has a header, but no steps.")
    if table.columns.has_duplicates:
        raise InputError(f"Row {position + 1} names the column {table.columns[table.columns.duplicated()][0]!r} twice.")
    return Cells(table, separator)


def _in_number_order(columns: list[str]) -> list[str]:
    """Columns that differ only in their numbers, such as x0, x1, x10, x2, trade places to count upwards."""
    families = defaultdict(list)
    for column in columns:
        families[re.sub(r"\d+", "#", plain(column))].append(column)
    for family in families.values():
        family.sort(key=lambda column: [int(number) for number in re.findall(r"\d+", column)], reverse=True)
    return [families[re.sub(r"\d+", "#", plain(column))].pop() for column in columns]


def _feature_columns(names: dict[str, str], cells: Cells, size: int) -> list[str]:
    """Of columns by plain name: those called observations, or else all of them."""
    called = [column for name, column in names.items() if re.fullmatch(_OBSERVATION, name)]
    columns = _in_number_order(called or list(names.values()))
    if len(columns) != size and not (len(columns) == 1 and cells.holds_vectors(columns[0])):
        raise InputError(
            f"The environment shows {size} features, but the log has {len(columns)} columns for them "
            f"({', '.join(columns[:12])}). Check --env, or name the features obs_0, obs_1 and so on."
        )
    return columns


def _other_columns(cells: Cells, roles: dict[str, list[str]]) -> tuple[dict[str, str], dict[str, str]]:
    """The columns with no role, by plain name: those of the present step, and those of the next."""
    present = {}
    following = {}
    taken = set(itertools.chain(*roles.values()))
    for column in cells.table.columns:
        if column not in taken:
            name, is_next = re.subn(r"^(next|new)_?|_(next|prime)(?=_|\d|$)", "", plain(column))
            (following if is_next else present)[name] = column
    return present, following


def _labels(cells: Cells, columns: list[str]) -> np.ndarray:
    for column in columns:
        cells.refuse(column, cells.table[column] == "", "is empty. Give every row its episode and environment.")
    return read_labels([cells.table[column].to_numpy() for column in columns])


def _actions(cells: Cells, columns: list[str], spaces: Spaces) -> np.ndarray:
    actions = cells.values(columns)
    if not spaces.is_continuous and actions.shape[1] == 1:
        allowed = np.arange(spaces.n_actions) + spaces.action_start
        cause = "The log's actions seem continuous. " if (actions % 1).mean() > 0.1 else ""
        problem = f"is not a discrete action from {allowed[0]} to {allowed[-1]}. {cause}Check --env."
        cells.refuse(columns[0], ~np.isin(actions[:, 0], allowed), problem)
    return actions


def read_table(path: Path, source: EnvSource) -> Log:
    spaces = source.spaces
    cells = _read_cells(path)
    roles = find_roles(cells.table.columns)
    roles["action"] = action_columns(cells.table.columns, roles.get("action", []), continuous=spaces.is_continuous)
    size = math.prod(spaces.shape)
    present, following = _other_columns(cells, roles)
    if len(present) + len(roles.get("worker", ())) == size and not any(map(cells.holds_vectors, present.values())):
        roles.pop("worker", None)  # a word such as `rank` names a feature here, or one would be missing
        present, following = _other_columns(cells, roles)
    features = _feature_columns(present, cells, size)
    successors = [following[name] for column in features for name in following if present.get(name) == column]
    if len(successors) != len(features) and any(re.fullmatch(_OBSERVATION, name) for name in following):
        successors = _feature_columns(following, cells, size)

    masks = sorted(roles.get("mask", ()), key=number_in) if source.is_masked else []
    steps = [cells.numbers([column])[:, 0] for column in roles.get("step", ())]
    clocks = [cells.times(column) for column in (*roles.get("clock", ()), *roles.get("index", ()))]
    return Log(
        observations=cells.values(features),
        actions=_actions(cells, roles["action"], spaces),
        rewards=cells.values(roles["reward"]) if "reward" in roles else None,
        next_observations=cells.values(successors) if len(successors) == len(features) else None,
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
