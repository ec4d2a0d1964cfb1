"""The folder that `imitation` saves its trajectories in: a dataset of Hugging Face's, with a row for each episode."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from brittle.demos.arrays import log_in
from brittle.demos.log import Log
from brittle.demos.names import has_role
from brittle.envs.source import EnvSource
from brittle.errors import InputError, import_extra
from brittle.limits import MAX_DEMOS_BYTES, check_file, check_size


def find_arrow_folder(path: Path) -> Path | None:
    """From the folder, or a file in it."""
    folder = path.parent if path.suffix == ".arrow" or path.name == "state.json" else path
    return folder if (folder / "state.json").is_file() else None


def _batches(folder: Path) -> list[Any]:
    pyarrow = import_extra("pyarrow", "tables")
    batches = []
    size = 0
    for entry in json.loads((folder / "state.json").read_bytes())["_data_files"]:
        path = folder / Path(entry["filename"]).name
        check_file(path, MAX_DEMOS_BYTES)
        with pyarrow.OSFile(str(path)) as file:
            for batch in pyarrow.ipc.open_stream(file):
                batch.validate(full=True)
                size += batch.nbytes
                check_size(f"{folder}, unpacked,", size, MAX_DEMOS_BYTES)
                batches.append(batch)
    return batches


def _steps(column: Any, name: str) -> np.ndarray:
    """From a list for each episode, to a row for each step."""
    values = column.flatten()
    shape = [len(values)]
    while hasattr(values, "value_lengths"):
        lengths = np.unique(values.value_lengths())
        if len(lengths) != 1:
            raise InputError(f"The steps' {name} are not all of one shape.")
        shape.append(int(lengths[0]))
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def _workers(batches: list[Any], columns: list[str]) -> dict[str, np.ndarray]:
    """Of each episode: from a column, or from its first step's `info`, which is read as plain JSON."""
    records = []
    for batch in batches:
        for row in range(len(batch)):
            infos = batch["infos"][row] if "infos" in columns else None
            record = json.loads(infos[0].as_py()) if infos and infos.is_valid else {}
            records.append(record | {name: batch[name][row].as_py() for name in columns if has_role(name, "worker")})
    return {name: np.array([one[name] for one in records]) for name in records[0] if has_role(name, "worker")}


def read_arrow(folder: Path, source: EnvSource | None) -> Log:
    batches = [batch for batch in _batches(folder) if len(batch)]
    if not batches:
        raise InputError(f"{folder} holds no episodes.")
    columns = batches[0].schema.names
    if not {"obs", "acts", "terminal"} <= set(columns):
        raise InputError(
            f"{folder} has the columns {', '.join(columns)}, and not `imitation`'s obs, acts and terminal. "
            "Save a dataset with a row for each step as Parquet."
        )
    listed = [name for name in ("obs", "acts", "rews") if name in columns]
    arrays = {name: np.concatenate([_steps(batch[name], name) for batch in batches]) for name in listed}
    arrays["terminal"] = np.concatenate([batch["terminal"].to_numpy(zero_copy_only=False) for batch in batches])
    arrays["indices"] = np.concatenate([batch["acts"].value_lengths() for batch in batches]).cumsum()[:-1]
    arrays |= _workers(batches, columns) if source is None else {}
    return log_in(arrays, folder, source)
