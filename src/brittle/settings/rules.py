"""The rules of --require."""

import difflib
import math
import re
from collections.abc import Collection
from typing import Any, Literal, NamedTuple, get_args

from brittle.errors import InputError
from brittle.settings.values import MOST_DELAY, MOST_SIZE, MOST_STEPS, MOST_WATCHED, literal

Headline = Literal["clean_return", "halving_delay", "forced_actions", "halving_epsilon", "steps_to_copy"]
_JUST_BELOW = 0.999
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_RULE = re.compile(rf"\s*(\w+)\s*(?:\[\s*([\w.-]+)\s*=\s*([^\]]+?)\s*\])?\s*([<>])=\s*({_NUMBER})\s*")
_LARGEST = {"halving_delay": MOST_DELAY, "forced_actions": MOST_STEPS, "steps_to_copy": MOST_WATCHED}


class Scale(NamedTuple):
    """The sizes that a fault or an attack can have, from 0."""

    study: str
    most: float
    whole: bool = False


SCALES = {
    "budget": Scale("timing", MOST_STEPS, whole=True),
    "epsilon": Scale("perturb", MOST_SIZE),
    "delay": Scale("faults", MOST_DELAY, whole=True),
    "action-delay": Scale("faults", MOST_DELAY, whole=True),
    "dropout": Scale("faults", 1),
    "sticky": Scale("faults", 1),
    "noise": Scale("faults", MOST_SIZE),
    "bias": Scale("faults", MOST_SIZE),
    "stuck": Scale("faults", 1, whole=True),
    "weak": Scale("faults", 1),
}


def varied_fault(argument: str) -> str:
    """What rows and rules call an argument of --vary. An environment may have a `noise` or a `delay` of its own."""
    return f"env.{argument}" if argument in SCALES else argument


class Rule(NamedTuple):
    text: str
    name: str  # a headline, or `return`
    at_least: bool
    number: float
    key: str = ""  # this and the size are for `return`
    size: Any = None

    @property
    def subject(self) -> str:
        return f"return[{self.key}]" if self.key else self.name

    @property
    def study(self) -> str:
        """Of a rule on `return`."""
        return SCALES[self.key].study if self.key in SCALES else "faults"

    @property
    def decisive_size(self) -> Any:
        """Of a headline, the largest size that must not break the agent; or for `<=`, the largest that must."""
        if self.key:
            return self.size
        if self.name == "halving_epsilon":
            return float(f"{self.number * _JUST_BELOW:.6g}") if self.at_least else self.number
        return math.ceil(self.number) - 1 if self.at_least else math.floor(self.number)


def _size(text: str, key: str, written: str) -> Any:
    if key not in SCALES:
        return literal(written)
    scale = SCALES[key]
    size = float(written) if re.fullmatch(_NUMBER, written) else math.nan
    if not 0 <= size <= scale.most or (scale.whole and not size.is_integer()):
        wanted = f"a {'whole ' * scale.whole}number from 0 to {scale.most:g}"
        wanted = "1, for any one sensor, or 0" if key == "stuck" else wanted
        raise InputError(f"--require cannot be {text!r}: the size of {key} is {wanted}.")
    return int(size) if scale.whole else size


def parse_rule(text: str) -> Rule:
    match = _RULE.fullmatch(text)
    if not match or match[1] not in (["return"] if match[2] else get_args(Headline)):
        raise InputError(
            f"--require cannot be {text!r}. Give NAME>=NUMBER or NAME<=NUMBER, in quotes, "
            f"where NAME is one of {', '.join(get_args(Headline))}, or return[KEY=SIZE]."
        )
    name, key, size, side, number = match.groups()
    most = _LARGEST.get(name, MOST_SIZE)
    if abs(float(number)) > most:
        raise InputError(f"--require cannot be {text!r}: nothing can be tried at more than {most:g}.")
    rule = Rule(text.strip(), name, side == ">", float(number))
    key = "action-delay" if key == "action_delay" else key
    return rule._replace(key=key, size=_size(text, key, size)) if key else rule


def check_rule(rule: Rule, studies: Collection[str], varied: Collection[str]) -> None:
    """Against the studies and the arguments of --vary that were chosen."""
    keys = [*SCALES, *map(varied_fault, varied)]
    if rule.key and rule.key not in keys:
        guesses = "".join(f" Did you mean {key}?" for key in difflib.get_close_matches(rule.key, keys, n=1))
        raise InputError(
            f"--require cannot be {rule.text!r}.{guesses} KEY is one of {', '.join(keys)}, or a name given to --vary."
        )
    if (rule.key or rule.name == "halving_delay") and rule.study not in studies:
        raise InputError(f"The rule {rule.text!r} needs the {rule.study} study. Add that to --only.")
