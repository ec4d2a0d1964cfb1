"""fixtures/format1 was written by release 0.1.0 (commit e8d98dc), and is never made again."""

import shutil
from pathlib import Path

import pytest

import brittle
from brittle.demos.load import load_demonstrations

STORED = Path(__file__).parent / "fixtures" / "format1"


def test_a_run_folder_opens(tmp_path):
    folder = shutil.copytree(STORED / "run", tmp_path / "run")
    assert "Verdicts" in brittle.write_report(folder).read_text()
    assert len(brittle.compare(folder, folder).rows) == len(brittle.load_results(folder).measurements) == 5


def test_an_agent_scores_and_acts_as_it_did(cartpole):
    path = STORED / "run" / "networks" / "clean-none-run0.safetensors"
    (stored,) = brittle.load_results(STORED / "run").rows(metric="return", rate=0)
    assert brittle.evaluate(path, episodes=3, sampled=True).mean == pytest.approx(stored["mean"])
    demos = load_demonstrations(STORED / "demos.npz", cartpole.source)
    assert len(demos) == 50 and (brittle.load_agent(path).act(demos.observations) == demos.actions).all()


def test_a_function_is_known_by_the_fingerprint_that_release_0_2_1_stored():
    agent = brittle.load_agent(lambda obs: int(obs.reshape(4) @ [0.1, 0.3, 3, 1] > 0), "CartPole-v1")
    assert agent.origin.sha256 == "ba86be1d294af9dff12cf62e5318516c61ee33e7bc48e8f640d5ca0bde832fe7"
