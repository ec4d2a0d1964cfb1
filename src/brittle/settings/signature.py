"""A command's Python twin, made from its options."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from brittle.errors import InputError
from brittle.settings.base import CommandOptions
from brittle.settings.option import Option, no_such_option


def options_class(command: Callable[..., Any]) -> type[CommandOptions]:
    return inspect.signature(command).parameters["options"].annotation


def _accepted(option: Option) -> Any:
    """The type that a caller may pass, which is wider than the one that is stored."""
    if option.type is Any:
        return Any
    if option.type is Path:
        return str | Path | None
    if get_origin(option.type) is dict:
        return Mapping[*get_args(option.type)] | str | None  # pyright: ignore[reportInvalidTypeArguments]
    if not option.is_list:
        return option.type | None
    item = option.item_type
    return Iterable[item] | (item if item in (int, float) else str) | str | None


def _parameter(option: Option, *, positional: bool) -> inspect.Parameter:
    """Every one has a default, since `config` may give even those that are required."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if positional else inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(option.name, kind, default=option.default, annotation=_accepted(option))


def twin(command: Callable[..., Any]) -> Callable[..., Any]:
    """From `command(options)`, a function that takes each option as a parameter."""
    kind = options_class(command)
    options = [option for option in kind.options() if not option.usage.shell_only]
    parameters = [_parameter(option, positional=option.name in kind.positional) for option in options]
    signature = inspect.signature(command).replace(parameters=parameters)

    def call(*arguments: Any, **keywords: Any) -> Any:
        if unknown := keywords.keys() - signature.parameters.keys():
            raise InputError(no_such_option(min(unknown), signature.parameters))
        return command(kind.of(**signature.bind(*arguments, **keywords).arguments))

    entries = [
        textwrap.fill(f"{option.name}: {option.help}", 112, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for option in options
    ]
    call.__doc__ = "\n".join([str(kind.__doc__), "", "Args:", *entries])
    call.__name__ = command.__name__
    call.__qualname__ = command.__name__
    call.__module__ = "brittle"
    call.__signature__ = signature  # pyright: ignore[reportFunctionMemberAccess]
    return call
