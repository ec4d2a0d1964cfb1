"""HDF5 with an array for each field, as D4RL has it."""

from collections.abc import Sequence
from pathlib import Path

from brittle.demos.arrays import log_in
from brittle.demos.log import Log
from brittle.demos.names import has_role
from brittle.envs.source import EnvSource
from brittle.hdf5 import datasets_of, open_hdf5
from brittle.limits import MAX_DEMOS_BYTES


def read_hdf5(path: Path, source: EnvSource | None, features: Sequence[str]) -> Log:
    with open_hdf5(path, path, MAX_DEMOS_BYTES, "tables") as file:
        datasets = datasets_of(file)
        # The groups hold the simulator's state and the policy's weights.
        wanted = [name for name in datasets if "/" not in name or name in features] or list(datasets)[:8]
        arrays = {name: datasets[name][...] for name in wanted}
        infos = {name.removeprefix("infos/"): name for name in datasets if name.startswith("infos/")}
        arrays = {role: datasets[name][...] for role, name in infos.items() if has_role(role, "worker")} | arrays
    return log_in(arrays, path, source, features)
