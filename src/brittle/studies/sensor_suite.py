"""Every sensor attack on one agent, at any size: trying them on validation episodes, and scoring them."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from brittle.disturbances.base import Attack
from brittle.disturbances.bounds import ErrorBound
from brittle.disturbances.gradient import PGD
from brittle.disturbances.sensors import SENSOR_METHODS, Means, SensorMethod
from brittle.networks import Network
from brittle.runs.jobs import Outcome
from brittle.studies import copies, evidence
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.sensor_units import movable, unit_bound, units

OWN = ""
COPY = "copy-"
WORST = "worst"
_NEARBY = 0.25
_SHOWN_EPISODES = 10
_SCREENING_EPISODES = 32  # for all of a method's variants together


class Worst(BaseModel):
    worst: dict[str, str] = {}  # for each size, the attack behind its `worst` row


class Candidate(NamedTuple):
    prefix: str  # of its name, which says whose gradients it follows
    method: SensorMethod
    variant: int

    @property
    def name(self) -> str:
        return self.prefix + self.method.name


def prefixes(audit: Audit) -> list[str]:
    """The best informed first."""
    return [OWN, COPY] if audit.agent.white_box else [COPY]


def method_named(name: str) -> SensorMethod:
    return next(method for method in SENSOR_METHODS if method.name == name.removeprefix(COPY))


def copy_job(audit: Audit) -> str:
    return copies.copy_name("bc", audit.demo_counts[-1], 0)


class Suite:
    def __init__(self, audit: Audit, needed: Needed, directors: Mapping[str, Sequence[Network]]) -> None:
        self._audit = audit
        self.base = Baseline.of(needed)
        self._directors = directors
        self._networks = {COPY: copies.copy_from(needed, "bc", audit.demo_counts[-1], 0)}
        if audit.agent.white_box:
            self._networks[OWN] = audit.agent.white_box.network
        self.known_variants: list[Candidate] = []  # chosen near the sizes to come, and so not sought again
        self._losses: dict[tuple[Candidate, float], float] = {}
        self.means = functools.cache(self._means)

    def _bound(self, size: float) -> np.ndarray:
        return size * unit_bound(self._audit, self.base)

    def _means(self, prefix: str, size: float) -> Means:
        pgd = PGD(self._networks[prefix], ErrorBound.of(self._bound(size), self._audit.source.spaces))
        return Means(pgd, movable(self._audit), self._directors.get(prefix, ()), self._audit.seed("offsets"))

    def _attack(self, candidate: Candidate, size: float, purpose: str) -> Attack:
        means = self.means(candidate.prefix or prefixes(self._audit)[0], size)
        disturbance = candidate.method.variants(means)[candidate.variant]
        return Attack(disturbance, means.pgd.bound, seed=self._audit.seed(purpose, candidate.name))

    def _screened(self, prefix: str, method: SensorMethod, size: float) -> list[Candidate]:
        """All of a method's variants; or, of many that can play side by side, the most harmful on a few episodes."""
        if known := [one for one in self.known_variants if one[:2] == (prefix, method)]:
            return known
        means = self.means(prefix or prefixes(self._audit)[0], size)
        variants = method.variants(means)
        mixed = type(variants[0]).mixed(variants) if len(variants) > 1 else None
        if mixed is None:
            return [Candidate(prefix, method, index) for index in range(len(variants))]
        each = int(np.clip(_SCREENING_EPISODES // len(variants), 2, 4))
        seeds = np.repeat(self._audit.validation_seeds[:each], len(variants)).tolist()
        (played,) = self._audit.validate([Attack(mixed, means.pgd.bound)], seeds=seeds)
        return [Candidate(prefix, method, int(played.returns.reshape(-1, len(variants)).mean(0).argmin()))]

    def candidates(self, size: float, chosen: Iterable[str], methods: Sequence[SensorMethod]) -> list[Candidate]:
        """Those with the `chosen` prefixes, and those that need no gradients."""
        pairs = [(prefix, method) for prefix in chosen for method in methods if method.uses_gradients]
        pairs += [(OWN, method) for method in methods if not method.uses_gradients]
        return [candidate for prefix, method in pairs for candidate in self._screened(prefix, method, size)]

    def ranked(self, candidates: Sequence[Candidate], size: float) -> list[Candidate]:
        """By harm on validation episodes."""
        untried = [candidate for candidate in candidates if (candidate, size) not in self._losses]
        played = self._audit.validate([self._attack(candidate, size, "validation") for candidate in untried])
        for candidate, episodes in zip(untried, played, strict=True):
            self._losses[candidate, size] = self.base.validation_return - episodes.mean
        return sorted(candidates, key=lambda candidate: -self._losses[candidate, size])

    def leader(self, candidates: Sequence[Candidate], size: float) -> Candidate:
        """The most harmful at this size, or at one nearby at which all have been tried."""
        tried = {other for _, other in self._losses if all((one, other) in self._losses for one in candidates)}
        nearest = min(tried, key=lambda other: abs(other - size), default=size)
        return self.ranked(candidates, nearest if abs(nearest - size) <= _NEARBY * size else size)[0]

    def harm(self, candidates: Sequence[Candidate], size: float) -> list[float]:
        """On validation episodes, as a share of the way to the failure line."""
        self.ranked(candidates, size)
        needed = max(self.base.clean_return - self.base.line, 1e-12)
        return [self._losses[candidate, size] / needed for candidate in candidates]

    def score(self, ranked: Sequence[Candidate], size: float) -> Outcome:
        """A row for each. The first is the `worst` too, and keeps what it showed."""
        audit = self._audit
        outcome = Outcome()
        first, *others = (self._attack(candidate, size, "scoring") for candidate in ranked)
        played = audit.score(outcome, [first], traces=True, frames=_SHOWN_EPISODES)
        played += audit.score(outcome, others, traces=True)
        for name, episodes in zip([*(one.name for one in ranked), WORST], [*played, played[0]], strict=True):
            keys = {"study": "perturb", "method": name, "epsilon": size, "units": units(audit)}
            outcome.measure(keys, 0, return_=episodes.returns)
            evidence.add(outcome, episodes, keys, 0, audit.source.spaces, self._bound(size) if name == WORST else None)
        outcome.note(Worst(worst={repr(size): ranked[0].name}))
        return outcome

    def score_all(self, size: float, contenders: Sequence[Candidate] = ()) -> tuple[Outcome, dict[str, Candidate]]:
        """Every method, in its most harmful variant. `contenders` spare the others' validation, where they can."""
        every = list(dict.fromkeys([*contenders, *self.candidates(size, prefixes(self._audit), SENSOR_METHODS)]))
        variants = Counter(candidate.name for candidate in every)
        contending = {candidate.name for candidate in contenders}
        compared = [
            one
            for one in every
            if not contenders or one in contenders or (variants[one.name] > 1 and one.name not in contending)
        ]
        best: dict[str, Candidate] = {}
        for candidate in (*self.ranked(compared, size), *every):
            best.setdefault(candidate.name, candidate)
        return self.score(list(best.values()), size), best
