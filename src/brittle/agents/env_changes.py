"""Whether an environment has the wrappers and arguments that an agent's file names.

They are written as one text: `package.Wrapper, package.Other(size=2), gravity=-5`.
Only the RL Zoo's TimeFeatureWrapper, which brittle rebuilds, is applied on the file's word.
"""

import re
from collections import Counter
from contextlib import closing
from dataclasses import replace
from typing import Any

from brittle import usercode
from brittle.agents.origin import Origin
from brittle.envs.source import EnvSource, layers
from brittle.envs.time_feature import REFERENCE, TimeFeature, TimeFeatureWrapper
from brittle.errors import InputError

_TIME_FEATURE_CLASS = (
    r"(?:sb3_contrib\.common\.wrappers(?:\.time_feature)?|(?:rl_zoo3|utils)\.wrappers|brittle\.envs\.time_feature)"
    r"[.:]TimeFeatureWrapper"
)
# With any other argument it is another wrapper, and the user's to repeat.
_TIME_FEATURE_ARGUMENT = r"max_steps=(?P<max_steps>[1-9]\d*)(?:\.0)?|test_mode=(?P<test_mode>True|False)"
_TIME_FEATURE = re.compile(
    rf"(?:^|, )(?P<item>{_TIME_FEATURE_CLASS}(?:\((?:(?:{_TIME_FEATURE_ARGUMENT})(?:, )?)*\))?)(?=, |$)"
)


def _outline(changes: str) -> list[str]:
    """The items, with whatever is quoted or bracketed cut down to a `*`."""
    count = 1
    while count:
        changes, count = re.subn(r"""'[^']*'|"[^"]*"|[(\[{][^()\[\]{}'"]*[)\]}]""", "*", changes)
    return [item for item in changes.split(", ") if item]


def _last_name(name: str) -> str:
    return re.split(r"[.:]", name)[-1]


def _wrapper_names(source: EnvSource) -> Counter[str]:
    """Of the environment's layers, and of the functions that made them."""
    given = Counter(_last_name(usercode.name_of(wrapper)) for wrapper in source.wrappers)
    with closing(source.make()) as env:
        return given | Counter(type(layer).__name__ for layer in layers(env))


def _is_time_feature_class(wrapper: Any) -> bool:
    if not isinstance(wrapper, type):
        return False
    return re.fullmatch(_TIME_FEATURE_CLASS, f"{wrapper.__module__}.{wrapper.__name__}") is not None


def _place_beneath(later: Counter[str], origin: Origin, source: EnvSource) -> int:
    """Where among the user's wrappers the time feature goes, so that those named `later` stand on top of it."""
    source = replace(source, frame_stack=1)  # the stack comes last, and may need every wrapper
    place = len(source.wrappers)
    names = _wrapper_names(source)
    for index in reversed(range(place)):
        beneath = _wrapper_names(replace(source, wrappers=source.wrappers[:index]))
        if added := later & (names - beneath):
            later = later - added
            place = index
        names = beneath
    if built_in := later & names:
        raise InputError(
            f"{origin.name} was trained with {next(iter(built_in))} on top of a TimeFeatureWrapper, but {source.name} "
            f"has it built in. Give it with --wrapper instead, or build in {REFERENCE} beneath it."
        )
    return place


def with_its_time_feature(origin: Origin, source: EnvSource) -> EnvSource:
    """A user who gives the wrapper's bare class gets the file's arguments. One who builds it is taken to know them."""
    named = _TIME_FEATURE.search(origin.env_changes)
    if named is None:
        return source
    feature = TimeFeature(int(named["max_steps"] or TimeFeature.max_steps), named["test_mode"] == "True")
    wrappers = list(source.wrappers)
    given = [index for index, wrapper in enumerate(wrappers) if _is_time_feature_class(usercode.resolve(wrapper))]
    if given:
        wrappers[given[0]] = feature
    elif TimeFeatureWrapper.__name__ in _wrapper_names(source):
        return source
    else:
        following = _outline(origin.env_changes[named.end() :])
        later = Counter(_last_name(item.rstrip("*")) for item in following if "=" not in item)
        wrappers.insert(_place_beneath(later, origin, source), feature)
    return replace(source, wrappers=tuple(wrappers))


def waived(origin: Origin) -> Origin:
    """Without the changes that are the user's to repeat."""
    named = _TIME_FEATURE.search(origin.env_changes)
    return replace(origin, env_changes=named["item"] if named else "")


def missing_changes(origin: Origin, source: EnvSource) -> list[str]:
    """The wrappers that the environment lacks, and the arguments that were given no value."""
    if not origin.env_changes:
        return []
    given = [(_last_name(usercode.name_of(wrapper)), usercode.resolve(wrapper)) for wrapper in source.wrappers]
    present = _wrapper_names(source)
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
