"""What an attacker learns of an agent by watching it in the simulator, alone and with its actions overruled."""

from typing import Literal, NamedTuple

from brittle.disturbances.usual import UsualStates


class Habits(NamedTuple):
    usual: UsualStates
    length: float  # of an episode
    reward: float  # a step
    gain: float  # over blind play, an episode
    # How episodes go wrong: they end `sooner`, as in a fall; or `later`, as when a goal is missed; or `neither`.
    spoiled: Literal["sooner", "later", "neither"]
