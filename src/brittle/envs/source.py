"""The user's description of an environment, from which any process can build it."""

import functools
import math
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator, parse_env_id

from brittle import usercode, watchdog
from brittle.envs import atari
from brittle.envs.sb3_atari import AtariSettings, Sb3Game, settings_of
from brittle.envs.sharing import Sharing, forgets_at_reset, sharing_of
from brittle.envs.spaces import Spaces, channels_first, channels_last_shape, spaces_of
from brittle.envs.stack import FrameStack, Stacking, stacking_of
from brittle.envs.time_feature import TimeFeature
from brittle.envs.twins import TWINS, Twin
from brittle.errors import InputError, as_input_error, import_extra, missing_extra

DEFAULT_STEP_CAP = 10_000

EnvLike = str | Callable[..., gym.Env[Any, Any]]


def layers(env: gym.Env[Any, Any]) -> Iterator[gym.Env[Any, Any]]:
    """The wrappers from the outside in, and then the environment itself."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


@contextmanager
def _without_notices() -> Iterator[None]:
    """The same ones would repeat for every episode. MuJoCo prints its own, and writes them to a file."""
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        if mujoco := sys.modules.get("mujoco"):
            stack.callback(mujoco.set_mju_user_warning, mujoco.get_mju_user_warning())
            mujoco.set_mju_user_warning(lambda _text: None)
        yield


@dataclass(frozen=True, eq=False)
class EnvSource:
    name: str
    target: EnvSpec | usercode.Reference | Callable[..., gym.Env[Any, Any]]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Any, ...] = ()
    frame_stack: int = 1
    max_steps: int | None = None
    stack_axis: int | None = None  # where an agent's frames show it; by default Stable-Baselines3's
    frame_size: int | None = None  # set for Atari games whose frames brittle prepares
    atari: AtariSettings | None = None  # with `frame_size`: they are prepared as in Stable-Baselines3
    heeds_masks: bool | None = None  # by default those of a method, while those in `info` are only hints
    sharing: Sharing = Sharing.NOTHING
    is_reusable: bool = True  # an instance's episode does not depend on its earlier ones
    token: uuid.UUID = field(default_factory=uuid.uuid4, init=False)  # the same for its copies in other processes

    @property
    def is_atari(self) -> bool:
        return isinstance(self.target, EnvSpec) and atari.is_game(self.target)

    @property
    def is_custom(self) -> bool:
        return not isinstance(self.target, EnvSpec)

    @property
    def user_wrappers(self) -> tuple[Any, ...]:
        return tuple(wrapper for wrapper in self.wrappers if not isinstance(wrapper, TimeFeature))

    @property
    def time_feature(self) -> TimeFeature | None:
        """The one that brittle added for an agent."""
        return next((wrapper for wrapper in self.wrappers if isinstance(wrapper, TimeFeature)), None)

    @property
    def is_stock(self) -> bool:
        """Whether it runs no code of the user's, so that its name and arguments say all."""
        if not isinstance(self.target, EnvSpec) or self.user_wrappers or self.target.additional_wrappers:
            return False
        plain = all(isinstance(value, bool | int | float | str | None) for value in self.kwargs.values())
        return plain and str(self.target.entry_point).startswith(("gymnasium.envs.", "ale_py."))

    @property
    def is_masked(self) -> bool:
        """Whether attacks, baselines and learners keep to the legal actions."""
        masks = self.spaces.masks
        return masks is not None and (masks.place == "method" if self.heeds_masks is None else self.heeds_masks)

    @property
    def width(self) -> int:
        """How many episodes are played side by side."""
        if self.sharing is not Sharing.NOTHING:
            return 1
        return 32 if self.spaces.kind == "image" else 128

    @property
    def code_files(self) -> set[Path]:
        """Of the environment's class and its wrappers', installed or not."""
        with closing(self.make()) as env:
            modules = [sys.modules.get(type(layer).__module__) for layer in layers(env)]
        return {Path(file) for module in modules if (file := getattr(module, "__file__", None))}

    def make(self, **overrides: Any) -> gym.Env[Any, Any]:
        with (
            as_input_error(f"Cannot build the environment {self.name}"),
            watchdog.inside(watchdog.Activity.BUILD),
            _without_notices(),
        ):
            try:
                env = self._make_bare({**self.kwargs, **overrides})
            except gym.error.DependencyNotInstalled as error:
                if "Box2D" in str(error):
                    raise missing_extra("box2d", error) from error
                if "mujoco" in str(error).lower():
                    raise missing_extra("mujoco", error) from error
                raise
            for wrapper in map(usercode.resolve, self.wrappers):
                settings = settings_of(wrapper)  # AtariWrapper itself would score single lives, and clip them
                env = Sb3Game(env, settings) if settings else wrapper(env)
        if not isinstance(env, gym.Env):
            raise InputError(f"{self.name} gave a {type(env).__name__}, which is not a Gymnasium environment.")
        for layer in layers(env):
            if isinstance(layer, gym.wrappers.TimeLimit) and layer._max_episode_steps < (self.max_steps or 0):
                layer.set_wrapper_attr("_max_episode_steps", self.max_steps)
        if hasattr(env.unwrapped, "ale"):
            for layer in layers(env):
                atari.check_whole_games(layer)
            if self.frame_stack > 1 and len(shape := env.observation_space.shape or ()) == 2:
                env = gym.wrappers.ReshapeObservation(env, (1, *shape))  # grey frames are stacked, not joined
        return FrameStack(env, self.frame_stack, self.stack_axis) if self.frame_stack > 1 else env

    def _make_bare(self, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
        target = self.target
        if isinstance(target, usercode.Reference):
            target.module()
            target = gym.spec(target.name) if target.name in gym.registry else target.resolve()
        if not isinstance(target, EnvSpec):
            return target(**kwargs)
        if self.frame_size and not self.atari:
            return atari.make_game(target, kwargs, self.frame_size)
        env = gym.make(target, disable_env_checker=True, **kwargs)
        return Sb3Game(env, self.atari) if self.atari else env

    @functools.cached_property
    def spaces(self) -> Spaces:
        with closing(self.make()) as env:
            return spaces_of(env, self.name)

    @functools.cached_property
    def stacking(self) -> Stacking:
        with closing(self.make()) as env:
            return stacking_of(layers(env), env.observation_space)

    @functools.cached_property
    def time_limit(self) -> int | None:
        """The environment's own limit on an episode's steps."""
        with closing(self.make()) as env:
            return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None

    @functools.cached_property
    def needs_serving(self) -> bool:
        """Of an Atari game: whether it has a FIRE to start play with."""
        with closing(self.make()) as game:
            return atari.needs_serving(game)

    @functools.cached_property
    def shows_raw_screen(self) -> bool:
        """Whether this is an Atari game whose frames nothing has prepared yet."""
        if not self.is_atari or self.frame_size or self.spaces.kind != "image":
            return False
        with closing(replace(self, frame_stack=1).make()) as game:
            return game.observation_space.shape == game.unwrapped.observation_space.shape

    @functools.cached_property
    def step_cap(self) -> int:
        if self.atari and not (self.max_steps or self.time_limit):
            return atari.STEP_CAP * atari.FRAME_SKIP // min(max(self.atari.frame_skip, 1), atari.FRAME_SKIP)
        return self.max_steps or self.time_limit or (atari.STEP_CAP if self.is_atari else DEFAULT_STEP_CAP)

    @functools.cached_property
    def twin(self) -> Twin | None:
        """The compiled twin, where the environment is exactly the stock one."""
        spec = self.target
        if not isinstance(spec, EnvSpec) or self.kwargs or self.wrappers or self.frame_stack > 1:
            return None
        twin = TWINS.get(spec.id)
        if twin is None or spec.kwargs or spec.additional_wrappers or spec.entry_point != twin.entry_point:
            return None
        return twin if self.step_cap == spec.max_episode_steps == twin.time_limit else None

    def showing(self, shape: tuple[int, ...]) -> "EnvSource":
        """With the frames that were recorded. Of Atari games, only Stable-Baselines3's have their channels last."""
        return self.showing_agent(shape, None if channels_first(shape) else AtariSettings())

    def showing_agent(self, shape: tuple[int, ...], settings: AtariSettings | None) -> "EnvSource":
        """With the frame size and stack that images of this shape imply."""
        if len(shape) != 3 or self.spaces.kind != "image":
            return self
        height, width, channels = channels_last_shape(shape)
        if height == width and self.shows_raw_screen:
            settings = settings and replace(settings, screen_size=height)
            return replace(self, frame_size=height, frame_stack=channels, atari=settings)
        own = self.spaces.shape
        frame = self.stacking.frame_shape(own) if self.frame_stack > 1 else own
        count = math.prod(shape) // math.prod(frame)
        if shape == own or count < 2 or self.frame_stack not in (1, count):
            return self
        if shape in ((*frame[:-1], count * frame[-1]), (count * frame[0], *frame[1:])):
            return replace(self, frame_stack=count, stack_axis=-1 if shape[0] == frame[0] else 0)
        if (height, width) != channels_last_shape(frame)[:2]:
            return self
        return replace(self, frame_stack=count, stack_axis=0 if len(frame) == 2 or channels_first(frame) else -1)

    def describe(self) -> dict[str, Any]:
        return {
            "env": self.name,
            "env_kwargs": dict(self.kwargs),
            "wrappers": [usercode.name_of(wrapper) for wrapper in self.user_wrappers],
            "frame_stack": self.frame_stack,
            "frame_size": self.frame_size,
            "max_steps": self.step_cap,
            **({"atari_wrapper": asdict(self.atari)} if self.atari else {}),
            **({"time_feature": asdict(self.time_feature)} if self.time_feature else {}),
            **({"masked": True} if self.is_masked else {}),
        }


def _is_retired(spec: EnvSpec) -> bool:
    """Gymnasium keeps some old ids, such as Hopper-v3, with an entry point of its own that only raises an error."""
    return getattr(spec.entry_point, "__module__", None) == "gymnasium.envs"


def _check_is_current(env_id: str) -> None:
    """Of a retired id's successors the earliest is named, since each version changes the task a little more."""
    namespace, name, version = parse_env_id(env_id)
    versions = {
        spec.version: spec.id
        for spec in gym.registry.values()
        if (spec.namespace, spec.name) == (namespace, name) and spec.version is not None and not _is_retired(spec)
    }
    if not versions or (env_id in gym.registry and not _is_retired(gym.registry[env_id])):
        return
    if later := [number for number in versions if version is not None and number > version]:
        raise InputError(f"{env_id} is retired. Use --env {versions[min(later)]}.")
    raise InputError(f"{env_id} is no registered id. Use --env {versions[max(versions)]}.")


def _find_spec(env_id: str) -> EnvSpec:
    if env_id not in gym.registry:
        atari.register_games(env_id)
    with as_input_error(f"Unknown environment {env_id!r}"):
        _check_is_current(env_id)
        spec = gym.spec(env_id)
        if str(spec.entry_point).startswith("gymnasium.envs.mujoco."):
            import_extra("mujoco", "mujoco")
        if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
            return replace(spec, entry_point=load_env_creator(spec.entry_point))  # workers have another __main__
        return spec


def open_env(
    env: EnvLike | EnvSource,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    frame_stack: int = 1,
    max_steps: int | None = None,
) -> EnvSource:
    """An environment from its id, `module:EnvId`, `module:factory`, `file.py:factory`, or a function."""
    if isinstance(env, EnvSource):
        return env
    if isinstance(env, str):
        name = env
        target = usercode.Reference(env) if usercode.is_reference(env) else _find_spec(env)
    elif callable(env):
        name = usercode.name_of(env)
        target = env
    else:
        raise InputError("`env` must be an id, or a function that returns a new Gymnasium environment at each call.")
    wrapping = tuple(usercode.Reference(wrapper) if isinstance(wrapper, str) else wrapper for wrapper in wrappers)
    source = EnvSource(name, target, dict(env_kwargs or {}), wrapping, frame_stack, max_steps)
    _ = source.spaces  # refuses other kinds of action now
    if source.is_stock:
        return source
    with closing(source.make()) as one:
        pass
    with closing(source.make()) as other:
        if one is other:
            raise InputError(f"{name} returns the same environment each time. It must build a new one at each call.")
    return replace(source, sharing=sharing_of(source.make), is_reusable=forgets_at_reset(source.make))
