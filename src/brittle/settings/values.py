"""The kinds of value that options take, with their limits and their forms as text."""

import json
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, SkipValidation

from brittle.errors import as_input_error

MOST_STEPS = 10**9  # compiled loops count in 32 bits
MOST_WATCHED = 10**7
MOST_SIZE = 1e30
T = TypeVar("T")


def _split_at_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


def _one_or_several(value: Any) -> Any:
    return [value] if isinstance(value, str) or callable(value) else value


def _action_pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = [part.split(":") for part in _split_at_commas(value)]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("give pairs of actions, as in 1:3,0:2")
    return dict(pairs)


def _literal(text: str) -> Any:
    import yaml

    try:
        return json.loads(text)
    except ValueError:
        return yaml.safe_load(text)  # bare words, and Python's True and False


def _keywords(value: Any) -> Any:
    if not isinstance(value, str | list | tuple):
        return value
    keywords: dict[str, Any] = {}
    for text in _one_or_several(value):
        with as_input_error(f"--env-kwargs cannot be {text!r}; give key=value or a JSON object"):
            if text.lstrip().startswith("{"):
                keywords |= _literal(text)
            else:
                key, literal = text.split("=", 1)
                keywords[key.strip()] = _literal(literal)
    return keywords


def _share(value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError("give shares from 0 to 1, such as 0.05 for 5%")
    return value


Steps = Annotated[int, Field(ge=1, le=MOST_STEPS)]
Count = Annotated[int, Field(ge=0, le=MOST_STEPS)]
Watched = Annotated[int, Field(ge=1, le=MOST_WATCHED)]
Episodes = Annotated[int, Field(ge=1, le=100_000)]
Seeds = Annotated[int, Field(ge=1, le=1000)]
Workers = Annotated[int, Field(ge=1, le=4096)]
Size = Annotated[float, Field(ge=0, le=MOST_SIZE)]
Seconds = Annotated[float, Field(gt=0)]
Share = Annotated[float, AfterValidator(_share)]
Code = Annotated[str | Callable[..., Any], SkipValidation]  # whatever runs it says what is wrong with it
ActionPairs = Annotated[dict[int, int], BeforeValidator(_action_pairs)]
Keywords = Annotated[dict[str, Any], BeforeValidator(_keywords)]

CommaList = Annotated[tuple[T, ...], BeforeValidator(_split_at_commas)]
OneOrMore = Annotated[CommaList[T], Field(min_length=1)]
Repeated = Annotated[tuple[T, ...], BeforeValidator(_one_or_several)]  # its items may hold commas
