"""A simulator, and a rule that controls it."""

import gymnasium as gym
import numpy as np

TARGET = 20.0  # °C


class Greenhouse(gym.Env):
    """Ten hours of a night, in steps of five minutes. A boiler warms a pipe, and the pipe warms the air."""

    feature_names = ("air °C", "pipe °C", "outside °C")
    action_names = ("boiler off", "boiler low", "boiler high")
    observation_space = gym.spaces.Box(np.float32([-20, -20, -20]), np.float32([60, 120, 30]))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.outside = self.np_random.uniform(0, 10)
        self.air = self.np_random.uniform(19, 21)
        self.pipe = self.np_random.uniform(30, 40)
        return self._readings(), {}

    def step(self, action):
        self.steps += 1
        self.outside = np.clip(self.outside + self.np_random.normal(0, 0.2), -5, 15)
        self.pipe += 4.0 * action - 0.25 * (self.pipe - self.air)
        self.air += 0.1 * (self.pipe - self.air) - 0.1 * (self.air - self.outside)
        is_comfortable = abs(self.air - TARGET) < 1.5
        return self._readings(), float(is_comfortable), False, self.steps == 120, {}

    def _readings(self):
        return np.float32([self.air, self.pipe, self.outside])


def thermostat(observation):
    """Heats by where the air is heading, which it judges from the pipe and the weather."""
    air, pipe, outside = observation
    heading = air + 0.4 * (pipe - air) - 0.4 * (air - outside)
    return 2 if heading < TARGET - 0.5 else 1 if heading < TARGET + 0.5 else 0
