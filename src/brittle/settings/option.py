"""One option, as the command line, the Python signatures and the reference page see it."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin


@dataclass(frozen=True)
class Usage:
    """In a field's `Annotated`: what its name and type do not say."""

    flag: str = ""  # where it is not the name with dashes
    repeatable: bool = False
    names_file: bool = False  # it may be a path or file.py:name, though its type is not Path
    shell_only: bool = False
    shell_requires: bool = False


def bare_type(annotation: Any) -> Any:
    """Without its validators, and without None."""
    origin = get_origin(annotation)
    members = [member for member in get_args(annotation) if member is not NoneType]
    if origin is Annotated or (origin in (Union, UnionType) and len(members) == 1):
        return bare_type(members[0])
    return annotation


@dataclass(frozen=True)
class Option:
    name: str
    type: Any
    default: Any  # None where there is none, or where it depends on other options
    description: str
    heading: str
    required: bool
    is_argument: bool  # it has no flag on the command line
    usage: Usage

    @property
    def flag(self) -> str:
        return self.name.upper() if self.is_argument else self.usage.flag or f"--{self.name.replace('_', '-')}"

    @property
    def is_list(self) -> bool:
        return get_origin(self.type) is tuple

    @property
    def item_type(self) -> Any:
        return bare_type(get_args(self.type)[0]) if self.is_list else self.type

    @property
    def help(self) -> str:
        """The description, with the choices and the default."""
        sentences = [self.description]
        if get_origin(self.item_type) is Literal:
            sentences.append(f"{'Any' if self.is_list else 'One'} of {', '.join(get_args(self.item_type))}.")
        if self.usage.repeatable:
            sentences.append("Repeatable.")
        if self.default not in (None, ()) and self.type is not bool:
            default = ",".join(map(str, self.default)) if self.is_list else self.default
            sentences.append(f"Default: {default}.")
        return " ".join(sentences)


def no_such_option(name: str, known: Iterable[str]) -> str:
    known = sorted(known)
    similar = difflib.get_close_matches(name, known, n=1)
    remedy = f"Did you mean {similar[0]!r}?" if similar else f"The options are {', '.join(known)}."
    return f"There is no option {name!r}. {remedy}"
