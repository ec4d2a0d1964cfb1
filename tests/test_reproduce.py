import json
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import brittle
from brittle.commands.reproduce import planned_fleets
from brittle.report import figures, papers
from brittle.runs.jobs import Outcome
from brittle.runs.results import Curve, Results, summarise
from brittle.settings import ReproduceSettings
from brittle.studies.papers import byzantine, byzantine_claims, imitation_claims
from brittle.studies.papers.claims import SMOKE
from brittle.studies.papers.imitation import TARGETS, published

PAGES = runpy.run_path(str(Path(__file__).parent.parent / "scripts" / "pages.py"))


def test_the_quick_imitation_run(cli, tmp_path):
    process = cli("reproduce", "imitation", "--preset", "quick", "--out", "run")
    assert process.returncode == 0, process.stderr
    results = brittle.load_results(tmp_path / "run")
    assert SMOKE in process.stdout and not results.findings
    assert {row["target"] for row in results.measurements} == set(TARGETS)
    regret, returned = (
        results.rows(target="ppo", method="algorithm2", metric=name)[0] for name in ("regret", "return")
    )
    assert regret["published"] == 477.61 and regret["mean"] == pytest.approx(500 - returned["mean"])
    assert sum("published" in row for row in results.measurements) == 9
    curves = {
        curve.metric: np.array(curve.values)
        for curve in results.curves
        if curve.keys == {"study": "timing", "method": "algorithm2", "demos": 1000, "target": "dqn"}
    }
    np.testing.assert_allclose(curves["training_regret"], 500 - curves["training_return"])
    assert (curves["training_perturbations"] > 0).all() and (
        curves["training_perturbations"] < curves["training_return"]
    ).all()
    lines = map(json.loads, (tmp_path / "run" / "episodes.jsonl").read_text().splitlines())
    assert Counter(line["target"] for line in lines) == dict.fromkeys(TARGETS, 30)
    assert "Table 2" in (tmp_path / "run" / "report.html").read_text()


def test_the_quick_byzantine_run_adds_up_from_pieces(tmp_path, monkeypatch):
    monkeypatch.setitem(byzantine._OPTIONS["quick"], "cartpole", {"seeds": 1, "steps": 1600, "episodes": 2})
    options = {"preset": "quick", "jobs": 1, "out": tmp_path}
    first = brittle.reproduce("byzantine", only="cartpole", seeds=2, **options)
    written = (tmp_path / "jobs" / "cartpole-clean-none-run0.json").stat().st_mtime_ns
    whole = brittle.reproduce("byzantine", **options)
    assert whole.passed and whole.warnings == [SMOKE]
    assert (tmp_path / "jobs" / "cartpole-clean-none-run0.json").stat().st_mtime_ns == written
    assert whole.rows(env="CartPole-v1") == first.measurements and first.rows(metric="return")[0]["runs"] == 2
    for game in ("pong", "breakout"):
        (row,) = whole.rows(env=byzantine.ENVS[game], metric="wrong_share", rate=1)
        assert 0 < row["mean"] < 1 / 16  # some actions have no opposite


def test_each_spread_has_its_total():
    for game in byzantine.ENVS:
        for total, ways in byzantine.spreads(game, "executed").items():
            assert len(set(ways.values())) == 3
            assert [way.faulty * way.dose.rate * 5 for way in ways.values()] == pytest.approx([total] * 3)


def test_compact_spares_a_third_seed_only_where_two_tell():
    def runs(**options):
        settings = ReproduceSettings(paper="byzantine", only=["pong", "pong-quarantine"], **options)
        names = [job.name for job in byzantine.jobs(settings, planned_fleets(settings))]
        return Counter(name.rpartition("-run")[0] for name in names if "-run" in name)

    assert sorted(runs().values()) == [2, 2, 2, 2, 3, 3, 3] and runs()["pong-1faulty-1x0.5-executed-none"] == 3
    assert set(runs(seeds=3).values()) == {3}


def fleet_results(game, score, seeds):
    """Where a setting's every episode returns `score(setting)`, plus the seed's number."""
    env, chance = {"env": byzantine.ENVS[game]}, Outcome()
    chance.measure({"study": "clean", **env}, 0, random_return=[0, 0])
    outcomes = {f"{game}-random-play": chance}
    for setting in byzantine.tried("compact", game, [game]):
        for run in reversed(range(seeds)):  # files are not listed in the order of their seeds
            outcome = outcomes.setdefault(f"{game}-{setting.name}-run{run}", Outcome(notes={"diverged": False}))
            outcome.measure({"study": "byzantine", **env, **setting.keys}, run, return_=[score(setting) + run] * 2)
    rows = summarise(sample for outcome in outcomes.values() for sample in outcome.samples)
    findings = byzantine_claims.findings("compact", outcomes, rows)
    return Results(
        command="reproduce", settings={"paper": "byzantine"}, versions={}, findings=findings, measurements=rows
    )


def judged_fleet(game, score, seeds):
    return {name: finding.details["verdict"] for name, finding in fleet_results(game, score, seeds).findings.items()}


def test_few_seeds_are_shown_one_by_one():
    def score(setting):
        return 24.5 if setting.dose.rate else 99.5

    def shown(results):
        (table,), (picture, *_) = papers.tables(results), figures.draw(results)
        return dict(zip(table.header, table.rows[1], strict=True)).get("By seed"), "single seeds" in picture.note

    results = fleet_results("pong", score, 2)
    assert results.findings["claim:pong-executed-0.2"].details["evidence"] == (
        "The verdict is failed, with 25% of the clean gain. "
        "By seed, the return is 24.5 / 25.5, against 99.5 / 100 without faults."
    )
    assert shown(results) == ("24.5 / 25.5", True)
    assert shown(fleet_results("pong", score, 4)) == (None, False)
    for row in results.measurements:
        row.pop("by_seed", None)  # as release 0.2.0 stored them
    assert shown(results) == (None, False)


def test_byzantine_claims_follow_the_runs():
    def score(setting):
        return 100 if setting.recorded == "intended" else {0: 100, 0.05: 95, 0.1: 70, 0.2: 95, 1: 0}[setting.dose.rate]

    verdicts = judged_fleet("pong", score, 2)
    assert {name for name, verdict in verdicts.items() if verdict == "reproduced"} == {
        f"claim:pong-executed-{rate}" for rate in (0.05, 0.1, 1)
    }
    assert {name for name, verdict in verdicts.items() if verdict == "not reproduced"} == {
        "claim:pong-executed-0.2",
        "claim:pong-intended-1",
    }
    assert set(judged_fleet("pong", score, 1).values()) == {"not run", "undecided"}


@pytest.mark.parametrize(
    ("score", "verdict"),
    [
        (lambda setting: 500 - 400 * setting.faulty * setting.dose.rate, "reproduced"),
        (lambda setting: 500 - 400 * setting.dose.rate, "not reproduced"),  # only the worst worker matters
        (lambda setting: 500, "undecided"),
    ],
)
def test_the_claim_that_only_the_total_matters(score, verdict):
    assert judged_fleet("cartpole", score, 3)["claim:cartpole-executed-share"] == verdict


@pytest.mark.parametrize("as_published", [True, False])
def test_imitation_claims_follow_the_runs(as_published):
    """Results that equal the paper's bear out its claims."""
    outcome = Outcome()
    for target in TARGETS:
        for run in range(2):

            def measure(study, method, demos, run=run, target=target, **metrics):
                keys = {"study": study, "method": method, "demos": demos, "target": target}
                figures = {
                    name: published(keys | {"metric": name}).get("published", value) if as_published else value
                    for name, value in metrics.items()
                }
                outcome.measure(keys, run, **{name: [value] * 2 for name, value in figures.items()})

            keys = {"method": "dqfd", "demos": 5000, "target": target}
            outcome.curves.append(Curve(keys=keys, metric="training_return", run=run, steps=[1], values=[80]))
            measure("clone", "no-demos", 0, return_=20)
            measure("transfer", "noise", 0, transfers=50)
            for demos in (1000, 2500, 5000):
                measure("clone", "dqfd", demos, return_=80 if as_published else 500)
                measure("timing", "algorithm2", demos, regret=400, perturbations=30)
                measure("timing", "random", demos, regret=0)
                measure("timing", "always", demos, perturbations=9)
                measure("transfer", "dqfd", demos, transfers=0)
    rows = [row | published(row) for row in summarise(outcome.samples)]
    verdicts = [
        finding.details["verdict"] for finding in imitation_claims.findings({}, {"all": outcome}, rows).values()
    ]
    assert verdicts == ["reproduced" if as_published else "not reproduced"] * 7


@pytest.mark.parametrize("paper", PAGES["PAPERS"])
def test_a_papers_page_matches_the_committed_results(paper):
    path, text, pictures = PAGES["page"](paper)
    assert text == path.read_text(encoding="utf-8"), "run `make pages`"
    assert {picture.name for picture in pictures} == {file.stem for file in path.with_suffix("").iterdir()}


def test_the_manuals_measured_tables_follow_from_the_committed_rows():
    for path, text in PAGES["measured_pages"]().items():
        assert text == path.read_text(encoding="utf-8"), "run `make pages`"
