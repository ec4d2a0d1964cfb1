"""Demonstrations to and from files."""

import zipfile
from pathlib import Path

from brittle.demos.base import Demonstrations
from brittle.demos.minari import find_dataset, read_minari
from brittle.demos.npz import read_npz, recorded_frames, write_npz
from brittle.demos.transitions import demonstrations_from
from brittle.envs.source import EnvSource
from brittle.errors import InputError, as_input_error
from brittle.limits import MAX_DEMOS_BYTES, check_file


def load_demonstrations(given: str | Path | Demonstrations, source: EnvSource) -> Demonstrations:
    if isinstance(given, Demonstrations):
        return given
    path = Path(given).expanduser()
    with as_input_error(f"Cannot read demonstrations from {path}"):
        if dataset := find_dataset(path):
            return demonstrations_from(read_minari(dataset, source), source)
        if not path.is_file():
            raise InputError(f"No such file or local Minari dataset: {path}")
        check_file(path, MAX_DEMOS_BYTES)
        if zipfile.is_zipfile(path):
            return demonstrations_from(read_npz(path, source), source)
        if path.suffix.lower() == ".npz":
            raise InputError(f"{path} is corrupt: it is no NumPy archive.")
        from brittle.demos.table import read_table  # only tables need pandas, which is slow to import

        return demonstrations_from(read_table(path, source), source)


def source_for(given: str | Path | Demonstrations, source: EnvSource) -> EnvSource:
    """The environment with the frames that were recorded."""
    if isinstance(given, Demonstrations):
        return source.showing(given.observations.shape[1:])
    if source.spaces.kind != "image" or not zipfile.is_zipfile(given):
        return source
    with as_input_error(f"Cannot read demonstrations from {given}"):
        check_file(Path(given), MAX_DEMOS_BYTES)
        shape = read_npz(Path(given), source).observations.shape[1:]
        frames = recorded_frames(Path(given))
        return source.showing_agent(shape, frames) if frames else source.showing(shape)


def save_demonstrations(demos: Demonstrations, source: EnvSource, path: Path) -> None:
    if path.suffix.lower() in (".csv", ".tsv"):
        from brittle.demos.table import write_table

        write_table(demos, source.spaces, path)
    else:
        write_npz(demos, source, path)
