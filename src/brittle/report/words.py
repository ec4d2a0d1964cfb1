"""Numbers and names, as sentences and tables show them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

UNITS = {"raw": "raw observation units", "spread": "feature spreads", "bounds": "times the given feature bounds"}
HEADLINE_TITLES = {
    "halving_epsilon": "Sensor error",
    "forced_actions": "Forced actions",
    "halving_delay": "Delay",
    "steps_to_copy": "Copying",
    "dropout": "Lost observations",
    "sticky": "Sticky actions",
    "weak": "Weak actuators",
    "noise": "Sensor noise",
    "bias": "One biased sensor",
}
PERCENTAGES = {"dropout": "% of readings lost", "sticky": "% of actions repeated", "weak": "% of strength lost"}
COUNTS = {"halving_delay": "steps late", "forced_actions": "wrong actions"}
CHANGES = {"after": "better", "before": "worse", "unclear": "no clear change", "unmeasured": "unmeasured"}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]

    def without_empty_columns(self) -> "Table":
        filled = [any(column) for column in zip(*self.rows, strict=True)]
        header, *rows = (list(compress(cells, filled)) for cells in (self.header, *self.rows))
        return Table(self.title, header, rows)


def figure(value: float) -> str:
    """About three significant digits, and no exponent for large numbers."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value + 0.0:.3g}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def listed(values: Iterable[float]) -> str:
    return " / ".join(map(figure, values))  # commas mark thousands


def some_of(names: Sequence[str], joint: str = "and", most: int = 4) -> str:
    """As a sentence lists them, with a count in place of the last of many."""
    shown = list(names) if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} others"]
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def plural(count: float, noun: str) -> str:
    return f"{figure(count)} {noun}{'' if count == 1 else 's'}"


def interval_of(row: Mapping[str, Any]) -> str:
    if row["low"] is None:
        return "one value, so no interval"
    name = row["metric"].replace("_", " ")
    over = f"{row['runs']} training seeds" if row["runs"] > 1 else plural(row["n"], "episode")
    return f"{name} {figure(row['mean'])}, 95% interval {figure(row['low'])} to {figure(row['high'])}, over {over}"


def label(keys: Mapping[str, Any]) -> str:
    return " ".join(str(value) if isinstance(value, str) else f"{name}={value:g}" for name, value in keys.items())


def with_interval(row: Mapping[str, Any]) -> str:
    if row["low"] is None or figure(row["low"]) == figure(row["high"]):
        return figure(row["mean"])
    return f"{figure(row['mean'])} ({figure(row['low'])} to {figure(row['high'])})"
