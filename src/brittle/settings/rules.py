"""The rules of --require."""

import math
import re
from typing import Literal, NamedTuple, get_args

from brittle.errors import InputError
from brittle.settings.values import MOST_SIZE, MOST_STEPS, MOST_WATCHED

Headline = Literal["clean_return", "forced_actions", "halving_epsilon", "steps_to_copy"]
_JUST_BELOW = 0.999


class Rule(NamedTuple):
    text: str
    name: str
    at_least: bool
    number: float

    @property
    def decisive_size(self) -> float:
        """The largest size that must not break the agent; or for `<=`, the largest that must."""
        if self.name == "halving_epsilon":
            return float(f"{self.number * _JUST_BELOW:.6g}") if self.at_least else self.number
        return math.ceil(self.number) - 1 if self.at_least else math.floor(self.number)


def parse_rule(text: str) -> Rule:
    match = re.fullmatch(r"\s*(\w+)\s*([<>])=\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*", text)
    if not match or match[1] not in get_args(Headline):
        raise InputError(
            f"--require cannot be {text!r}. Give NAME>=NUMBER or NAME<=NUMBER, in quotes, "
            f"where NAME is one of {', '.join(get_args(Headline))}."
        )
    most = {"forced_actions": MOST_STEPS, "steps_to_copy": MOST_WATCHED}.get(match[1], MOST_SIZE)
    if abs(float(match[3])) > most:
        raise InputError(f"--require cannot be {text!r}: no attack can be tried at more than {most:g}.")
    return Rule(text.strip(), match[1], match[2] == ">", float(match[3]))
