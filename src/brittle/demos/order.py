"""The orders of its rows that a log suggests, by its ids, counters, times and next observations."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from brittle.demos.links import Links, Order, changes, find_links, leads_to
from brittle.demos.log import Log

_MOST_WORKERS = 512
_SAMPLE = 256


def _grouped(base: Order, worker: np.ndarray | None, episode: np.ndarray | None, basis: str) -> Order:
    """`worker` and `episode` are in the order of `base`, which holds within each of them."""
    worker = base.worker if worker is None else worker
    moves = np.argsort(worker, kind="stable") if episode is None else np.lexsort((episode, worker))
    return Order(
        base.rows[moves],
        worker[moves],
        None if episode is None else episode[moves],
        None if base.clock is None else base.clock[moves],
        (*base.basis, basis) if (np.diff(moves) < 0).any() else base.basis,
    )


def _timelines(log: Log) -> Iterator[Order]:
    """The ways that time may run through the file, the best attested first."""
    forward = np.arange(len(log.actions))
    alone = np.zeros_like(forward)
    for counter in (*log.clocks, *([] if log.step is None else [log.step])):
        rows = forward[::-1] if np.sign(np.diff(counter)).sum() < 0 else forward
        rows = rows[np.argsort(counter[rows], kind="stable")]
        is_step = counter is log.step
        basis = ("step counter" if is_step else "times or row numbers",) if (rows != forward).any() else ()
        yield Order(rows, alone, None, None if is_step else counter[rows], basis)
    backward = Order(forward[::-1], alone, None, basis=("newest-first order",))
    if log.episode is not None and log.episode[0] > log.episode[-1]:
        yield backward
    yield Order(forward, alone, None)
    if log.step is not None or log.next_observations is not None:
        yield backward


def _period(log: Log, rows: np.ndarray) -> int | None:
    """How many environments take turns, if the row that many places on always continues a row."""
    going = np.flatnonzero(~log.flagged[rows[: 4 * _SAMPLE]])
    for period in range(1, min(_MOST_WORKERS, len(rows) // 3) + 1):
        sample = going[going < len(rows) - period]
        if log.next_observations is not None:
            sample = sample[:: 1 + len(sample) // _SAMPLE]
            fits = leads_to(log, rows[sample], rows[sample + period])
            if len(fits) and fits.mean() >= (0.98 if log.has_flags else 0.8):
                return period
        elif log.step is not None:
            later = log.step[rows[sample + period]]
            advance = later - log.step[rows[sample]]
            counts_on = (advance == 1) | (advance == period)
            if counts_on.any() and (counts_on | ((advance < 0) & (later == log.step[rows[:period]].min()))).all():
                return period
    return None


def _suggested(log: Log) -> Iterator[Order]:
    for base in _timelines(log):
        episode = None if log.episode is None else log.episode[base.rows]
        for worker in log.workers:
            yield _grouped(base, worker[base.rows], episode, "environments")
        if log.workers:
            continue
        if episode is not None and changes(episode).mean() < 0.5:
            falls = np.diff(episode, prepend=0) < 0
            if falls.any() and not episode[falls].any():  # logs joined end to end, each numbered from the start
                yield _grouped(base, np.cumsum(falls), episode, "episodes")
        yield _grouped(base, None, episode, "episodes")
        if (period := _period(log, base.rows)) and period > 1:
            turns = np.arange(len(base.rows)) % period
            yield replace(_grouped(base, turns, episode, f"{period} environments"), guessed=True)


def _fingerprints(observations: np.ndarray) -> np.ndarray:
    return np.fromiter((hash(row.tobytes()) for row in observations), np.int64, len(observations))


def _chained(log: Log) -> Order | None:
    """Each row followed by the one row that shows its next observation. None where observations recur."""
    assert log.next_observations is not None
    count = len(log.actions)
    keys = np.concatenate([_fingerprints(log.observations), _fingerprints(log.next_observations)])
    seen, following = np.unique(keys, return_inverse=True)[1].reshape(2, count)
    shown = np.bincount(seen, minlength=2 * count)
    going = ~log.flagged
    if np.mean(shown[following] > 1) > 0.2:
        return None
    reached = np.bincount(following[going], minlength=2 * count)
    owner = np.zeros(2 * count, int)
    owner[seen] = np.arange(count)
    linked = going & (shown[following] == 1) & (reached[following] == 1)
    if log.starts is not None:
        linked &= ~log.starts[owner[following]]
    # Pointer doubling finds each row's first row, and how far it lies from it.
    head = np.arange(count)
    head[owner[following[linked]]] = np.flatnonzero(linked)
    depth = (head != np.arange(count)).astype(int)
    for _ in range(count.bit_length()):
        depth += depth[head]
        head = head[head]
    rows = np.lexsort((depth, head, ~np.isin(head, head[~going])))  # unfinished episodes go last
    episode = None if log.episode is None else head[rows]
    return Order(rows, np.zeros(count, int), episode, basis=("next observations",), guessed=True)


def likely_orders(log: Log) -> list[Links]:
    """The orders that the log's own columns contradict least, the likeliest first."""
    found: list[Links] = []
    for order in _suggested(log):
        known = (links.order for links in found)
        if not any(np.array_equal(order.rows, one.rows) and np.array_equal(order.worker, one.worker) for one in known):
            found.append(find_links(log, order))
    least = min(links.disorder for links in found)
    best = sorted((links for links in found if links.disorder <= least + 0.002), key=lambda one: -one.follows.sum())
    if log.next_observations is not None and least > 0 and (order := _chained(log)):
        chained = find_links(log, order)
        if chained.follows.sum() > best[0].follows.sum():
            return [chained]
    return best
