"""What to train a sturdier agent on, by the original's audit, and the jobs that train and check it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import BaseModel

from brittle.agents import native
from brittle.agents.base import Agent
from brittle.disturbances.faults import DELAYS
from brittle.envs.worlds import reusing_envs
from brittle.learn.drills import Range
from brittle.learn.hardening import Course, Recipe, harden
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding
from brittle.scoring.rollout import play
from brittle.seeds import held_out
from brittle.settings import Rule, parse_rule
from brittle.settings.harden import HardenSettings
from brittle.studies import sensor_units
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline

CHECK_JOB = "check"
_EPISODES_WORTH = 4000  # of training, within these numbers of steps
_STEPS = (2_000_000, 5_000_000)
_BEYOND_THE_AIM = 1.5
_CONTINUOUS_REACH = 3  # exploring shakes an agent out of traps that hold it once deployed, so its levels overshoot
OTHER_FAULTS = ("dropout", "sticky", "weak", "noise")
_LONGEST_DELAY = 32
_LARGEST_SHARE = 0.9
_MOST_OVERRULED = 0.4
_CHECKPOINT_STEPS = 8000  # of clean play, outside a twin
_CHECKED_STEPS = 100_000
_CHECKED_EPISODES = (100, 300)
_SAFETY = 0.75  # of the tolerated loss, that a choice may use


class Trainee(BaseModel):
    clean_loss: float  # on validation episodes, as a share of the original's gain


def candidate_file(name: str) -> str:
    return f"networks/candidate-{name}.safetensors"


def _size(finding: Finding) -> float:
    """An agent that a control broke, or that fails when left alone, is still given something to train on."""
    return finding.value or finding.survived or 1


@dataclass(frozen=True, eq=False)
class Hardening:
    original: Audit
    base: Baseline
    findings: dict[str, Finding]
    settings: HardenSettings

    @property
    def steps(self) -> int:
        usual = np.clip(_EPISODES_WORTH * self.base.validation_length, *_STEPS)
        return self.settings.steps or round(self.settings.effort.training * usual)

    @property
    def allowed_loss(self) -> float:
        return self.settings.tolerated_loss * abs(self.base.gain)

    @property
    def _other_faults(self) -> dict[str, float | None]:
        """The sizes that broke the original."""
        others = self.findings["other_faults"].details
        sizes = {fault: others.get(fault, {}).get("fails_at") for fault in OTHER_FAULTS}
        return sizes | {"bias": self.findings.get("weakest_sensor", Finding(sentence="")).details.get("fails_at")}

    def _fault_ranges(self, reach: float) -> dict[str, Range]:
        delay = min(_size(self.findings["halving_delay"]), _LONGEST_DELAY / 2)
        ranges = dict.fromkeys(DELAYS, Range(delay, min(max(reach / 2, 2.5) * delay, _LONGEST_DELAY)))
        for fault, size in self._other_faults.items():
            if size:
                most = 2 * size if fault in ("noise", "bias") else min(2 * size, (1 + size) / 2, _LARGEST_SHARE)
                ranges[fault] = Range(min(size, most), most)
        return ranges

    def ranges(self, reach: float) -> dict[str, Range]:
        """Up to `reach` times the size that broke the original, or a little beyond the user's own."""
        if self.original.source.spaces.is_continuous:
            reach = min(reach, _CONTINUOUS_REACH)
        ranges = {}
        if "sensors" in self.settings.against:
            broke = _size(self.findings["halving_epsilon"])
            aim = max(sensor_units.given_sizes(self.original), default=0)
            ranges["epsilon"] = Range(aim / 2, _BEYOND_THE_AIM * aim) if aim else Range(broke / 2, reach * broke)
        if "actions" in self.settings.against:
            broke = _size(self.findings["forced_actions"])
            ranges["budget"] = Range(broke, reach * broke)
            ranges["overruled"] = Range(min(broke / self.base.validation_length, _MOST_OVERRULED), _MOST_OVERRULED)
        return ranges | (self._fault_ranges(reach) if "faults" in self.settings.against else {})

    def rules(self) -> tuple[Rule, ...]:
        """That the new agent survives what broke the original. Their sizes let the two be compared directly."""
        headlines = {"budget": "forced_actions", "delay": "halving_delay", "epsilon": "halving_epsilon"}
        if sensor_units.given_sizes(self.original):
            del headlines["epsilon"]
        found = {key: self.findings[name] for key, name in headlines.items() if name in self.findings}
        sizes = {key: finding.value for key, finding in found.items() if not finding.above} | self._other_faults
        sizes.pop("bias")  # that would score every sensor
        return tuple(parse_rule(f"return[{key}={size:g}]>={self.base.line:g}") for key, size in sizes.items() if size)

    def _train(self, name: str, recipe: Recipe, context: Context, _needed: object) -> Outcome:
        audit = self.original
        base = self.base
        unit = sensor_units.unit_bound(audit, base)
        course = Course(
            audit.task,
            audit.agent.policy,
            self.ranges(recipe.reach),
            unit,
            base.line,
            base.gain,
            base.validation_length,
        )
        count = 100 if audit.source.twin else int(np.clip(_CHECKPOINT_STEPS / base.validation_length, 8, 100))
        seeds = held_out(4 * count, self.settings.seed, "hardening")
        with reusing_envs():
            (own,) = audit.validate(seeds=seeds)

            def loss(agent: Agent, episodes: slice) -> float:
                return own.returns[episodes].mean() - audit.validate(policy=agent.policy, seeds=seeds[episodes])[0].mean

            def merit(agent: Agent) -> float:
                """The same for all that keep the clean return, so that the most trained of those is taken."""
                return -max(loss(agent, slice(count)), _SAFETY * self.allowed_loss)

            agent, trained = harden(course, recipe, self.steps, audit.seed("harden", name), context, merit)
            outcome = Outcome(files={candidate_file(name): native.to_bytes(agent)})
            outcome.note(Trainee(clean_loss=loss(agent, slice(count, None)) / abs(base.gain)))
        curve = trained.training_curve({"study": "harden", "recipe": name}, 0)
        outcome.curves = [
            curve,
            *(
                curve.model_copy(update={"metric": level, "steps": trained.steps.tolist(), "values": values.tolist()})
                for level, values in trained.gauges.items()
            ),
        ]
        return outcome

    def training_jobs(self, recipes: Mapping[str, Recipe]) -> list[Job]:
        variant = repr((self.ranges(1), self.base.line))
        return [
            Job(f"train-{name}", partial(self._train, name, recipe), cost=1, variant=variant)
            for name, recipe in recipes.items()
        ]

    def _check(self, candidate: Agent, _context: Context, _needed: object) -> Outcome:
        """Both agents as deployed, on the same scored episodes."""
        audit = self.original
        count = int(np.clip(_CHECKED_STEPS / self.base.validation_length, *_CHECKED_EPISODES))
        seeds = range(self.settings.episode_seed, self.settings.episode_seed + count)
        outcome = Outcome()
        for name, agent in (("before", audit.agent), ("after", candidate)):
            outcome.measure(
                {"study": "harden", "agent": name}, 0, return_=play(audit.source, agent.policy, seeds).returns
            )
        likeness = audit.likeness([candidate], scored=True)
        outcome.measure({"study": "harden"}, 0, agreement=likeness.agreement[0])
        if audit.source.spaces.is_continuous:
            outcome.measure({"study": "harden"}, 0, distance=likeness.distance[0])
        return outcome

    def check_job(self, candidate: Agent) -> Job:
        return Job(CHECK_JOB, partial(self._check, candidate), cost=1, variant=candidate.origin.sha256)
