"""Which of a table's columns hold the action: one column, or a numbered column for each dimension."""

import re
from collections import defaultdict
from collections.abc import Iterable

from brittle.demos.names import ACTION, has_role, plain
from brittle.errors import InputError

_NUMBERED = re.compile(rf"({ACTION})_?(\d+)")


def opens_action(name: str) -> bool:
    """Whether this may be the action's only column, or its first."""
    numbered = _NUMBERED.fullmatch(plain(name))
    return int(numbered[2]) <= 1 if numbered else has_role(name, "action")


def number_in(name: str) -> int:
    return int("".join(re.findall(r"\d", name)) or 0)


def _numbered_families(names: Iterable[str]) -> list[list[str]]:
    families = defaultdict(list)
    for name in names:
        if numbered := _NUMBERED.fullmatch(plain(name)):
            families[numbered[1]].append(name)
    return [sorted(family, key=number_in) for family in families.values()]


def action_columns(names: Iterable[str], single: list[str], *, continuous: bool) -> list[str]:
    """`single` holds the column that is called the action and has no number, if there is one."""
    if single and not continuous:
        return single
    found = ([single] if single else []) + _numbered_families(names)
    # Beside a fuller name, `a` and `a1` are features.
    found = [columns for columns in found if plain(columns[0]).startswith("act")] or found
    if len(found) > 1:
        raise InputError(f"{found[0][0]!r} and {found[1][0]!r} could both hold the action. Remove or rename one.")
    if not found:
        raise InputError("No column is left for the action. Leave it out of --feature-columns.")
    (columns,) = found
    numbers = [number_in(column) for column in columns]
    if numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        raise InputError(
            f"The action's columns ({', '.join(columns[:12])}) skip or repeat a number. "
            "Name them action_0, action_1 and so on."
        )
    return columns
