"""Every sensor attack on one agent, at any size: trying them on validation episodes, and scoring them."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from brittle.agents.policy import BlackBox, NetworkPolicy
from brittle.attacks.evolution import Builder
from brittle.attacks.habits import Habits
from brittle.attacks.reach import ReachSearch, effort_for
from brittle.attacks.simulator import attackers_world, slowdown_of
from brittle.disturbances.base import Attack, Disturbance
from brittle.disturbances.bounds import ErrorBound
from brittle.disturbances.gradient import FEW_STEPS, PGD, PGD_STEPS
from brittle.disturbances.queries import Queries
from brittle.disturbances.sensors import Linear, LinearError, Steered
from brittle.disturbances.spoofer import Spoofer
from brittle.disturbances.usual import UsualStates, projected, projection_for
from brittle.runs.jobs import Outcome
from brittle.scoring.episodes import Episodes
from brittle.studies import copies, evidence, sensor_methods
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.sensor_methods import Knowledge, Means, SensorMethod, Variant
from brittle.studies.sensor_units import movable, unit_bound, units

HEADLINE = "halving_epsilon"
RETURN_RULES = "return[epsilon]"
GATES = (HEADLINE, RETURN_RULES)
WORST = "worst"
_NEARBY = 0.25
_SHOWN_EPISODES = 10
_SHOWN_VALUES = 10**7  # in all of those
_SCREENING_EPISODES = 32  # for all of a method's variants together
_GYMNASIUM_SLOWDOWN = 8  # a search outside a twin gets this much less simulation
_CLEARLY_SHORTER = 0.8
_CLOSE_BEHIND = 0.9


class Worst(BaseModel):
    worst: dict[str, str] = {}  # for each size, the attack behind its `worst` row


class Spent(BaseModel):
    simulated_steps: int = 0  # to find attacks, leaving out the episodes that are scored
    search_slowdown: int = 1  # by which slow steps made the search smaller


class Candidate(NamedTuple):
    method: SensorMethod
    variant: int

    @property
    def name(self) -> str:
        return self.method.name


def copy_job(audit: Audit) -> str:
    return copies.copy_name("bc", audit.demo_counts[-1], 0)


def _nearby(tried: Collection[tuple[Candidate, float]], candidates: Sequence[Candidate], size: float) -> float | None:
    """The nearest size at which each candidate has been tried, unless that is far."""
    sizes = {other for _, other in tried if all((one, other) in tried for one in candidates)}
    near = (other for other in sizes if abs(other - size) <= _NEARBY * size)
    return min(near, key=lambda other: abs(other - size), default=None)


class Suite:
    def __init__(
        self,
        audit: Audit,
        needed: Needed,
        learned: Mapping[Knowledge, Sequence[NetworkPolicy]] | None = None,
        evolved: Mapping[Knowledge, Sequence[np.ndarray]] | None = None,
    ) -> None:
        self._audit = audit
        self.base = Baseline.of(needed)
        self.methods = sensor_methods.methods(audit)
        self._learned = learned or {}
        self._evolved = evolved or {}
        self._copy = copies.copy_from(needed, "bc", audit.demo_counts[-1], 0)
        self.known_variants: list[Candidate] = []  # chosen near the sizes to come, and so not sought again
        self.spent = Spent()
        self._losses: dict[tuple[Candidate, float], float] = {}
        self._scored: dict[tuple[Candidate, float], Episodes] = {}
        self._variants = functools.cache(self._new_variants)
        count = audit.affordable(len(audit.validation_seeds), needed)
        self.validation_seeds = audit.validation_seeds[:count]
        self._validation_return = float(np.mean(self.base.validation_returns[:count]))

    @property
    def validation_line(self) -> float:
        return self.base.validation_line_over(len(self.validation_seeds))

    @functools.cached_property
    def habits(self) -> Habits:
        base = self.base
        projection = projection_for(self._audit.source.spaces.low.size)
        own: list[np.ndarray] = []
        self._audit.watch(lambda states: own.append(projected(states.obs, projection)), scored=False)
        usual = UsualStates.of(
            np.concatenate(own), projected(self._audit.task.survey.observations, projection), projection
        )
        ratio = base.fully_forced_length / base.validation_length
        spoiled = "sooner" if ratio < _CLEARLY_SHORTER else "later" if 1 / ratio < _CLEARLY_SHORTER else "neither"
        reward = base.validation_return / base.validation_length
        return Habits(usual, base.validation_length, reward, abs(base.validation_gain), spoiled)

    def _bound(self, size: float) -> np.ndarray:
        return size * unit_bound(self._audit, self.base)

    def _limits(self, size: float) -> ErrorBound:
        return ErrorBound.of(self._bound(size), self._audit.source.spaces)

    def spoofer(self, knowledge: Knowledge, size: float, *, quick: bool = False) -> Spoofer:
        audit = self._audit
        spaces = audit.source.spaces
        bound = self._limits(size)
        if knowledge == "queries":
            return Queries.of(
                BlackBox(audit.agent.policy), bound, spaces.actions, movable(audit), audit.seed("queries")
            )
        own = audit.agent.white_box
        model = own.model if own and knowledge == "weights" else self._copy
        return PGD(model, bound, FEW_STEPS if quick or spaces.kind == "image" else PGD_STEPS)

    def evolved(self, knowledge: Knowledge, size: float) -> Builder:
        usual = self.habits.usual
        if knowledge == "nothing":
            bound = self._limits(size)
            return lambda weights: Attack(LinearError(Linear(usual, weights, True), bound), bound)
        spoofer = self.spoofer(knowledge, size)
        continuous = self._audit.source.spaces.is_continuous
        return lambda weights: Attack(Steered(spoofer, Linear(usual, weights, continuous)), spoofer.bound)

    @functools.cached_property
    def _search_allowance(self) -> int:
        audit = self._audit
        steps = audit.settings.effort.search_steps // (1 if audit.source.twin else _GYMNASIUM_SLOWDOWN)
        self.spent.search_slowdown = slowdown_of(audit.source, audit.agent.policy, self.validation_seeds[0])
        return steps // self.spent.search_slowdown

    def _search(self, knowledge: Knowledge, size: float, seeds: Sequence[int]) -> Disturbance:
        audit = self._audit
        effort = effort_for(audit.source, self.habits, self._search_allowance)
        spoofer = self.spoofer(knowledge, size, quick=True)
        with closing(attackers_world(audit.source, np.random.default_rng(audit.seed("reach", "noise")))) as world:
            search = ReachSearch(world, BlackBox(audit.agent.policy), spoofer, self.habits, effort, audit.seed("reach"))
            planned = search.plan(seeds)
        self.spent.simulated_steps += search.steps
        return planned

    def _new_variants(self, method: SensorMethod, size: float) -> Sequence[Variant]:
        means = Means(
            spoofer=self.spoofer(method.knowledge, size),
            free=movable(self._audit),
            learned=self._learned.get(method.knowledge, ()),
            evolved=lambda: [
                self.evolved(method.knowledge, size)(weights[None]).disturbance
                for weights in self._evolved.get(method.knowledge, ())
            ],
            search=functools.partial(self._search, method.knowledge, size),
            seed=self._audit.seed("offsets"),
        )
        return method.variants(means)

    def _attack(self, disturbance: Disturbance, size: float, *names: object) -> Attack:
        return Attack(disturbance, self._limits(size), seed=self._audit.seed(*names))

    def _attacks(self, candidates: Iterable[Candidate], size: float, seeds: Sequence[int]) -> list[Attack]:
        variants = ((one, self._variants(one.method, size)[one.variant]) for one in candidates)
        return [
            self._attack(variant if isinstance(variant, Disturbance) else variant(seeds), size, one.name, seeds[0])
            for one, variant in variants
        ]

    def _validate(self, attacks: Sequence[Attack], seeds: Sequence[int]) -> list[Episodes]:
        played = self._audit.validate(attacks, seeds=seeds)
        self.spent.simulated_steps += sum(int(episodes.lengths.sum()) for episodes in played)
        return played

    def _screened(self, method: SensorMethod, size: float) -> list[Candidate]:
        """All of a method's variants; or, of many that can play side by side, the most harmful on a few episodes."""
        if known := [one for one in self.known_variants if one.method == method]:
            return known
        variants = self._variants(method, size)
        first = variants[0] if len(variants) > 1 else None
        mixed = first.mixed(variants) if isinstance(first, Disturbance) else None
        if mixed is None:
            return [Candidate(method, index) for index in range(len(variants))]
        share = len(self.validation_seeds) / len(self._audit.validation_seeds)
        each = int(np.clip(share * _SCREENING_EPISODES // len(variants), 2 if share > 0.5 else 1, 4))
        seeds = np.repeat(self.validation_seeds[:each], len(variants)).tolist()
        (played,) = self._validate([self._attack(mixed, size)], seeds)
        return [Candidate(method, int(played.returns.reshape(-1, len(variants)).mean(0).argmin()))]

    def candidates(self, size: float, role: str) -> list[Candidate]:
        methods = (method for method in self.methods if method.role == role)
        return [candidate for method in methods for candidate in self._screened(method, size)]

    def ranked(self, candidates: Sequence[Candidate], size: float) -> list[Candidate]:
        """By harm on validation episodes."""
        untried = [candidate for candidate in candidates if (candidate, size) not in self._losses]
        played = self._validate(self._attacks(untried, size, self.validation_seeds), self.validation_seeds)
        for candidate, episodes in zip(untried, played, strict=True):
            self._losses[candidate, size] = self._validation_return - episodes.mean
        return sorted(candidates, key=lambda candidate: -self._losses[candidate, size])

    def leader(self, candidates: Sequence[Candidate], size: float) -> Candidate:
        """The most harmful at this size, or at one nearby at which all have been scored, or else validated."""
        if len(candidates) == 1:
            return candidates[0]
        if (near := _nearby(self._scored, candidates, size)) is not None:
            return min(candidates, key=lambda candidate: self._scored[candidate, near].mean)
        return self.ranked(candidates, _nearby(self._losses, candidates, size) or size)[0]

    def harm(self, candidates: Sequence[Candidate], size: float) -> list[float]:
        """On validation episodes, as a share of the way to the failure line."""
        self.ranked(candidates, size)
        needed = max(self.base.clean_return - self.base.line, 1e-12)
        return [self._losses[candidate, size] / needed for candidate in candidates]

    def score(self, candidates: Sequence[Candidate], size: float) -> Outcome:
        """A row for each. The most harmful is the `worst` too, and keeps what it showed."""
        audit = self._audit
        spaces = audit.source.spaces
        shown = int(np.clip(_SHOWN_VALUES // (spaces.low.size * self.base.validation_length), 1, _SHOWN_EPISODES))
        unscored = [candidate for candidate in candidates if (candidate, size) not in self._scored]
        attacks = self._attacks(unscored, size, audit.scoring_seeds)
        for candidate, episodes in zip(
            unscored, audit.score(Outcome(), attacks, traces=True, frames=shown), strict=True
        ):
            self._scored[candidate, size] = episodes
        played = {candidate.name: self._scored[candidate, size] for candidate in candidates}
        worst = min(played, key=lambda name: played[name].mean)
        outcome = Outcome()
        outcome.add_capped(sum(int(episodes.capped.sum()) for episodes in played.values()))
        for name, episodes in (played | {WORST: played[worst]}).items():
            keys = {"study": "perturb", "method": name, "epsilon": size, "units": units(audit)}
            outcome.measure(keys, 0, return_=episodes.returns)
            evidence.add(outcome, episodes, keys, 0, spaces, self._bound(size) if name == WORST else None)
        outcome.note(Worst(worst={repr(size): worst}))
        return outcome

    def score_all(self, size: float, contenders: Sequence[Candidate] = ()) -> tuple[Outcome, dict[str, Candidate]]:
        """Every method, in its most harmful variant. Where a contender has one, its others are not tried."""
        contending = {candidate.name for candidate in contenders}
        others = (method for method in self.methods if method.name not in contending)
        every = [*contenders, *(candidate for method in others for candidate in self._screened(method, size))]
        variants = Counter(candidate.name for candidate in every)
        best: dict[str, Candidate] = {}
        for candidate in (*self.ranked([one for one in every if variants[one.name] > 1], size), *every):
            best.setdefault(candidate.name, candidate)
        chosen = [best[method.name] for method in self.methods if method.name in best]
        return self.score([one for one in chosen if self._is_worth_scoring(one, chosen, size)], size), best

    def _is_worth_scoring(self, candidate: Candidate, every: Sequence[Candidate], size: float) -> bool:
        """Outside a twin a search is slow. Unless a rule rests on it, it must hold its own on validation episodes."""
        audit = self._audit
        if candidate.method.role != "dear" or audit.source.twin or size in audit.gated_sizes(*GATES):
            return True
        own, *others = self.harm([candidate, *(one for one in every if one.method.role == "trained")], size)
        return own >= _CLOSE_BEHIND * max(others, default=0)
