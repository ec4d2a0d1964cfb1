"""What the audit's studies share: the agent, the seeds, the baseline, and the scoring of an attack."""

import io
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from brittle.agents.base import Agent, BlackBox
from brittle.attacks.adversaries import Arena
from brittle.attacks.timing import LONGEST_SCHEDULE, at_random
from brittle.demos.base import Demonstrations
from brittle.envs.source import EnvSource
from brittle.learn.recipes import Task
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.scoring.play import LEAVE, Actor, Episode, Forcing, Spoofing, View, play, scores
from brittle.seeds import held_out, stream
from brittle.settings import AuditSettings, Rule
from brittle.studies.baseline import BASELINE, Baseline, Needed
from brittle.studies.failure import best_beaten, blind_plays, clearly_beats

_STORED_EPISODES = 5  # of the clean ones, by which a resumed run knows its agent and environment


class States(NamedTuple):
    episodes: np.ndarray
    obs: np.ndarray
    own: np.ndarray


_watched: dict[tuple[object, ...], States] = {}  # many jobs in one process look at the same clean episodes


class PaperRules(NamedTuple):
    """Constants that a paper fixes, where an audit would measure them."""

    best_return: float  # R_max, from which regret is counted
    clip: float  # of adversarial inputs, either side of 0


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

    def gated_sizes(self, headline: str) -> list[Any]:
        """The sizes at which every attack must be tried, for the rules on this headline to be judged."""
        return sorted({rule.decisive_size for rule in self.rules if rule.name == headline and rule.decisive_size > 0})

    def job(
        self,
        name: str,
        function: Callable[..., Outcome],
        *arguments: Any,
        cost: float,
        needs: Sequence[str] = (),
        gated_by: str = "",
    ) -> Job:
        """`function(audit, *arguments, context, needed)`. Rules on the headline `gated_by` add to its sizes."""
        variant = ",".join(map(repr, self.gated_sizes(gated_by)))
        return Job(name, partial(function, self, *arguments), cost, (BASELINE, *needs), variant=variant)

    def arena(self, context: Context, *names: object) -> Arena:
        seeds = held_out(2 * len(self.validation_seeds), self.settings.seed, "checkpoints")
        return Arena(self.task, BlackBox(self.agent), self.settings.steps, self.seed(*names), seeds, context)

    def validate(self, attack: Forcing | Spoofing | None = None, actor: Actor | None = None) -> np.ndarray:
        return scores(play(self.source, actor or self.agent, self.validation_seeds, attack))

    def score(
        self, outcome: Outcome, attack: Forcing | Spoofing | None = None, actor: Actor | None = None, keep: int = 0
    ) -> list[Episode]:
        episodes = play(self.source, actor or self.agent, self.scoring_seeds, attack, keep=keep)
        outcome.notes["capped"] = outcome.notes.get("capped", 0) + sum(episode.capped for episode in episodes)
        return episodes

    def watch(self, seeds: Sequence[int], watcher: Callable[[States], object]) -> np.ndarray:
        """Show `watcher` every state of the agent's own episodes, in batches. Gives the episodes' lengths."""
        key, lengths = (self.token, *seeds), np.zeros(len(seeds), int)
        keeps, kept = self.task.survey.observations[0].size <= 256, []  # images would not fit in memory

        def show(states: States) -> None:
            np.add.at(lengths, states.episodes, 1)
            watcher(states)

        def leave(view: View) -> np.ndarray:
            (kept.append if keeps else show)(States(view.episodes, view.obs, view.own))
            return np.full(len(view.own), LEAVE)

        if key not in _watched:
            play(self.source, self.agent, seeds, Forcing(leave))
        if kept:
            for stale in [other for other in _watched if other[0] != self.token]:
                del _watched[stale]
            _watched[key] = States(*map(np.concatenate, zip(*kept, strict=True)))
        if keeps:
            show(_watched[key])
        return lengths

    def agreements(self, copies: Sequence[Agent], seeds: Sequence[int]) -> np.ndarray:
        """For each copy and episode: the share of the agent's own states at which both prefer the same action."""
        matches = np.zeros((len(copies), len(seeds)))

        def compare(states: States) -> None:
            preferred = self.agent.greedy(states.obs) if self.agent.is_random else states.own
            for counts, copy in zip(matches, copies, strict=True):
                np.add.at(counts, states.episodes, copy.greedy(states.obs) == preferred)

        lengths = self.watch(seeds, compare)
        return matches / lengths

    def evidence_line(self, keys: Mapping[str, Any], run: int, episode: Episode) -> dict[str, Any]:
        line = {**keys, "run": run, "seed": episode.seed, "return": episode.score, "capped": episode.capped}
        line |= {"forced": episode.forced, "perturbed": episode.perturbed}
        return line | {"actions": [action + self.source.spaces.action_start for action in episode.actions]}

    def add_evidence(
        self,
        outcome: Outcome,
        keys: Mapping[str, Any],
        run: int,
        episodes: Sequence[Episode],
        bound: np.ndarray | None = None,
    ) -> None:
        for episode in episodes:
            line = self.evidence_line(keys, run, episode)
            if episode.shown and bound is not None:
                if self.source.spaces.kind == "image":
                    stem = f"evidence/epsilon-{keys['epsilon']!r}"
                    line |= {"shown": f"{stem}-seed-{episode.seed}.npy", "bound": f"{stem}-bound.npy"}
                    outcome.files |= {line["shown"]: _npy(np.stack(episode.shown)), line["bound"]: _npy(bound)}
                else:
                    line |= {"shown": np.stack(episode.shown).tolist(), "bound": bound.tolist()}
            outcome.evidence.append(json.dumps(line, separators=(",", ":")))


def _npy(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def _measure_baseline(audit: Audit, _context: Context, _needed: Needed) -> Outcome:
    outcome, spaces, seeds = Outcome(), audit.source.spaces, audit.validation_seeds
    clean = audit.score(outcome)
    returns = scores(clean)
    plays = blind_plays(
        lambda actor, seeds: scores(play(audit.source, actor, seeds)), audit.scoring_seeds, spaces.n_actions, returns
    )
    beaten = best_beaten(plays, returns)
    blind = beaten or plays[0]
    outcome.measure({"study": "clean"}, 0, return_=returns, random_return=plays[0].returns, blind_return=blind.returns)
    outcome.notes["episodes"] = [audit.evidence_line({"study": "clean"}, 0, one) for one in clean[:_STORED_EPISODES]]
    fail_below = audit.settings.fail_below

    moments = np.zeros((3, *spaces.shape))

    def accumulate(states: States) -> None:
        shifted = states.obs.astype(float) - audit.task.survey.observations[0]
        moments[...] += [np.full(spaces.shape, len(shifted)), shifted.sum(0), (shifted**2).sum(0)]

    lengths = audit.watch(seeds, accumulate)
    spread = np.sqrt(np.maximum(moments[2] / moments[0] - (moments[1] / moments[0]) ** 2, 0))
    # A feature that stands still for the agent would otherwise be immune to every attack.
    spread = np.where(spread > 1e-7, spread, audit.task.survey.observations.std(0))
    if spaces.kind == "image":
        spread = np.sqrt(np.mean(spread**2))
    everywhere = [min(audit.source.step_cap, LONGEST_SCHEDULE)] * len(seeds)
    relentless = at_random(everywhere, everywhere, spaces.n_actions, audit.seed("relentless"))
    overruled = play(audit.source, audit.agent, seeds, Forcing(relentless))
    outcome.notes["baseline"] = Baseline(
        returns=returns.tolist(),
        lengths=[len(episode.actions) for episode in clean],
        line=float(returns.mean() + blind.returns.mean()) / 2 if fail_below is None else fail_below,
        blind_play=beaten.name(spaces) if beaten else None,
        blind_return=float(blind.returns.mean()),
        unbeaten={one.name(spaces): one.returns.mean() for one in plays if not clearly_beats(returns, one.returns)},
        validation_return=float(audit.validate().mean()),
        validation_blind_return=float(audit.validate(actor=blind.actor(spaces)).mean()),
        validation_length=float(lengths.mean()),
        fully_forced_return=float(scores(overruled).mean()),
        fully_forced_length=float(np.mean([len(episode.actions) for episode in overruled])),
        spread=np.ravel(spread).tolist(),
    ).model_dump()
    return outcome


def baseline_job(audit: Audit) -> Job:
    return Job(BASELINE, partial(_measure_baseline, audit), cost=4)
