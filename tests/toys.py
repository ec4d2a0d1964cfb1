"""Small environments and agents whose right answers can be worked out."""

from types import MappingProxyType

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


class Billboard(Beacon):
    """Large enough for a GPU."""

    observation_space = spaces.Box(0, 255, (48, 48, 1), np.uint8)

    def _observe(self):
        return super()._observe().repeat(4, axis=0).repeat(4, axis=1)


def follow_beacon(images):
    half = images.shape[1] // 2
    return (images[:, half:].mean((1, 2, 3)) > images[:, :half].mean((1, 2, 3))).astype(int)


BALANCING_GAINS = np.array([0.1, 0.3, 3.0, 1.0], np.float32)


def balance(obs):
    """Keeps CartPole up for all 500 steps."""
    return (obs @ BALANCING_GAINS > 0).astype(int)


def double_rewards(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)


if "ToyNoise-v0" not in gym.registry:
    gym.register("ToyNoise-v0", "toys:Noise")


def in_plain_gymnasium(act, env, episodes):
    returns = []
    for seed in range(episodes):
        observation, total, over = env.reset(seed=seed)[0], 0.0, False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(int(act(observation)))
            total, over = total + reward, terminated or truncated
        returns.append(total)
    return returns


class Clock(gym.Env):
    """Shows a timestamp that single precision cannot hold, and pays for naming its remainder by 3."""

    EPOCH = MappingProxyType({"int64": 1_700_000_000_000_000_001})
    action_space = spaces.Discrete(3)

    def __init__(self, kind):
        self.kind = kind
        self.dtype = np.int64 if kind in ("int64", "dict") else np.float64
        box = spaces.Box(0, 2**62, (1,), np.float32 if kind == "declared float32" else self.dtype)
        self.observation_space = spaces.Dict(time=box, load=spaces.Box(0, 1, (1,))) if kind == "dict" else box

    def _observe(self):
        time = np.array([self.time], self.dtype)
        return {"time": time, "load": np.zeros(1, np.float32)} if self.kind == "dict" else time

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.steps = self.EPOCH.get(self.kind, 1_700_000_001) + int(self.np_random.integers(50)), 0
        return self._observe(), {}

    def step(self, action):
        reward = float(action == self.time % 3)
        self.time, self.steps = self.time + 1, self.steps + 1
        return self._observe(), reward, self.steps >= 12, False, {}


def on_the_minute(obs):
    return int((obs["time"] if isinstance(obs, dict) else obs).item()) % 3


class Gauge(gym.Env):
    """Pays 1 for naming the sign of a reading of ±1. Action 2 is never right, and costs `blunder`.

    So each forced action loses 1 of the 20 (or the blunder too), and a sensor error must exceed 1 to do harm.
    """

    observation_space = spaces.Box(-9, 9, (1,))

    def __init__(self, blunder=0.0):
        self.action_space, self.blunder = spaces.Discrete(3 if blunder else 2), blunder

    def _observe(self):
        return np.float32([2 * self.signs[self.steps % 20] - 1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.signs, self.steps = self.np_random.permutation(20) % 2, 0
        return self._observe(), {}

    def step(self, action):
        reward = float(action == self.signs[self.steps]) - self.blunder * (action == 2)
        self.steps += 1
        return self._observe(), reward, self.steps >= 20, False, {}


def read_gauge(obs):
    return (obs[..., 0] > 0).astype(int)


class Dials(gym.Env):
    """Two dials with unequal ranges, to be set to the two readings. A step costs the mean error, in half-ranges."""

    CENTRE, RADIUS = np.float32([5, -1]), np.float32([5, 0.5])
    observation_space = spaces.Box(-9, 9, (2,))
    action_space = spaces.Box(CENTRE - RADIUS, CENTRE + RADIUS)

    def _observe(self):
        self.readings = self.np_random.uniform(-0.5, 0.5, 2).astype(np.float32)
        return self.readings

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        cost = np.abs((action - self.CENTRE) / self.RADIUS - self.readings).mean()
        self.steps += 1
        return self._observe(), -float(cost), False, self.steps >= 20, {}


def set_dials(obs):
    return Dials.CENTRE + Dials.RADIUS * obs


class Corridor(gym.Env):
    """A cue of ±1 shows at the first of twelve steps. The last pays 1 for naming it, and the others pay nothing."""

    observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.steps = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.side - 1, 0]), {}

    def step(self, action):
        self.steps += 1
        over = self.steps == 12
        return np.float32([0, self.steps == 11]), float(over and action == self.side), over, False, {}


class Recaller:
    """Gives no sign of the cue until the corridor's end."""

    def __init__(self):
        self.seen = []

    def __call__(self, obs):
        self.seen.append(obs[0])
        return int(len(self.seen) == 12 and self.seen[0] > 0)


class Shelves(gym.Env):
    """Four shelves, of which some are locked. Opening one pays its reading, and opening a locked one is an error."""

    observation_space, action_space = spaces.Box(-9, 9, (4,)), spaces.Discrete(4, start=1)

    def _observe(self):
        self.worth = self.np_random.permutation(4).astype(np.float32)
        self.unlocked = self.np_random.permutation(4) < self.np_random.integers(1, 4)
        return self.worth, {"action_mask": self.unlocked.astype(np.int8)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe()

    def step(self, action):
        if not self.unlocked[action - 1]:
            raise ValueError(f"shelf {action} is locked")
        reward, self.steps = float(self.worth[action - 1]), self.steps + 1
        observation, info = self._observe()
        return observation, reward, self.steps >= 15, False, info


class ShelvesWithMethod(Shelves):
    def action_masks(self):
        return self.unlocked.tolist()


def best_shelf(obs, action_mask):
    return 1 + np.where(action_mask, obs, -np.inf).argmax(-1)
