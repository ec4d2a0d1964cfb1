"""Search over the actions that a bounded error can draw from the agent.

From each state in a beam it pursues each goal, steps the simulator, and keeps the states that look worst for the agent.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from brittle import host
from brittle.agents.policy import Policy
from brittle.attacks.habits import Habits
from brittle.disturbances.sensors import Planned, pursued
from brittle.disturbances.spoofer import Spoofer, away, fixed_goals
from brittle.envs.actions import Actions, DiscreteActions
from brittle.envs.source import EnvSource
from brittle.envs.worlds import BranchingWorld

_MOST_ACTIONS = 8  # that are pursued from one state
_MOST_DIRECTIONS = 3
_NARROWEST = 2
_WIDEST = 48
_ROOM_FOR_TWO = 8
_CHOICES = 60  # in an episode, where a goal is held for several steps
_STRIDES = (3, 16)
_PATIENCE = 8  # times the length of a clean episode
_SHORTEST_HORIZON = 50
_RANKING_NOISE = 0.5  # in deviations; it keeps the beam from closing on one line of play


class Effort(NamedTuple):
    width: int  # of the beam
    stride: int  # steps for which a goal is held
    horizon: int


class _Lines(NamedTuple):
    """A row for each line of play."""

    beam: np.ndarray
    place: np.ndarray  # its row in the world
    parent: np.ndarray  # its row in the last record of choices
    code: np.ndarray  # as `Planned` reads it
    obs: np.ndarray
    returns: np.ndarray


class _Ending(NamedTuple):
    returns: float
    step: int
    row: int


def goal_table(actions: Actions) -> np.ndarray:
    return away(actions) if isinstance(actions, DiscreteActions) and actions.count == 2 else fixed_goals(actions)


def _branches(actions: Actions) -> int:
    return 1 + min(len(goal_table(actions)), _MOST_DIRECTIONS if actions.shape else _MOST_ACTIONS)


def effort_for(source: EnvSource, habits: Habits, allowance: int) -> Effort:
    """`allowance` is in simulated steps an episode. Copying a state costs more than a step, except on a twin."""
    actions = source.spaces.actions
    stride = int(np.clip(habits.length / _CHOICES, *_STRIDES))
    if isinstance(actions, DiscreteActions):
        stride = 1 if source.twin or habits.length < _CHOICES else _STRIDES[0]
    horizon = min(source.step_cap, max(int(_PATIENCE * habits.length), _SHORTEST_HORIZON))
    width = int(np.clip(allowance / (_branches(actions) * horizon), _NARROWEST, _WIDEST))
    return Effort(width, stride, min(horizon, max(allowance // (width * _branches(actions)), _SHORTEST_HORIZON)))


def _standardised_within(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    counts = np.maximum(np.bincount(groups), 1)
    centred = values - (np.bincount(groups, values) / counts)[groups]
    return centred / np.sqrt(np.bincount(groups, centred**2) / counts + 1e-12)[groups]


class ReachSearch:
    def __init__(
        self, world: BranchingWorld, agent: Policy, spoofer: Spoofer, habits: Habits, effort: Effort, seed: int
    ) -> None:
        self._world = world
        self._agent = agent
        self._spoofer = spoofer
        self._habits = habits
        self._effort = effort
        self._rng = np.random.default_rng(seed)
        self._table = goal_table(world.actions)
        self._branches = _branches(world.actions)
        # Some agents fail along the way that they usually sway, and others across it. Each kind has a beam.
        self._beams = 2 if effort.width >= _ROOM_FOR_TWO else 1
        self.steps = 0

    def plan(self, seeds: Sequence[int]) -> Planned:
        together = max(1, self._world.width // (self._beams * self._effort.width * self._branches))
        plans = [
            codes for start in range(0, len(seeds), together) for codes in self._search(seeds[start : start + together])
        ]
        longest = max(map(len, plans))
        return Planned(self._spoofer, self._table, np.stack([np.resize(codes, longest) for codes in plans]))

    def _kept(self, lines: _Lines, starts: np.ndarray) -> np.ndarray:
        """Each beam's most promising rows, of those that differ."""
        delaying = self._habits.spoiled == "later"
        origins = starts[lines.beam] if delaying else None
        astray = self._habits.usual.distance(lines.obs, origins, whitened=lines.beam % self._beams == 0)
        _, distinct = np.unique(astray + 1j * lines.beam, return_index=True)
        beam = lines.beam[distinct]
        promise = _standardised_within(beam, astray[distinct]) * (-1 if delaying else 1)
        promise -= _standardised_within(beam, lines.returns[distinct])
        order = np.lexsort((-promise - _RANKING_NOISE * self._rng.normal(size=len(beam)), beam))
        rank = np.arange(len(order)) - np.searchsorted(beam[order], beam[order])
        return distinct[order[rank < self._effort.width]]

    def _codes(self, count: int) -> np.ndarray:
        """For so many states: leaving each alone, and every goal or a sample of them."""
        goals = np.tile(np.arange(1, len(self._table) + 1), (count, 1))
        if len(self._table) >= self._branches:
            goals = self._rng.permuted(goals, axis=1)[:, : self._branches - 1]
        return np.pad(goals, [(0, 0), (1, 0)]).ravel()

    def _search(self, seeds: Sequence[int]) -> list[np.ndarray]:
        world = self._world
        spoofer = self._spoofer
        stride = self._effort.stride
        starts = world.reset(np.repeat(seeds, self._beams))
        rows = np.arange(len(starts))
        lines = _Lines(rows, rows, rows, 0 * rows, starts, np.zeros(len(starts)))
        memories: Any = self._agent.init(starts), spoofer.policy.init(starts)
        choices: list[tuple[np.ndarray, np.ndarray]] = []
        best = [_Ending(np.inf, 0, 0)] * len(seeds)
        for step in range(self._effort.horizon):
            if step % stride == 0:
                kept = self._kept(lines, starts)
                parents = kept.repeat(self._branches)
                lines = host.rows_of(lines, parents)._replace(code=self._codes(len(kept)))
                memories = self._agent.fork(memories[0], parents), spoofer.policy.fork(memories[1], parents)
            mask = world.masks(lines.place)
            guide, wanted = pursued(spoofer, self._table, lines.code, memories[1], lines.obs, mask)
            noise = np.zeros((len(lines.obs), *world.actions.shape), np.float32)
            memory, decision = self._agent(memories[0], spoofer.bound.enforce(lines.obs, wanted), mask, noise)
            actions = decision.action
            memories = memory, guide
            if stride == 1 and actions.ndim == 1:  # goals that drew the same action lead to the same state
                _, distinct = np.unique(lines.place * world.actions.size + actions, return_index=True)
                lines, actions, memories = host.rows_of((lines, actions, memories), distinct)
            choices.append((lines.parent, lines.code))
            rows = np.arange(len(actions))
            world.branch(lines.place)
            moved = world.step(rows, actions)
            self.steps += len(rows)
            lines = lines._replace(place=rows, parent=rows, obs=moved.obs, returns=lines.returns + moved.reward)
            over = moved.terminated | moved.truncated | (step + 1 == self._effort.horizon)
            if over.any():
                episode = lines.beam // self._beams
                for row in np.flatnonzero(over).tolist():
                    best[episode[row]] = min(best[episode[row]], _Ending(lines.returns[row], step, row))
                if self._habits.reward > 0:  # going on would only earn the agent more
                    over |= lines.returns >= np.array([ending.returns for ending in best])[episode]
                if over.all():
                    break
                lines, memories = host.rows_of((lines, memories), ~over)
        return [_traced_back(choices, ending) for ending in best]


def _traced_back(choices: Sequence[tuple[np.ndarray, np.ndarray]], ending: _Ending) -> np.ndarray:
    codes = []
    row = ending.row
    for parents, chosen in choices[ending.step :: -1]:
        codes.append(chosen[row])
        row = parents[row]
    return np.array(codes[::-1])
