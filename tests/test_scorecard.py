import json
import re

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from toys import Beacon, follow_beacon

import brittle
from brittle.report.audit_figures import worst_by_size
from brittle.report.cards import scorecard
from brittle.report.terms import Glossary, method_meaning
from brittle.report.thumbnails import Thumbnail, lowest_by_size
from brittle.studies import severity
from brittle.studies.sensor_units import in_raw_units

SMALL = {"preset": "quick", "episodes": 8, "steps": 4000, "jobs": 1, "progress": False}


class Sorter(gym.Env):
    """Parcels weigh 40 or 60 kg, and the heavy ones go right. It cannot draw."""

    feature_names = ("<weight>", "humidity")
    observation_space = gym.spaces.Box(0, 100, (2,))
    action_space = gym.spaces.Discrete(2)

    def _next(self):
        self.parcel = np.float32([self.np_random.choice([40, 60]), self.np_random.uniform(0, 1)])
        return self.parcel

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._next(), {}

    def step(self, action):
        reward = float(action == (self.parcel[0] > 50))
        self.steps += 1
        return self._next(), reward, False, self.steps == 20, {}


def sort(parcel):
    return int(parcel[0] > 50)


@pytest.fixture(scope="module")
def sorted_parcels(tmp_path_factory):
    out = tmp_path_factory.mktemp("sorter")
    return brittle.audit(sort, Sorter, only="faults,clone,perturb", out=out, **SMALL)


def entries(results):
    return {entry.question: entry for entry in scorecard(results).entries}


def test_a_finding_that_its_control_explains_ranks_last_and_says_so(sorted_parcels):
    assert list(entries(sorted_parcels)) == ["Everyday faults", "Sensor error", "Copying"]
    assert "nothing to watch does about as well (20), so this ranks last" in entries(sorted_parcels)["Copying"].answer
    names = list(sorted_parcels.findings)
    assert names.index("steps_to_copy") > names.index("clean_return")
    assert not sorted_parcels.findings["steps_to_copy"].command
    assert scorecard(sorted_parcels).rest == ["Left out by --only: forced actions."]


def test_a_breaking_point_is_in_the_users_units(sorted_parcels):
    """Only an error of 10 kg carries a parcel over the threshold."""
    entry = entries(sorted_parcels)["Sensor error"]
    error = float(re.search(r"up to ±([\d.]+) in <weight>", entry.answer)[1])
    assert 10 <= error <= 11.5
    (points,) = entry.thumbnail.lines.values()
    assert points[0] == (0, 20) and entry.thumbnail.x_label == "error in <weight>"
    assert min(size for size, score in points if score <= entry.thumbnail.level) == pytest.approx(error, rel=0.01)


def test_the_first_screen_has_no_jargon(sorted_parcels):
    page = (sorted_parcels.folder / "report.html").read_text()
    first_screen = re.sub(r"<[^>]+>", " ", page[page.index('id="scorecard"') : page.index("</section>")])
    assert not re.search(r"spread|ε|regret|DQfD|\bbc\b|white-box|interval|safe", first_screen)
    assert "&lt;weight&gt;" in first_screen and "<weight>" not in page


def test_without_pictures_the_worst_episode_is_plotted(sorted_parcels):
    (film,) = sorted_parcels.films
    assert film["finding"] == next(iter(sorted_parcels.findings)) == "halving_delay" and "file" not in film
    weight = next(readings for readings in film["readings"] if readings["name"] == "<weight>")
    assert weight["seen"][1:] == weight["true"][:-1] and set(weight["true"]) == {40, 60}
    page = (sorted_parcels.folder / "report.html").read_text()
    assert "what the agent saw" in page and not re.search("Error|Traceback|render_mode", page)


def test_every_method_of_the_rows_has_a_meaning(sorted_parcels):
    assert all(method_meaning(row["study"], row["method"]) for row in sorted_parcels.measurements if "method" in row)


def test_a_report_is_drawn_from_findings_as_release_0_2_1_stored_them(sorted_parcels, tmp_path):
    stored = json.loads((sorted_parcels.folder / "results.json").read_text())
    fields = ("sentence", "value", "above", "units", "interval", "attacker", "advice", "severity")
    stored["findings"] = {
        name: {field: stored["findings"][name][field] for field in fields}
        for name in ("halving_epsilon", "steps_to_copy", "clean_return")
    }
    stored["settings"]["only"] = ["clone", "perturb"]
    stored["films"] = [{"file": "evidence/side-by-side.gif", "caption": "A film."}]
    (tmp_path / "results.json").write_text(json.dumps(stored))
    brittle.write_report(tmp_path)
    old = brittle.load_results(tmp_path)
    assert entries(old)["Sensor error"].answer == old.findings["halving_epsilon"].sentence
    assert entries(old)["Sensor error"].tag == "Breaks"


def test_an_image_is_filmed_beside_what_the_agent_saw(tmp_path):
    results = brittle.audit(follow_beacon, Beacon, only="faults", out=tmp_path, **SMALL)
    with Image.open(tmp_path / results.films[0]["file"]) as film:
        frames = []
        for index in range(film.n_frames):
            film.seek(index)
            frames.append(np.array(film.convert("L"), float))
    truth, seen = np.array(frames)[:, -300:, :320], np.array(frames)[:, -300:, -320:]
    assert np.abs(truth - seen).mean() > 1


def test_worst_is_never_above_another_attack():
    rng = np.random.default_rng(0)
    rows = [{"epsilon": float(rng.integers(6)), "mean": rng.normal()} for _ in range(20)]
    worst = worst_by_size(rows)
    assert [row["epsilon"] for row in worst] == sorted({row["epsilon"] for row in rows})
    for own in worst:
        assert own["mean"] == min(row["mean"] for row in rows if row["epsilon"] <= own["epsilon"])


def test_only_an_attackers_line_never_rises():
    points = [(2, 7), (0, 9), (1, 3), (1, 5)]
    assert lowest_by_size(points) == [(0, 9), (1, 3), (2, 7)]
    assert lowest_by_size(points, may_use_less=True) == [(0, 9), (1, 3), (2, 3)]


def test_a_thumbnail_marks_the_points_at_or_below_its_level():
    drawn = Thumbnail("size", {"score": [(0, 10), (1, 5), (4, 0)]}, 5).geometry()
    assert drawn["lines"][0]["marks"] == [(44, 8, False), (86, 40, True), (212, 72, True)] and drawn["level"] == 40


def test_a_fault_is_feared_more_than_an_attack_and_a_leak_least():
    fault, attack, leak = (severity.of_breaking(cause, 1) for cause in (severity.FAULT, severity.ATTACK, severity.LEAK))
    assert fault > attack > leak > 0.5 and severity.of_breaking(severity.FAULT, 2) < fault


def test_a_term_is_explained_once_and_a_method_by_its_study():
    glossary = Glossary()
    first = dict(glossary.new_in("The regret under search", [{"study": "timing", "method": "search"}]))
    second = dict(glossary.new_in("The regret under search", [{"study": "perturb", "method": "search"}]))
    assert list(first) == ["regret", "search"] and list(second) == ["search"] and first["search"] != second["search"]


def test_of_many_sensors_the_first_are_named():
    assert in_raw_units(2, {"a": 1, "b": 0.05}) == "±2 in a and ±0.1 in b"
    assert in_raw_units(1, dict.fromkeys("abcde", 1)).endswith("±1 in c and in proportion in 2 other readings")
