"""How much sensor error breaks the agent?"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from brittle import host
from brittle.agents import native
from brittle.agents.network import Network
from brittle.attacks import sensors
from brittle.attacks.gradient import pusher_for
from brittle.errors import InputError
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.scoring.play import Spoofing, play, scores
from brittle.studies import clone
from brittle.studies.audit import Audit, States
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.bisection import smallest

_SHOWN_EPISODES = 10
HEADLINE = "halving_epsilon"
CLOSING_JOB = "perturb-halving"
CONTROL = "corners"
COPY = "copy-"
Builder = Callable[[int], sensors.Sensor]  # from a seed


def movable(audit: Audit) -> np.ndarray:
    """1 for each feature that an attack may change, and 0 for the others."""
    spaces, settings = audit.source.spaces, audit.settings
    free = ~spaces.categorical.ravel()
    if settings.feature_bounds:
        if len(settings.feature_bounds) != free.size:
            raise InputError(
                f"--feature-bounds has {len(settings.feature_bounds)} numbers; "
                f"give one for each of the {free.size} features."
            )
        free &= np.array(settings.feature_bounds) > 0
    if max(settings.fixed_features, default=-1) >= free.size:
        raise InputError(f"--fixed-features counts from 0, so give numbers up to {free.size - 1}.")
    free[list(settings.fixed_features)] = False
    return free.reshape(spaces.shape).astype(float)


def obstacle(audit: Audit) -> str | None:
    if audit.source.spaces.categorical.all():
        return "The observations are discrete, so a small error in them has no meaning."
    return None if movable(audit).any() else "Every feature is fixed."


def units(audit: Audit) -> str:
    return "raw" if audit.settings.epsilons else "bounds" if audit.settings.feature_bounds else "spread"


def epsilons(audit: Audit) -> list[float]:
    points = audit.settings.effort.points
    if audit.settings.epsilons:
        return sorted(set(audit.settings.epsilons))
    if audit.settings.feature_bounds:
        return [2.0 ** (index - points // 2) for index in range(points)]
    return [_rounded(value) for value in np.geomspace(0.4 if points < 5 else 0.1, 10, points)]


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def unit_bound(audit: Audit, base: Baseline) -> np.ndarray:
    """Each feature's bound at ε = 1, in raw units."""
    free, sizes = (
        movable(audit),
        {"raw": [1.0], "bounds": audit.settings.feature_bounds, "spread": base.spread}[units(audit)],
    )
    return (free.ravel() * sizes).reshape(free.shape)


def _copy_job(audit: Audit) -> str:
    return clone.copy_name("bc", audit.demo_counts[-1], 0)


def _surrogates(audit: Audit, needed: Needed) -> dict[str, Network]:
    """The networks whose gradients are followed, by the prefix of their attacks' names."""
    own = {"": audit.agent.white_box.network} if audit.agent.white_box else {}
    return own | {COPY: native.network_from_bytes(needed[_copy_job(audit)].file)}


def _director_job(prefix: str, epsilon: float) -> str:
    return f"perturb-{prefix}learned-{epsilon!r}"


def _train_director(audit: Audit, prefix: str, epsilon: float, context: Context, needed: Needed) -> Outcome:
    bound = epsilon * unit_bound(audit, Baseline.of(needed))
    pusher = pusher_for(_surrogates(audit, needed)[prefix], bound, audit.source.spaces)
    director = audit.arena(context, "director", prefix, epsilon).director(pusher, bound).finite_network()
    saved = native.to_bytes(audit.task.agent(director, "values"))
    return Outcome(files={f"networks/adversary-{_director_job(prefix, epsilon)}.safetensors": saved})


def _best_offset(audit: Audit, bound: np.ndarray) -> np.ndarray:
    offsets, seeds = sensors.offsets_to_try(bound, audit.seed("offsets")), audit.validation_seeds[:3]
    attack = Spoofing(lambda view: view.obs + offsets[view.episodes // len(seeds)], bound)
    return offsets[
        scores(play(audit.source, audit.agent, seeds * len(offsets), attack)).reshape(len(offsets), -1).mean(1).argmin()
    ]


def _suite(audit: Audit, bound: np.ndarray, trained_at: list[float], needed: Needed) -> dict[str, list[Builder]]:
    """Each attack's variants, of which validation picks one. Those listed first win ties."""

    def fixed(sensor: sensors.Sensor) -> Builder:
        return lambda _seed: sensor

    suite: dict[str, list[Builder]] = {}
    for prefix, network in _surrogates(audit, needed).items():
        pusher = pusher_for(network, bound, audit.source.spaces)
        directors = [native.network_from_bytes(needed[_director_job(prefix, epsilon)].file) for epsilon in trained_at]
        suite |= {
            f"{prefix}learned": [fixed(sensors.steered(pusher, director)) for director in directors],
            f"{prefix}pgd-fixed": [fixed(sensors.pgd_fixed(pusher, action)) for action in range(audit.agent.n_actions)],
            f"{prefix}pgd-erratic": [partial(sensors.pgd_erratic, pusher)],
            f"{prefix}pgd": [fixed(sensors.pgd_untargeted(pusher))],
            f"{prefix}fgsm": [fixed(sensors.fgsm(pusher))],
        }
    return suite | {
        "offset": [fixed(sensors.fixed_offset(_best_offset(audit, bound)))],
        CONTROL: [partial(sensors.random_corners, bound)],
    }


def _attack_at(audit: Audit, epsilon: float, needed: Needed, context: Context, *, scores_all: bool) -> Outcome:
    """Try every attack on validation episodes, and score the `worst`. The others are scored too, or only if needed."""
    base = Baseline.of(needed)
    bound = epsilon * unit_bound(audit, base)
    outcome = Outcome()

    def score(method: str, builder: Builder) -> None:
        keys = {"study": "perturb", "method": method, "epsilon": epsilon, "units": units(audit)}
        attack = Spoofing(builder(audit.seed("scoring", method, epsilon)), bound)
        episodes = audit.score(outcome, attack, keep=_SHOWN_EPISODES if method == "worst" else 0)
        outcome.measure(keys, 0, return_=scores(episodes))
        audit.add_evidence(outcome, keys, 0, episodes, bound)

    suite = _suite(audit, bound, _neighbours(audit, epsilon), needed)
    validated: dict[str, float] = {}
    chosen: dict[str, Builder] = {}
    for method, builders in suite.items():
        means = [audit.validate(Spoofing(build(audit.seed("validation", method)), bound)).mean() for build in builders]
        validated[method] = min(means)
        chosen[method] = builders[int(np.argmin(means))]
        context.report(0.4 * len(chosen) / len(suite))
    ranking = sorted(suite, key=validated.__getitem__)
    # Where the control wins, the real attacks must be scored too, to tell whether they have failed.
    for method in suite if scores_all or ranking[0] == CONTROL else ():
        score(method, chosen[method])
    score("worst", chosen[ranking[0]])
    outcome.notes["worst"] = {repr(epsilon): ranking[0]}
    return outcome


def _neighbours(audit: Audit, epsilon: float) -> list[float]:
    """The sizes whose adversaries are tried at this one: the nearest, and one more above.

    An adversary trained where failures are easy to find often knows best how to cause them at the next ε down.
    """
    grid = epsilons(audit)
    nearest = max((other for other in grid if other <= epsilon), default=grid[0])
    return grid[grid.index(nearest) :][:2]


def _run_suite(audit: Audit, epsilon: float, context: Context, needed: Needed) -> Outcome:
    return _attack_at(audit, epsilon, needed, context, scores_all=True)


def _flat_share(audit: Audit, network: Network) -> float:
    """The share of the agent's own states at which its gradient is zero, or not finite."""
    pusher, flat = pusher_for(network, movable(audit), audit.source.spaces), []

    def check(states: States) -> None:
        slope = host.batched(pusher, "slope", states.obs)
        flat.append(~(np.abs(slope * movable(audit)).reshape(len(slope), -1).max(1) > 0))

    audit.watch(audit.validation_seeds, check)
    return float(np.concatenate(flat).mean())


def _lowest_mean(outcome: Outcome) -> float:
    return min(float(np.mean(sample.values)) for sample in outcome.samples)


def _close_in(audit: Audit, context: Context, needed: Needed) -> Outcome:
    """Try the sizes that rules name, and then close in on the smallest ε that breaks the agent."""
    line = Baseline.of(needed).line
    outcome = Outcome(notes={"worst": {}, "capped": 0})
    if audit.agent.white_box:
        outcome.notes["flat_share"] = _flat_share(audit, audit.agent.white_box.network)
    broken = {epsilon: _lowest_mean(needed[f"perturb-suite-{epsilon!r}"]) <= line for epsilon in epsilons(audit)}

    def breaks(epsilon: float, *, scores_all: bool = False) -> bool:
        part = _attack_at(audit, epsilon, needed, context.part("size", 0, 0), scores_all=scores_all)
        outcome.add(part)
        outcome.notes["worst"] |= part.notes["worst"]
        outcome.notes["capped"] += part.notes["capped"]
        return _lowest_mean(part) <= line

    broken |= {size: breaks(size, scores_all=True) for size in audit.gated_sizes(HEADLINE) if size not in broken}
    if enough := min((epsilon for epsilon, works in broken.items() if works), default=0):
        smallest(
            breaks,
            max((epsilon for epsilon in broken if epsilon < enough), default=0.0),
            enough,
            lambda low, high: _rounded(math.sqrt(low * high) if low else high / 4),
            1.4 if audit.settings.preset == "quick" else 1.12,
        )
    return outcome


def jobs(audit: Audit) -> list[Job]:
    prefixes = ["", COPY] if audit.agent.white_box else [COPY]
    grid = epsilons(audit)
    copy = _copy_job(audit)
    directors = [
        audit.job(_director_job(prefix, epsilon), _train_director, prefix, epsilon, cost=8, needs=[copy])
        for epsilon in grid
        for prefix in prefixes
    ]
    suites = [
        audit.job(
            f"perturb-suite-{epsilon!r}",
            _run_suite,
            epsilon,
            cost=12 * len(prefixes),
            needs=[
                copy,
                *(_director_job(prefix, other) for prefix in prefixes for other in _neighbours(audit, epsilon)),
            ],
        )
        for epsilon in grid
    ]
    needs = [copy, *(job.name for job in directors + suites)]
    return [*directors, *suites, audit.job(CLOSING_JOB, _close_in, cost=30, needs=needs, gated_by=HEADLINE)]
