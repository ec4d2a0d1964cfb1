"""The usual names of a log's columns and arrays."""

import re
from collections.abc import Iterable

from brittle.errors import InputError

_ID = r"(_?(ids?|idx|index|ind|indices|no|nr|num|number|rank))?"
_WORKER = r"(sub_?|vec_?)?env(ironment)?|worker|actor|rank|instance|proc(ess)?|pid|thread|runner|replica|run|sim"
ACTION = r"a|acts?|actions?"
FLAGS = {
    "terminated": r"(is_)?terminateds?|terminations?",
    "truncated": r"(infos?_)?(is_|time_?limit_)?(truncateds?|truncations?|truncs?|time_?outs?|timed_out)|time_?limit",
    "terminal": r"(is_)?terminals?|terms?",
    "done": r"(is_|episode_|ep_)?dones?(_float)?|is_last|(episode|ep)_(ends?|over)|end_of_episode",
    "not_done": r"not_?dones?",
    "start": r"(episode|ep)_starts?|is_(first|start)|new_episode",
}
_ROLES = FLAGS | {
    "action": ACTION,
    "mask": r"actions?_?masks?(_?\d+)?",
    "reward": r"r|rews?|rewards?",
    "episode": rf"(episodes?|eps?|traj|trajectory){_ID}",
    "worker": rf"({_WORKER})s?{_ID}|(worker|actor)_?names?|(agent|client|node|robot)_?(id|idx|index)",
    "step": rf"t|((global|total|env|episode|ep|num)_?)?(time_?)?steps?{_ID}|step_(count|in_episode)",
    "clock": r"(wall_?|sim_?|date_?)?time(_?stamps?)?|ts|(frame|tick)_(id|idx|index|no|num|number)",
    "index": r"|unnamed_\d+|index|level_0|id|row",
}
_ABOUT_ENDS = r"done|termin|trunc|time_?out|(^|_)(ends?|ended|last|first|starts?|resets?|finished|masks?|step_type)$"


def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def has_role(name: str, role: str) -> bool:
    return bool(re.fullmatch(_ROLES[role], plain(name)))


def find_roles(names: Iterable[str]) -> dict[str, list[str]]:
    """The names that have each role."""
    roles = {}
    names = list(names)
    for role in _ROLES:
        found = [name for name in names if has_role(name, role)]
        found = [name for name in found if len(name) != 1] or found  # a lone letter may name a feature
        if len(found) > 1 and role in ("action", "reward"):
            raise InputError(f"{found[0]!r} and {found[1]!r} could both be the {role}. Remove or rename one.")
        if found:
            roles[role] = found
    return roles


def unread_ends(unread: Iterable[str]) -> tuple[str, ...]:
    """A note for each name that seems to speak of ends, but whose meaning differs from one library to the next."""
    return tuple(
        f"The log's {name!r} was not read. If it marks the ends of episodes, give them as `terminated` and `truncated`."
        for name in unread
        if re.search(_ABOUT_ENDS, plain(name)) and not re.search(r"action|obs", plain(name))
    )
