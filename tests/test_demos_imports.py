import subprocess
import sys

import numpy as np
import pytest

from brittle.demos.log import read_labels


def test_reading_an_archive_imports_neither_pandas_nor_scipy(tmp_path):
    code = """
import sys, brittle, numpy as np
from brittle.demos.load import load_demonstrations
from brittle.envs.source import open_env

def act(observation):
    return int(observation[2] > 0)

demos = brittle.record(act, "CartPole-v1", steps=300, out="recorded.npz")
np.savez("labelled.npz", episode=demos.last.cumsum() - demos.last, **np.load("recorded.npz"))
for name in ("recorded.npz", "labelled.npz"):
    assert len(load_demonstrations(name, open_env("CartPole-v1"))) == 300
assert not {"pandas", "scipy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize("kind", [int, float, str, object])
@pytest.mark.parametrize(("labels", "read"), [([2, 0, 2, 1], [2, 0, 2, 1]), ([900, 5, 900, 70], [0, 1, 0, 2])])
def test_labels_are_read_alike_as_numbers_and_as_text(kind, labels, read):
    assert read_labels([np.array(labels).astype(kind)]).tolist() == read
