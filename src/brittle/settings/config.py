"""Options from a TOML file."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from brittle.errors import InputError, as_input_error
from brittle.settings.option import Option, no_such_option


def _is_path(option: Option, text: str, folder: Path) -> bool:
    if option.type is Path:
        return True
    if not option.usage.names_file:
        return False
    if ":" in text:
        return ".py:" in text
    if option.name == "demos":  # or else a Minari id
        return bool(Path(text).suffix) or (folder / Path(text).expanduser()).exists()
    return option.name == "agent"  # an environment's bare name is an id


def _from_folder(option: Option, value: Any, folder: Path) -> Any:
    """Relative paths start at the file, so that it means the same from wherever it is used."""
    if isinstance(value, list):
        return [_from_folder(option, item, folder) for item in value]
    if isinstance(value, str) and _is_path(option, value, folder):
        return str(folder / Path(value).expanduser())
    return value


def read_config(given: str | Path, options: Iterable[Option]) -> dict[str, Any]:
    """By the options' names. A key is a name or a flag, with dashes or underscores."""
    with as_input_error(f"Cannot read --config {given} as TOML"):
        path = Path(given).expanduser()
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    by_key = {
        key: option
        for option in options
        for key in (option.name, option.flag.split("/")[0].lstrip("-").replace("-", "_").lower())
        if option.name != "config"
    }
    values: dict[str, Any] = {}
    for key, value in table.items():
        option = by_key.get(key.replace("-", "_"))
        if option is None:
            raise InputError(f"{path}: {no_such_option(key, by_key)}")
        if option.name in values:
            raise InputError(f"{path} sets {option.name} twice. Keep one.")
        values[option.name] = _from_folder(option, value, path.parent)
    return values
