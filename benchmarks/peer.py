"""Stable-Baselines3's side: `peer.py WORK STEPS THREADS`."""

import sys

import ale_py
import gymnasium as gym
import torch
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import VecFrameStack
from work import WORK, Stopwatch


def model_for(work):
    common = {"seed": 0, "device": "cpu"}
    if work.algorithm != "a2c":
        schedule = {"learning_starts": 1000, "train_freq": 1, "target_update_interval": 500}
        return DQN("MlpPolicy", work.env, learning_rate=1e-3, buffer_size=50_000, batch_size=32, **schedule, **common)
    if work.env == "CartPole-v1":
        return A2C("MlpPolicy", make_vec_env(work.env, 16), **common)
    gym.register_envs(ale_py)
    optimiser = {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
    games = VecFrameStack(make_atari_env(work.env, 16), 4)
    return A2C("CnnPolicy", games, ent_coef=0.01, vf_coef=0.25, policy_kwargs=optimiser, **common)


if __name__ == "__main__":
    steps = int(sys.argv[2])
    torch.set_num_threads(int(sys.argv[3]))
    model = model_for(WORK[sys.argv[1]])
    stopwatch = Stopwatch(steps)
    model.learn(steps, callback=lambda *_: stopwatch.at(model.num_timesteps / steps) or True)
    stopwatch.print(model._n_updates)
