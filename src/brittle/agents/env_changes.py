"""Whether an environment has the wrappers and arguments that an agent's file names.

They are written as one text: `package.Wrapper, package.Other(size=2), gravity=-5`.
"""

import re
from contextlib import closing

from brittle import usercode
from brittle.agents.origin import Origin
from brittle.envs.source import EnvSource, layers


def _outline(changes: str) -> list[str]:
    """The items, with whatever is quoted or bracketed cut down to a `*`."""
    count = 1
    while count:
        changes, count = re.subn(r"""'[^']*'|"[^"]*"|[(\[{][^()\[\]{}'"]*[)\]}]""", "*", changes)
    return [item for item in changes.split(", ") if item]


def _last_name(name: str) -> str:
    return re.split(r"[.:]", name)[-1]


def missing_changes(origin: Origin, source: EnvSource) -> list[str]:
    """The wrappers that the environment lacks, and the arguments that were given no value."""
    if not origin.env_changes:
        return []
    given = [(_last_name(usercode.name_of(wrapper)), usercode.resolve(wrapper)) for wrapper in source.wrappers]
    with closing(source.make()) as env:
        present = {type(layer).__name__ for layer in layers(env)} | {name for name, _ in given}
    without_arguments = {name for name, wrapper in given if isinstance(wrapper, type)}
    sets_its_own_arguments = source.is_custom and source.name != origin.env
    missing = []
    for item in _outline(origin.env_changes):
        key, is_argument, _ = item.partition("=")
        wrapper = _last_name(item.rstrip("*"))
        if is_argument:
            if key not in source.kwargs and not sets_its_own_arguments:
                missing.append(key)
        elif wrapper not in present:
            missing.append(wrapper)
        elif item.endswith("*") and wrapper in without_arguments:
            missing.append(f"{wrapper}'s arguments")
    return missing
