"""Which of a table's columns hold the observation, and in what order."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from brittle.demos.action_columns import opens_action
from brittle.demos.cells import Cells
from brittle.demos.names import has_role, plain
from brittle.envs.layout import layout_of
from brittle.envs.sensors import sensors_of
from brittle.envs.source import EnvSource
from brittle.errors import InputError

_CALLED = r"(?:s|obs|observations?|states?)"
_OBSERVATION = rf"{_CALLED}(?:\d+|_.+)?"
_BOOKKEEPING = (
    r"(.+_)?(eps(ilon)?|returns?|rewards?|score|advantages?|loss|entropy|lr|learning_rate|version|iter(ation)?|epoch)"
    r"|(v|q|value|vf)(_?preds?|s)?|q_?(values?)?_?\d+|update|checkpoint"
)


def _in_number_order(columns: list[str]) -> list[str]:
    """Columns that differ only in their numbers, such as x0, x1, x10, x2, trade places to count upwards."""
    families = defaultdict(list)
    for column in columns:
        families[re.sub(r"\d+", "#", plain(column))].append(column)
    for family in families.values():
        family.sort(key=lambda column: [int(number) for number in re.findall(r"\d+", column)], reverse=True)
    return [families[re.sub(r"\d+", "#", plain(column))].pop() for column in columns]


def _check_width(columns: list[str], cells: Cells, source: EnvSource | None) -> None:
    if source is None:
        return
    size = math.prod(source.spaces.shape)
    if len(columns) != size and not (len(columns) < size and any(map(cells.holds_vectors, columns))):
        raise InputError(
            f"The environment shows {size} features, but the log has {len(columns)} columns for them "
            f"({', '.join(columns[:12])}). Name the right ones, in the environment's order, with --feature-columns."
        )


def named_features(cells: Cells, source: EnvSource | None, given: Sequence[str]) -> list[str]:
    """The columns that the user names; or else those with the environment's names or keys, if each has one."""
    columns = {plain(column): column for column in cells.table.columns}
    if missing := [name for name in given if name not in cells.table and plain(name) not in columns]:
        listed = ", ".join(cells.table.columns[:30])
        raise InputError(f"The log has no column {missing[0]!r}. Give --feature-columns some of {listed}.")
    if given:
        chosen = [name if name in cells.table else columns[plain(name)] for name in given]
        _check_width(chosen, cells, source)
        return chosen
    if source is None:
        return []
    # A feature may be the last action or reward, but a column with just that name is the step's own.
    bare = {name: column for name, column in columns.items() if not (opens_action(name) or has_role(name, "reward"))}
    bare |= {
        re.sub(rf"^{_CALLED}_", "", name): one for name, one in columns.items() if re.fullmatch(_OBSERVATION, name)
    }
    sensors = [plain(sensor.name) for sensor in sensors_of(source)]
    keys = [plain(part.key) for part in layout_of(source.spaces.native)]
    for names in (sensors, keys):
        chosen = [bare[name] for name in dict.fromkeys(names) if name in bare]
        if chosen and len(chosen) == len(names) and cells.width(chosen) == source.spaces.low.size:
            return chosen
    return []


def split_by_step(columns: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """By plain name: those of the present step, and those of the next."""
    present = {}
    following = {}
    for column in columns:
        name, is_next = re.subn(r"^(next|new)_?|_(next|prime)(?=_|\d|$)", "", plain(column))
        (following if is_next else present)[name] = column
    return present, following


def usual_features(names: dict[str, str], cells: Cells, source: EnvSource | None) -> list[str]:
    """Of columns by plain name: those called observations, or else all of them."""
    called = [column for name, column in names.items() if re.fullmatch(_OBSERVATION, name)]
    columns = _in_number_order(called or list(names.values()))
    _check_width(columns, cells, source)
    return columns


def likely_features(present: dict[str, str], following: dict[str, str], cells: Cells) -> list[str]:
    """Where no environment says how many there are."""
    twinned = {name: column for name, column in present.items() if name in following}
    numbers = {
        name: column
        for name, column in present.items()
        if not (re.fullmatch(_BOOKKEEPING, name) or cells.holds_words(column) or cells.is_empty(column).all())
    }
    if not (features := usual_features(twinned or numbers, cells, None)):
        raise InputError("No column of the log holds an observation. Name those that do with --feature-columns.")
    return features


def next_features(features: list[str], following: dict[str, str], cells: Cells, source: EnvSource | None) -> list[str]:
    """None unless each feature has one."""
    names = [plain(column) for column in features]
    if all(name in following for name in names):
        return [following[name] for name in names]
    is_called_so = any(re.fullmatch(_OBSERVATION, name) for name in following)
    return usual_features(following, cells, source) if is_called_so else []
