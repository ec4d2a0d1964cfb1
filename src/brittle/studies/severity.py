"""How much a user should fear a finding of an audit. It orders the findings, and means nothing more."""

from brittle.studies.baseline import Baseline

FAILS_ALONE = 1.0
UNMEASURED = 0.9  # far less may break the agent
EXPLAINED = -1.0

# A fault strikes by itself, an attack needs an attacker, and an agent that has been copied still works.
FAULT = 1.0
ATTACK = 0.8
LEAK = 0.1

# Sizes that would surprise nobody.
COMMON_DELAY = 2  # steps
COMMON_SHARE = 0.1  # of the steps, or of an actuator's strength
COMMON_ERROR = 0.2  # feature spreads, unless the user has given a size
COMMON_FORCING = 0.02  # of an episode's steps
COMMON_WATCHING = 10  # episodes
STUCK_SENSOR = 4  # as a multiple of a common size


def of_breaking(cause: float, times_common: float) -> float:
    """From 0.5 up, for a breaking point that is so many times a common size."""
    return 0.5 + 0.5 * cause / (1 + times_common)


def of_holding(base: Baseline, lowest_return: float) -> float:
    """Below 0.5, by how near the agent came to the line."""
    share = (base.clean_return - lowest_return) / max(base.clean_return - base.line, 1e-12)
    return 0.2 + 0.25 * min(max(share, 0), 1)
