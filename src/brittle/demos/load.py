"""Demonstrations to and from files."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from brittle import hdf5
from brittle.demos.arrow import find_arrow_folder, read_arrow
from brittle.demos.base import Demonstrations
from brittle.demos.d4rl import read_hdf5
from brittle.demos.log import Log
from brittle.demos.minari import find_dataset, read_minari, stated_shape
from brittle.demos.npz import read_npz, recorded_frames, write_npz
from brittle.demos.transitions import demonstrations_from
from brittle.envs.source import EnvSource
from brittle.errors import InputError, as_input_error
from brittle.limits import MAX_DEMOS_BYTES, check_file


def log_files(given: str | Path) -> Path:
    """The file, or the folder, that holds the log."""
    path = Path(given).expanduser()
    return find_dataset(path) or find_arrow_folder(path) or path


def _is_npz(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith(".npy") for name in archive.namelist())


def _read_arrays(path: Path, source: EnvSource | None, features: Sequence[str]) -> Log | None:
    """None for a table."""
    if path.is_dir() and (path / "state.json").is_file():
        return read_arrow(path, source)
    if path.is_dir():
        held = ", ".join(sorted(entry.name for entry in path.iterdir())[:6]) or "nothing"
        raise InputError(f"The folder {path} is no dataset of Minari or `imitation`: it holds {held}. Name one file.")
    if not path.exists():
        raise InputError(f"No such file or local Minari dataset: {path}")
    check_file(path, MAX_DEMOS_BYTES)
    if _is_npz(path):
        return read_npz(path, source, features)
    if path.suffix.lower() == ".npz":
        raise InputError(f"{path} is corrupt: it is no NumPy archive.")
    with path.open("rb") as file:
        is_hdf5 = file.read(len(hdf5.SIGNATURE)) == hdf5.SIGNATURE
    return read_hdf5(path, source, features) if is_hdf5 else None


def read_log(given: str | Path, source: EnvSource | None, features: Sequence[str] = ()) -> Log:
    """`features` name the columns or arrays that hold the observation. A fleet's log is read without a `source`."""
    path = log_files(given)
    if find_dataset(path):
        return read_minari(path, source)
    if log := _read_arrays(path, source, features):
        return log
    from brittle.demos.table import read_table  # only tables need pandas, which is slow to import

    return read_table(path, source, features)


def load_demonstrations(
    given: str | Path | Demonstrations, source: EnvSource, features: Sequence[str] = ()
) -> Demonstrations:
    if isinstance(given, Demonstrations):
        return given
    with as_input_error(f"Cannot read demonstrations from {given}"):
        return demonstrations_from(read_log(given, source, features), source)


def source_for(given: str | Path | Demonstrations, source: EnvSource, features: Sequence[str] = ()) -> EnvSource:
    """The environment with the frames that were recorded."""
    if isinstance(given, Demonstrations):
        return source.showing(given.observations.shape[1:])
    if source.spaces.kind != "image":
        return source
    path = log_files(given)
    with as_input_error(f"Cannot read demonstrations from {given}"):
        if find_dataset(path):
            return source.showing(stated_shape(path))
        if (log := _read_arrays(path, source, features)) is None:
            return source
        shape = log.observations.shape[1:]
        frames = recorded_frames(path) if _is_npz(path) else None
        return source.showing_agent(shape, frames) if frames else source.showing(shape)


def save_demonstrations(demos: Demonstrations, source: EnvSource, path: Path) -> None:
    if path.suffix.lower() in (".csv", ".tsv"):
        from brittle.demos.table import write_table

        write_table(demos, source.spaces, path)
    else:
        write_npz(demos, source, path)
