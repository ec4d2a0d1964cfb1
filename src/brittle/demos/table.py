"""CSV and TSV logs, with a column for each feature or a vector in each cell."""

import csv
import itertools
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brittle.demos.base import Demonstrations
from brittle.demos.cells import Cells
from brittle.demos.log import Log
from brittle.envs.spaces import Spaces
from brittle.errors import InputError
from brittle.runs.files import write_atomically

_ROLES = {
    "action": r"a|acts?|actions?",
    "reward": r"r|rews?|rewards?",
    "terminated": r"terminated|terminations?",
    "truncated": r"truncated|truncations?|timeouts?",
    "done": r"dones?|terminals?|is_(done|last|terminal)",
    "start": r"episode_starts?|is_first",
    "episode": r"(episode|ep|traj|trajectory)(_?(id|idx|index|no|num|number))?",
    "worker": r"(env|worker)(_?(id|idx|index))?",
    "step": r"t|(time_?)?steps?(_?(id|idx|index|no|num|number))?",
}
_IGNORED = r"|unnamed_\d+|index|level_0|id|row|time|timestamp|seed|infos?"
_OBSERVATION = r"(?:s|obs|observations?|states?)(?:_?(\d+)|_(.+))?"
_TITLE_ROWS = 50


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _find_header(path: Path) -> tuple[int, str, list[str]]:
    """The first row with an action column and another beside it: its position, its separator and its names."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for position, line in enumerate(itertools.islice(iter(lambda: file.readline(2**16), ""), _TITLE_ROWS)):
            for separator in "\t;,|":
                names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if sum(map(bool, names)) > 1 and any(re.fullmatch(_ROLES["action"], _plain(name)) for name in names):
                    return position, separator, [name.strip() for name in names]
    raise InputError(f"{path} has no header with a column named `action`. Save it as UTF-8 CSV, with a header row.")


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
    table = table.loc[:, [not re.fullmatch(_IGNORED, _plain(name)) for name in names]]
    if table.empty:
        raise InputError(f"{path} has a header, but no steps.")
    if table.columns.has_duplicates:
        raise InputError(f"Row {position + 1} names the column {table.columns[table.columns.duplicated()][0]!r} twice.")
    return Cells(table, separator)


def _roles(columns: list[str]) -> dict[str, str]:
    roles = {}
    for role, pattern in _ROLES.items():
        found = [column for column in columns if re.fullmatch(pattern, _plain(column))]
        found = [column for column in found if len(column) > 1] or found  # a lone letter may name a feature
        if len(found) > 1:
            raise InputError(
                f"The columns {found[0]!r} and {found[1]!r} could both be the {role}. Remove or rename one."
            )
        if found:
            roles[role] = found[0]
    return roles


def _feature_columns(names: dict[str, str], cells: Cells, size: int) -> list[str]:
    """Of columns by plain name: those called observations, in the order of their numbers; or else all of them."""
    matches = {column: match for name, column in names.items() if (match := re.fullmatch(_OBSERVATION, name))}
    columns = list(matches or names.values())
    if matches and all(match[1] for match in matches.values()):
        columns.sort(key=lambda column: int(matches[column][1]))
    if len(columns) != size and not (len(columns) == 1 and cells.holds_vectors(columns[0])):
        raise InputError(
            f"The environment shows {size} features, but the log has {len(columns)} columns for them "
            f"({', '.join(columns[:12])}). Check --env, or name the features obs_0, obs_1 and so on."
        )
    return columns


def _in_episode_order(cells: Cells, roles: dict[str, str]) -> np.ndarray | None:
    """Sorts interleaved episodes apart, and gives where the columns that count episodes or steps show an end."""
    table, labels = cells.table, [roles[role] for role in ("worker", "episode") if role in roles]
    for column in labels:
        cells.refuse(column, table[column] == "", "is empty. Give every row its episode.")
    groups = table.groupby(labels, sort=False).ngroup().to_numpy() if labels else np.zeros(len(table), int)
    steps = cells.numbers([roles["step"]])[:, 0] if "step" in roles else np.arange(len(table))
    countable = "episode" in roles and not pd.DataFrame({"group": groups, "step": steps}).duplicated().any()
    order = np.lexsort((steps, groups)) if countable else np.argsort(groups, kind="stable")
    cells.table = table.iloc[order]
    ends = np.append((np.diff(groups[order]) != 0) | (np.diff(steps[order]) <= 0), False)
    if "step" in roles and not countable and ends.mean() >= 0.5:
        cells.refuse(roles["step"], np.roll(ends, 1), "does not count on from the row before. Add an episode column.")
    return ends if ends.any() or "episode" in roles else None


def read_table(path: Path, spaces: Spaces) -> Log:
    cells = _read_cells(path)
    roles = _roles(list(cells.table.columns))
    ends = _in_episode_order(cells, roles)
    present, following = {}, {}
    for column in (column for column in cells.table.columns if column not in roles.values()):
        name, is_next = re.subn(r"^(next|new)_?|_(next|prime)(?=_|\d|$)", "", _plain(column))
        (following if is_next else present)[name] = column
    size = math.prod(spaces.shape)
    features = _feature_columns(present, cells, size)
    successors = [following[name] for column in features for name in following if present.get(name) == column]
    if len(successors) != len(features) and any(re.fullmatch(_OBSERVATION, name) for name in following):
        successors = _feature_columns(following, cells, size)

    flags = {role: cells.flags(roles[role]) for role in ("done", "start", "terminated", "truncated") if role in roles}
    if "start" in flags:
        flags["start"] = np.append(flags["start"][1:], False)
    marks = [mark for mark in (ends, flags.get("start")) if mark is not None]
    boundaries = np.any(marks, axis=0) if marks else None
    actions = cells.values([roles["action"]])
    allowed = np.arange(spaces.n_actions) + spaces.action_start
    cells.refuse(
        roles["action"], ~np.isin(actions, allowed).all(1), f"is not an action from {allowed[0]} to {allowed[-1]}."
    )
    return Log(
        observations=cells.values(features),
        actions=actions,
        rewards=cells.values([roles["reward"]]) if "reward" in roles else None,
        next_observations=cells.values(successors) if len(successors) == len(features) else None,
        ends=flags.get("done", boundaries),
        terminated=flags.get("terminated"),
        truncated=flags.get("truncated"),
        cuts=boundaries,
    )


def write_table(demos: Demonstrations, action_start: int, path: Path) -> None:
    def features(prefix: str, values: np.ndarray) -> dict[str, np.ndarray]:
        return {f"{prefix}_{index}": column for index, column in enumerate(values.reshape(len(values), -1).T)}

    columns = {**features("obs", demos.observations), "action": demos.actions + action_start, "reward": demos.rewards}
    columns |= features("next_obs", demos.next_observations)
    columns |= {"terminated": demos.terminated, "truncated": demos.last & ~demos.terminated}
    write_atomically(
        path, pd.DataFrame(columns).to_csv(index=False, sep="\t" if path.suffix.lower() == ".tsv" else ",")
    )
