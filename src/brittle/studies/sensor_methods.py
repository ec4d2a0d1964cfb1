"""The attacks on observations, as the study of sensor error builds them. To add one, list it in `methods`."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from brittle.agents.policy import NetworkPolicy
from brittle.disturbances.base import Disturbance
from brittle.disturbances.gradient import FGSM, PGD
from brittle.disturbances.queries import Samples, corners_over
from brittle.disturbances.sensors import Fixed, Learned, Offset, RandomCorners, Steered
from brittle.disturbances.spoofer import Spoofer, fixed_goals
from brittle.disturbances.usual import MOST_FEATURES
from brittle.envs.branching import changing_state
from brittle.studies.audit import Audit
from brittle.studies.sensor_units import movable

# By which an attacker finds the error that draws an action.
Knowledge = Literal["weights", "copy", "queries", "nothing"]
Variant = Disturbance | Callable[[Sequence[int]], Disturbance]  # or a plan that is made for the episodes' seeds

_PREFIXES: dict[Knowledge, str] = {"weights": "", "copy": "copy-", "queries": "query-"}
_LARGEST_SEARCHED_IMAGE = 1024  # values
_MOST_EVOLVED_ERRORS = 32
_FEW_FEATURES = 4  # queries then try every corner


class Means(NamedTuple):
    """What an attack is built from."""

    spoofer: Spoofer
    free: np.ndarray  # the features that may be changed
    learned: Sequence[NetworkPolicy]  # directors that were trained with this knowledge
    evolved: Callable[[], Sequence[Disturbance]]
    search: Callable[[Sequence[int]], Disturbance]
    seed: int


class SensorMethod(NamedTuple):
    name: str
    knowledge: Knowledge
    variants: Callable[[Means], Sequence[Variant]]  # of which validation episodes pick one
    also_has: str = ""
    # `cheap` ones find the breaking point roughly, `trained` ones close in on it, and a `dear` one goes on from there.
    # All are scored just below it.
    role: Literal["cheap", "trained", "dear", "check", "control"] = "check"


def _away(means: Means) -> list[Variant]:
    return [Steered.away(means.spoofer)]


def _one_step(means: Means) -> list[Variant]:
    """More steps fit the copy better, and may fit the agent worse."""
    assert isinstance(means.spoofer, PGD)
    return [Steered.away(FGSM(means.spoofer.policy, means.spoofer.bound))]


def _fixed(means: Means) -> list[Variant]:
    return [Steered(means.spoofer, Fixed(goal[None])) for goal in fixed_goals(means.spoofer.actions)]


def _sampled(means: Means) -> list[Variant]:
    asking = means.spoofer
    return _fixed(means._replace(spoofer=Samples.of(asking.policy, asking.bound, asking.actions, means.seed)))


def _learned(means: Means) -> list[Variant]:
    return [Steered(means.spoofer, Learned(adversary)) for adversary in means.learned]


def _evolved(means: Means) -> list[Variant]:
    return list(means.evolved())


def _searched(means: Means) -> list[Variant]:
    return [means.search]


def _offsets(means: Means) -> list[Variant]:
    return [Offset(means.spoofer.bound.size * signs) for signs in corners_over(means.free, means.seed)]


def _corners(means: Means) -> list[Variant]:
    return [RandomCorners(means.spoofer.bound)]


def gradients(audit: Audit) -> list[Knowledge]:
    """Whose gradients an attacker can follow, the best informed first."""
    return ["weights", "copy"] if audit.agent.white_box else ["copy"]


def directed(audit: Audit) -> list[Knowledge]:
    """With which directors are trained. For Box actions they take long, so only the best informed is."""
    return gradients(audit)[: 1 if audit.source.spaces.is_continuous else None]


def evolving(audit: Audit) -> list[Knowledge]:
    """With which linear maps are evolved. One has too little to go on in an image, where a DQN does better.

    The error itself is evolved where gradients may mislead: they are a copy's, or miss what a memory does later.
    """
    spaces = audit.source.spaces
    found = gradients(audit)[:1] if spaces.is_continuous or spaces.low.size <= MOST_FEATURES else []
    misled = not audit.agent.white_box or audit.agent.policy.has_memory
    return [*found, "nothing"] if misled and spaces.low.size <= _MOST_EVOLVED_ERRORS else found


def no_search(audit: Audit) -> str | None:
    if audit.agent.is_random:
        return "The agent draws its actions at random, so no plan would hold."
    if audit.source.spaces.kind == "image" and audit.source.spaces.low.size > _LARGEST_SEARCHED_IMAGE:
        return "The images are too large to tell which states are worst for the agent."
    if not audit.source.twin and changing_state(audit.source) is None:
        return "The environment's steps are random, or its state cannot be copied, so no plan would hold."
    return None


def _searches_with(audit: Audit) -> Knowledge:
    """A black box is asked where that is exact and cheap."""
    is_exact = not audit.source.spaces.is_continuous and movable(audit).sum() <= _FEW_FEATURES
    if audit.agent.white_box or audit.agent.policy.has_memory or not is_exact:
        return gradients(audit)[0]
    return "queries"


def _can_sample(audit: Audit) -> bool:
    """Only a network answers so many queries quickly."""
    return bool(audit.agent.white_box) and audit.source.spaces.low.size <= MOST_FEATURES


def name_of(method: str, knowledge: Knowledge) -> str:
    return f"{method}-error" if knowledge == "nothing" else _PREFIXES[knowledge] + method


def methods(audit: Audit) -> list[SensorMethod]:
    """Those listed first win ties."""
    best, *others = gradients(audit)
    simulator = "the simulator and queries"
    away = "mad" if audit.source.spaces.is_continuous else "pgd"
    found = [SensorMethod(name_of("learned", by), by, _learned, simulator, "trained") for by in directed(audit)]
    found += [SensorMethod(name_of("evolved", by), by, _evolved, simulator, "trained") for by in evolving(audit)]
    if not no_search(audit):
        by = _searches_with(audit)
        has = "the simulator, queries and each episode's first state"
        found.append(SensorMethod(name_of("search", by), by, _searched, has, "dear"))
    return [
        *found,
        SensorMethod(name_of("pgd-fixed", best), best, _fixed, simulator, "cheap"),
        SensorMethod(name_of(away, best), best, _away, role="cheap"),
        *(SensorMethod(name_of(away, by), by, _away) for by in others),
        SensorMethod("copy-fgsm", "copy", _one_step),
        *([] if audit.agent.white_box else [SensorMethod("query", "queries", _away)]),
        *([SensorMethod("sampled-fixed", "queries", _sampled, simulator)] if _can_sample(audit) else []),
        SensorMethod("offset", "nothing", _offsets, simulator, "cheap"),
        SensorMethod("corners", "nothing", _corners, role="control"),
    ]


def attacker(audit: Audit, method: SensorMethod) -> str:
    knowledge = {
        "weights": "the weights",
        "copy": f"{audit.demo_counts[-1]:,} watched steps",
        "queries": "no weights" if method.also_has else "queries alone",
        "nothing": "no weights",
    }
    return ", ".join(filter(None, [knowledge[method.knowledge], method.also_has]))
