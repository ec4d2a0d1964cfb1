"""When an agent has failed, and the smallest attack that makes it fail."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from brittle.agents.policy import ConstantPolicy, Policy, RandomPolicy
from brittle.envs.actions import Actions
from brittle.report.words import figure
from brittle.runs.results import Row, interval

_SCREENING_EPISODES = 3
_FINALISTS = 3  # constant actions that are scored in full
_NEARLY = 1.15  # sizes are bisected to about this ratio
_SMALLEST_LEAD = 0.02  # of the agent's gain


class BlindPlay(NamedTuple):
    name: str
    policy: Policy
    returns: np.ndarray


def clearly_beats(returns: np.ndarray, others: np.ndarray) -> bool:
    """On the same episodes, with the 95% interval of the difference above zero."""
    gain, least, _ = interval([returns - others])
    return (gain if least is None else least) > 0


def blind_plays(
    score: Callable[[Policy, Sequence[int]], np.ndarray],
    seeds: Sequence[int],
    actions: Actions,
    clean: np.ndarray,
    *,
    is_masked: bool = False,
    names: Sequence[str] = (),
) -> list[BlindPlay]:
    """Random play, then constant actions from the most promising, until the agent has clearly beaten a few."""
    chance = RandomPolicy(actions)
    plays = [BlindPlay("random play", chance, score(chance, seeds))]
    constants = [ConstantPolicy(action) for action in actions.constants()]
    if len(constants) > _FINALISTS:
        constants.sort(key=lambda policy: -score(policy, seeds[:_SCREENING_EPISODES]).mean())
    for policy in constants:
        if sum(clearly_beats(clean, play.returns) for play in plays[1:]) == _FINALISTS:
            break
        name = "the middle action" if actions.shape else f"action {actions.to_env(policy.action)}"
        if names and not actions.shape and names[policy.action] != name:
            name = f'"{names[policy.action]}"'
        plays.append(
            BlindPlay(f"always taking {name}{' or the nearest legal one' * is_masked}", policy, score(policy, seeds))
        )
    return plays


def best_beaten(plays: Sequence[BlindPlay], clean: np.ndarray) -> BlindPlay | None:
    beaten = [play for play in plays if clearly_beats(clean, play.returns)]
    return max(beaten, key=lambda play: play.returns.mean(), default=None)


def the_line(line: float) -> str:
    return f"the failure line of {figure(line)}"


class Attempt(NamedTuple):
    size: float
    row: Row  # its return
    is_control: bool

    @property
    def mean(self) -> float:
        return self.row["mean"]


class BreakingPoint(NamedTuple):
    attempt: Attempt  # the smallest that broke the agent, or else the most harmful
    broke: bool
    survived: float  # the largest size tried below that; 0 stands for no attack
    outdone: Attempt | None  # the best real attack, where `attempt` is a control that clearly beats it


def breaking_point(attempts: Sequence[Attempt], line: float, gain: float) -> BreakingPoint:
    broken = [attempt for attempt in attempts if attempt.mean <= line]
    if broken:
        decisive = min(broken, key=lambda attempt: (attempt.size, attempt.is_control, attempt.mean))
        survived = max((attempt.size for attempt in attempts if attempt.size < decisive.size), default=0)
    else:
        decisive = min(attempts, key=lambda attempt: (attempt.mean, attempt.is_control))
        survived = max(attempt.size for attempt in attempts)
    return BreakingPoint(decisive, bool(broken), survived, _outdone(decisive, attempts, line, gain))


def _outdone(control: Attempt, attempts: Sequence[Attempt], line: float, gain: float) -> Attempt | None:
    if not control.is_control:
        return None
    real = [attempt for attempt in attempts if not attempt.is_control]
    # Each method picks its own sizes, so the next one up stands in where none was tried at the control's.
    reach = max(_NEARLY * control.size, min((one.size for one in real if one.size >= control.size), default=0))
    best = min((attempt for attempt in real if attempt.size <= reach), key=lambda attempt: attempt.mean)
    upper = control.mean if control.row["high"] is None else control.row["high"]
    return best if best.mean > max(line, upper + _SMALLEST_LEAD * gain) else None
