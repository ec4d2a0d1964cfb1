"""What every settings class can do: list its options, and check their values."""

import inspect
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from brittle.errors import InputError
from brittle.settings.config import read_config
from brittle.settings.option import Option, Usage, bare_type, no_such_option

S = TypeVar("S", bound="Settings")


class Settings(BaseModel):
    """A field is an option, and the string under it is its help."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    heading: ClassVar[str] = ""  # over the fields that this very class declares
    arguments: ClassVar[tuple[str, ...]] = ()  # positional on the command line
    positional: ClassVar[tuple[str, ...]] = ()  # and in Python
    from_preset: ClassVar[tuple[str, ...]] = ()  # a validator fills them in

    @classmethod
    def _option(cls, name: str) -> Option:
        field = cls.model_fields[name]
        owner = next(base for base in cls.__mro__ if name in inspect.get_annotations(base))
        return Option(
            name=name,
            type=bare_type(field.annotation),
            default=None if field.is_required() else field.default,
            description=" ".join((field.description or "").split()),
            heading=vars(owner).get("heading", ""),
            required=field.is_required() and name not in cls.from_preset,
            is_argument=name in cls.arguments,
            usage=next((item for item in field.metadata if isinstance(item, Usage)), Usage()),
        )

    @classmethod
    def options(cls) -> list[Option]:
        """The positional ones, then the command's own, then each group."""
        others = [cls._option(name) for name in cls.model_fields if name not in cls.positional]
        return [*map(cls._option, cls.positional), *sorted(others, key=lambda option: option.heading)]

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Options given as None take the value in `config`, or else their default."""
        if unknown := given.keys() - cls.model_fields.keys():
            raise InputError(no_such_option(min(unknown), cls.model_fields))
        given = {name: value for name, value in given.items() if value is not None}
        configured = read_config(given["config"], cls.options()) if "config" in given else {}
        try:
            return cls(**configured | given)
        except ValidationError as error:
            problem = error.errors()[0]
        name = str(problem["loc"][0]) if problem["loc"] else ""
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            raise missing(cls._option(name))
        if name and not isinstance(problem.get("ctx", {}).get("error"), InputError):
            message = f"{cls._option(name).flag} cannot be {problem['input']!r}: {message}."
        raise InputError(f"{given['config']}: {message}" if name in configured.keys() - given.keys() else message)

    def part(self, kind: type[S]) -> S:
        """Only the fields of one of its base classes."""
        return kind(**{name: getattr(self, name) for name in kind.model_fields})


class CommandOptions(Settings):
    """All that one command takes. A subclass's docstring is the command's help."""

    heading = "Running"

    config: Path | None = None
    """A TOML file with any of these options. Those given directly win."""


def missing(option: Option) -> InputError:
    return InputError(f"{option.flag} is missing. {option.help}")
