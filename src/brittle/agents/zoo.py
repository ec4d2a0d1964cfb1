"""The RL Zoo's settings: in the subfolder `<env>` of a run folder, or beside the zip as on Hugging Face."""

import re
import reprlib
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from brittle.agents.origin import Origin
from brittle.envs.sb3_atari import AtariSettings
from brittle.errors import InputError, as_input_error
from brittle.limits import check_file

_ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
_ONLY_WATCHING = re.compile(
    r"(stable_baselines3|gym|gymnasium)\..*\.(Monitor|VecMonitor|VecCheckNan|VecTransposeImage|RecordEpisodeStatistics)"
)
_FRAME_STACK = re.compile(r"stable_baselines3\..*\.VecFrameStack")


class ZooRun(NamedTuple):
    folder: Path
    env: str | None
    normalised: bool | None
    frame_stack: int
    atari: AtariSettings | None
    env_changes: str  # wrappers and arguments, which are the user's to repeat

    def added_to(self, origin: Origin) -> Origin:
        return replace(
            origin,
            env=self.env,
            frame_stack=self.frame_stack,
            frame_size=self.atari.screen_size if self.atari else None,
            atari=self.atari or origin.atari,
            env_changes=", ".join(filter(None, (origin.env_changes, self.env_changes))),
        )


class _Loader(yaml.SafeLoader):
    """Reads Python's tags as data: a class or an object becomes its name."""


def _tagged(loader: _Loader, tag: str, node: Any) -> Any:
    if tag.endswith("python/object/apply:collections.OrderedDict"):
        if isinstance(node, yaml.MappingNode):
            return OrderedDict(loader.construct_mapping(node, deep=True)["dictitems"])
        return OrderedDict(*loader.construct_sequence(node, deep=True))
    if tag.endswith("python/tuple"):
        return tuple(loader.construct_sequence(node, deep=True))
    return tag.rpartition(":")[2]


_Loader.add_multi_constructor("", _tagged)


def _read_settings(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    check_file(path, 2**20)
    with as_input_error(f"Cannot read {path}"):
        content = yaml.load(path.read_bytes(), _Loader)
    return content if isinstance(content, dict) else {}


def _settings_folder(directory: Path) -> Path | None:
    folders = [
        path.parent
        for path in directory.glob("*/config.yml")
        if re.search(r"-v\d+$", path.parent.name) or path.with_name("args.yml").is_file()
    ]
    own = [folder for folder in folders if re.fullmatch(rf"{re.escape(folder.name)}(_.*)?", directory.resolve().name)]
    own = own or [folder for folder in folders if (directory / f"{folder.name}.zip").is_file()]
    if not own and any((directory / name).is_file() for name in ("config.yml", "args.yml", "env_kwargs.yml")):
        return directory
    own = own or [folder for folder in folders if not any(folder.glob("*.zip"))]  # the others have agents of their own
    if len(own) > 1:
        raise InputError(f"Both {own[0]} and {own[1]} could hold the agent's settings. Move the other away.")
    return own[0] if own else None


def _wrappers(listed: Any) -> list[tuple[str, dict[str, Any]]]:
    """Each wrapper's name and arguments."""
    found = []
    for entry in listed if isinstance(listed, list | tuple) else [listed]:
        if entry:
            named = entry if isinstance(entry, dict) else {entry: {}}
            found += [(str(name), dict(arguments or {})) for name, arguments in named.items()]
    return found


def _assignments(arguments: dict[str, Any]) -> list[str]:
    return [f"{key}={reprlib.repr(value)}" for key, value in arguments.items()]


def _normalised(config: dict[str, Any]) -> bool | None:
    if "normalize" not in config:
        return False if isinstance(config, OrderedDict) else None  # only the Zoo's own file lists all that was used
    setting = config["normalize"]
    if isinstance(setting, dict):
        return bool(setting and setting.get("norm_obs", True))
    return bool(setting) and not re.search(r"^false$|norm_obs\W+false", str(setting).lower())


def zoo_run(directory: Path) -> ZooRun | None:
    if (folder := _settings_folder(directory)) is None:
        return None
    config = _read_settings(folder / "config.yml")
    arguments = _read_settings(folder / "args.yml")
    with as_input_error(f"Cannot read the RL Zoo's settings in {folder}"):
        wrappers = _wrappers(config.get("env_wrapper")) + _wrappers(config.get("vec_env_wrapper"))
        wrappers = [(name, options) for name, options in wrappers if not _ONLY_WATCHING.fullmatch(name)]
        # Behind another wrapper it is the user's to repeat, since brittle's stands directly on the game.
        atari = AtariSettings.of(wrappers.pop(0)[1]) if wrappers and wrappers[0][0] == _ATARI_WRAPPER else None
        frame_stack = int(config.get("frame_stack") or 1)
        if wrappers and _FRAME_STACK.fullmatch(wrappers[-1][0]) and set(wrappers[-1][1]) == {"n_stack"}:
            frame_stack *= int(wrappers.pop()[1]["n_stack"])
        kwargs = {**(config.get("env_kwargs") or {}), **(arguments.get("env_kwargs") or {})}
        kwargs |= _read_settings(folder / "env_kwargs.yml")
    kwargs.pop("render_mode", None)
    changes = [f"{name}({', '.join(_assignments(options))})" if options else name for name, options in wrappers]
    env = arguments.get("env") or (None if folder == directory else folder.name.replace("ALE-", "ALE/"))
    return ZooRun(
        folder=folder,
        env=env and str(env),
        normalised=_normalised(config),
        frame_stack=frame_stack,
        atari=atari,
        env_changes=", ".join(changes + _assignments(kwargs)),
    )


def agents_in(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*.zip") if path.name != "train_eval_metrics.zip")


def agent_in(directory: Path) -> Path:
    run = zoo_run(directory)
    zips = agents_in(directory)
    final = [path for path in zips if run and path.stem == run.folder.name] or zips
    if len(final) != 1:
        names = ", ".join(sorted(path.name for path in zips or directory.iterdir())[:6]) or "nothing"
        held = f"several agents ({names})" if zips else f"{names}, and no zip of Stable-Baselines3"
        raise InputError(f"The folder {directory} holds {held}. Name the agent's file.")
    return final[0]
