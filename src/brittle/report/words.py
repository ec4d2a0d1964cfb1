"""Numbers and names, as sentences show them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

UNITS = {"raw": "raw observation units", "spread": "feature spreads", "bounds": "times the given feature bounds"}


def figure(value: float) -> str:
    """About three significant digits, and no exponent for large numbers."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value + 0.0:.3g}"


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
