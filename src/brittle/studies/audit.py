"""What the audit's studies share: the agent, the seeds, and the ways to play it."""

import functools
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from brittle.agents.base import Agent
from brittle.agents.policy import BlackBox, Memories, Policy
from brittle.attacks.adversaries import AdversaryTrainer
from brittle.demos.base import Demonstrations
from brittle.disturbances.base import Attack
from brittle.envs.sensors import Sensor, sensors_of
from brittle.envs.source import EnvSource
from brittle.envs.worlds import GymnasiumWorld, reusing_envs
from brittle.learn.task import Settled, Task
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.scoring.episodes import Episodes
from brittle.scoring.rollout import NO_ATTACK, States, play, rehearse, rollout
from brittle.seeds import held_out, stream
from brittle.settings import AuditSettings, Rule
from brittle.studies.baseline import BASELINE, Baseline, Needed

_LARGEST_KEPT = 256  # features of an observation; images would not fit in memory
_USUAL_LENGTH = 300  # steps
_FEWEST_EPISODES = 4
_SMALLEST_GAIN = 0.01  # of the agent's own, for which a learner goes on


_watched: dict[tuple[object, ...], tuple[list[States], np.ndarray]] = {}  # many jobs look at the same clean episodes


class Likeness(NamedTuple):
    """For each copy and episode, over the agent's own states."""

    agreement: np.ndarray  # the share at which their preferred actions agree
    distance: np.ndarray  # the mean


class PaperRules(NamedTuple):
    """Constants that a paper fixes, where an audit would measure them."""

    best_return: float  # R_max, from which regret is counted
    clip: float  # of adversarial inputs, either side of 0


def _run_job(function: Callable[..., Outcome], *arguments: Any) -> Outcome:
    with reusing_envs():
        return function(*arguments)


@dataclass(frozen=True, eq=False)
class Audit:
    task: Task
    agent: Agent
    settings: AuditSettings
    demos: Demonstrations | None  # the user's; otherwise the agent is watched
    paper: PaperRules | None = None
    rules: tuple[Rule, ...] = ()
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    @property
    def source(self) -> EnvSource:
        return self.task.source

    @property
    def runs(self) -> range:
        return range(self.settings.seeds)

    @property
    def scoring_seeds(self) -> list[int]:
        return list(range(self.settings.episode_seed, self.settings.episode_seed + self.settings.episodes))

    @property
    def validation_seeds(self) -> list[int]:
        return held_out(self.settings.effort.validation_episodes, self.settings.seed, "validation")

    @property
    def demo_counts(self) -> list[int]:
        counts = sorted(set(self.settings.demo_counts))
        return counts if self.demos is None else [*(n for n in counts if n < len(self.demos)), len(self.demos)]

    def seed(self, *names: object) -> int:
        return stream(self.settings.seed, *names)

    @functools.cached_property
    def sensors(self) -> list[Sensor]:
        return sensors_of(self.source, self.settings.feature_names)

    def ruled_sizes(self, *subjects: str) -> list[Any]:
        """The sizes that must be tried, for the rules on these subjects to be judged."""
        return list(dict.fromkeys(rule.decisive_size for rule in self.rules if rule.subject in subjects))

    def gated_sizes(self, *subjects: str) -> list[Any]:
        """Those at which there is something for every attack to try."""
        return sorted(size for size in self.ruled_sizes(*subjects) if size > 0)

    def job(
        self,
        name: str,
        function: Callable[..., Outcome],
        *arguments: Any,
        cost: float,
        needs: Sequence[str] = (),
        gated_by: Sequence[str] = (),
        program: str = "",
    ) -> Job:
        """`function(audit, *arguments, context, needed)`. Rules on the subjects `gated_by` add to its sizes."""
        variant = ",".join(sorted(f"{subject}={size!r}" for subject in gated_by for size in self.ruled_sizes(subject)))
        needs = tuple(dict.fromkeys([] if name == BASELINE else [BASELINE, *needs]))
        return Job(
            name, functools.partial(_run_job, function, self, *arguments), cost, needs, variant=variant, program=program
        )

    def settled(self, needed: Needed, enough: Callable[[Baseline], float]) -> Settled | None:
        """A paper's learners run for as long as it says."""
        base = Baseline.of(needed)
        return None if self.paper else Settled(enough(base), _SMALLEST_GAIN * abs(base.validation_gain))

    def affordable(self, episodes: int, needed: Needed) -> int:
        """For a choice. Outside a twin, long episodes make do with fewer."""
        share = 1 if self.source.twin else _USUAL_LENGTH / Baseline.of(needed).validation_length
        return min(episodes, max(round(share * episodes), _FEWEST_EPISODES))

    def trainer(self, context: Context, needed: Needed, *names: object) -> AdversaryTrainer:
        seeds = held_out(self.affordable(2 * len(self.validation_seeds), needed), self.settings.seed, "checkpoints")
        settled = self.settled(needed, lambda base: -base.validation_line)
        agent = BlackBox(self.agent.policy)
        return AdversaryTrainer(self.task, agent, self.settings.steps, self.seed(*names), seeds, context, settled)

    def validate(
        self, attacks: Sequence[Attack] = (NO_ATTACK,), policy: Policy | None = None, seeds: Sequence[int] = ()
    ) -> list[Episodes]:
        return rehearse(self.source, policy or self.agent.policy, seeds or self.validation_seeds, attacks)

    def score(
        self, outcome: Outcome, attacks: Sequence[Attack] = (NO_ATTACK,), policy: Policy | None = None, **options: Any
    ) -> list[Episodes]:
        with closing(GymnasiumWorld(self.source)) as world:
            played = rollout(world, policy or self.agent.policy, attacks, self.scoring_seeds, **options)
        outcome.add_capped(sum(int(episodes.capped.sum()) for episodes in played))
        return played

    def watch(self, watcher: Callable[[States], object], *, scored: bool) -> np.ndarray:
        """Show `watcher` every state of the agent's own scored or validation episodes. Gives their lengths.

        Where the agent has a memory, each batch is one step, so that `Memories` can follow.
        """
        key = (self.token, scored)
        if key not in _watched:
            batches: list[States] = []
            keeps = self.source.spaces.low.size <= _LARGEST_KEPT
            show = batches.append if keeps else watcher
            if scored:
                played = play(self.source, self.agent.policy, self.scoring_seeds, watcher=show)
            else:
                (played,) = rehearse(self.source, self.agent.policy, self.validation_seeds, watcher=show)
            if not keeps:
                return played.lengths
            for stale in [other for other in _watched if other[0] != self.token]:
                del _watched[stale]
            if not self.agent.policy.has_memory:
                batches = [jax.tree.map(lambda *steps: np.concatenate(steps), *batches)]
            _watched[key] = batches, played.lengths
        batches, lengths = _watched[key]
        for states in batches:
            watcher(states)
        return lengths

    def follower(self, policy: Policy, *, scored: bool) -> Callable[[States], Any]:
        """Gives the preferred actions of a policy that is shown watched states, and remembers them."""
        memories = Memories(policy.init, len(self.scoring_seeds if scored else self.validation_seeds))

        def preferred(states: States) -> Any:
            noise = np.zeros(states.decision.mode.shape, np.float32)
            return memories.advance(policy, states.episodes, states.obs, states.mask, noise).mode

        return preferred

    def likeness(self, copies: Sequence[Agent], *, scored: bool) -> Likeness:
        actions = self.source.spaces.actions
        agreement, distance = np.zeros((2, len(copies), len(self.scoring_seeds if scored else self.validation_seeds)))
        followers = [self.follower(copy.policy, scored=scored) for copy in copies]

        def compare(states: States) -> None:
            for index, follower in enumerate(followers):
                pair = follower(states), states.decision.mode
                agreement[index] += np.bincount(states.episodes, actions.agree(*pair), agreement.shape[1])
                distance[index] += np.bincount(states.episodes, actions.distance(*pair), agreement.shape[1])

        lengths = self.watch(compare, scored=scored)
        return Likeness(agreement / lengths, distance / lengths)
