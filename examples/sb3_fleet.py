"""Find a faulty worker while Stable-Baselines3 trains."""

import gymnasium as gym
import torch
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

import brittle

WORKERS, FAULTY_WORKER = 8, 5


class Watch(BaseCallback):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def _on_step(self):
        step = self.locals
        with torch.no_grad():
            probabilities = self.model.policy.get_distribution(step["obs_tensor"]).distribution.probs
        arrays = (step["obs_tensor"].numpy(), step["actions"], step["rewards"], step["new_obs"], step["dones"])
        self.detector.update(*(array[None] for array in arrays), probabilities.numpy()[None])
        return True


def make_worker(index):
    env = gym.make("CartPole-v1")
    return brittle.FaultyEnv(env, "opposite", rate=0.3, seed=0) if index == FAULTY_WORKER else env


def train(steps=16_000):
    detector = brittle.Detector(WORKERS, n_actions=2)
    fleet = DummyVecEnv([lambda index=index: make_worker(index) for index in range(WORKERS)])
    A2C("MlpPolicy", fleet, seed=0, device="cpu").learn(steps, callback=Watch(detector))
    return detector


if __name__ == "__main__":
    for event in train().events():
        print(f"Worker {event['worker']} was flagged at step {event['first_flagged']}: {event['reason']}")
