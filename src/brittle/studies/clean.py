"""The agent left alone: the job that every study needs, and what it found."""

import numpy as np
from pydantic import BaseModel

from brittle.disturbances.base import Attack
from brittle.disturbances.forcing import LONGEST_SCHEDULE, at_random
from brittle.envs.sensors import action_names
from brittle.report.words import figure, interval_of
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding, Row, select
from brittle.scoring.rollout import States, play
from brittle.studies.audit import Audit
from brittle.studies.baseline import BASELINE, Baseline, Needed
from brittle.studies.evidence import Line, lines_of
from brittle.studies.failure import best_beaten, blind_plays, clearly_beats

_STORED_EPISODES = 5


class CleanEpisodes(BaseModel):
    """A few, by which a resumed run knows its agent and environment."""

    episodes: list[Line]


def _spread(audit: Audit) -> np.ndarray:
    spaces = audit.source.spaces
    surveyed = audit.task.survey.observations
    moments = np.zeros((3, *spaces.shape))

    def accumulate(states: States) -> None:
        shifted = states.obs.astype(float) - surveyed[0]
        moments[...] += [np.full(spaces.shape, len(shifted)), shifted.sum(0), (shifted**2).sum(0)]

    audit.watch(accumulate, scored=False)
    spread = np.sqrt(np.maximum(moments[2] / moments[0] - (moments[1] / moments[0]) ** 2, 0))
    # A feature that stands still for the agent would otherwise be immune to every attack.
    spread = np.where(spread > 1e-7, spread, surveyed.std(0))
    return np.sqrt(np.mean(spread**2)) if spaces.kind == "image" else spread


def _measure(audit: Audit, _context: Context, _needed: Needed) -> Outcome:
    outcome = Outcome()
    actions = audit.source.spaces.actions
    (clean,) = audit.score(outcome, traces=True)
    plays = blind_plays(
        lambda policy, seeds: play(audit.source, policy, seeds).returns,
        audit.scoring_seeds,
        actions,
        clean.returns,
        is_masked=audit.source.is_masked,
        names=action_names(audit.source),
    )
    beaten = best_beaten(plays, clean.returns)
    blind = beaten or plays[0]
    keys = {"study": "clean"}
    outcome.measure(keys, 0, return_=clean.returns, random_return=plays[0].returns, blind_return=blind.returns)
    outcome.note(CleanEpisodes(episodes=lines_of(clean, keys, 0, actions)[:_STORED_EPISODES]))

    everywhere = [min(audit.source.step_cap, LONGEST_SCHEDULE)] * len(audit.validation_seeds)
    validated, forced = audit.validate(
        [Attack(), Attack(at_random(everywhere, everywhere, actions, audit.seed("forced")))]
    )
    halfway = (clean.mean + float(blind.returns.mean())) / 2
    baseline = Baseline(
        returns=clean.returns.tolist(),
        lengths=clean.lengths.tolist(),
        line=halfway if audit.settings.fail_below is None else audit.settings.fail_below,
        blind_play=beaten.name if beaten else None,
        blind_return=float(blind.returns.mean()),
        unbeaten={one.name: one.returns.mean() for one in plays if not clearly_beats(clean.returns, one.returns)},
        validation_returns=validated.returns.tolist(),
        validation_blind_return=audit.validate(policy=blind.policy)[0].mean,
        validation_length=float(validated.lengths.mean()),
        fully_forced_return=forced.mean,
        fully_forced_length=float(forced.lengths.mean()),
        spread=list(audit.settings.spreads or np.ravel(_spread(audit)).tolist()),
    )
    outcome.note(baseline)
    return outcome


def baseline_job(audit: Audit) -> Job:
    return audit.job(BASELINE, _measure, cost=1)


def finding(audit: Audit, base: Baseline, rows: list[Row]) -> Finding:
    (clean,) = select(rows, study="clean", metric="return")
    (chance,) = select(rows, study="clean", metric="random_return")
    sampled = audit.agent.white_box and audit.agent.white_box.sampled
    usual = "deterministic" if audit.source.spaces.is_continuous else "greedy"
    how = "sampled" if sampled else "its own random" if audit.agent.is_random else usual
    sentence = f"Left alone, with {how} actions, the agent scores {figure(clean['mean'])}; "
    sentence += f"random play scores {figure(chance['mean'])}."
    brief = f"Left alone, it scores {figure(clean['mean'])}"
    line = base.line
    if audit.settings.fail_below is not None:
        sentence += f" The failure line is {figure(line)}, as given."
        brief += f". It counts as failed at {figure(line)} or less, the line that you set."
    elif base.blind_play:
        basis = f"half-way to {base.blind_play} ({figure(base.blind_return)})"
        sentence += f" The failure line is {figure(line)}: {basis}."
        brief += f". It counts as failed at {figure(line)} or less: {basis}."
    else:
        brief += f", which is no better than playing blind. Random play scores {figure(chance['mean'])}."
        line = None
    return Finding(
        sentence=sentence, brief=brief, value=clean["mean"], line=line, interval=interval_of(clean), severity=0.05
    )


def warnings(audit: Audit, base: Baseline) -> list[str]:
    found = []
    if not base.blind_play:
        found.append(
            "Most of this audit says nothing: the agent is no better than random play, or than any one action that "
            "was tried, so it has no skill to lose or to copy. "
            "Check the environment, its wrappers, and any VecNormalize statistics."
        )
    elif base.unbeaten:
        name = max(base.unbeaten, key=base.unbeaten.__getitem__)
        found.append(
            f"The agent may look sturdy only because it does little: it is not clearly better than {name}, "
            f"which scores {figure(base.unbeaten[name])}."
        )
    if not audit.task.survey.fingerprint:
        found.append(
            "Another run will give other figures, and these cannot be checked by replay, since the environment's "
            "episodes do not follow from reset(seed=…). Draw all of its randomness from self.np_random."
        )
    return found
