"""Whether neighbouring rows follow one another as the environment's steps do, where the log does not say."""

import functools

import numpy as np

from brittle.demos.dynamics import Dynamics, random_peers, z_score
from brittle.demos.links import Links
from brittle.demos.log import Log
from brittle.envs.source import EnvSource

_SAMPLE = 1000
_FITTED = 200
_SCANNED_AT_ONCE = 4000
_PERIODS = (*range(2, 17), 20, 24, 32, 48, 64)
_LONGEST_BLOCK = 2048
_CLEAR = 4  # standard errors


def decimals_of(observations: np.ndarray) -> int | None:
    """How many decimals a log was rounded to, if it was."""
    sample = observations[:100]
    if sample.dtype.kind != "f":
        return None
    return next((places for places in range(1, 6) if np.allclose(sample.round(places), sample, 1e-6, 0)), None)


def _some(rows: np.ndarray, count: int = _SAMPLE) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)[:count]


def _parts(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_SCANNED_AT_ONCE, len(rows), _SCANNED_AT_ONCE))


class Succession:
    """Evidence on one order of a log's rows. Row numbers here are places in that order."""

    def __init__(self, log: Log, links: Links, source: EnvSource) -> None:
        self._log = log
        self._links = links
        self._source = source
        self._rows = links.order.rows
        self._episode = np.cumsum(links.boundary) - links.boundary

    def _model(self, actions: np.ndarray) -> Dynamics:
        scripts = np.split(actions[self._rows], np.flatnonzero(self._links.boundary[:-1])[:1000] + 1)
        return Dynamics(self._source, scripts, decimals_of(self._log.observations))

    @functools.cached_property
    def dynamics(self) -> Dynamics:
        return self._model(self._log.actions)

    def _seen(self, rows: np.ndarray) -> np.ndarray:
        return self._log.observations[self._rows[np.clip(rows, 0, len(self._rows) - 1)]]

    def _surprise(self, rows: np.ndarray, *others: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Which rows the model covers, and the surprise of each of `others` as their successors."""
        steps = self.dynamics.departures(self._seen(rows), self._log.actions[self._rows[rows]])
        return self.dynamics.covers(steps), [self.dynamics.surprise(steps, self._seen(other)) for other in others]

    def _judged(self, rows: np.ndarray) -> np.ndarray:
        """Where a mask is only a hint, a step that changes nothing may be illegal, and the model has none such."""
        if self._source.spaces.masks is None or self._source.is_masked:
            return rows
        return rows[(self._seen(rows) != self._seen(rows + 1)).any(tuple(range(1, self._log.observations.ndim)))]

    def _onward(self, rows: np.ndarray) -> np.ndarray:
        return self._surprise(rows, rows + 1)[1][0]

    def _is_jumpier(self, rows: np.ndarray, others: np.ndarray) -> bool:
        """Whether the moves out of `rows` are jumps, and those out of `others` steps."""
        if not len(rows) or not self.dynamics.informative:
            return False
        one = self._onward(rows)
        other = self._onward(others)
        usual = np.quantile(self.dynamics.of_successors, 0.99) + 0.1
        return bool(z_score(one - other) > 3 or np.median(other) < usual < np.median(one))

    def resets_at(self, rows: np.ndarray) -> bool:
        """Whether the environment was reset after these rows."""
        rows = _some(rows)
        return not self.dynamics.informative or self._is_jumpier(rows, rows - 1)

    def has_reset_rows(self, ends: np.ndarray) -> bool:
        """Whether the row after each end is the final observation, as Gymnasium's vector environments give it."""
        ends = _some(ends[ends < len(self._rows) - 2])
        return self._is_jumpier(ends + 1, ends) and self.dynamics.could_start(self._seen(ends + 2)).mean() > 0.9

    def reading_errors(self, actions: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """For some steps, how badly what followed fits each of two readings of the log's Box actions.

        The model replays the first, so that it has been where the agent was if that one is right.
        """
        following = self._log.next_observations
        rows = _some(np.flatnonzero(self._links.follows | (following is not None)), _FITTED)
        if not len(rows):
            return np.zeros((0, 2))
        places = self._rows[rows]
        after = self._seen(rows + 1) if following is None else following[places]
        model = self.dynamics if actions is self._log.actions else self._model(actions)
        return model.rival_errors(self._seen(rows), after, actions[places], rivals[places])

    def _length_doubt(self) -> str | None:
        """All that can be checked where one observation says nothing of the next."""
        own = {len(one.actions) for one in self.dynamics.episodes if one.terminated or one.truncated}
        lengths = np.bincount(self._episode)
        lengths = lengths[self._log.flagged[self._rows[self._links.boundary]] | (lengths > max(own, default=0))]
        if len(own) == 1 and len(lengths) and np.isin(lengths, list(own)).mean() < 0.75:
            return f"its episodes do not have the {own.pop()} steps that {self._source.name}'s have"
        return None

    def _misfit(self, surprise: np.ndarray) -> bool:
        """Whether these steps are clearly more surprising than the environment's own."""
        if len(surprise) < 2:
            return False
        model = self.dynamics
        true = model.of_successors
        beyond = surprise > np.quantile(true, 0.99) + 0.1
        allowed = 0.3 * (model.of_strangers.mean() - true.mean())
        for false in (model.of_later(2), model.of_peers):
            if len(false) and false.mean() - true.mean() > 0.3 * true.std():
                allowed = min(allowed, max(0.05, 0.5 * (false.mean() - true.mean())))
        return bool(z_score(beyond - 0.15) > 2 or z_score(surprise - true.mean() - allowed) > 3)

    def _fits(self, surprise: np.ndarray, false: np.ndarray) -> bool:
        """Whether these steps are clearly more like the environment's true pairs than like its `false` ones."""
        true = self.dynamics.of_successors
        if len(false) < 30 or z_score(false - true.mean()) < 2 * _CLEAR:
            return False
        return bool(z_score((true.mean() + false.mean()) / 2 - surprise) > min(3, 0.7 * len(surprise) ** 0.5))

    def doubt(self) -> str | None:
        """Why the rows cannot be taken to follow one another, if they cannot."""
        links = self._links
        rows = _some(self._judged(np.flatnonzero(links.follows)))
        if self._is_still(rows):
            return None
        model = self.dynamics
        flagged = self._log.flagged[self._rows]
        opens_with_end = flagged[0] and not flagged[-1] and all(len(one.actions) > 1 for one in model.episodes)
        backwards = "its rows seem to run newest first"
        thinned = f"its step counter advances by {links.stride}, so steps are missing"
        if not model.informative:
            return thinned if links.stride > 1 else backwards if opens_with_end else self._length_doubt()

        rivals = (rows + 1, random_peers(self._episode, rows), *(rows + period for period in _PERIODS))
        covered, (onward, of_peers, *of_periods) = self._surprise(rows, *rivals)
        gains = [(onward - rival)[rows + k < len(self._rows)] for k, rival in zip(_PERIODS, of_periods, strict=True)]
        best = max(range(len(gains)), key=lambda index: gains[index].sum())
        reversal = z_score(onward - self._surprise(rows + 1, rows)[1][0])
        ends = _some(np.flatnonzero(flagged[1:-1] & links.follows[:-2]) + 1)
        if links.stride > 1 and not self._fits(onward[covered], model.of_later(links.stride)):
            return thinned
        if reversal > _CLEAR:
            return backwards
        if (
            z_score(gains[best]) > _CLEAR
            and gains[best].mean() > 0.25 * (of_peers - onward + gains[best].mean()).mean()
        ):
            return f"its rows seem to come from {_PERIODS[best]} environments in turn"
        if opens_with_end and reversal > -3:
            return backwards
        if self._is_jumpier(ends - 1, ends):
            return "the environment resets before the rows that are marked as ends, not after them"
        ordered = z_score(of_peers - onward) > 3 or self._fits(onward[covered], model.of_strangers)
        # Where many pairs are plainly false, more will be that do not show it.
        jumpy = np.sum(covered & (onward > self._jump)) > max(5, 0.05 * len(rows)) and not self.block
        if self._misfit(onward[covered]) or not ordered or jumpy:
            return (
                f"its rows do not follow one another as the steps of {self._source.name} do, "
                "so they may be shuffled, thinned or from several environments"
            )
        if self._log.terminated is None and self._log.truncated is None and flagged.any() and self.block:
            # The pairs inside a block are true, but episodes of unknown length hide which ends are time limits.
            return f"its rows seem to come from several environments, {self.block} at a time"
        return None

    def _is_still(self, rows: np.ndarray) -> bool:
        """Where nothing changes, any order gives the same pairs."""
        return not len(rows) or bool((self._seen(rows) == self._seen(rows[:1])).all())

    @functools.cached_property
    def block(self) -> int | None:
        """How many rows each environment writes in its turn, if jumps recur at even places in the file."""
        places = self._rows + 1
        rows = self._judged(np.flatnonzero(self._links.follows & (places <= 2 * _SCANNED_AT_ONCE)))
        if self._is_still(_some(rows)) or not self.dynamics.informative:
            return None
        surprise = np.concatenate([self._onward(part) for part in np.array_split(rows, 1 + len(rows) // _SAMPLE)])
        rarity = -np.log(1 - np.searchsorted(np.sort(surprise), surprise) / len(rows))
        leap = 0.3 * (self.dynamics.of_strangers.mean() - self.dynamics.of_successors.mean())
        chances = {}
        for size in range(2, _LONGEST_BLOCK + 1):
            joins = places[rows] % size == 0
            if joins.any() and surprise[joins].mean() > surprise.mean() + leap:
                from scipy.special import gammaincc  # slow to import

                chances[size] = gammaincc(joins.sum(), rarity[joins].sum())  # Fisher's method
        return min((size for size in chances if chances[size] < 1e-6), key=chances.__getitem__, default=None)

    @property
    def _jump(self) -> float:
        """The surprise that lies far beyond any step of the environment."""
        return self.dynamics.of_successors.max(initial=0) + 0.7

    def _jumps_among(self, rows: np.ndarray, *, until_none: bool = False) -> np.ndarray:
        found = []
        for part in _parts(rows):
            covered, (surprise,) = self._surprise(part, part + 1)
            found.append(part[covered & (surprise > self._jump)])
            if until_none and not len(found[-1]):
                break
        return np.concatenate(found)

    def _largest_changes_first(self, rows: np.ndarray) -> np.ndarray:
        sizes = [self.dynamics.change_sizes(self._seen(part), self._seen(part + 1)) for part in _parts(rows)]
        return rows[np.concatenate(sizes).argsort()[::-1]]

    def jumps(self) -> np.ndarray:
        """Single pairs that lie far beyond any step of the environment: joins of logs, and missing rows."""
        found = np.zeros(len(self._rows), bool)
        rows = _some(self._judged(np.flatnonzero(self._links.follows)), len(found))
        if self._is_still(rows[:_SAMPLE]) or not self.dynamics.informative:
            return found
        sample, rest = np.split(rows, [5 * _SCANNED_AT_ONCE])
        found[self._jumps_among(sample)] = True
        if found.any() and len(rest):
            # A step with a Box action is compared with every step of the model, which is too slow for a whole log.
            hurried = self._source.spaces.is_continuous
            found[self._jumps_among(self._largest_changes_first(rest) if hurried else rest, until_none=hurried)] = True
        return found | ((self._rows + 1) % self.block == 0) if self.block else found
