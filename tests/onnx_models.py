"""Small ONNX models written as text, and an environment that fits any of them."""

from functools import partial

import gymnasium as gym
import numpy as np
import onnx
import onnx.parser
from gymnasium import spaces

import brittle

VECTOR = spaces.Box(-2, 2, (4,))
THREE = spaces.Discrete(3)


class Stage(gym.Env):
    """Random observations, and with `masked` one random action of three is illegal."""

    def __init__(self, observations=VECTOR, actions=THREE, masked=False):
        self.observation_space = observations
        self.action_space = actions
        self.masked = masked

    def _observe(self):
        space = self.observation_space
        if isinstance(space, spaces.Box):
            observation = self.np_random.uniform(space.low, space.high).astype(space.dtype)
        else:
            space.seed(int(self.np_random.integers(2**31)))
            observation = space.sample()
        self.mask = np.arange(3) != self.np_random.integers(3)
        return observation, {"action_mask": self.mask} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe()

    def step(self, action):
        self.steps += 1
        observation, info = self._observe()
        return observation, float(np.sum(action)), self.steps >= 20, False, info


def load(path, observations=VECTOR, actions=THREE, masked=False, **options):
    return brittle.load_agent(path, partial(Stage, observations, actions, masked), **options)


def model_of(signature, body, opset=20, **weights):
    """A weight is an array, or the shape of a random one."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> agent {signature} {{ {body} }}')
    rng = np.random.default_rng(0)
    for name, weight in weights.items():
        array = rng.normal(size=weight).astype(np.float32) if isinstance(weight, tuple) else np.asarray(weight)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def weight_of(path, name):
    return next(onnx.numpy_helper.to_array(one) for one in onnx.load(path).graph.initializer if one.name == name)
