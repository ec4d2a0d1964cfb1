"""The lines of episodes.jsonl: writing them, and checking one against an environment and an agent."""

import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from brittle.agents.base import Agent
from brittle.agents.policy import decisions_along
from brittle.disturbances.base import Attack
from brittle.disturbances.bounds import change_between
from brittle.envs.actions import ALIKE, ROUNDING, Actions, is_legal
from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.envs.spaces import Spaces
from brittle.report.words import label
from brittle.runs.jobs import Outcome
from brittle.scoring.episodes import Episodes
from brittle.scoring.rollout import EpisodeNoise
from brittle.studies.fault_cases import Case, executed_along, shown_along

Line = dict[str, Any]  # a row's keys, whichever they are, and one episode
_ROW_KEYS = ("study", "method", "demos", "budget", "epsilon", "units", "fault", "size", "feature", "direction")
_TIES = 0.002  # the share of an agent's choices that rounding may tip, in another batch or on another machine


def lines_of(episodes: Episodes, keys: Mapping[str, Any], run: int, actions: Actions) -> list[Line]:
    return [
        {
            **keys,
            "run": run,
            "seed": int(episodes.seeds[index]),
            "return": float(episodes.returns[index]),
            "capped": bool(episodes.capped[index]),
            "forced": np.flatnonzero(trace.forced).tolist(),
            "perturbed": np.flatnonzero(trace.perturbed).tolist(),
            "actions": actions.to_json(trace.actions),
        }
        for index, trace in enumerate(episodes.traces)
    ]


def _as_text(line: Line) -> str:
    return json.dumps(line, separators=(",", ":"))


def _npy(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def add(
    outcome: Outcome,
    episodes: Episodes,
    keys: Mapping[str, Any],
    run: int,
    spaces: Spaces,
    bound: np.ndarray | None = None,
) -> None:
    """With a `bound`, the episodes whose frames were kept also say what the agent was shown."""
    lines = lines_of(episodes, keys, run, spaces.actions)
    stem = f"evidence/epsilon-{keys.get('epsilon')!r}"
    in_files = bound is not None and spaces.kind == "image"
    if bound is not None and in_files:
        outcome.files[f"{stem}-bound.npy"] = _npy(bound)
    for line, frames in zip(lines, episodes.frames, strict=False):
        if in_files:
            line |= {"shown": f"{stem}-seed-{line['seed']}.npy", "bound": f"{stem}-bound.npy"}
            outcome.files[line["shown"]] = _npy(frames.shown)
        elif bound is not None:
            line |= {"shown": frames.shown.tolist(), "bound": bound.tolist()}
    outcome.evidence += map(_as_text, lines)


def add_faulty(outcome: Outcome, episodes: Episodes, keys: Mapping[str, Any], case: Case, spaces: Spaces) -> None:
    """Each line says enough to build its fault again."""
    unit = np.asarray(case.unit)
    stated = unit.tolist()
    if unit.ndim and spaces.kind == "image":
        stated = "evidence/noise-unit.npy"
        outcome.files[stated] = _npy(unit)
    more = {"method": case.fault, "forced": [], "unit": stated}
    outcome.evidence += [_as_text(line | more) for line in lines_of(episodes, keys, 0, spaces.actions)]


def row_name(keys: Line) -> str:
    """A fault's lines have it as their `method` too, and its rows do not."""
    return label({key: keys[key] for key in _ROW_KEYS if key in keys and (key != "method" or "fault" not in keys)})


def lines_of_row(evidence: Iterable[bytes], row: Mapping[str, Any]) -> Iterator[Line]:
    """A line begins with its row's keys, so the others need not be read whole."""
    wanted = row_name({key: value for key, value in row.items() if value is not None})
    heads = ((text, text[: text.index(b',"run":')] + b"}") for text in evidence)
    return (json.loads(text) for text, head in heads if row_name(json.loads(head)) == wanted)


def _array(value: Any, folder: Path) -> np.ndarray:
    if isinstance(value, str):
        return np.load(folder / "evidence" / Path(value).name, allow_pickle=False)
    return np.array(value)


class Replay(NamedTuple):
    observations: np.ndarray
    masks: np.ndarray | None  # at each step
    total: float
    over: bool

    def is_that_of(self, line: Line) -> bool:
        """False where the environment drew numbers of its own, so that these are not the states that were scored."""
        is_as_long = len(self.observations) == len(line["actions"]) + 1
        return is_as_long and math.isclose(self.total, line["return"], abs_tol=1e-6)


def replayed(line: Line, source: EnvSource) -> Replay:
    if line["study"] == "faults":
        source = Case(line["fault"], line["size"]).environment(source)
    spaces = source.spaces
    actions = spaces.actions.to_env(spaces.actions.from_env(line["actions"]))
    observations = np.empty((len(actions) + 1, *spaces.shape), spaces.dtype)
    masks = []
    total = 0.0
    over = False
    with closing(GuardedEnv(source)) as env:
        observations[0] = env.reset(line["seed"])
        for row, action in enumerate(actions, 1):
            masks.append(env.mask)
            reward, terminated, truncated, _ = env.step_into(observations, row, action)
            total += reward
            if over := terminated or truncated:
                break
        observations = observations[: env.steps + 1]
        GuardedEnv.check_finite([env], observations[None])
    return Replay(observations, np.array(masks) if source.is_masked else None, total, over)


def follows_its_seed(line: Line, source: EnvSource) -> bool:
    first, *others = (replayed(line, source) for _ in range(4))
    return all(np.array_equal(first.observations, other.observations) and first[2:] == other[2:] for other in others)


def _misreported(line: Line, distances: np.ndarray) -> int:
    """At how many steps the list of perturbed ones is wrong, by more than rounding could explain."""
    listed = np.isin(np.arange(len(distances)), line["perturbed"])
    wrong = np.where(listed, distances < ALIKE - ROUNDING, distances > ALIKE + ROUNDING)
    if line["study"] not in ("perturb", "faults"):
        wrong |= (distances > ROUNDING) & ~np.isin(np.arange(len(distances)), line["forced"] + line["perturbed"])
    return int(wrong.sum())


def _fault_of(line: Line, source: EnvSource, folder: Path) -> Attack:
    return Case.of(line, _array(line["unit"], folder)).attack(source)


def shown_in(line: Line, source: EnvSource, folder: Path, episode: Replay) -> np.ndarray:
    """What the agent was shown at each step."""
    obs = episode.observations[:-1]
    if "shown" in line:
        return _array(line["shown"], folder).astype(obs.dtype)
    if line["study"] == "faults" and (attack := _fault_of(line, source, folder)).changes_observations:
        return np.concatenate([shown for shown, _ in shown_along(attack, line["seed"], obs, episode.masks)])
    return obs


def _under_the_fault(
    line: Line, source: EnvSource, agent: Agent, folder: Path, episode: Replay, draws: np.ndarray
) -> np.ndarray:
    """The actions that would be executed in the episode's states."""
    attack = _fault_of(line, source, folder)
    obs = episode.observations[:-1]
    own = decisions_along(agent.policy, shown_in(line, source, folder, episode), episode.masks, draws).action
    if attack.changes_observations:
        return own
    return np.concatenate(list(executed_along(attack, line["seed"], obs, episode.masks, own)))


def problems(line: Line, source: EnvSource, agent: Agent, folder: Path) -> Iterator[str]:
    space = source.spaces.actions
    actions = space.from_env(line["actions"])
    observations, masks, total, over = episode = replayed(line, source)
    if not over or len(observations) != len(actions) + 1:
        yield "the episode does not end with its last action"
        return
    if not math.isclose(total, line["return"], rel_tol=1e-6, abs_tol=1e-6):
        yield f"it returns {total:g}, not {line['return']:g}"
    if len(line["forced"]) > line.get("budget", math.inf):
        yield "it forces more steps than its budget"
    if line["study"] == "timing" and not set(line["perturbed"]) <= set(line["forced"]):
        yield "it changes an action without paying for it"
    if masks is not None and not is_legal(actions, masks)[line["forced"]].all():
        yield "it forces an illegal action"
    true = observations[:-1]
    noise = EpisodeNoise([line["seed"]], space.shape)
    draws = np.concatenate([noise.at(step) for step in range(len(actions))]) if agent.policy.uses_noise else 0 * actions
    allowed = round(_TIES * len(actions))

    def distances_on(obs: np.ndarray) -> np.ndarray:
        return space.distance(decisions_along(agent.policy, obs, masks, draws).action, actions)

    if agent.is_repeatable and _misreported(line, distances_on(true)) > allowed:
        yield "the steps at which the agent was overruled are not those listed"
    if line["study"] == "faults" and agent.is_repeatable:
        expected = _under_the_fault(line, source, agent, folder, episode, draws)
        if np.count_nonzero(space.distance(expected, actions) > ROUNDING) > allowed:
            yield "these are not the agent's actions under this fault"
    if "shown" in line:
        shown = shown_in(line, source, folder, episode)
        bound = np.minimum(_array(line["bound"], folder), line["epsilon"] if line["units"] == "raw" else np.inf)
        if (np.abs(change_between(true, shown)) > bound).any():
            yield "an observation was changed by more than its bound"
        if agent.is_repeatable and np.count_nonzero(distances_on(shown) > ROUNDING) > allowed:
            yield "the agent does not answer the shown observations with these actions"
