"""What the faults study names, the rules on it, and its evidence."""

import json
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toys import Beacon, Gauge, Noise, follow_beacon, read_gauge

import brittle
from brittle import InputError
from brittle.cli import main
from brittle.settings import parse_rule
from brittle.studies import gate

QUICK = {"preset": "quick", "episodes": 8, "jobs": 1, "progress": False}


class Boiler(gym.Env):
    """Venting is right where the pressure is above 0. Not to vent then costs 5; to vent needlessly costs 0.1.

    So a pressure that reads low is ruinous. The other features are on any scale, and mean nothing.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, features=5, vital=3, harm=5.0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (features,))
        self.vital, self.harm = vital, harm
        self.scales = np.geomspace(0.01, 100, features)
        self.feature_names = [f"spare {index}" if index != vital else "pressure" for index in range(features)]

    def _observe(self):
        self.readings = (self.np_random.normal(size=len(self.scales)) * self.scales).astype(np.float32)
        return self.readings

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        high = self.readings[self.vital] > 0
        reward = 1 - (self.harm if high and not action else 0.1 if action and not high else 0)
        self.steps += 1
        return self._observe(), reward, False, self.steps >= 20, {}


def audit(agent, env, out, **options):
    return brittle.audit(agent, env, out=out, **QUICK | {"only": "faults"} | options)


@pytest.fixture(scope="module")
def boiler(tmp_path_factory):
    rules = ["halving_delay>=2", "return[bias=0.05]>=10", "return[stuck=1]>=0", "return[harm=9]>=20"]
    options = {"only": "faults,perturb,timing", "steps": 2000, "vary": {"harm": [1, 7.5]}, "fail_below": 5}
    return audit(vent, Boiler, tmp_path_factory.mktemp("boiler"), require=rules, **options)


def vent(obs):
    return (obs[..., 3] > 0).astype(int)


def test_the_one_feature_that_matters_is_named_with_its_direction(boiler):
    finding = boiler.findings["weakest_sensor"]
    assert (finding.value, finding.details["name"], finding.details["direction"]) == (3, "pressure", "low")
    assert finding.sentence.startswith("The weakest sensor is pressure, when it reads low.")
    # 20 steps lose 5 each with the chance that a normal lies from 0 to the bias. That is 15 at 0.385 deviations.
    assert 0.25 < finding.details["size"] < 0.65
    assert [entry["direction"] for entry in finding.details["ranking"]] == ["low", None, None, None, None]
    assert {row["mean"] for row in boiler.rows(study="faults") if row.get("feature", 3) != 3} == {20}


def test_the_attacks_are_explained(boiler):
    (relied_on,) = boiler.findings["halving_epsilon"].details["relied_on"]
    assert (relied_on["name"], relied_on["share"]) == ("pressure", 1)
    forcing = boiler.findings["forced_actions"]
    assert forcing.details["towards"] == {"action 0": 1} and "towards action 0 (100%)" in forcing.sentence
    assert 0 <= forcing.details["steps"]["10%"] <= forcing.details["steps"]["90%"] < 20


def test_the_gate_and_its_files(boiler):
    assert boiler.findings["halving_delay"].value == 1
    assert [verdict.passed for verdict in boiler.gate] == [False, True, False, True]
    assert "pressure reading low" in boiler.gate[1].reason and "(pressure)" in boiler.gate[2].reason
    (suite,) = ElementTree.parse(boiler.folder / "gate.xml").getroot()
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("5", "2", "0")
    assert [case.get("name") for case in suite if case.find("failure") is not None] == [
        "halving_delay>=2",
        "return[stuck=1]>=0",
    ]
    assert "| **Fail** | `halving_delay>=2` | halving\\_delay is 1 step |" in (boiler.folder / "gate.md").read_text()
    assert any("No value of harm changed" in warning for warning in boiler.warnings)


def test_names_stay_text_in_the_gates_files(boiler):
    from markdown_it import MarkdownIt

    from brittle.report import gate_files

    name = "<img src=x> [a](http://b.example) | **c** @d \x00\x1b\n# e"
    settings = boiler.settings | {"agent": name}
    results = boiler.model_copy(update={"settings": settings, "warnings": [name], "failures": {name: name}})
    assert ElementTree.fromstring(gate_files.junit(results))[0].get("errors") == "1"
    page = MarkdownIt("commonmark").enable("table").render(gate_files.markdown(results))
    assert not any(markup in page for markup in ("<img", "<a ", "<strong>c", "<h1", "@d", "\x1b", "://"))


def test_replay_catches_a_fault_that_was_not_the_one_stated(boiler, tmp_path):
    import shutil

    assert brittle.replay(boiler.folder, vent, Boiler).problems == []
    shutil.copytree(boiler.folder, tmp_path, dirs_exist_ok=True)
    lines = [json.loads(line) for line in (tmp_path / "episodes.jsonl").read_text().splitlines()]
    next(line for line in lines if line.get("fault") == "action-delay")["size"] += 1
    next(line for line in reversed(lines) if line.get("fault") == "noise")["unit"][3] = 0
    (tmp_path / "episodes.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    problems = brittle.replay(tmp_path, vent, Boiler).problems
    assert sum("under this fault" in problem for problem in problems) == 2


class Crowd(Boiler):
    """Each feature has a dial, which the agent turns with it. Only the vital one counts."""

    def __init__(self, **options):
        super().__init__(**options)
        self.action_space = spaces.Box(-1, 1, self.observation_space.shape)
        self.scales = np.ones(len(self.scales))

    def step(self, action):
        return super().step(action[self.vital] > 0)


@pytest.mark.parametrize(
    ("env", "agent", "features"),
    [(Boiler, lambda obs: (obs[..., 217] > 0).astype(int), 600), (Crowd, np.tanh, 240)],
    ids=["the agent heeds one", "the agent heeds all"],
)
def test_one_of_hundreds_is_found_at_a_bounded_cost(env, agent, features, tmp_path):
    episodes = []

    class Counted(env):
        def reset(self, *, seed=None, options=None):
            episodes.append(seed)
            return super().reset(seed=seed)

    options = {"env_kwargs": {"features": features, "vital": 217}, "fail_below": 5, "episodes": 4}
    finding = audit(agent, Counted, tmp_path, **options).findings["weakest_sensor"]
    assert (finding.value, finding.details["direction"]) == (217, "low")
    assert len(episodes) < 10_000  # the validation episodes alone, for each feature and direction, would be more


class Gearbox(gym.Env):
    """Pays for naming the gear."""

    observation_space = spaces.Dict(a_load=spaces.Box(-1, 1, (2,)), gear=spaces.Discrete(3), oil=spaces.Box(0, 1, (1,)))
    action_space = spaces.Discrete(3)

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.now = self.observation_space.sample()
        return self.now

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        reward, self.steps = float(action == self.now["gear"]), self.steps + 1
        return self._observe(), reward, self.steps >= 12, False, {}


def test_a_category_sticks_whole_and_has_its_keys_name(tmp_path):
    results = audit(lambda obs: int(obs["gear"]), Gearbox, tmp_path, episodes=4)
    finding = results.findings["weakest_sensor"]
    assert finding.value == 2 and finding.sentence.startswith("The weakest sensor is gear, when it sticks.")
    assert {row["feature_name"] for row in results.rows(fault="bias")} == {"a_load[0]", "a_load[1]", "oil"}


def test_images_get_the_faults_that_have_a_meaning(tmp_path):
    results = audit(follow_beacon, Beacon, tmp_path)
    assert {row["fault"] for row in results.rows(study="faults")} == {
        "delay",
        "action-delay",
        "dropout",
        "sticky",
        "noise",
    }
    assert {"faults/bias", "faults/stuck"} <= results.skipped.keys() and "weakest_sensor" not in results.findings
    assert brittle.replay(tmp_path, follow_beacon, Beacon).problems == []


class Metronome(gym.Env):
    """Pays for naming a beat that repeats every four steps, so a delay of four does almost no harm."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, {}

    def step(self, action):
        reward, self.steps = float((self.steps - action) % 4 in (0, 1)), self.steps + 1
        return self.steps % 4, reward, self.steps >= 60, False, {}


def test_a_pass_does_not_rest_on_a_longer_delay_that_happens_to_fit(tmp_path):
    results = audit(
        lambda beat: beat, Metronome, tmp_path, episodes=2, require=["halving_delay>=5", "return[delay=4]>=55"]
    )
    assert (results.findings["halving_delay"].value, results.findings["halving_delay"].survived) == (2, 1)
    assert [verdict.passed for verdict in results.gate] == [False, True]


def test_rules_on_attacks_add_their_size_for_every_method(tmp_path):
    rules = ["return[budget=7]>=13", "return[budget=7]>=13.1", "return[epsilon=0.9]>=20", "return[epsilon=1.2]<=0"]
    results = audit(read_gauge, Gauge, tmp_path, only="timing,perturb", steps=2000, epsilons=[0.5], require=rules)
    assert [verdict.passed for verdict in results.gate] == [True, False, True, True]
    for size in ({"budget": 7}, {"epsilon": 0.9}, {"epsilon": 1.2}):
        study = results.rows(**size)[0]["study"]
        assert {row["method"] for row in results.rows(**size)} == {row["method"] for row in results.rows(study=study)}


def test_a_smaller_attack_counts_only_where_it_clearly_breaks_the_rule():
    def passes(high):
        rows = [
            {"study": "timing", "metric": "return", "method": "search", "budget": budget, "mean": mean, "high": upper}
            for budget, mean, upper in ((2, 90, high), (3, 120, 130), (4, 0, 0))
        ]
        return gate.verdict_on(parse_rule("return[budget=3]>=100"), {}, rows).passed

    assert (passes(105), passes(95)) == (True, False)
    assert not gate.verdict_on(parse_rule("return[budget=0]>=0"), {}, []).passed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"require": "return[dealy=1]>=3"}, "Did you mean delay?"),
        ({"require": "return[delay=1.5]>=3"}, "whole number from 0 to 1000"),
        ({"require": "return[dropout=20]>=3"}, "from 0 to 1"),
        ({"require": "return[noise=nan]>=3"}, "number from 0"),
        ({"require": "return[stuck=2]>=3"}, "for any one sensor"),
        ({"require": "return>=3"}, "return[KEY=SIZE]"),
        ({"require": "return[budget=2]>=3"}, "needs the timing study"),
        ({"require": "halving_delay>=3", "only": "clone"}, "needs the faults study"),
        ({"require": "return[weak=0.1]>=3"}, "no strength to lose"),
        ({"require": "return[bias=1]>=3", "env_kwargs": {"kind": "discrete"}}, "observations are discrete"),
        ({"require": "return[epsilon=1]>=3", "only": "perturb", "fixed_features": "0,1,2,3"}, "Every feature is fixed"),
        ({"vary": "lenght=3,4"}, "--vary lenght=3"),
        ({"vary": "length"}, "name and its values"),
        ({"vary": "length=3,.nan"}, "finite number"),
        ({"vary": "kind=matrix"}, "changes the shape"),
        ({"vary": "api_token=abcd,efgh"}, "looks like a secret"),
        ({"vary": "length=3", "only": "clone"}, "part of the faults study"),
        ({"feature_names": "a,b"}, "each of the 4 features"),
    ],
)
def test_wrong_rules_and_options_are_refused_before_any_work(options, words, tmp_path):
    with pytest.raises(InputError) as refusal:
        audit(lambda obs: 2, Noise, tmp_path / "run", **options)
    assert words in str(refusal.value) and not (tmp_path / "run").exists()


class Hum(Gauge):
    def __init__(self, noise=0.0, loud=False):
        super().__init__()
        self.hum = noise + 9 * loud

    def _observe(self):
        return super()._observe() + np.float32(self.hum)


def test_rules_and_variations_from_a_file_and_an_argument_named_like_a_fault(tmp_path):
    (tmp_path / "audit.toml").write_text(
        'require = ["return[env.noise=2]>=15", "return[loud=false]>=20"]\n[vary]\nnoise = [0.5]\nloud = "true"\n'
    )
    results = audit(read_gauge, Hum, tmp_path / "run", config=tmp_path / "audit.toml")
    assert [verdict.passed for verdict in results.gate] == [False, True]
    assert results.findings["varied:noise"].details["fails_at"] == [2]
    assert results.findings["varied:loud"].details["fails_at"] == [True]


def steady(obs):
    return int(obs[0] > 0)


def touchy(obs):
    return int(obs[0] > 0.7)


def test_compare_holds_both_agents_to_one_line_and_can_fail_a_build(tmp_path, capsys):
    options = {"only": "faults,perturb", "steps": 2000}
    audit(steady, Gauge, tmp_path / "steady", **options)
    audit(steady, Gauge, tmp_path / "again", seed=1, fail_below=19, **options)
    results = audit(touchy, Gauge, tmp_path / "touchy", feature_bounds=[0.1], **options)
    assert "The attack relied on feature 0 reading low (100%)." in results.findings["halving_epsilon"].sentence
    worse = brittle.compare(tmp_path / "steady", tmp_path / "touchy")
    winners = {name: one["sturdier"] for name, one in worse.headlines.items() if one["sturdier"] != "unclear"}
    # In its own units, a tenth of the other's, the touchy agent has the higher headline.
    assert float(worse.findings["halving_epsilon"][1].split()[0]) > 3
    assert winners["halving_epsilon"] == winners["bias"] == "before" and "halving_delay" not in winners
    assert worse.regressed and worse.passed and worse.verdict.startswith("Regression")
    assert not any("units" in row["keys"] for row in worse.rows)
    assert brittle.compare(tmp_path / "touchy", tmp_path / "steady").headlines["halving_epsilon"]["sturdier"] == "after"
    for later, status in (("touchy", 3), ("again", 0)):
        capsys.readouterr()
        assert main.run(["compare", str(tmp_path / "steady"), str(tmp_path / later), "--fail-on-regression"]) == status
        assert ("\nRegression" if status else "\nNeither agent") in capsys.readouterr().out


def test_compare_allows_for_the_number_of_comparisons():
    from brittle.runs.results import Results, Sample, tables
    from brittle.studies.sturdier import Run, standings

    rng = np.random.default_rng(0)

    def run(shift=0.0):
        rows = [({"study": "clean"}, "return", 100.0), ({"study": "clean"}, "blind_return", 0.0)]
        for fault, unit in (("delay", 1), ("dropout", 0.1), ("sticky", 0.1), ("weak", 0.1)):
            rows += [
                ({"study": "faults", "fault": fault, "size": size * unit}, "return", 62.0 - 4 * size + shift)
                for size in range(1, 6)
            ]
        samples = [
            Sample(keys=keys, metric=metric, run=0, values=rng.normal(mean, 20, 30).tolist())
            for keys, metric, mean in rows
        ]
        return Run(Results(command="audit", settings={}, versions={}), tables(samples))

    def verdicts(shift):
        return {one["sturdier"] for one in standings(run(), run(shift), 50, paired=True).values()} - {"unclear"}

    assert sum(bool(verdicts(0)) for _ in range(200)) <= 16  # a twentieth, and two deviations
    assert all(verdicts(-25) >= {"before"} for _ in range(10))

    def gains(shift, **planned):
        pairs = [(run(), run(shift)) for _ in range(100)]
        return sum(standings(*pair, 50, paired=False, **planned)["sticky"]["sturdier"] == "after" for pair in pairs)

    assert gains(0, planned=["sticky"]) <= 7
    assert gains(11, planned=["sticky"]) > gains(11) + 5
