"""The RL Zoo's run folder: `<env>_<n>/<env>.zip`, with its settings in the subfolder `<env>`."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from brittle.errors import InputError, blaming
from brittle.limits import check_file


class ZooRun(NamedTuple):
    folder: Path
    env: str
    normalised: bool
    frame_stack: int
    env_changes: str  # wrappers and arguments, which are the user's to repeat


def _read_settings(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    check_file(path, 2**20)
    with blaming(f"Cannot read {path}"):
        content = yaml.load(path.read_bytes(), yaml.BaseLoader)  # builds only strings, lists and dicts
        return content if isinstance(content, dict) else dict(content[0])


def zoo_run(directory: Path) -> ZooRun | None:
    folders = [path.parent for path in directory.glob("*/config.yml") if re.search(r"-v\d+$", path.parent.name)]
    own = [folder for folder in folders if directory.resolve().name.startswith(folder.name)] or [
        folder for folder in folders if (directory / f"{folder.name}.zip").is_file()
    ]
    if len(own) != 1:
        return None
    config, arguments = _read_settings(own[0] / "config.yml"), _read_settings(own[0] / "args.yml")
    normalize = str(config.get("normalize", "false")).lower()
    changes = [config.get(name) for name in ("env_wrapper", "vec_env_wrapper", "env_kwargs")]
    changes = [str(change) for change in (*changes, arguments.get("env_kwargs")) if change and change != "null"]
    return ZooRun(
        folder=own[0],
        env=arguments.get("env") or own[0].name.replace("ALE-", "ALE/"),
        normalised=normalize != "false" and not re.search(r"norm_obs\W+false", normalize),
        frame_stack=int(config.get("frame_stack", 1)),
        env_changes=", ".join(change for change in changes if "AtariWrapper" not in change),
    )


def agent_in(directory: Path) -> Path:
    run, zips = zoo_run(directory), sorted(directory.glob("*.zip"))
    final = [path for path in zips if run and path.stem == run.folder.name] or zips
    if len(final) != 1:
        held = f"several agents ({', '.join(path.name for path in zips[:4])})" if zips else "no agent zip"
        raise InputError(f"The folder {directory} holds {held}. Name the agent's file.")
    return final[0]
