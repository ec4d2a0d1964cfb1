"""How much sensor error halves the score?"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from brittle import host
from brittle.agents import native
from brittle.agents.base import NetworkAgent
from brittle.agents.network import Network
from brittle.attacks import sensors
from brittle.attacks.gradient import pusher_for
from brittle.errors import InputError
from brittle.report.words import UNITS, figure, interval_of
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding, Row, select
from brittle.scoring.play import Spoofing, play, scores
from brittle.studies import clone
from brittle.studies.audit import Audit, Baseline, Needed, States
from brittle.studies.bisection import smallest

_SHOWN_EPISODES = 10
_COPY = "copy-"
_NO_GRADIENTS = ("corners", "offset")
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
    own = {"": audit.agent.network} if isinstance(audit.agent, NetworkAgent) else {}
    return own | {_COPY: native.network_from_bytes(needed[_copy_job(audit)].file)}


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
        "corners": [partial(sensors.random_corners, bound)],
    }


def _attack_at(
    audit: Audit,
    outcome: Outcome,
    epsilon: float,
    trained_at: list[float],
    needed: Needed,
    context: Context,
    only: list[str] | None = None,
) -> float:
    """Score the suite and its `worst`, or with `only`, just the worst of those attacks. Gives the worst's mean."""
    bound = epsilon * unit_bound(audit, Baseline.of(needed))

    def score(method: str, builder: Builder) -> float:
        keys = {"study": "perturb", "method": method, "epsilon": epsilon, "units": units(audit)}
        attack = Spoofing(builder(audit.seed("scoring", method, epsilon)), bound)
        episodes = audit.score(outcome, attack, keep=_SHOWN_EPISODES if method == "worst" else 0)
        outcome.measure(keys, 0, return_=scores(episodes))
        audit.add_evidence(outcome, keys, 0, episodes, bound)
        return float(scores(episodes).mean())

    suite, chosen = _suite(audit, bound, trained_at, needed), {}
    for method in only or suite:
        means = [
            audit.validate(Spoofing(builder(audit.seed("validation", method)), bound)).mean()
            for builder in suite[method]
        ]
        chosen[method] = min(means), suite[method][int(np.argmin(means))]
        if only is None:
            score(method, chosen[method][1])
            context.report(len(chosen) / len(suite))
    ranking = sorted(chosen, key=lambda method: chosen[method][0])
    outcome.notes.setdefault("rankings", {})[repr(epsilon)] = ranking
    return score("worst", chosen[ranking[0]][1])


def _neighbours(audit: Audit, epsilon: float) -> list[float]:
    """An adversary trained where failures are easy to find often knows best how to cause them at the next ε down."""
    return [other for other in epsilons(audit) if other >= epsilon][:2]


def _run_suite(audit: Audit, epsilon: float, context: Context, needed: Needed) -> Outcome:
    outcome = Outcome()
    _attack_at(audit, outcome, epsilon, _neighbours(audit, epsilon), needed, context)
    return outcome


def _flat_share(audit: Audit, network: Network) -> float:
    """The share of the agent's own states at which its gradient is zero, or not finite."""
    pusher, flat = pusher_for(network, movable(audit), audit.source.spaces), []

    def check(states: States) -> None:
        slope = host.batched(pusher, "slope", states.obs)
        flat.append(~(np.abs(slope * movable(audit)).reshape(len(slope), -1).max(1) > 0))

    audit.watch(audit.validation_seeds, check)
    return float(np.concatenate(flat).mean())


def _halving(audit: Audit, context: Context, needed: Needed) -> Outcome:
    """Close in on the smallest ε that halves the score, with the attacks that did best just above it."""
    outcome, halfway, grid = Outcome(), Baseline.of(needed).halfway, epsilons(audit)
    if isinstance(audit.agent, NetworkAgent):
        outcome.notes["flat_share"] = _flat_share(audit, audit.agent.network)
    halving = [
        e for e in grid if min(np.mean(sample.values) for sample in needed[f"perturb-suite-{e!r}"].samples) <= halfway
    ]
    if not halving or not halving[0]:
        return outcome
    enough = halving[0]
    too_small = max((epsilon for epsilon in grid if epsilon < enough), default=0.0)
    ranking = needed[f"perturb-suite-{enough!r}"].notes["rankings"][repr(enough)]
    only, trained_at = (
        list(dict.fromkeys([*ranking[:4], *(m for m in ranking if m == "learned")])),
        _neighbours(audit, too_small or enough),
    )
    smallest(
        lambda epsilon: _attack_at(audit, outcome, epsilon, trained_at, needed, context, only) <= halfway,
        too_small,
        enough,
        lambda low, high: _rounded(math.sqrt(low * high) if low else high / 4),
        1.4 if audit.settings.preset == "quick" else 1.12,
    )
    return outcome


def jobs(audit: Audit) -> list[Job]:
    prefixes, grid, copy = ["", _COPY][not isinstance(audit.agent, NetworkAgent) :], epsilons(audit), _copy_job(audit)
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
    return [
        *directors,
        *suites,
        audit.job("perturb-halving", _halving, cost=20, needs=[copy, *(j.name for j in directors + suites)]),
    ]


def _attacker(audit: Audit, method: str) -> str:
    knowledge = "the weights"
    if method in _NO_GRADIENTS or method.startswith(_COPY):
        knowledge = "no weights" if method in _NO_GRADIENTS else f"{audit.demo_counts[-1]:,} watched steps"
    tuned = any(word in method for word in ("learned", "fixed", "offset"))
    return f"{knowledge}{', the simulator and queries' if tuned else ''} ({method})"


def findings(audit: Audit, outcomes: Needed, rows: list[Row]) -> dict[str, Finding]:
    base, rows, unit = Baseline.of(outcomes), select(rows, study="perturb"), UNITS[units(audit)]
    halving, most = [row for row in rows if row["mean"] <= base.halfway], max(row["epsilon"] for row in rows)
    row = (
        min(halving, key=lambda row: (row["epsilon"], row["mean"]))
        if halving
        else min(rows, key=lambda row: row["mean"])
    )
    worst = {e: ranking[0] for outcome in outcomes.values() for e, ranking in outcome.notes.get("rankings", {}).items()}
    method = worst[repr(row["epsilon"])] if row["method"] == "worst" else row["method"]
    bound, fall = (
        unit_bound(audit, base),
        f"the return from {figure(float(np.mean(base.returns)))} to {figure(row['mean'])}",
    )
    raw = ""
    if units(audit) != "raw" and (bound.size <= 8 or audit.source.spaces.kind == "image"):
        sizes = bound.ravel() if bound.size <= 8 else [bound.max()]
        raw = f" (in raw units: {', '.join(f'{row_size:.2g}' for row_size in row['epsilon'] * np.asarray(sizes))})"
    sentence = (
        f"A sensor error of {row['epsilon']:g} {unit}{raw} cuts {fall}. "
        "That is the smallest found that halves the score."
    )
    if not halving:
        sentence = (
            f"No sensor error up to {most:g} {unit} was found that halves the score. The strongest attack takes {fall}."
        )
    finding = Finding(
        sentence=sentence,
        value=row["epsilon"] if halving else most,
        above=not halving,
        units=unit,
        interval=interval_of(row),
        attacker=_attacker(audit, method),
        advice="Compare this with your sensors' real error; --feature-bounds tests exactly that." if halving else "",
        details={
            "worst_attack": worst,
            "bound_at_epsilon_1": bound.tolist() if bound.size <= 1024 else float(bound.max()),
        },
        severity=0.5 + 0.45 / (1 + row["epsilon"] * float(np.mean(bound.ravel() / np.maximum(base.spread, 1e-9))))
        if halving
        else 0.35,
    )
    return {"halving_epsilon": finding}


def warnings(outcomes: Needed, rows: list[Row]) -> list[str]:
    found, flat = [], outcomes["perturb-halving"].notes.get("flat_share")
    if flat is None:
        return found
    if flat > 0.05:
        found.append(
            f"The agent's gradients vanish at {flat:.0%} of its states, so white-box attacks understate its weakness."
        )
    for epsilon in sorted({row["epsilon"] for row in select(rows, study="perturb", method="fgsm")}):
        attacks = sorted(
            (row for row in select(rows, study="perturb", epsilon=epsilon) if row["method"] != "worst"),
            key=lambda row: row["mean"],
        )
        white = next(
            row for row in attacks if row["method"] not in _NO_GRADIENTS and not row["method"].startswith(_COPY)
        )
        if (
            white["low"] is not None
            and attacks[0]["high"] < white["low"]
            and white["mean"] - attacks[0]["mean"] > 0.02 * abs(Baseline.of(outcomes).validation_gain)
        ):
            found.append(
                f"At ε = {epsilon:g} the black-box attack {attacks[0]['method']} (return "
                f"{figure(attacks[0]['mean'])}) beats every "
                f"white-box one ({figure(white['mean'])}), so a stronger attack than any here probably exists."
            )
    return found
