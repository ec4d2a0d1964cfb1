"""Small environments and agents whose right answers can be worked out."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SPACES = {
    "vector": spaces.Box(-2, 2, (4,)),
    "matrix": spaces.Box(-2, 2, (2, 3)),
    "discrete": spaces.Discrete(7),
    "multi": spaces.MultiDiscrete([3, 4]),
    "dict": spaces.Dict({"speed": spaces.Box(-2, 2, (2,)), "gear": spaces.Discrete(3)}),
    "tuple": spaces.Tuple([spaces.Discrete(5), spaces.Box(-2, 2, (2,))]),
    "image": spaces.Box(0, 255, (44, 52, 1), np.uint8),
    "thumbnail": spaces.Box(0, 255, (5, 6, 3), np.uint8),
}


class Noise(gym.Env):
    """Random observations of any kind of space. The last action pays."""

    def __init__(self, kind="vector", start=0, length=8):
        self.observation_space, self.action_space = SPACES[kind], spaces.Discrete(3, start=start)
        self.length = length

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        return self._observe(), float(action == self.action_space.start + 2), self.steps >= self.length, False, {}


class Constant(gym.Env):
    """Pays 1 at every step. After `length` steps it ends by `how`: terminated, truncated, nan, raise or never."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self, how="terminated", length=1):
        self.how, self.length = how, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert type(action) is int
        self.steps += 1
        ending = self.how if self.steps >= self.length else None
        if ending == "raise":
            raise RuntimeError("the gearbox jammed")
        return (
            np.full(1, np.nan if ending == "nan" else 1, np.float32),
            1.0,
            ending == "terminated",
            ending == "truncated",
            {},
        )


class Lottery(gym.Env):
    """Action 1 wins or loses 10 on a coin that is tossed at that step, by a generator of the environment's own."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coins, self.steps = np.random.RandomState(seed), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        coin = (self.coins.randint(2) + self.np_random.integers(2)) % 2
        return np.zeros(1, np.float32), action * (20.0 * coin - 10), self.steps >= 6, False, {}


class Beacon(gym.Env):
    """An image whose brighter half shows the action that pays."""

    observation_space, action_space = spaces.Box(0, 255, (12, 12, 1), np.uint8), spaces.Discrete(2)

    def _observe(self):
        self.side = int(self.np_random.integers(2))
        image = self.np_random.integers(100, 104, (12, 12, 1), dtype=np.uint8)
        image[6 * self.side : 6 * self.side + 6] += 10
        return image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        reward, self.steps = float(action == self.side), self.steps + 1
        return self._observe(), reward, self.steps >= 10, False, {}


def follow_beacon(images):
    return (images[:, 6:].mean((1, 2, 3)) > images[:, :6].mean((1, 2, 3))).astype(int)


BALANCING_GAINS = np.array([0.1, 0.3, 3.0, 1.0], np.float32)


def balance(obs):
    """Keeps CartPole up for all 500 steps."""
    return (obs @ BALANCING_GAINS > 0).astype(int)


def double_rewards(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)


if "ToyNoise-v0" not in gym.registry:
    gym.register("ToyNoise-v0", "toys:Noise")
