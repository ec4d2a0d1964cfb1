"""Atari games: one Gymnasium environment for scoring, and ale-py's vector emulator for training."""

import importlib.util
import re
from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from brittle.errors import InputError, import_extra
from brittle.runs.runtime import threads

STEP_CAP = 27_000  # half an hour of play
FRAME_SKIP = 4
_FIRE = 1


def is_game(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


def register_games(env_id: str) -> None:
    if re.search(r"^ALE/|NoFrameskip-v\d$", env_id) or importlib.util.find_spec("ale_py"):
        ale = import_extra("ale_py", "atari")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)


def action_meanings(env: gym.Env[Any, Any]) -> list[str]:
    return env.get_wrapper_attr("get_action_meanings")()


def needs_serving(env: gym.Env[Any, Any]) -> bool:
    return action_meanings(env)[_FIRE] == "FIRE"


def check_whole_games(layer: gym.Env[Any, Any]) -> None:
    """Refuses a wrapper that is meant for training, and would turn a game's score into something else."""
    name = type(layer).__name__
    if name in ("EpisodicLifeEnv", "ClipRewardEnv") or vars(layer).get("terminal_on_life_loss"):
        raise InputError(
            f"{name} ends an episode at each lost life or clips its rewards, and brittle scores whole games. Turn that "
            "off (terminal_on_life_loss=False, clip_reward=False), or give the game's id without this wrapper."
        )


class _Serve(gym.Wrapper[Any, Any, Any, Any]):
    """Presses FIRE to start a game, and in place of the first action after a lost life, as `Emulators` does."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.env.reset(seed=seed, options=options)
        observation, _, _, _, info = self.env.step(_FIRE)
        self._lives = info["lives"]
        self._waiting = False
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(_FIRE if self._waiting else action)
        self._waiting = result[4]["lives"] < self._lives
        self._lives = result[4]["lives"]
        return result


def make_game(spec: EnvSpec, kwargs: Mapping[str, Any], frame_size: int) -> gym.Env[Any, Any]:
    """Whole games with unclipped rewards, as grey frames of shape (1, size, size)."""
    if {**spec.kwargs, **kwargs}["frameskip"] not in (1, FRAME_SKIP):
        raise InputError(f"{spec.id} skips frames in its own way. Use its NoFrameskip-v4 or ALE/…-v5 id.")
    register_games("ALE/")
    import_extra("cv2", "atari")
    env = gym.make(spec, disable_env_checker=True, **{**kwargs, "frameskip": 1})
    env = gym.wrappers.AtariPreprocessing(env, frame_skip=FRAME_SKIP, screen_size=frame_size)
    env = gym.wrappers.ReshapeObservation(env, (1, frame_size, frame_size))
    return _Serve(env) if needs_serving(env) else env


class Emulators:
    """Games for training. A lost life is terminal for the learner, while the game and its score go on."""

    def __init__(self, spec: EnvSpec, count: int, *, size: int, stack: int, step_cap: int, serves: bool) -> None:
        self._serves = serves
        self._games = import_extra("ale_py.vector_env", "atari").AtariVectorEnv(
            spec.kwargs["game"],
            count,
            num_threads=min(threads(), count),
            repeat_action_probability=spec.kwargs["repeat_action_probability"],
            full_action_space=spec.kwargs["full_action_space"],
            max_num_frames_per_episode=step_cap * FRAME_SKIP,
            autoreset_mode="SameStep",
            img_height=size,
            img_width=size,
            stack_num=stack,
            frameskip=FRAME_SKIP,
            reward_clipping=False,
            use_fire_reset=False,  # it would come before the random no-ops, so every game would open with one serve
        )

    def reset(self, seeds: np.ndarray) -> tuple[np.ndarray]:
        observations, info = self._games.reset(seed=seeds)
        self._lives = info["lives"].copy()
        self._waiting = np.ones(len(seeds), bool)
        self._steps = np.zeros(len(seeds), int)
        return (observations,)

    def _from_the_serve(self, stacks: np.ndarray) -> np.ndarray:
        """With the frame from before a game's first FIRE blank, since a scored game starts after that."""
        first_frame = np.arange(stacks.shape[1])[::-1] == self._steps[:, None]
        return stacks * ~first_frame[:, :, None, None] if self._serves and first_frame.any() else stacks

    def step(self, actions: np.ndarray, _seeds: np.ndarray) -> tuple[np.ndarray, ...]:
        pressed = np.where(self._waiting & self._serves, _FIRE, actions).astype(np.int32)
        observations, scores, terminated, truncated, info = self._games.step(pressed)
        over = terminated | truncated
        lost_life = (info["lives"] < self._lives) & ~over  # after a game's end, `lives` is the next game's
        self._lives = info["lives"].copy()
        self._waiting = lost_life | over
        self._steps += 1
        if over.any():
            ended = over[:, None, None, None]
            successors = self._from_the_serve(np.where(ended, info["final_obs"], observations))
            observations = np.where(ended, observations, successors)
            self._steps[over] = 0
        else:
            successors = observations = self._from_the_serve(observations)
        return np.sign(scores), successors, terminated | lost_life, truncated, observations, scores, over

    def close(self) -> None:
        self._games.close()
