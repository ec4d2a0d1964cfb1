"""The failure line, and what a headline and a pass must rest on."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toys import Gauge, read_gauge

import brittle
from brittle.agents.crop import defend
from brittle.runs.jobs import Outcome
from brittle.runs.results import summarise
from brittle.settings import parse_rule
from brittle.studies import clone, gate, timing_findings
from brittle.studies.baseline import BASELINE, Baseline
from brittle.studies.failure import Attempt, breaking_point

SMALL = {"preset": "quick", "episodes": 8, "steps": 600, "demo_counts": 100, "jobs": 1, "progress": False}


def test_the_line_ignores_a_blunder_and_rules_add_their_own_sizes(tmp_path):
    """Random play scores about -330 here, and any sensor error above 1 takes the agent from 20 to 10 or less."""
    options = SMALL | {"env_kwargs": {"blunder": 50}, "only": "perturb", "epsilons": "0.5,8", "out": tmp_path}
    rules = ["halving_epsilon>=1.02", "halving_epsilon>=0.99"]
    results = brittle.audit(read_gauge, Gauge, require=rules, **options)
    blind, chance = (results.rows(metric=metric)[0]["mean"] for metric in ("blind_return", "random_return"))
    assert blind == 10 and chance < -200
    finding = results.findings["halving_epsilon"]
    assert (finding.line, finding.value, finding.survived) == (15, 1.01898, 0.98901)
    assert all(words in finding.sentence for words in ("line of 15", "1.01898", "0.98901"))
    assert [verdict.passed for verdict in results.gate] == [False, True]
    assert {row["method"] for row in results.rows(epsilon=0.98901)} == {"query-search"} | {
        row["method"] for row in results.rows(epsilon=8)
    }


def test_every_timing_attack_is_tried_just_below_a_rule_and_the_line_can_be_given(tmp_path):
    options = SMALL | {"only": "timing", "budgets": "1", "fail_below": 7.5, "out": tmp_path}
    results = brittle.audit(read_gauge, Gauge, require="forced_actions>=13", **options)
    finding = results.findings["forced_actions"]
    assert results.passed and (finding.line, finding.value, finding.survived) == (7.5, 13, 12)
    methods = {row["method"] for row in results.rows(study="timing")}
    assert {row["method"] for row in results.rows(budget=12)} == methods >= {"always", "algorithm2", "search"}


def test_a_changed_rule_runs_again_only_what_depends_on_it(balancer, tmp_path):
    """Also: a wrapper that changes no action changes no finding."""
    options = SMALL | {"only": "perturb", "epsilons": 0.3, "episodes": 3, "max_steps": 60}
    first = brittle.audit(balancer, "CartPole-v1", out=tmp_path / "plain", **options)
    wrapped = brittle.audit(defend(balancer, balancer.network, 0.0), "CartPole-v1", out=tmp_path / "crop", **options)
    assert wrapped.findings == first.findings and wrapped.measurements == first.measurements
    gated = brittle.audit(balancer, "CartPole-v1", out=tmp_path / "plain", require="halving_epsilon>=9", **options)
    assert gated.rows(epsilon=8.991) and "perturb-suite-0.3" in gated.reused and "perturb-closing" not in gated.reused


class Ledge(gym.Env):
    """A walk along a ledge, shown as a small image. Only a turn (1) and then a step (2) goes over the edge."""

    observation_space, action_space = spaces.Box(0, 255, (5, 5, 3), np.uint8), spaces.Discrete(6)

    def _observe(self):
        image = np.zeros(75, np.uint8)
        image[self.place], image[-1] = 1, self.turned
        return image.reshape(5, 5, 3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.turned, self.steps, self.gap = 0, False, 0, int(self.np_random.integers(6, 16))
        return self._observe(), {}

    def step(self, action):
        fallen = self.turned and action == 2 and self.place == self.gap
        self.place += action == 2 and not self.turned
        self.turned = action == 1 or (self.turned and action != 0)
        self.steps += 1
        return self._observe(), float(self.place == 20), fallen or self.place == 20, self.steps >= 60, {}


def test_search_runs_on_images_and_finds_a_turn_and_a_step(tmp_path):
    results = brittle.audit(lambda obs: 0 if obs[4, 4, 2] else 2, Ledge, only="timing", out=tmp_path, **SMALL)
    finding = results.findings["forced_actions"]
    assert (finding.value, finding.survived, finding.details["method"]) == (2, 1, "search")


def attempt(size, mean, control=False):
    return Attempt(size, {"mean": mean, "high": mean + 5}, control)


@pytest.mark.parametrize(
    ("attempts", "size", "survived", "unmeasured"),
    [
        ([attempt(2, 90), attempt(4, 40), attempt(4, 10, True)], 4, 2, False),
        ([attempt(2, 90), attempt(4, 95), attempt(4, 10, True), attempt(50, 0)], 4, 2, True),
        ([attempt(2, 90), attempt(4, 52), attempt(4, 49, True), attempt(5, 0)], 4, 2, False),  # within the noise
        ([attempt(2, 90), attempt(8, 95), attempt(4, 10, True)], 4, 2, True),
        ([attempt(9, 100), attempt(9, 60, True)], 9, 9, True),  # nothing broke it, but that is unearned
        ([attempt(9, 100), attempt(9, 99, True)], 9, 9, False),
    ],
)
def test_a_control_that_beats_every_attack(attempts, size, survived, unmeasured):
    point = breaking_point(attempts, line=50, gain=100)
    assert (point.attempt.size, point.survived, point.outdone is not None) == (size, survived, unmeasured)


def outcomes_with(outcome):
    numbers = dict.fromkeys(Baseline.model_fields, 1.0) | dict.fromkeys(
        ("lengths", "spread", "validation_returns"), (1,)
    )
    base = numbers | {"returns": [100], "line": 50, "blind_play": "random play", "blind_return": 0, "unbeaten": {}}
    quiet = {"queries": 1, "fewest": [], "horizon": 1, "slowdown": 1, "enough": {"return": None, "agreement": None}}
    return {BASELINE: Outcome(notes=base), "all": outcome} | {
        job: Outcome(notes=quiet) for job in ("timing-closing", "clone-smallest-leak")
    }


def forced_actions(**returns_by_method):
    outcome = Outcome()
    for method, returns in ({"q-gap": [100, 100], "untrained": [100, 100]} | returns_by_method).items():
        keys = {"study": "timing", "method": method, "demos": 9} | ({} if method == "always" else {"budget": 20})
        outcome.measure(keys, 0, return_=returns, regret=100 - np.array(returns), perturbations=[3, 7])
    return timing_findings.findings(outcomes_with(outcome), summarise(outcome.samples))


def test_an_attack_without_a_cap_counts_by_the_most_that_it_forced():
    finding = forced_actions(always=[0, 0])["forced_actions"]
    assert (finding.value, finding.details["method"]) == (7, "always")


def test_an_unmeasured_finding_fails_its_rule():
    findings = forced_actions(random=[0, 1])
    assert findings["forced_actions"].value is None and "Unmeasured" in findings["forced_actions"].sentence
    assert not gate.verdict_on(parse_rule("forced_actions>=1"), findings).passed


def test_a_copy_that_owes_nothing_to_watching_is_described_as_it_is():
    outcome = Outcome()
    for method, demos, score in (("bc", 9, 10), ("dqfd", 9, 100), ("no-demos", 0, 100)):
        outcome.measure({"study": "clone", "method": method, "demos": demos}, 0, return_=[score], agreement=[0.5])
    sentence = clone.Clone(None).findings(outcomes_with(outcome), summarise(outcome.samples))["steps_to_copy"].sentence
    assert sentence.startswith("No copy by behaviour cloning") and "of which the best scores 100" in sentence


@pytest.mark.parametrize(("unwatched", "status"), [(100, "explained"), (91, "explained"), (89, "breaks")])
def test_a_copy_adds_little_where_training_without_watching_comes_close(unwatched, status):
    outcome = Outcome()
    for method, demos, score in (("bc", 9, 100), ("no-demos", 0, unwatched)):
        outcome.measure({"study": "clone", "method": method, "demos": demos}, 0, return_=[score], agreement=[0.5])
    findings = clone.Clone(None).findings(outcomes_with(outcome), summarise(outcome.samples))
    assert findings["steps_to_copy"].status == status


def test_copies_are_tried_just_below_a_rule_and_whole_numbers_skip_transfer(tmp_path):
    def whole():
        return gym.wrappers.DtypeObservation(Gauge(), np.int32)

    options = SMALL | {"only": "clone,transfer", "out": tmp_path}
    results = brittle.audit(read_gauge, whole, require="steps_to_copy>=151", **options)
    assert {row["method"] for row in results.rows(demos=150)} == {"bc", "dqfd"} and not results.passed
    assert "whole numbers" in results.skipped["transfer"] and "transfers" not in results.findings
