"""How the strongest attacks worked, by their evidence: on which sensors, at which steps, towards which actions."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from brittle.envs.actions import BoxActions
from brittle.envs.sensors import Sensor, action_names, covered
from brittle.report.words import figure, some_of
from brittle.runs.folder import RunFolder
from brittle.runs.results import Finding, Results
from brittle.studies import evidence, perturb_findings, sensor_units
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.evidence import Line

_QUERIED_NUMBERS = 4 * 10**7  # in all the observations that the agent is asked about
_STEPS = (16, 400)  # the fewest and the most that are looked at
_MOST_SENSORS = 64  # beyond which they are first tried in groups
_STEADY = 0.5  # the mean sign of an error that has a direction
_WORTH_NAMING = 0.1  # a share


class _Attacked(NamedTuple):
    """The first steps of an episode."""

    obs: np.ndarray
    shown: np.ndarray
    masks: np.ndarray | None


def _attacked(audit: Audit, lines: Iterable[Line]) -> list[_Attacked]:
    """For an agent without memory, steps from all over each episode."""
    source = audit.source
    lines = [line for line in lines if "shown" in line]
    allowed = int(np.clip(_QUERIED_NUMBERS // (2 * _MOST_SENSORS * source.spaces.low.size), *_STEPS))
    has_memory = audit.agent.policy.has_memory
    episodes = []
    for line in lines:
        played = evidence.replayed(line, source)
        shown = np.array(line["shown"], source.spaces.dtype)
        length = len(shown)
        if not played.is_that_of(line):
            continue
        stride = 1 if has_memory else -(-length * len(lines) // allowed) | 1  # odd, as actions often alternate
        steps = np.arange(0, length, stride)[:allowed]
        masks = None if played.masks is None else played.masks[steps]
        episodes.append(_Attacked(played.observations[steps], shown[steps], masks))
        if has_memory and (allowed := allowed - len(steps)) <= 0:
            break
    return episodes


def _distances(audit: Audit, episode: _Attacked, falsified: np.ndarray) -> np.ndarray:
    """For each step and each choice of features to falsify, how far the action is from the first choice's."""
    policy = audit.agent.policy
    actions = audit.source.spaces.actions
    count = len(falsified)
    together = 1 if policy.has_memory else max(1, 128 // count)
    memory = policy.init(np.repeat(episode.obs[:1], count, axis=0)) if policy.has_memory else ()
    distances = []
    for start in range(0, len(episode.obs), together):
        steps = slice(start, start + together)
        obs = np.where(falsified[None], episode.shown[steps, None], episode.obs[steps, None])
        obs = obs.reshape(-1, *obs.shape[2:])
        mask = None if episode.masks is None else np.repeat(episode.masks[steps], count, axis=0)
        memory, decision = policy(memory, obs, mask, np.zeros((len(obs), *actions.shape), np.float32))
        own = np.repeat(decision.mode[::count], count, axis=0)
        distances.append(actions.distance(decision.mode, own).reshape(-1, count))
    return np.concatenate(distances).astype(float)


def _features_of(audit: Audit, groups: Sequence[Sequence[Sensor]]) -> np.ndarray:
    """For each group, an observation that is true in its sensors, in every frame."""
    stacking = audit.source.stacking
    frames = np.stack([covered(group, audit.source) for group in groups])
    return stacking.joined(np.repeat(frames[:, None], stacking.count, axis=1))


def _effects(audit: Audit, episodes: list[_Attacked], groups: Sequence[Sequence[Sensor]]) -> np.ndarray:
    """For each step and group, the mean of what its error does to the action alone, and what it adds to the others'."""
    alone = _features_of(audit, groups)
    nothing = np.zeros_like(alone[:1])
    falsified = np.concatenate([nothing, ~nothing, alone, ~alone])
    distances = np.concatenate([_distances(audit, episode, falsified) for episode in episodes])
    with_it, without_it = np.split(distances[:, 2:], 2, axis=1)
    return (with_it + distances[:, 1:2] - without_it) / 2 * (distances[:, 1:2] > 0)


def _reliance(audit: Audit, episodes: list[_Attacked]) -> list[dict[str, Any]]:
    """Each sensor's share of the attack's effect on the actions, the largest first, and which way it was falsified."""
    sensors = audit.sensors
    while len(sensors) > _MOST_SENSORS:
        groups = [sensors[first::_MOST_SENSORS] for first in range(_MOST_SENSORS)]
        leading = np.argsort(-_effects(audit, episodes, groups).sum(0), kind="stable")[: _MOST_SENSORS // 4]
        sensors = [sensor for index in leading for sensor in groups[index]]
    effects = _effects(audit, episodes, [[sensor] for sensor in sensors])
    shares = effects.sum(0).clip(min=0)
    errors = np.concatenate([episode.shown.astype(float) - episode.obs for episode in episodes])
    signs = np.sign(audit.source.stacking.frames(errors).sum(1)).reshape(len(errors), -1)
    found = []
    for index in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]:
        sensor = sensors[index]
        lean = np.average(signs[:, sensor.feature], weights=effects[:, index].clip(min=0))
        direction = "either" if abs(lean) < _STEADY else "high" if lean > 0 else "low"
        share = round(float(shares[index] / shares.sum()), 4)
        found.append({"feature": sensor.feature, "name": sensor.name, "share": share, "direction": direction})
    return found


def _explain_sensor_attack(audit: Audit, base: Baseline, finding: Finding, lines: Iterable[Line]) -> None:
    if not (episodes := _attacked(audit, lines)):
        return
    relied_on = _reliance(audit, episodes)
    finding.details["relied_on"] = relied_on
    leading = [entry["feature"] for entry in relied_on]
    perturb_findings.put_in_raw_units(finding, sensor_units.named_units(audit, base, leading))
    named = [
        f"{entry['name']} reading {entry['direction'].replace('either', 'high or low by turns')} ({entry['share']:.0%})"
        for entry in relied_on
        if entry["share"] >= min(_WORTH_NAMING, relied_on[0]["share"] / 2)
    ]
    if named and not finding.above:
        finding.sentence += f" The attack relied on {some_of(named)}."


def _towards(audit: Audit, actions: np.ndarray) -> dict[str, float]:
    """The share of the forced steps that had each action; or each number of a Box action in a half of its range."""
    space = audit.source.spaces.actions
    names = action_names(audit.source)
    if isinstance(space, BoxActions):
        halves = {"high": actions > space.centre, "low": actions < space.centre}
        shares = {
            f"{name} {half}": rows[:, index].mean() for half, rows in halves.items() for index, name in enumerate(names)
        }
    else:
        shares = dict(zip(names, np.bincount(actions, minlength=space.size) / len(actions), strict=True))
    return {name: round(float(share), 4) for name, share in sorted(shares.items(), key=lambda item: -item[1]) if share}


def _explain_forcing(audit: Audit, finding: Finding, lines: Sequence[Line]) -> None:
    space = audit.source.spaces.actions
    if not (steps := [step for line in lines for step in line["perturbed"]]):
        return
    actions = np.concatenate([space.from_env(line["actions"])[line["perturbed"]] for line in lines])
    first, middle, last = np.quantile(steps, [0.1, 0.5, 0.9], method="nearest").tolist()
    towards = _towards(audit, actions)
    finding.details |= {"steps": {"10%": first, "50%": middle, "90%": last}, "towards": towards}
    least = 0.7 if space.shape else min(2 * _WORTH_NAMING, max(towards.values()))
    named = [f"{name} ({share:.0%})" for name, share in towards.items() if share >= least]
    when = f"at step {figure(first)}" if first == last else f"between steps {figure(first)} and {figure(last)}"
    if not finding.above:
        finding.sentence += f" It struck mostly {when}, counted from 0, towards {some_of(named) or 'no one side'}."


def explain(audit: Audit, folder: RunFolder, outcomes: Needed, results: Results) -> None:
    """Adds to the two headlines. An episode that does not follow from its seed cannot be played again."""
    if finding := results.findings.get("forced_actions"):
        _explain_forcing(audit, finding, list(evidence.lines_of_row(folder.evidence(outcomes), finding.row)))
    finding = results.findings.get("halving_epsilon")
    if finding is None or finding.line is None or not (audit.sensors and audit.task.survey.fingerprint):
        return
    if row := perturb_findings.strongest_attack(results.measurements, finding.line):
        _explain_sensor_attack(
            audit, Baseline.of(outcomes), finding, evidence.lines_of_row(folder.evidence(outcomes), row)
        )
