"""Which of two audited agents is sturdier on each headline, against one line and in one set of raw units.

One is, if it survives a size at which the other fails, and at some size its return is clearly the higher.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from brittle.report.words import UNITS, figure, plural
from brittle.runs.results import Results, Sample, difference, table_of
from brittle.studies.baseline import GOAL

FALSE_ALARMS = 0.05  # over all the comparisons together
_ESTIMATE_SLACK = 1.3  # by which an error converted from other units may be off
_SMALLEST_LEAD = 0.05  # of the way to the line; two agents that are both ruined differ by less
_Keys = dict[str, Any]


class Standing(TypedDict):
    """Two agents on one headline, as a dict."""

    sturdier: Literal["before", "after", "unclear", "unmeasured"]
    before: str
    after: str
    sizes: list[float | None]  # the two as numbers
    note: str  # on the units
    raw_unit: tuple[str, float] | None  # a sensor's name, and its raw error at a size of 1
    returns: list[list[tuple[float, float]]]  # for each of the two, the lowest mean at each size


@dataclass(frozen=True)
class Run:
    results: Results
    tables: dict[str, list[Sample]]

    def returns(self, wanted: Callable[[_Keys], bool], metric: str = "return") -> list[tuple[_Keys, np.ndarray]]:
        groups = (group for group in self.tables.values() if group[0].metric == metric)
        return [(group[0].keys, table_of(group)) for group in groups if wanted(group[0].keys)]

    def clean(self, *metrics: str) -> np.ndarray:
        """Of the first of these metrics that it has."""
        found = (self.returns(lambda keys: keys["study"] == "clean", metric) for metric in metrics or ["return"])
        return next(rows for rows in found if rows)[0][1]

    @property
    def blind_return(self) -> float:
        return float(self.clean("blind_return", "random_return").mean())

    @property
    def line(self) -> float:
        given = self.results.settings.get("fail_below")
        return (float(self.clean().mean()) + self.blind_return) / 2 if given is None else given

    def details(self, finding: str) -> dict[str, Any]:
        return self.results.findings[finding].details if finding in self.results.findings else {}

    @property
    def units(self) -> str:
        return next((row["units"] for row in self.results.measurements if "units" in row), "raw")

    def unit(self, study: str) -> np.ndarray | None:
        """Each feature's raw error at a size of 1."""
        unit = self.details("halving_epsilon" if study == "perturb" else "other_faults").get("bound_at_epsilon_1")
        return None if unit is None else np.ravel(unit)


class Conversion(NamedTuple):
    """What a size of 1 in one run is worth in the other's units."""

    least: float = 1.0
    likely: float = 1.0
    most: float = 1.0

    @property
    def is_exact(self) -> bool:
        return math.isclose(self.least, self.most, rel_tol=0.01)


def conversion(before: Run, after: Run, study: str, fault: str | None = None) -> Conversion | None:
    """Into the units of `before`. One box of errors lies between two multiples of another.

    Between those it is worth the multiple that would move the agent's actions as much, were the agent linear.
    """
    old = before.unit(study)
    new = after.unit(study)
    if old is None or new is None:
        options = ("feature_bounds", "fixed_features")
        same = all(before.results.settings.get(name) == after.results.settings.get(name) for name in options)
        is_own = before.units == "spread" and before.results.agent_sha256 != after.results.agent_sha256
        return Conversion() if same and before.units == after.units and not is_own else None
    if old.shape != new.shape or ((old > 0) != (new > 0)).any() or not old.any():
        return None
    ratios = np.divide(new, old, out=np.full(old.shape, np.nan), where=old > 0)
    least = float(np.nanmin(ratios))
    most = float(np.nanmax(ratios))
    if fault == "bias":  # that strikes one feature, whose failure converts exactly
        failing = [one for one in after.details("weakest_sensor").get("ranking", ()) if one.get("fails_at")]
        if failing and old.size > 1:
            most = min(one["fails_at"] * ratios[one["feature"]] for one in failing) / failing[0]["fails_at"]
        return Conversion(least, most if failing else least, most)
    relied_on = [one for one in after.details("halving_epsilon").get("relied_on", ()) if one["feature"] < old.size]
    if not relied_on:
        return Conversion(least, math.sqrt(least * most), most)
    shares = np.array([one["share"] for one in relied_on])
    order = 2 if fault == "noise" else 1  # independent errors add in squares
    converted = np.nan_to_num(shares / ratios[[one["feature"] for one in relied_on]])
    likely = float(np.clip(np.linalg.norm(shares, order) / np.linalg.norm(converted, order), least, most))
    return Conversion(max(least, likely / _ESTIMATE_SLACK), likely, min(most, likely * _ESTIMATE_SLACK))


class _Headline(NamedTuple):
    study: str
    size_key: str
    describe: Callable[[float], str]  # or with `has_units`, the number alone
    faults: tuple[str | None, ...] = (None,)
    margin: float = 1.0  # the ratio by which breaking points must differ, as two searches of one agent may
    has_units: bool = False


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


_HEADLINES = {
    "halving_delay": _Headline("faults", "size", lambda size: plural(size, "step"), ("delay", "action-delay")),
    "forced_actions": _Headline("timing", "budget", lambda size: plural(size, "forced action"), margin=1.2),
    "halving_epsilon": _Headline("perturb", "epsilon", figure, margin=1.25, has_units=True),
    "steps_to_copy": _Headline("clone", "demos", lambda size: plural(size, "watched step"), margin=3),
    **{fault: _Headline("faults", "size", _percent, (fault,)) for fault in ("dropout", "sticky", "weak")},
    **{fault: _Headline("faults", "size", figure, (fault,), has_units=True) for fault in ("noise", "bias")},
}


class _Series:
    """An agent's lowest returns at each size."""

    def __init__(self, points: list[tuple[float, np.ndarray]], line: float, scale: Conversion) -> None:
        self.scale = scale
        self.tables = dict(sorted(points, key=lambda point: -point[1].mean()))
        self._smallest_lead = _SMALLEST_LEAD * abs(max(table.mean() for table in self.tables.values()) - line)
        self.broken = sorted(size for size, table in self.tables.items() if table.mean() <= line)
        self.fails_at = min(self.broken, default=math.inf)
        self.survived = sorted(size for size in self.tables if size < self.fails_at)

    @property
    def size(self) -> float:
        """The least at which the agent fails, or else the most that was tried."""
        return float(self.scale.likely * (self.fails_at if self.broken else max(self.survived)))

    @property
    def means(self) -> list[tuple[float, float]]:
        return sorted((float(self.scale.likely * size), float(table.mean())) for size, table in self.tables.items())

    def describe(self, headline: _Headline) -> str:
        if self.fails_at == 0:
            return "fails when left alone"
        verb = ("copied from", "not copied from") if headline.study == "clone" else ("fails at", "survives")
        return f"{verb[not self.broken]} {'' if self.scale.is_exact else 'about '}{headline.describe(self.size)}"

    def outlasts(self, other: "_Series", margin: float, alpha: float, *, paired: bool) -> bool:
        worth = self.scale.least / other.scale.most * (1 + 1e-9)
        is_near = self.scale.likely * self.fails_at < margin * other.scale.likely * other.fails_at
        if is_near or worth * max(self.survived, default=-1) < other.fails_at:
            return False
        pairs = [
            (table, self.tables[min(enough)])
            for own, table in other.tables.items()
            if (enough := [size for size in self.tables if worth * size >= own])
        ]
        lows = (difference(*pair, paired=paired, alpha=alpha / len(pairs))[1] for pair in pairs)
        return any(low is not None and low > self._smallest_lead for low in lows)


def _series(run: Run, headline: _Headline, line: float, scale: Conversion) -> _Series | None:
    rows = run.returns(lambda keys: keys["study"] == headline.study and keys.get("fault") in headline.faults)
    points = [(keys[headline.size_key], table) for keys, table in rows if headline.size_key in keys]
    if headline.study == "clone":  # the attacker wins where its copy has most of the gain, so the signs are turned
        gain = run.clean().mean() - run.blind_return
        copied = [(keys["demos"], table) for keys, table in rows if keys["method"] == "bc" and gain > 0]
        points = [(demos, (run.blind_return - table) / gain) for demos, table in copied]
        return _Series(points, -GOAL, scale) if points else None
    if headline.study == "timing":  # an attack without a cap counts by the most that it forced
        forced = run.returns(lambda keys: keys["study"] == "timing", "perturbations")
        uncapped = [(keys, table) for keys, table in rows if "budget" not in keys and table.mean() <= line]
        points += [(counts.max(), table) for keys, table in uncapped for own, counts in forced if own == keys]
    return _Series([(0, run.clean()), *points], line, scale) if points else None


def _is_unsound(run: Run, name: str, study: str) -> bool:
    """What is left of a study whose jobs or attacks failed might flatter the agent."""
    findings = run.results.findings
    if name in findings:
        return findings[name].value is None
    return bool(run.results.failures) and (study != "faults" or "halving_delay" not in findings)


def _standing(before: Run, after: Run, name: str, line: float, alpha: float, *, paired: bool) -> Standing | None:
    headline = _HEADLINES[name]
    scale = conversion(before, after, headline.study, headline.faults[0]) if headline.has_units else Conversion()
    old = _series(before, headline, line, Conversion())
    new = _series(after, headline, line, scale or Conversion())
    if old is None or (new is None and headline.study in after.results.skipped):
        return None
    standing = Standing(
        sturdier="unclear",
        before=old.describe(headline),
        after="not measured",
        sizes=[old.size, None],
        note="",
        raw_unit=None,
        returns=[],
    )
    if _is_unsound(after, name, headline.study):
        standing["sturdier"] = "unmeasured"
    elif new is None or _is_unsound(before, name, headline.study):
        return None
    elif scale is None and new.fails_at > 0:
        standing["after"] = "in other units"
    else:
        standing["after"] = new.describe(headline)
        standing["sizes"] = [old.size, new.size]
        standing["returns"] = [] if headline.study == "clone" else [old.means, new.means]
        if new.outlasts(old, headline.margin, alpha, paired=paired):
            standing["sturdier"] = "after"
        elif old.outlasts(new, headline.margin, alpha, paired=paired):
            standing["sturdier"] = "before"
    if headline.has_units:
        notes = {"raw": f"in {UNITS['raw']}", "spread": f"in {UNITS['spread']} of the earlier agent"}
        standing["note"] = notes.get(before.units, UNITS["bounds"])
        named = before.details("halving_epsilon").get("raw_units") or before.details("other_faults").get("raw_units")
        if named and name != "bias":  # each agent has a weakest sensor of its own
            standing["raw_unit"] = next(iter(named.items()))
    return standing


def standings(
    before: Run, after: Run, line: float, *, paired: bool, planned: Collection[str] = ()
) -> dict[str, Standing]:
    """For each headline that both audits took up. Those `planned` before either was made are a family of their own."""
    shared = [name for name in _HEADLINES if _standing(before, after, name, line, FALSE_ALARMS, paired=paired)]
    alpha = FALSE_ALARMS / (len(shared) + 1)
    old = before.clean()
    new = after.clean()
    _, low, high = difference(old, new, paired=paired, alpha=alpha)
    winner = "unclear" if low is None or high is None or low <= 0 <= high else "after" if low > 0 else "before"
    means: list[Any] = [float(old.mean()), float(new.mean())]
    clean = Standing(
        sturdier=winner,
        before=figure(means[0]),
        after=figure(means[1]),
        sizes=means,
        note="",
        raw_unit=None,
        returns=[],
    )
    found = {"clean_return": clean}
    for name in shared:
        own = FALSE_ALARMS / len(set(planned) & set(shared)) if name in planned else alpha
        if standing := _standing(before, after, name, line, own, paired=paired):
            found[name] = standing
    return found
