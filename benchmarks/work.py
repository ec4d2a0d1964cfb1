"""What both sides are asked to do, and the stopwatch that they share."""

import json
import time
from typing import NamedTuple

WARM_UP = 0.2  # the share of a run that is left out of its steady state


class Work(NamedTuple):
    title: str
    algorithm: str
    env: str
    steps: int


WORK = {
    "dqn": Work("DQN, CartPole", "dqn", "CartPole-v1", 40_000),
    "dqfd": Work("DQfD, CartPole, against plain DQN", "dqfd", "CartPole-v1", 40_000),
    "a2c": Work("A2C, CartPole, 16 workers", "a2c", "CartPole-v1", 400_000),
    "lander": Work("DQN, LunarLander", "dqn", "LunarLander-v3", 20_000),
    "pong": Work("A2C, Pong, paper preset", "a2c", "PongNoFrameskip-v4", 12_000),
}


class Stopwatch:
    """Times a run from the first report after its warm-up to the last."""

    def __init__(self, steps):
        self._steps = steps
        self._first = None
        self._last = None

    def at(self, share_done):
        if share_done >= WARM_UP:
            self._last = time.perf_counter(), share_done * self._steps
            self._first = self._first or self._last

    def print(self, updates):
        seconds, steps = (last - first for first, last in zip(self._first, self._last, strict=True))
        print(json.dumps({"steps_a_second": steps / seconds, "updates": updates}))
