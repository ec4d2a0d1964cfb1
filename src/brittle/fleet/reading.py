"""From a log as it was saved to each worker's steps in order, with no environment to check them against."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from brittle.demos.links import Links, changes, clock_gaps, find_links, leads_to
from brittle.demos.log import Log, step_count
from brittle.demos.names import plain
from brittle.demos.order import likely_orders
from brittle.demos.succession import decimals_of
from brittle.errors import InputError
from brittle.fleet.evidence import BLOCK_STEPS
from brittle.fleet.scanning import FleetLog
from brittle.fleet.watched import Watched, finite_or_zero

MOST_WORKERS = 4096
_MOST_ACTIONS = 64  # more whole numbers than this are amounts
_SAMPLE = 20_000
WorkerName = int | str


class Reading(NamedTuple):
    fleet: FleetLog
    log: Log  # in the fleet's order, with the file's own observations and actions
    names: list[WorkerName]  # a worker with several environments has an entry for each
    warnings: list[str]


def _finite(*columns: np.ndarray | None) -> np.ndarray:
    numbers = [column for column in columns if column is not None and column.dtype.kind in "biuf"]
    return np.all([np.isfinite(column).reshape(len(column), -1).all(1) for column in numbers], axis=0)


def _check_workers(log: Log) -> None:
    if log.worker_names is None:
        raise InputError("The log does not say which worker took each step. Give it a column or array named `worker`.")
    steps = np.bincount(log.workers[0])
    if len(steps) > MOST_WORKERS:
        raise InputError(f"The log names {len(steps):,} workers, and the limit is {MOST_WORKERS:,}. Check that column.")
    if (enough := np.sum(steps >= BLOCK_STEPS)) < 3:
        raise InputError(
            f"Workers are compared with the majority, so 3 at least need {BLOCK_STEPS} steps or more. "
            f"The log has {enough} of those."
        )


def _gaps(log: Log) -> np.ndarray:
    """The rows that lack a number where most workers have such rows, which makes it the log's habit."""
    worker = log.workers[0]
    gaps = np.zeros(len(worker), bool)
    for column in (log.observations, log.actions, log.rewards):
        lacking = gaps & False if column is None or column.dtype.kind != "f" else np.isnan(column)
        lacking = lacking.reshape(len(worker), -1).any(1)
        shares = np.bincount(worker, lacking) / np.bincount(worker)
        gaps |= lacking & (shares <= 10 * np.median(shares))[worker]
    if gaps.mean() > 0.5:
        raise InputError("Most of the log's rows lack a number. Name the full columns with --feature-columns.")
    return gaps


def _in_order(log: Log) -> Links:
    columns = {name: getattr(log, name) for name in ("observations", "next_observations")}
    log = replace(log, **{name: finite_or_zero(one) for name, one in columns.items() if one is not None})
    links = likely_orders(log)[0]
    if not links.order.guessed:
        return links
    rows = links.order.rows  # chains of next observations, which know nothing of workers
    episode = None if log.episode is None else log.episode[rows]
    rows = rows[np.lexsort([*([] if episode is None else [episode]), log.workers[0][rows]])]
    episode = None if log.episode is None else log.episode[rows]
    return find_links(log, replace(links.order, rows=rows, worker=log.workers[0][rows], episode=episode))


def _times(log: Log, links: Links) -> np.ndarray:
    order = links.order
    if order.clock is not None:
        return order.clock
    if log.step is not None and links.age is None:
        return log.step[order.rows]
    is_written_in_turn = ((np.diff(order.rows) > 0) | changes(order.worker)[:-1]).mean() > 0.99
    if is_written_in_turn and changes(log.workers[0]).sum() > 2 * (order.worker[-1] + 1):
        return order.rows
    return np.arange(len(order.rows)) - np.searchsorted(order.worker, order.worker)


def _as_the_model_takes(obs: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """For observations like these: frames, or vectors whose changes survive single precision."""
    if obs.ndim == 4 or (obs.ndim == 3 and obs.dtype == np.uint8):
        return lambda frames: frames if frames.ndim == 4 else frames[..., None]
    sample = finite_or_zero(obs[:: 1 + len(obs) // _SAMPLE].reshape(-1, obs[0].size))
    low, middle, high = np.percentile(sample, [25, 50, 75], axis=0)
    centre = np.where((np.abs(middle) > 1e3 * (high - low)) & (high > low), middle, 0)

    @np.errstate(over="ignore")
    def centred(values: np.ndarray) -> np.ndarray:
        return (values.reshape(len(values), -1) - centre).astype(np.float32)

    return centred


def _action_values(log: Log, actions: np.ndarray) -> np.ndarray | None:
    """Each discrete action as the log writes it, in the order of its probabilities; None for Box actions."""
    width = 0 if log.probabilities is None else log.probabilities.shape[1]
    if actions.dtype.kind in "USO":
        words = np.unique(actions.astype(str))
        named = {plain(word): word for word in words}
        is_named = named.keys() <= set(log.probability_names) and len(named) == len(words)
        return np.array([named.get(name, name) for name in log.probability_names]) if is_named else words
    seen = np.unique(actions[np.isfinite(actions)])
    if log.stated_box or actions.shape[1] > 1 or (seen % 1).any() or len(seen) > max(_MOST_ACTIONS, width):
        return None
    fitting = (np.arange(width) + start for start in (0, seen[0]))
    return next((values for values in fitting if np.isin(seen, values).all()), seen)


def _log_probabilities(log: Log, values: np.ndarray, taken: np.ndarray) -> np.ndarray | None:
    """The action test needs only that of the action taken. Raising it by any rounding keeps that test valid."""
    given = log.probabilities
    if given is None or len(values) < 2 or given.shape[1] not in (1, len(values)):
        return None
    if values.dtype.kind == "U" and given.shape[1] > 1 and tuple(map(plain, values)) != log.probability_names:
        return None
    places = decimals_of(given[:: 1 + len(given) // 100])
    given = np.nan_to_num(given, nan=1).clip(0, 1) + (0.5 * 10.0 ** -max(places, 2) if places else 0)
    if given.shape[1] == 1:
        given = np.where(np.arange(len(values)) == taken[:, None], given, (1 - given) / (len(values) - 1))
    return np.log(given.clip(1e-30, 1)).astype(np.float32)


def _actions(log: Log) -> tuple[dict[str, Any], int]:
    """The fields of `Watched` that speak of actions, and how many discrete ones there are."""
    actions = log.actions.reshape(len(log.actions), -1)
    values = _action_values(log, actions)
    if values is None:
        with np.errstate(over="ignore"):
            return {"action": actions.astype(np.float32)}, 0
    order = values.argsort()
    written = actions[:, 0].astype(str) if values.dtype.kind == "U" else actions[:, 0]
    taken = order[np.searchsorted(values[order], written).clip(max=len(values) - 1)].astype(np.int32)
    return {"action": taken, "log_probabilities": _log_probabilities(log, values, taken)}, max(len(values), 2)


def _shows_order(obs: np.ndarray, paired: np.ndarray) -> bool:
    """Whether some feature, or the whole, is clearly nearer to the next row's than to that of a row further on."""
    rows = np.flatnonzero(paired[:-9])[: min(_SAMPLE, 2**22 // obs[0].size)]
    here, near, far = (np.nan_to_num(obs[rows + ahead].astype(np.float32)) for ahead in (0, 1, 9))
    margins = (np.abs(far - here) - np.abs(near - here)).reshape(len(rows), -1)
    nearer = np.sign(np.column_stack([margins, margins.sum(1)]))
    return bool((np.abs(nearer.sum(0)) > 5 * np.sqrt(np.abs(nearer).sum(0))).any())


def _names(labels: np.ndarray) -> list[WorkerName]:
    texts = [
        one.decode() if isinstance(one, bytes) else f"{one:.17g}" if isinstance(one, float) else str(one)
        for one in labels.tolist()
    ]
    are_numbers = all(text.isdecimal() and str(int(text)) == text for text in texts)
    return [int(text) if are_numbers else text for text in texts]


def read_fleet(log: Log) -> Reading:
    count = step_count(log)
    _check_workers(log)
    notes = list(log.notes)
    links = _in_order(log)
    time = _times(log, links)
    gaps = _gaps(log)[links.order.rows]
    log = log.select(links.order.rows)
    assert log.worker_names is not None
    if links.order.basis:
        notes.append(f"The log's rows were put in order by its {' and '.join(links.order.basis)}.")
    worker = links.order.worker
    ended = log.flagged | (links.boundary & ~changes(worker))
    terminated = ended & (log.terminated if log.terminated is not None else log.flagged)
    terminated &= True if log.truncated is None else ~log.truncated
    prepared = _as_the_model_takes(log.observations)
    obs = prepared(log.observations)
    warnings = []
    if log.next_observations is None:
        paired = links.follows & ~clock_gaps(links) & ~np.roll(gaps, -1)
        next_obs = obs[np.arange(count) + paired]
        if paired.mean() < 0.2 or not (links.counted or _shows_order(obs, paired)):
            warnings.append(
                "The log does not show which row follows which, so faults in actions and sensors may be missed. "
                "Log each step's `episode` and `step`, or its `next_obs`."
            )
    else:
        rows = np.flatnonzero(ended[:-1])
        paired = ~ended | _finite(log.next_observations)
        paired[rows] &= ~leads_to(log, rows, rows + 1)  # it is the next episode's first
        next_obs = prepared(log.next_observations)
        next_obs = np.where(paired.reshape(-1, *[1] * (obs.ndim - 1)), next_obs, obs)
    fields, n_actions = _actions(log)
    with np.errstate(over="ignore"):
        reward = np.zeros(count, np.float32) if log.rewards is None else log.rewards.reshape(count).astype(np.float32)
    reward[~_finite(log.actions, reward) & ~gaps] = np.nan  # a discrete action's index cannot hold it
    steps = Watched(
        obs=obs,
        reward=reward,
        next_obs=next_obs,
        terminated=terminated,
        truncated=ended & ~terminated,
        present=~gaps,
        paired=paired,
        first=np.roll(ended | changes(worker), 1),
        **fields,
    )
    if gaps.any():
        notes.append(f"{gaps.sum():,} rows lack a number, as some of most workers' do, and were left out.")
    if log.rewards is None:
        warnings.append("The log has no rewards, so a fault in those would be missed.")
    if log.probabilities is not None and steps.log_probabilities is None and n_actions:
        warnings.append(
            "The log's probabilities cannot be matched with its actions, "
            "so a worker that chooses wrongly may be missed."
        )
    names = _names(log.worker_names[changes(worker)])
    return Reading(FleetLog(steps, worker, time, n_actions), replace(log, notes=tuple(notes)), names, warnings)
