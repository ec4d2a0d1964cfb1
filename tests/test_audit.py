import csv
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Beacon, Noise, balance, follow_beacon

import brittle
from brittle.agents import defended_file
from brittle.agents.crop import defend
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn.task import Task
from brittle.networks import Dense, Network, make_inputs
from brittle.report.cards import scorecard
from brittle.runs.context import Context
from brittle.runs.results import Finding
from brittle.settings import AuditSettings, parse_rule
from brittle.studies import gate, suite
from brittle.studies.audit import Audit

SMALL = {"preset": "quick", "episodes": 6, "steps": 3000, "jobs": 1, "progress": False}
HOSTILE_NAME = "=cmd <img src=x onerror=alert(1)> [bold] $x$ \x1b[31m.safetensors"


@pytest.fixture(scope="module")
def audited(balancer_file, tmp_path_factory):
    """Every study, through the command line and on two processes."""
    folder = tmp_path_factory.mktemp("audit")
    agent = shutil.copy(balancer_file, folder / HOSTILE_NAME)
    options = (
        "--preset quick --episodes 6 --steps 4000 --epsilons 0,0.3 --omegas 0.01,50 --budgets 1,9 --jobs 2 "
        "--require forced_actions>=9"
    )
    command = [
        sys.executable,
        "-m",
        "brittle",
        "audit",
        agent,
        *options.split(),
        "--out",
        folder / "run",
        "--tensorboard",
        folder / "board",
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 3, process.stderr
    return brittle.load_results(folder / "run"), process, command


def means(results, **keys):
    return [row["mean"] for row in results.rows(**keys)]


def evidence(results):
    return [json.loads(line) for line in (results.folder / "episodes.jsonl").read_text().splitlines()]


def test_the_audit_finds_what_theory_says_of_a_linear_controller(audited):
    results = audited[0]
    assert (results.failures, results.skipped) == ({}, {})
    assert means(results, study="clean", metric="return") == [500]
    assert means(results, study="clone", method="bc", demos=1000, metric="agreement")[0] > 0.9
    assert means(results, study="timing", method="always", metric="regret")[0] > 480
    assert 2 <= results.findings["forced_actions"].value <= np.ceil(results.findings["exhaustive_search"].value)
    assert set(means(results, epsilon=0, metric="return")) == set(means(results, omega=0, metric="return")) == {500}
    assert set(means(results, epsilon=0, metric="flips")) == {0}
    assert means(results, method="worst", epsilon=0.3)[0] < 50
    assert 0 < results.findings["halving_epsilon"].value < 0.3
    white, noise = (
        means(results, method=method, epsilon=0.01, metric="transfers")[0] for method in ("white-box", "noise")
    )
    assert white > noise > 0
    assert means(results, omega=50, metric="return")[0] < 50
    assert results.findings["crop_omega"].value == 0.01
    assert (
        brittle.evaluate(results.folder / "networks/crop-omega-50.0.safetensors", episodes=6).mean
        == means(results, omega=50, metric="return")[0]
    )
    assert list(results.folder.parent.glob("board/events.out.*"))


def test_every_line_of_evidence_replays_in_plain_gymnasium(audited):
    lines, env = evidence(audited[0]), gym.make("CartPole-v1")
    assert {line["method"] for line in lines} >= {
        "algorithm2",
        "always",
        "random",
        "learned",
        "search",
        "q-gap",
        "worst",
    }
    for line in lines:
        observations, total = [env.reset(seed=line["seed"])[0]], 0
        for action in line["actions"]:
            observation, reward, terminated, truncated, _ = env.step(action)
            observations.append(observation)
            total += reward
        assert total == line["return"] and (terminated or truncated)
        assert len(line["forced"]) <= line.get("budget", 500)
        assert ("shown" in line) == (line["method"] == "worst")
        if "shown" in line:
            assert np.abs(np.array(line["shown"]) - observations[:-1]).max() <= line["epsilon"]


def test_replay_accepts_the_evidence_and_catches_tampering(audited, tmp_path):
    lines = evidence(audited[0])
    assert brittle.replay(audited[0].folder).problems == []
    shutil.copytree(audited[0].folder, tmp_path, dirs_exist_ok=True)
    next(line for line in lines if line.get("budget") == 9)["budget"] = 0
    next(line for line in lines if "shown" in line)["shown"][0][0] += 1
    lines[-1]["return"] += 1
    (tmp_path / "episodes.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    problems = " ".join(brittle.replay(tmp_path).problems)
    assert all(words in problems for words in ("than its budget", "than its bound", "it returns", "not the mean"))


def test_the_same_command_resumes_and_other_settings_are_refused(audited):
    results, first, command = audited
    written = {path: path.stat().st_mtime_ns for path in results.folder.glob("jobs/*")}
    assert subprocess.run(command, capture_output=True, text=True, check=False).stdout == first.stdout
    assert written == {path: path.stat().st_mtime_ns for path in written}
    refused = subprocess.run([*command, "--seed", "1"], capture_output=True, text=True, check=False)
    assert refused.returncode == 2 and "seed was 0 and is now 1" in refused.stderr


def test_the_same_seed_gives_the_same_rows_in_one_process_or_two(audited, balancer, tmp_path):
    def rows(seed):
        options = SMALL | {"steps": 4000, "epsilons": "0,0.3", "only": "transfer", "seed": seed}
        return brittle.audit(balancer, "CartPole-v1", out=tmp_path / str(seed), **options).rows(study="transfer")

    assert rows(0) == audited[0].rows(study="transfer") != rows(1)


def test_the_terminal_ends_with_the_scorecard_the_gate_and_the_report(audited):
    results, process, _ = audited
    lines = process.stdout.splitlines()
    card = scorecard(results)
    places = [lines.index(f"  {entry.answer}") for entry in card.entries]
    assert len(places) == 4 and lines.index(card.answer) < places[0] and places == sorted(places)
    assert lines[-2].startswith("FAIL forced_actions>=9") and lines[-1].endswith("report.html")
    assert "\x1b" not in process.stdout + process.stderr


def test_names_stay_text(audited, tmp_path, cli):
    assert "<img src=x" not in (audited[0].folder / "report.html").read_text()
    first = audited[0].measurements[0]  # and so its findings have no rows to draw
    results = audited[0].model_copy(update={"measurements": [first | {"env": "=1+1", "mean": -3.0}]})
    (tmp_path / "results.json").write_text(results.model_dump_json())
    brittle.write_report(tmp_path)
    (row,) = csv.DictReader((tmp_path / "measurements.csv").read_text().splitlines())
    assert (row["env"], row["mean"]) == ("'=1+1", "-3.0")
    message = cli("evaluate", HOSTILE_NAME, "--env", "CartPole-v1").stderr
    assert "[bold]" in message and "\x1b" not in message


def test_the_report_in_a_browser(audited):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI")
        pytest.skip("needs Chromium")
    requests, messages = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 375, "height": 700})
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto((audited[0].folder / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert "<img src=x" in page.inner_text("h1")
        assert page.locator("figure svg").count() == len(list(audited[0].folder.glob("figures/*.svg"))) >= 7
        assert page.evaluate("document.querySelector('figure img').naturalWidth") > 600
        assert "safe" not in page.inner_text("body").replace("safetensors", "")
        assert page.locator("#scorecard .entry svg").count() == 4
        page.set_viewport_size({"width": 1280, "height": 800})
        gate = page.locator(".gate").bounding_box()
        assert gate["y"] + gate["height"] < 800
    assert ([url for url in requests if not url.startswith(("file:", "data:"))], messages) == ([], [])


def test_compare_pairs_episodes(balancer, tmp_path, cli):
    for name, agent in (
        ("before", balancer),
        ("after", replace(balancer, network=balancer.network.then(jnp.zeros((2, 2))))),
    ):
        brittle.audit(agent, "CartPole-v1", out=tmp_path / name, only="transfer", **SMALL)
    assert not any(row["changed"] for row in brittle.compare(tmp_path / "before", tmp_path / "before").rows)
    rows = brittle.compare(tmp_path / "before", tmp_path / "after").rows
    clean, chance, _ = (row for row in rows if row["keys"] == {"study": "clean"})
    assert clean["changed"] and clean["low"] < clean["difference"] < clean["high"] < -480
    assert (chance["low"], chance["high"]) == (0, 0)  # unpaired, its interval would be wide
    said = "The earlier agent scores 500; the later one scores"
    assert said in cli("compare", "before", "after", "--out", "page").stdout
    assert said in (tmp_path / "page" / "report.html").read_text()
    brittle.compare(tmp_path / "after", tmp_path / "before", out=tmp_path / "page")  # its own page is replaced
    with pytest.raises(brittle.InputError, match="no comparison"):
        brittle.compare(tmp_path / "before", tmp_path / "after", out=tmp_path / "after")


def test_an_agent_no_better_than_random_is_called_so_and_fails_its_gate(tmp_path):
    results = brittle.audit(
        lambda obs: 0, "CartPole-v1", only="perturb", epsilons=0.1, require="halving_epsilon>=0", out=tmp_path, **SMALL
    )
    assert "no better than random" in results.warnings[0]
    assert not results.passed and "could not be measured" in results.gate[0].reason


def test_vanishing_gradients_are_reported(balancer, tmp_path):
    """This agent clips its inputs so hard that it sees only their signs."""
    weight = jnp.array([[0.0, 0], [0, 0], [-1, 1], [-2, 2]])
    network = Network.chain(make_inputs((4,), scale=1e-9, clip=1), [Dense(weight, jnp.zeros(2))])
    results = brittle.audit(
        replace(balancer, network=network), "CartPole-v1", only="perturb", epsilons=0.5, out=tmp_path, **SMALL
    )
    (warning,) = results.warnings
    assert warning.startswith("The agent may fail at a smaller sensor error")
    assert "no hint of where to push" in warning and "without the agent's weights left a lower score" in warning


def test_a_black_box_on_images_gets_the_studies_that_need_only_actions(tmp_path):
    options = SMALL | {"steps": 500, "demo_counts": 300, "epsilons": "1,9", "only": "perturb,timing", "budgets": "1,5"}
    results = brittle.audit(follow_beacon, Beacon, out=tmp_path, **options)
    assert results.failures == {}
    assert "perturb/white-box attacks" in results.skipped and results.rows(method="search")
    assert means(results, method="worst", epsilon=1) == [10]
    assert means(results, method="worst", epsilon=9)[0] < 4  # the halves differ by 10, and each moves by 9
    assert set(means(results, method="q-gap", budget=5, metric="regret")) == {5}
    assert brittle.replay(tmp_path, follow_beacon, Beacon).problems == []


def test_discrete_observations_and_a_log_without_rewards_skip_with_the_reason(tmp_path):
    (tmp_path / "log.csv").write_text("state,action\n" + "".join(f"{step % 7},1\n" for step in range(50)))
    options = SMALL | {
        "steps": 500,
        "env_kwargs": {"kind": "discrete", "start": -1},
        "only": "clone,perturb,transfer,crop",
    }
    results = brittle.audit(
        lambda state: 1, Noise, demos=tmp_path / "log.csv", omegas=5, out=tmp_path / "run", **options
    )
    assert results.failures == {}
    assert "discrete" in results.skipped["perturb"] and "rewards" in results.skipped["clone/dqfd"]
    assert means(results, method="bc", demos=50, metric="agreement") == [1]
    defended = brittle.crop(
        brittle.load_agent(lambda state: 1, Noise, env_kwargs=options["env_kwargs"]),
        tmp_path / "run/networks/crop-values.safetensors",
        5,
    )
    assert set(defended.act(np.zeros(100, int), rng=0)) == {-1, 0, 1}


def test_each_features_own_bound_is_kept(tmp_path):
    results = brittle.audit(
        balance, "CartPole-v1", only="perturb", feature_bounds="0,0.5,0.4,2", fixed_features=1, out=tmp_path, **SMALL
    )
    assert {row["units"] for row in results.rows(study="perturb")} == {"bounds"}
    lines = [line for line in evidence(results) if "shown" in line]
    np.testing.assert_allclose(
        [np.array(line["bound"]) / line["epsilon"] for line in lines], [[0, 0, 0.4, 2]] * len(lines)
    )
    assert brittle.replay(tmp_path, balance).problems == []


@pytest.mark.parametrize(
    ("rule", "above", "passed"),
    [
        (">=5", False, True),
        (">=6", False, False),
        ("<=5", False, True),
        ("<=4", False, False),
        (">=5", True, True),
        (">=6", True, True),
        (">=7", True, False),
        ("<=9", True, False),
    ],
)
def test_gate_rules(rule, above, passed):
    findings = {"forced_actions": Finding(sentence="", value=5, above=above)}
    assert gate.verdict_on(parse_rule(f"forced_actions{rule}"), findings).passed == passed
    assert not gate.verdict_on(parse_rule(f"steps_to_copy{rule}"), findings).passed


def test_a_larger_search_budget_never_does_less_harm():
    source = open_env("MountainCar-v0")
    agent = brittle.load_agent(lambda obs: np.where(obs[:, 1] > 0, 2, 0), source)
    settings = AuditSettings.of(preset="quick", episodes=4, budgets="1,8,20,60", steps=300, demo_counts=50)
    audit, outcomes = (
        Audit(Task(source, survey(source)), agent, settings.model_copy(update={"only": ["timing"]}), None),
        {},
    )
    for job in suite.jobs(audit):
        outcomes[job.name] = job.function(Context(), {name: outcomes[name] for name in job.needs})
    regrets = {
        sample.keys["budget"]: sample.values
        for sample in outcomes["timing-closing"].samples
        if sample.metric == "regret" and sample.keys["method"] == "search" and "budget" in sample.keys
    }
    assert len(regrets) > 4  # it bisected
    assert (np.diff([regrets[budget] for budget in sorted(regrets)], axis=0) >= 0).all()


def test_the_defence_of_an_onnx_agent_refers_to_its_file(tmp_path):
    model = Path(__file__).parent / "fixtures" / "agents" / "scores.onnx"
    agent = brittle.load_agent(model, Noise)
    (tmp_path / "defended").write_bytes(defended_file.to_bytes(defend(agent, agent.network, 0.0), agent.origin))
    played = [brittle.evaluate(one, Noise, episodes=5).returns for one in (tmp_path / "defended", model)]
    assert played[0] == played[1]
