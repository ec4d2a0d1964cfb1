"""Old results are never reported as new."""

import json
from pathlib import Path

import numpy as np
import pytest
from toys import Gauge, read_gauge

import brittle
from brittle import InputError
from brittle.runs import identity

# With every feature fixed, only the clean episodes are played.
BARE = {"preset": "quick", "only": "perturb", "fixed_features": 0, "episodes": 20, "jobs": 1, "progress": False}
PROGRAM = """
from pathlib import Path
import numpy as np
from toys import Gauge

BONUS = 0.0
TIP = float(Path(__file__).with_name("tip.txt").read_text())

class Rewarding(Gauge):
    '''Pays more for a perfect episode, which random play never has.'''
    def reset(self, *, seed=None, options=None):
        self.total = 0
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.total += reward
        return observation, reward + (BONUS + TIP) * (self.total == 20), *rest
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("program.py").write_text(PROGRAM)
    Path("tip.txt").write_text("0")


def audit(agent=read_gauge, env="program.py:Rewarding", **options):
    return brittle.audit(agent, env, **BARE | options)


def interrupt(results):
    (results.folder / "results.json").unlink()


def edit_code():
    Path("program.py").write_text(PROGRAM.replace("BONUS = 0.0", "BONUS = 5.0"))


def edit_data():
    Path("tip.txt").write_text("5")


@pytest.mark.parametrize("edit", [edit_code, edit_data])
@pytest.mark.parametrize("out", [None, "run"])
def test_a_finished_run_of_the_users_code_is_measured_again(program, edit, out):
    before = audit(out=out)
    Path(before.folder, "networks").mkdir()
    mine = Path(before.folder, "networks", ".notes.partial")
    mine.write_text("mine")
    edit()
    after = audit(out=out)
    assert [run.findings["clean_return"].value for run in (before, after)] == [20, 25]
    assert not after.reused and mine.exists()
    assert out or brittle.load_results(before.folder).findings["clean_return"].value == 20


@pytest.mark.parametrize(("edit", "name"), [(edit_code, "program.py"), (edit_data, "tip.txt")])
def test_an_interrupted_run_resumes_until_a_file_changes(program, edit, name, capsys):
    interrupt(audit(out="run"))
    resumed = audit(out="run")
    assert resumed.reused == ["baseline"] and "Reusing 1 of 1 jobs" in capsys.readouterr().err
    assert "Reused from an earlier command" in (resumed.folder / "report.html").read_text()
    interrupt(resumed)
    edit()
    with pytest.raises(InputError, match=f"{name} has changed"):
        audit(out="run")


def test_a_change_that_is_in_no_file_shows_in_the_stored_episodes(program):
    def with_bonus(bonus):
        class Hidden(Gauge):
            def reset(self, *, seed=None, options=None):
                self.bonus = bonus * (seed == 3)
                return super().reset(seed=seed)

            def step(self, action):
                observation, reward, *rest = super().step(action)
                return observation, reward + self.bonus, *rest

        return Hidden

    interrupt(audit(env=with_bonus(0), out="run"))
    with pytest.raises(InputError, match=r"seed 3.*returns 40, not 20"):
        audit(env=with_bonus(1), out="run")


def test_a_random_agent_resumes_but_is_never_mistaken_for_another(program):
    rng = np.random.default_rng(0)

    def exploring(inverted):
        return lambda obs: int(read_gauge(obs)) ^ inverted ^ (rng.random() < 0.01)

    interrupt(audit(exploring(False), out="run"))
    assert audit(exploring(False), out="run").reused
    inverted = audit(exploring(True), out="run")
    assert inverted.findings["clean_return"].value < 1
    interrupt(inverted)
    with pytest.raises(InputError, match="clean return has gone"):
        audit(exploring(False), out="run")


def test_a_network_in_a_stock_environment_is_reused_until_the_methods_change(balancer, tmp_path, monkeypatch):
    options = {"fixed_features": "0,1,2,3", "episodes": 2, "out": tmp_path}
    assert [audit(balancer, "CartPole-v1", **options).reused for _ in range(2)] == [[], ["baseline"]]
    monkeypatch.setattr(identity, "methods_version", lambda: "other")
    with pytest.raises(InputError, match="another version of brittle"):
        audit(balancer, "CartPole-v1", **options)
    assert json.loads((tmp_path / "results.json").read_text())["findings"]


def test_workers_cannot_score_a_module_that_was_changed_after_its_import(program, monkeypatch):
    import toys

    monkeypatch.setattr(toys.Gauge, "_observe", lambda self: np.float32([1]))
    with pytest.raises(InputError, match="another agent or environment"):
        audit(env=Gauge, jobs=2)
