"""How an environment's observations change in one step, measured by playing it."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from brittle.envs.actions import BoxActions
from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.seeds import stream

_STEPS = 4000
_NEIGHBOURS = 8
_MOST_FEATURES = 128
_PROJECTED = 48
_CALIBRATION = 1000
_NEIGHBOURS_A_SLOPE = 5
_CLEAR_EFFECT = 2  # in deviations of a fit's errors


class Played(NamedTuple):
    observations: np.ndarray  # one more than there are actions
    actions: np.ndarray
    terminated: bool
    truncated: bool


def play_actions(env: GuardedEnv, actions: np.ndarray, seed: int) -> Played:
    """The actions come from another episode, so a random legal one stands in for each that is illegal here."""
    rng = np.random.default_rng(seed)
    observations = [env.reset(seed)]
    played = actions.copy()
    terminated = False
    truncated = False
    for step, action in enumerate(actions):
        if env.mask is not None and not env.mask[action]:
            played[step] = env.random_action(rng)
        observation, _, terminated, truncated = env.step(played[step])
        observations.append(observation)
        if terminated or truncated:
            break
    return Played(np.stack(observations), played[: len(observations) - 1], terminated, truncated)


def z_score(differences: np.ndarray) -> np.ndarray:
    """Of the mean along the first axis, against zero."""
    if len(differences) < 2:
        return np.zeros(differences.shape[1:])
    return differences.sum(0) / np.sqrt(np.square(differences).sum(0) + 1e-9)


def random_peers(episode: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each row, some other row of its episode. `episode` is sorted."""
    first = np.searchsorted(episode, episode[rows])
    length = np.searchsorted(episode, episode[rows], side="right") - first
    return first + (rows - first + np.random.default_rng(0).integers(1, np.maximum(2, length))) % length


class Departures(NamedTuple):
    """Steps, each with the changes that followed the most similar steps in the environment."""

    features: np.ndarray
    actions: np.ndarray
    changes: np.ndarray  # (steps, neighbours, features)
    distance: np.ndarray  # to the most similar step


class Dynamics:
    """A nearest-neighbour model of the environment, which tells how surprising a claimed successor is.

    Every other episode replays one of `scripts`, a log's actions, so as to go where the log's agent went.
    """

    def __init__(self, source: EnvSource, scripts: Sequence[np.ndarray], decimals: int | None) -> None:
        self._source = source
        self._rng = np.random.default_rng(0)
        self.episodes = self._play(scripts)
        seen = np.concatenate([episode.observations for episode in self.episodes])
        seen = (seen if decimals is None else seen.round(decimals)).reshape(len(seen), -1)
        self._origin = seen[0]
        self._projection = None
        if seen.shape[1] > _MOST_FEATURES:
            spread = 1 if source.spaces.kind == "image" else np.where(seen.std(0) > 0, seen.std(0), 1)[:, None]
            self._projection = self._rng.choice([-1.0, 1.0], (seen.shape[1], _PROJECTED)) / spread
        self._seen = self._features(seen)
        self._episode = np.repeat(np.arange(len(self.episodes)), [len(one.observations) for one in self.episodes])
        self._rows = np.flatnonzero(np.diff(self._episode) == 0)
        self._actions = np.concatenate([episode.actions for episode in self.episodes])
        self._changes = self._seen[self._rows + 1] - self._seen[self._rows]
        self._spread = self._seen.std(0) + 1e-12
        self._calibrate()

    def _random_actions(self, count: int) -> np.ndarray:
        actions = self._source.spaces.actions
        return actions.uniform(self._rng.random((count, *actions.shape)))

    def _play(self, scripts: Sequence[np.ndarray]) -> list[Played]:
        spaces = self._source.spaces
        budget = _STEPS // (2 if spaces.kind == "image" else 1)
        episodes = []
        played = 0
        with closing(GuardedEnv(self._source)) as env:
            while played < budget:
                actions = self._random_actions(budget // 8)
                if len(episodes) % 2:
                    script = scripts[len(episodes) // 2 % len(scripts)][: len(actions)]
                    actions[: len(script)] = script
                seed = stream(0, "dynamics", len(episodes))
                episodes.append(play_actions(env, actions, seed))
                played += len(episodes[-1].actions)
        return episodes

    def _features(self, observations: np.ndarray) -> np.ndarray:
        flat = observations.reshape(len(observations), -1)
        if self._projection is None:
            return flat.astype(float) - self._origin
        parts = np.array_split(flat, 1 + flat.size // 2**22)
        return np.concatenate([(part.astype(float) - self._origin) @ self._projection for part in parts])

    def _alike(self, actions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Groups of these steps, each with the model's steps that have the same action. Box actions are one group."""
        if self._source.spaces.is_continuous:
            yield np.ones(len(actions), bool), np.ones(len(self._actions), bool)
            return
        for action in np.intersect1d(actions, self._actions):
            yield actions == action, self._actions == action

    def _unit(self, actions: np.ndarray) -> np.ndarray:
        """Box actions as they are executed, from -1 to 1. Discrete ones have no coordinates."""
        space = self._source.spaces.actions
        return space.to_unit(space.clip(actions)) if isinstance(space, BoxActions) else np.zeros((len(actions), 0))

    def _places(self, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Coordinates in which similar steps lie close together."""
        return np.column_stack([features * self._metric, self._unit(actions) * (self._metric * self._spread).max()])

    def _departures(self, features: np.ndarray, actions: np.ndarray, own: np.ndarray | None = None) -> Departures:
        """Steps of the model's own episodes, `own`, are compared only with other episodes, as a log's are."""
        from scipy.spatial.distance import cdist  # slow to import, and most logs need no model

        changes = np.zeros((len(actions), _NEIGHBOURS, features.shape[1]))
        distance = np.full(len(actions), np.inf)
        places = self._places(features, actions)
        known_places = self._places(self._seen[self._rows], self._actions)
        for asked, alike in self._alike(actions):
            known = np.resize(pool := np.flatnonzero(alike), max(len(pool), _NEIGHBOURS))
            apart = cdist(places[asked], known_places[known])
            if own is not None:
                apart[own[asked, None] == self._episode[self._rows[known]]] = np.inf
            changes[asked] = self._changes[known[apart.argpartition(_NEIGHBOURS - 1)[:, :_NEIGHBOURS]]]
            distance[asked] = apart.min(1)
        return Departures(features, actions, changes, distance)

    def _errors(self, steps: Departures, following: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
        """How far each feature's change is from the likeliest one."""
        change = following - steps.features
        errors = np.abs(change[:, None] - steps.changes).min(1)
        if self._source.spaces.kind == "discrete":
            return (errors > 0) * 1.0
        if self._source.spaces.kind != "image" and self._projection is None:
            return errors
        # In a picture the same move recurs against any background, so the whole change is looked up as well.
        whole = np.zeros(len(change))
        for asked, known in self._alike(steps.actions):
            squares = np.square(self._changes[known]).sum(1) - 2 * change[asked] @ self._changes[known].T
            if own is not None:
                squares[own[asked, None] == self._episode[self._rows[known]]] = np.square(self._spread).sum()
            whole[asked] = np.sqrt(np.maximum(0, squares.min(1) + np.square(change[asked]).sum(1)))
        return np.column_stack([errors, whole])

    def _weigh(self, sample: np.ndarray, strangers: np.ndarray) -> tuple[Departures, np.ndarray]:
        """Weighs each feature by how well it tells true successors from others, so that noise counts for nothing."""
        rows = self._rows[sample]
        own = self._episode[rows]
        steps = self._departures(self._seen[rows], self._actions[sample], own)
        errors = self._errors(steps, self._seen[rows + 1], own)
        wins = np.sign(np.round(self._errors(steps, self._seen[strangers], own) - errors, 9))
        self._weights = np.where(z_score(wins) > 4, wins.mean(0), 0)
        return steps, errors

    def _calibrate(self) -> None:
        """Measures the surprise of the environment's own true and false pairs."""
        sample = self._rng.permutation(len(self._rows))[:_CALIBRATION]
        rows = self._rows[sample]
        size = len(self._spread)
        strangers = self._rng.permutation(rows) + 1
        self._metric = 1 / self._spread
        steps, errors = self._weigh(sample, strangers)
        if self._weights[:size].any():  # again, with neighbours found by the features that matter
            self._metric = self._weights[:size] / self._spread
            steps, errors = self._weigh(sample, strangers)
        self._weights[size:] *= size
        self.informative = bool(self._weights.any())
        self._weights /= self._weights.sum() or 1
        self._reach = np.quantile(steps.distance, 0.9, method="lower")
        typical = np.abs(self._changes).mean(0) + 1e-3 * self._spread
        typical = np.append(typical, np.linalg.norm(typical))[: errors.shape[1]]
        self._scale = 1 if self._source.spaces.kind == "discrete" else errors.mean(0) + 0.1 * typical
        self._own = (steps, rows)
        self.of_strangers = self._own_surprise(strangers)
        peers = random_peers(self._episode, rows)
        self.of_peers = self._own_surprise(peers, peers != rows + 1)
        self.of_successors = self._own_surprise(rows + 1)

    def _own_surprise(self, later: np.ndarray, valid: np.ndarray | bool = True) -> np.ndarray:
        steps, rows = self._own
        errors = self._errors(steps, self._seen[later], self._episode[rows])
        return (np.log1p(errors / self._scale) @ self._weights)[self.covers(steps) & valid]

    def of_later(self, stride: int) -> np.ndarray:
        """The surprise of the environment's own observations, `stride` steps on."""
        rows = self._own[1]
        later = np.minimum(rows + stride, len(self._seen) - 1)
        return self._own_surprise(later, self._episode[later] == self._episode[rows])

    def departures(self, observations: np.ndarray, actions: np.ndarray) -> Departures:
        return self._departures(self._features(observations), actions)

    def covers(self, steps: Departures) -> np.ndarray:
        """Whether the environment was seen near enough to each step for its surprise to be taken at face value."""
        return steps.distance <= self._reach

    def surprise(self, steps: Departures, following: np.ndarray) -> np.ndarray:
        return np.log1p(self._errors(steps, self._features(following)) / self._scale) @ self._weights

    def rival_errors(
        self, observations: np.ndarray, following: np.ndarray, actions: np.ndarray, rivals: np.ndarray
    ) -> np.ndarray:
        """A row a step: how far its change is from what its Box action would cause, and from what its rival would.

        Both come from a linear fit to the nearest steps. Steps at which it cannot tell them apart are left out.
        """
        features = self._features(observations)
        changes = self._features(following) - features
        known = self._seen[self._rows]
        known_actions = self._unit(self._actions)
        count = _NEIGHBOURS_A_SLOPE * (known.shape[1] + known_actions.shape[1] + 1)
        errors = []
        for start, change, action, rival in zip(
            features, changes, self._unit(actions), self._unit(rivals), strict=True
        ):
            offsets = (known - start) * self._metric
            near = np.square(offsets).sum(1).argsort()[:count]
            inputs = np.column_stack([np.ones(len(near)), offsets[near], known_actions[near] - action])
            fit = np.linalg.lstsq(inputs, self._changes[near], rcond=1e-4)[0]
            noise = (inputs @ fit - self._changes[near]).std(0) + 1e-4 * self._spread
            effect = (rival - action) @ fit[-len(action) :] / noise
            error = (change - fit[0]) / noise
            if np.linalg.norm(effect) > _CLEAR_EFFECT:
                errors.append(np.linalg.norm([error, error - effect], axis=1))
        return np.reshape(errors, (-1, 2))

    def change_sizes(self, observations: np.ndarray, following: np.ndarray) -> np.ndarray:
        return np.abs(self._features(following) - self._features(observations)) @ self._metric

    @functools.cached_property
    def time_limit(self) -> int | None:
        """The environment's own, whether or not a wrapper sets it."""
        lengths = {len(episode.actions) for episode in self.episodes if episode.truncated}
        return self._source.time_limit or (lengths.pop() if len(lengths) == 1 else None)

    def could_start(self, observations: np.ndarray) -> np.ndarray:
        """Whether each observation lies in or near the range of those that a reset gives."""
        with closing(GuardedEnv(self._source)) as env:
            starts = self._features(np.stack([env.reset(stream(0, "starts", index)) for index in range(50)]))
        slack = 0.5 * np.ptp(starts, axis=0) + 0.01 * self._spread
        features = self._features(observations)
        return ((features >= starts.min(0) - slack) & (features <= starts.max(0) + slack)).all(1)
