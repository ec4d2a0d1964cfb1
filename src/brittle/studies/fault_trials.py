"""Playing the agent under faults: on validation episodes to find a size, and on scored ones for the rows."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from brittle.envs.worlds import GymnasiumWorld
from brittle.runs.jobs import Outcome
from brittle.scoring.episodes import Episodes
from brittle.scoring.rollout import rollout
from brittle.studies import evidence, sensor_units
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.bisection import Bracket, rounded, smallest_size
from brittle.studies.fault_cases import Case, Direction

_LARGEST_ERROR = 10  # spreads of any feature
_DRAWN_SIZES = (2.0, 0.5, 4.0, 0.25, 0.7, 1.4, 0.12, 8.0, 0.06)  # of the breaking one, to fill the figure


class Trials:
    def __init__(self, audit: Audit, needed: Needed) -> None:
        self.audit = audit
        self.base = Baseline.of(needed)
        self.unit = sensor_units.frame_unit(audit, self.base)
        self.ratio = 1.3 if audit.settings.preset == "quick" else 1.15  # to which a size is bisected
        self._validation_seeds = audit.validation_seeds[: audit.affordable(len(audit.validation_seeds), needed)]
        self._scored: dict[Case, Episodes] = {}

    @property
    def largest_error(self) -> float:
        """For noise and bias."""
        spread = np.resize(self.base.spread, self.audit.source.spaces.shape)
        moving = self.unit > 0
        spreads = self.audit.source.stacking.newest(spread)[moving] / self.unit[moving]
        return max(rounded(_LARGEST_ERROR * spreads.max(initial=0)) or 1.0, *sensor_units.given_sizes(self.audit), 0)

    def case(self, fault: str, size: Any, feature: int | None = None, direction: Direction | None = None) -> Case:
        unit = self.unit if fault == "noise" else self.unit.flat[feature or 0] if fault == "bias" else 1.0
        return Case(fault, size, feature, direction, unit)

    def seems_to_break(self, cases: Sequence[Case]) -> list[bool]:
        """On validation episodes."""
        seeds = self._validation_seeds
        played = self.audit.validate([case.attack(self.audit.source) for case in cases], seeds=seeds)
        return [episodes.mean <= self.base.validation_line_over(len(seeds)) for episodes in played]

    def means(self, cases: Sequence[Case]) -> list[float]:
        """On scored episodes. The cases share an environment."""
        audit = self.audit
        if unscored := list(dict.fromkeys(case for case in cases if case not in self._scored)):
            attacks = [case.attack(audit.source) for case in unscored]
            with closing(GymnasiumWorld(unscored[0].environment(audit.source))) as world:
                played = rollout(world, audit.agent.policy, attacks, audit.scoring_seeds, traces=True)
            self._scored |= zip(unscored, played, strict=True)
        return [self._scored[case].mean for case in cases]

    def breaks(self, cases: Sequence[Case]) -> bool:
        return min(self.means(cases)) <= self.base.line

    def close_in(
        self, cases_at: Callable[[float], Sequence[Case]], guess: float, most: float, scored: Sequence[float] = ()
    ) -> Bracket:
        """The sizes either side of the least that breaks the agent. `scored` ones get rows in any case."""
        self.means([case for size in scored for case in cases_at(size)])
        known = {size: self.breaks(cases_at(size)) for size in scored if size}
        fineness = self.ratio if self.audit.source.twin else 1.2 * self.ratio  # outside a twin, validation is dear
        rough = smallest_size(
            lambda size: any(self.seems_to_break(cases_at(size))),
            dict(known),
            guess,
            stride=2,
            ratio=fineness,
            most=most,
        )
        guess = min(rough.enough, most)

        def bisected() -> Bracket:
            stride = self.ratio / 1.05  # rounding must not carry a step past the ratio
            return smallest_size(
                lambda size: self.breaks(cases_at(size)), known, guess, stride=stride, ratio=self.ratio, most=most
            )

        centre = min(bisected().enough, most)
        for share in _DRAWN_SIZES:
            size = min(rounded(share * centre), most)
            if len(known) < self.audit.settings.effort.points and size not in known:
                known[size] = self.breaks(cases_at(size))
        return bisected()

    def equate(self, fault: str, other: str) -> None:
        """Where two faults give the very same episodes, one is played."""
        self._scored |= {replace(case, fault=other): own for case, own in self._scored.items() if case.fault == fault}

    def outcome(self, leaving_out: Sequence[Case] = ()) -> Outcome:
        """A row for each case, but of a bias only for its worse direction."""
        audit = self.audit
        worse: dict[Case, Case] = {}
        for case in sorted(self._scored, key=lambda case: self._scored[case].mean):
            worse.setdefault(replace(case, direction=None), case)
        names = {sensor.feature: sensor.name for sensor in audit.sensors}
        outcome = Outcome()
        for case in sorted((case for either, case in worse.items() if either not in leaving_out), key=_place):
            episodes = self._scored[case]
            keys = case.keys
            if case.feature is not None:
                keys["feature_name"] = names[case.feature]
            if case.fault in ("noise", "bias"):
                keys["units"] = sensor_units.units(audit)
            outcome.measure(keys, 0, return_=episodes.returns)
            outcome.add_capped(int(episodes.capped.sum()))
            evidence.add_faulty(outcome, episodes, keys, case, audit.source.spaces)
        return outcome


def _place(case: Case) -> tuple[str, int, float]:
    return case.fault, case.feature or 0, math.inf if isinstance(case.size, str) else case.size
