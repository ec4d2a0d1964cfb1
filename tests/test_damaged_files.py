"""A damaged file is refused with a message, or still read. Nothing else may happen."""

import io
import pickle
import zipfile
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import safetensors.numpy
from test_libraries import LIBRARIES
from test_log_formats import ARRAYS, ENV, WRITERS, wide
from test_q_tables import ROWS, STATES
from toys import Noise

from brittle import InputError
from brittle.agents.load import read_agent
from brittle.agents.request import LoadOptions
from brittle.agents.unpickle import read_torch
from brittle.demos.load import load_demonstrations
from brittle.envs.source import open_env

AGENTS = LIBRARIES.parent / "agents"
TRIES = 40


def damaged(data, rng):
    """Cut short, or with some bytes changed, left out or repeated."""
    start, stop = sorted(rng.integers(len(data), size=2))
    if (kind := rng.integers(5)) < 3:
        return [data[:stop], data[:start] + data[start + 1 :], data[:stop] + data[start:]][kind]
    changed = np.frombuffer(data, np.uint8).copy()
    changed[rng.integers(len(data), size=rng.integers(1, 6))] = rng.integers(256)
    return changed.tobytes()


def damaged_inside(data, rng, suffixes):
    """With valid checksums, so that the damage reaches what parses the member."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in old.namelist():
            new.writestr(name, damaged(old.read(name), rng) if name.endswith(suffixes) else old.read(name))
    return buffer.getvalue()


def count_refusals(path, data, read, damage=damaged):
    path.write_bytes(data)
    read(path)
    rng = np.random.default_rng(0)
    survivors = 0
    for _ in range(TRIES):
        path.write_bytes(damage(data, rng))
        with suppress(InputError):
            read(path)
            survivors += 1
    return TRIES - survivors


def saved(write, content):
    buffer = io.BytesIO()
    write(buffer, content)
    return buffer.getvalue()


WEIGHTS = read_torch((AGENTS / "checkpoint.pth").read_bytes())["model_state_dict"]


@pytest.mark.parametrize(
    ("name", "data", "inside"),
    [
        ("legacy.pt", (AGENTS / "legacy.pt").read_bytes(), ()),
        ("module.pt", (AGENTS / "whole-module.pt").read_bytes(), ("data.pkl",)),
        ("tianshou.pth", (LIBRARIES / "tianshou-atoms.pth").read_bytes(), ("data.pkl",)),
        ("model.keras", (LIBRARIES / "keras3-dense.keras").read_bytes(), ("config.json",)),
        ("weights.safetensors", safetensors.numpy.save({name: one.copy() for name, one in WEIGHTS.items()}), ()),
        ("table.pkl", pickle.dumps(ROWS), ()),
        ("table.npy", saved(np.save, ROWS), ()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_agents(tmp_path, name, data, inside):
    read = partial(
        read_agent, source=open_env(STATES if "table" in name else Noise), options=LoadOptions(activation="tanh")
    )
    assert (
        count_refusals(tmp_path / name, data, read, partial(damaged_inside, suffixes=inside) if inside else damaged) > 5
    )


@pytest.mark.parametrize("name", ["log.npz", "log.csv", "log.csv.gz", "log.jsonl", "log.parquet"])
def test_logs(tmp_path, name):
    path = tmp_path / name
    np.savez(path, **ARRAYS) if name == "log.npz" else WRITERS.get(name, WRITERS["log.csv.gz"])(wide(), path)
    assert count_refusals(path, path.read_bytes(), partial(load_demonstrations, source=ENV)) > 5


def test_the_arrow_folder(tmp_path):
    (original,) = (LIBRARIES / "imitation").glob("*.arrow")
    (tmp_path / "state.json").write_bytes(original.with_name("state.json").read_bytes())
    read = partial(load_demonstrations, source=open_env("CartPole-v1"))
    assert count_refusals(tmp_path / original.name, original.read_bytes(), read) > 5


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x02Nr\xff\xff\xff\x7f.",  # an entry's number, for which the unpickler would reserve 32 GiB
        b"\x80\x02]q\x00" + b"h\x00\x86q\x00" * 80 + b".",  # 2⁸⁰ empty lists, by sharing
    ],
)
def test_small_pickles_that_would_take_everything(tmp_path, data):
    (tmp_path / "agent.pkl").write_bytes(data)
    with pytest.raises(InputError, match=r"out of range|million entries"):
        read_agent(tmp_path / "agent.pkl", None, LoadOptions())
