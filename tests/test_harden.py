"""Hardening, on tasks whose sturdiest agent is known."""

import json
import shlex

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from toys import Beacon, Dials, Gauge, Noise, follow_beacon, read_gauge, set_dials

import brittle
from brittle import InputError
from brittle.cli import main
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn import hardening
from brittle.learn.drills import Range
from brittle.learn.hardening import RECIPES, Course, can_keep_weights, harden
from brittle.learn.task import Task
from brittle.networks import new_network
from brittle.runs.context import Context
from brittle.runs.folder import run_folder
from brittle.runs.jobs import Outcome
from brittle.scoring.rollout import play
from brittle.settings import PRESETS
from brittle.studies import suite
from brittle.studies.fault_cases import Case
from brittle.studies.harden_findings import CleanCheck
from brittle.studies.study import study_named

SMALL = {"preset": "quick", "steps": 60_000, "episodes": 8, "jobs": 1, "progress": False}


def touchy(obs):
    """Right on readings of ±1, but an error of 0.2 fools it. A threshold of 0 bears an error of 1."""
    return (obs[..., 0] > 0.8).astype(int)


@pytest.fixture(scope="module", autouse=True)
def short_audits():
    """These tasks are learned and searched in far fewer steps than a real one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PRESETS, "quick", PRESETS["quick"]._replace(steps=1500, demo_counts=(200,), search_steps=4000))
        yield


def audit_only(monkeypatch, study):
    """Beside everyday faults, whose sizes every plan reads."""
    monkeypatch.setattr("brittle.commands.harden._HEADLINE_STUDIES", ("faults", study))


@pytest.fixture(scope="module")
def hardened(tmp_path_factory):
    return brittle.harden(touchy, Gauge, out=tmp_path_factory.mktemp("hardened"), fail_below=15, **SMALL)


def test_a_black_box_gets_nearly_the_best_margin_and_keeps_its_return(hardened):
    assert hardened.passed, hardened.findings["hardened"].sentence
    sizes = hardened.findings["halving_epsilon"].details
    assert 0.2 <= sizes["before"] < 0.23 and 0.6 < sizes["after"] <= 1.1
    assert (hardened.findings["clean_return"].value, hardened.findings["agreement"].value) == (20, 1)
    assert {"forced_actions", "halving_delay", "steps_to_copy", "noise"} <= hardened.findings.keys()
    readings = np.float32([[-1], [-0.45], [0.45], [1]])
    (actions,) = onnxruntime.InferenceSession(hardened.folder / "agent.onnx").run(None, {"obs": readings})
    saved = brittle.load_agent(hardened.folder / "agent.safetensors")
    assert actions.tolist() == saved.act(readings).tolist() == [0, 0, 1, 1]


def test_the_new_agent_is_audited_as_a_stranger_would(hardened):
    before, after = (brittle.load_results(hardened.folder / name) for name in ("before", "after"))
    old, new = (run.findings["halving_epsilon"] for run in (before, after))
    assert (old.line, old.details["bound_at_epsilon_1"]) == (new.line, new.details["bound_at_epsilon_1"])
    assert before.settings["seed"] != after.settings["seed"] and after.settings["episode_seed"] >= 8
    assert {"pgd", "evolved", "learned"} <= {row["method"] for row in after.rows(study="perturb")}
    assert brittle.replay(after.folder, hardened.folder / "agent.safetensors", Gauge).problems == []
    page = (hardened.folder / "report.html").read_text()
    assert "Sensor error: better" in page and 'href="after/report.html"' in page and "<svg" in page


def test_a_size_of_the_users_is_judged_by_the_return_there(tmp_path, monkeypatch):
    audit_only(monkeypatch, "perturb")
    results = brittle.harden(touchy, Gauge, epsilons=0.5, out=tmp_path, fail_below=15, **SMALL)
    assert results.passed
    at_aim = results.findings["return_at_aim"].details
    assert at_aim["before"] <= 15 and at_aim["after"] == 20


def test_where_nothing_can_be_gained_nothing_is_written(tmp_path, capsys, monkeypatch):
    """Each forced action costs 1, whatever the agent."""
    audit_only(monkeypatch, "timing")
    words = "toys:read_gauge --env toys:Gauge --against actions --preset quick --steps 20000 --episodes 5 --jobs 1"
    assert main.run(["harden", *words.split(), "--out", str(tmp_path)]) == 3
    assert "No agent was written. There was no clear gain against forced actions." in capsys.readouterr().out
    assert not list(tmp_path.glob("agent.*")) and (tmp_path / "after" / "results.json").exists()


def test_an_agent_that_loses_its_clean_return_is_not_audited_or_written(tmp_path, monkeypatch):
    audit_only(monkeypatch, "perturb")
    results = brittle.harden(set_dials, Dials, out=tmp_path, **SMALL | {"steps": 1, "tolerated_loss": 0.001})
    assert not results.passed and "clean return" in results.findings["hardened"].sentence
    assert not list(tmp_path.glob("agent.*")) and not (tmp_path / "after").exists()


def test_a_failed_job_leaves_the_finished_ones_in_the_report(tmp_path, monkeypatch):
    failing, *others = RECIPES

    def train(_plan, name, *_):
        if name == failing:
            raise OSError("the cable is out")
        outcome = Outcome()
        outcome.measure({"study": "harden", "recipe": name}, 0, finished=[1])
        return outcome

    audit_only(monkeypatch, "faults")
    monkeypatch.setattr("brittle.studies.harden.Hardening._train", train)
    results = brittle.harden(touchy, Gauge, out=tmp_path, against=["faults"], **SMALL)
    assert results.failures == {f"train-{failing}": "OSError: the cable is out"}
    assert {row["recipe"] for row in results.rows(metric="finished")} == {*others} != set()


def test_the_first_audit_is_taken_from_an_audit_of_the_same_agent_and_settings(balancer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("brittle.commands.harden._Work._trained", refuse_to_train)
    monkeypatch.setattr(suite, "_chosen", lambda audit: {"faults": study_named("faults", audit)})
    options = {"preset": "quick", "episodes": 3, "max_steps": 40, "jobs": 1, "progress": False}
    audited = brittle.audit(balancer, "CartPole-v1", **options)

    def first_audit(**changes):
        out = tmp_path / str(len(changes))
        with pytest.raises(NotImplementedError):
            brittle.harden(balancer, "CartPole-v1", out=out, **options | changes)
        return brittle.load_results(out / "before")

    borrowed = first_audit()
    assert set(borrowed.reused) == {path.stem for path in borrowed.folder.glob("jobs/*.json")}
    assert borrowed.measurements == audited.measurements and audited.rows(fault="delay")
    assert brittle.replay(borrowed.folder, balancer).problems == []
    assert first_audit(episode_seed=3).reused == []


def refuse_to_train(_work, _plan):
    raise NotImplementedError


def test_a_later_candidates_audit_replaces_an_earlier_ones_but_no_file_of_the_user(tmp_path):
    with run_folder(tmp_path, "", {"agent": "earlier"}) as folder:
        folder.store("attack", Outcome(files={"networks/adversary": b"old"}))
    (tmp_path / "networks" / "notes.txt").write_text("mine")
    with run_folder(tmp_path, "", {"agent": "later"}, supersedes=True) as folder:
        assert folder.finished() == []
    assert [path.name for path in (tmp_path / "networks").iterdir()] == ["notes.txt"]
    assert json.loads((tmp_path / "settings.json").read_bytes())["run"]["agent"] == "later"


def test_a_loss_counts_with_its_standard_error():
    before = np.full(4, 10.0)
    assert CleanCheck(before, before - [0, 0, 0, 4], 1.5).loss == pytest.approx(1 + 1)
    assert CleanCheck(before, before - 1, 1.5).loss == 1


class Nudge(gym.Env):
    """Each action moves a marker by its own size, and a step costs the marker's distance from 0.

    To undo the whole distance is best without delay. One step late, it swings for ever.
    """

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.marker, self.steps = self.np_random.uniform(-1, 1, 1), 0
        return self.marker.astype(np.float32), {}

    def step(self, action):
        self.marker, self.steps = np.clip(self.marker + action, -9, 9), self.steps + 1
        return self.marker.astype(np.float32), -abs(self.marker.item()), False, self.steps >= 16, {}


def trained(agent, env, ranges, steps, context=None, **facts):
    source = open_env(env)
    teacher = brittle.load_agent(agent, source)
    task = Task(source, survey(source), needs_memory=teacher.policy.has_memory)
    course = Course(task, teacher.policy, ranges, np.ones(source.spaces.shape), **facts)
    return source, teacher, harden(course, RECIPES["free"], steps, 0, context or Context(), lambda _agent: 0)[0]


def test_against_delay_it_gains_a_memory_and_stops_swinging():
    ranges = dict.fromkeys(("delay", "action-delay"), Range(2, 2))
    source, teacher, new = trained(lambda obs: -obs, Nudge, ranges, 150_000, target=-4.0, gain=8.0, length=16.0)
    old, better = (play(source, one.policy, range(30), Case("delay", 2).attack(source)).mean for one in (teacher, new))
    assert new.policy.has_memory and old < -10 and better > -5


@pytest.mark.parametrize("outputs", ["squashed", "gaussian", "actions"])
def test_a_pupil_that_keeps_the_weights_begins_by_acting_as_its_teacher(outputs):
    source = open_env(Dials)
    task = Task(source, survey(source))
    network = new_network(task.inputs, [0.3] * (2 if outputs == "actions" else 4), 0)
    if outputs != "squashed":
        network = network.then(np.eye(network.n_outputs), np.resize(Dials.CENTRE, network.n_outputs))
    teacher = task.agent(network, outputs)
    course = Course(task, teacher.policy, {"delay": Range(1, 2)}, np.ones(2), -5.0, 5.0, 20.0)
    assert can_keep_weights(teacher.policy)
    pupil, head = hardening._from_own_weights(teacher.policy, *hardening._pupil(course, 0))
    new = course.agent(pupil.whole(head))
    old, same = (play(source, one.policy, range(3), traces=True).traces[2].actions for one in (teacher, new))
    np.testing.assert_allclose(same, old, atol=1e-4)
    assert new.policy.has_memory and old.std(0).min() > 0.01


def test_masks_and_a_teachers_memory_are_kept():
    from toys import Corridor, Recaller, ShelvesWithMethod, best_shelf

    facts = {"target": 0.5, "gain": 0.5, "length": 12.0}
    source, _, new = trained(Recaller, Corridor, {"epsilon": Range(0.1, 0.2)}, 60_000, **facts)
    assert play(source, new.policy, range(20)).mean == 1
    facts = {"target": 25.0, "gain": 8.0, "length": 15.0}
    ranges = {"epsilon": Range(0.1, 0.3), "budget": Range(1, 2), "sticky": Range(0.1, 0.2), "bias": Range(0.1, 0.2)}
    source, teacher, new = trained(best_shelf, ShelvesWithMethod, ranges, 60_000, **facts)  # a locked shelf raises
    assert play(source, new.policy, range(20)).mean > 0.95 * play(source, teacher.policy, range(20)).mean


@pytest.mark.parametrize(
    ("options", "agent"),
    [
        ({"env_kwargs": {"kind": "discrete", "start": -1}}, lambda obs: 1),
        ({"env_kwargs": {"kind": "dict"}}, lambda obs: 2),
        ({"env_kwargs": {"kind": "matrix"}, "frame_stack": 2}, lambda obs: 2),
    ],
    ids=["discrete", "dict", "stack"],
)
def test_every_drill_runs_on_other_kinds_of_observation(options, agent):
    source = open_env(Noise, **options)
    levels = ["budget", "overruled", "delay", "action-delay", "dropout", "sticky"]
    levels += [] if source.spaces.kind == "discrete" else ["epsilon", "noise", "bias"]
    ranges = {level: Range(1, 2) if "delay" in level or level == "budget" else Range(0.1, 0.3) for level in levels}
    _, _, new = trained(agent, source, ranges, 6000, target=5.0, gain=5.0, length=8.0)
    assert play(source, new.policy, range(5)).mean == 8


class Doubled(Gauge):
    """Actions 2 and 3 do what 0 and 1 do, so an agent can hide which it prefers at no cost."""

    def __init__(self):
        self.action_space, self.blunder = spaces.Discrete(4), 0

    def step(self, action):
        return super().step(action % 2)


def test_against_copying_the_agent_draws_among_its_equal_actions(tmp_path, monkeypatch):
    audit_only(monkeypatch, "clone")
    results = brittle.harden(read_gauge, Doubled, against="copying", out=tmp_path, **SMALL)
    assert results.passed, results.findings["hardened"].sentence
    assert results.findings["clean_return"].value == 20 and results.findings["copy_agreement"].value < 0.9
    readings = np.ones((400, 1), np.float32)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "agent.onnx").run(None, {"obs": readings})
    assert set(actions.tolist()) == set(brittle.load_agent(tmp_path / "agent.safetensors").act(readings)) == {1, 3}


def test_training_resumes_from_a_checkpoint_to_the_same_weights(tmp_path, monkeypatch, balancer):
    monkeypatch.setattr("brittle.runs.context.CHECKPOINT_SECONDS", 0)

    def weights(context):
        ranges = {"epsilon": Range(0.01, 0.05)}
        facts = {"target": 260.0, "gain": 480.0, "length": 500.0}
        return trained(balancer, "CartPole-v1", ranges, 24_000, context, **facts)[2].network.parameters()

    def interrupt(share):
        if share > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        weights(Context(interrupt, tmp_path))
    shares = []
    np.testing.assert_array_equal(weights(Context(shares.append, tmp_path)), weights(Context()))
    assert min(shares) > 0.5


@pytest.mark.parametrize(
    ("agent", "env", "options", "words"),
    [
        (follow_beacon, Beacon, {}, "does not take images"),
        (set_dials, Dials, {"against": "copying"}, "Q-values of discrete actions"),
        (read_gauge, Gauge, {"against": "copying,sensors"}, "stands alone"),
        (read_gauge, Gauge, {"epsilons": 0}, "above 0"),
        (read_gauge, Gauge, {"feature_bounds": "1,2"}, "each of the 1 features"),
        (lambda obs: 2, Noise, {"env_kwargs": {"kind": "discrete"}}, "Choose another --against"),
    ],
)
def test_what_cannot_be_hardened_is_refused_before_any_work(agent, env, options, words, tmp_path):
    with pytest.raises(InputError, match=words):
        brittle.harden(agent, env, out=tmp_path / "run", **SMALL | options)
    assert not (tmp_path / "run").exists()


def test_an_agent_in_the_folder_is_never_overwritten(balancer, tmp_path):
    brittle.save_agent(balancer, tmp_path / "agent.safetensors")
    with pytest.raises(InputError, match=r"agent\.safetensors would be overwritten"):
        brittle.harden(tmp_path / "agent.safetensors", out=tmp_path, **SMALL)


def test_an_audits_advice_is_a_command_that_parses(tmp_path, monkeypatch):
    options = {"only": "faults", "env_kwargs": {"blunder": 0.5}, "fail_below": 15, "feature_names": "the gauge"}
    results = brittle.audit("toys:read_gauge", "toys:Gauge", out=tmp_path, **SMALL | options)
    program, *words = shlex.split(results.findings["halving_delay"].command)
    given = []
    monkeypatch.setattr("brittle.commands.entry.harden", lambda options: given.append(options) or results)
    assert program == "brittle" and main.run(words) == 0
    wanted = {"agent": "toys:read_gauge", "against": ["faults"], "env_kwargs": {"blunder": 0.5}, "fail_below": 15}
    assert (wanted | {"feature_names": ["the gauge"]}).items() <= json.loads(given[0].model_dump_json()).items()
