"""A command's flags, made from its options. Typer only splits the words: the settings class checks the values."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from brittle.runs.runtime import jax_environment
from brittle.settings.base import missing
from brittle.settings.option import Option
from brittle.settings.signature import options_class

_PLACEHOLDERS = {int: "N", float: "X", Path: "PATH"}


def placeholder(option: Option) -> str:
    """What stands for the value in the help."""
    if option.is_argument or option.type is bool:
        return ""
    word = _PLACEHOLDERS.get(option.item_type, "TEXT")
    return f"{word},..." if option.is_list and not option.usage.repeatable else word


def is_required(option: Option) -> bool:
    return option.required or option.usage.shell_requires


def _parameter(option: Option) -> inspect.Parameter:
    """Left out, each is None, so that --config can give it."""
    text = f"{option.help} Required." if is_required(option) else option.help
    if option.is_argument:
        declaration = typer.Argument(None, metavar=option.flag, help=text, show_default=False)
    else:
        declaration = typer.Option(
            None,
            option.flag,
            metavar=placeholder(option) or None,
            help=text,
            show_default=False,
            rich_help_panel=option.heading or None,
        )
    words = list[str] if option.usage.repeatable else str
    annotation = (bool if option.type is bool else words) | None
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=declaration, annotation=annotation)


def with_flags(command: Callable[[Any], None]) -> Callable[..., None]:
    """From `command(options)`, a function that Typer can read."""
    kind = options_class(command)
    declared = kind.options()

    def call(**given: Any) -> None:
        options = kind.of(**{name: value for name, value in given.items() if value != []})
        for option in filter(is_required, declared):
            if getattr(options, option.name) is None:
                raise missing(option)
        os.environ.update(jax_environment())
        command(options)

    call.__name__ = command.__name__
    call.__doc__ = kind.__doc__
    call.__signature__ = inspect.Signature(list(map(_parameter, declared)))  # pyright: ignore[reportFunctionMemberAccess]
    return call
