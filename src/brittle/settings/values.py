"""The kinds of value that options take, with their limits and their forms as text."""

import json
import math
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, SkipValidation

from brittle.errors import as_input_error

MOST_STEPS = 10**9  # compiled loops count in 32 bits
MOST_WATCHED = 10**7
MOST_SIZE = 1e30
MOST_DELAY = 1000  # steps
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


def literal(text: str) -> Any:
    import yaml

    try:
        return json.loads(text)
    except ValueError:
        with as_input_error(f"Cannot read the value {text!r}"):
            return yaml.safe_load(text)  # bare words, and Python's True and False


def _keywords(value: Any) -> Any:
    if not isinstance(value, str | list | tuple):
        return value
    keywords: dict[str, Any] = {}
    for text in _one_or_several(value):
        with as_input_error(f"--env-kwargs cannot be {text!r}; give key=value or a JSON object"):
            if text.lstrip().startswith("{"):
                keywords |= literal(text)
            else:
                key, written = text.split("=", 1)
                keywords[key.strip()] = literal(written)
    return keywords


def _variations(value: Any) -> Any:
    if isinstance(value, str | list | tuple):
        pairs = [str(text).partition("=") for text in _one_or_several(value)]
        value = {name.strip(): values for name, _, values in pairs}
        if len(value) < len(pairs):
            raise ValueError("give each name once, with all of its values, as in gravity=8,12")
    if not isinstance(value, Mapping):
        return value
    variations = {
        name: list(map(literal, _split_at_commas(values))) if isinstance(values, str) else _split_at_commas(values)
        for name, values in value.items()
    }
    for name, values in variations.items():
        if not str(name).isidentifier() or not isinstance(values, Collection) or not len(values):
            raise ValueError("give an argument's name and its values, as in gravity=8,12")
        plain = (isinstance(one, str) or (isinstance(one, numbers.Real) and math.isfinite(one)) for one in values)
        if not all(plain):
            raise ValueError("each value must be a finite number, a word, true or false")
    return {name: list(map(_plain, dict.fromkeys(values))) for name, values in variations.items()}


def _plain(value: Any) -> Any:
    """From NumPy's numbers."""
    return value.item() if hasattr(value, "item") else value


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
Variations = Annotated[dict[str, Sequence[Any]], BeforeValidator(_variations)]

CommaList = Annotated[tuple[T, ...], BeforeValidator(_split_at_commas)]
OneOrMore = Annotated[CommaList[T], Field(min_length=1)]
Repeated = Annotated[tuple[T, ...], BeforeValidator(_one_or_several)]  # its items may hold commas
