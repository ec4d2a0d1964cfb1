"""What a log's own columns say about each pair of neighbouring rows, in a given order."""

from dataclasses import dataclass, replace

import numpy as np

from brittle.demos.log import Log

_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Order:
    """A log's rows, one environment and one episode after another. Every array is in the new order."""

    rows: np.ndarray
    worker: np.ndarray
    episode: np.ndarray | None
    clock: np.ndarray | None = None  # what the rows were sorted by
    basis: tuple[str, ...] = ()  # what told this order, in words
    guessed: bool = False  # no column names the environments that were told apart


@dataclass(frozen=True, eq=False)
class Links:
    """Each array speaks of a row and the next one."""

    order: Order
    boundary: np.ndarray  # they belong to different episodes
    follows: np.ndarray  # nothing in the log denies that the next row is the next step
    disorder: float  # the share of rows that the log itself shows to be out of place
    counted: bool = False  # a counter of each episode's steps vouches for `follows`
    stride: int = 1  # the counter's usual advance, where the number of environments does not explain it
    age: np.ndarray | None = None  # steps since the episode began, this one included
    muddled: bool = False  # the counter repeats or runs backwards inside episodes


def changes(labels: np.ndarray) -> np.ndarray:
    """Whether the next row has another label. The last row has no next."""
    return np.append(labels[1:] != labels[:-1], True)


def leads_to(log: Log, rows: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Whether each row's next observation is the later row's observation."""
    assert log.next_observations is not None
    seen = log.observations.reshape(len(log.actions), -1)
    following = log.next_observations.reshape(seen.shape)
    size = max(1, _VALUES_AT_ONCE // seen.shape[1])
    # Rounding is measured against a step's change, since a slow feature is always close to its own value.
    slack = 1e-3 * np.abs(following[:100] - seen[:100]).mean(0) if seen.dtype.kind == "f" else None
    same = np.zeros(len(rows), bool)
    for start in range(0, len(rows), size):
        one = following[rows[start : start + size]]
        other = seen[later[start : start + size]]
        same[start : start + size] = (one == other if slack is None else np.abs(one - other) <= slack).all(1)
    return same


def _by_counter(log: Log, order: Order, boundary: np.ndarray) -> Links:
    assert log.step is not None
    step = log.step[order.rows]
    advance = np.diff(step, append=step[-1])
    sizes, counts = np.unique(advance[~boundary & (advance > 0)], return_counts=True)
    usual = int(sizes[counts.argmax()]) if len(sizes) else 1
    restarts = np.roll(step, -1) <= step.min() + 2 * usual
    stumbles = ~boundary & ((advance == 0) | ((advance < 0) & ~restarts))
    muddled = bool(stumbles.mean() > 0.05)
    if not muddled:
        boundary = boundary | (advance < 0)
    between = boundary & ~changes(order.worker)
    per_episode = between.any() and restarts[between].mean() > 0.8
    if per_episode:
        follows = advance == 1
        stride = usual if usual > 1 and not (follows & ~boundary).any() else 1
    else:
        # A counter of all the environments' steps advances once for each row of the log.
        span = np.ptp(step) + usual
        follows = (advance == usual) | ((advance > 0) & (len(np.unique(step)) == len(step) == np.ptp(step) + 1))
        stride = 1 if len(step) > 0.6 * span else usual
    return Links(
        order,
        boundary,
        follows & ~boundary,
        disorder=float(np.mean(~boundary * np.where(advance > 0, 0.5 * ~follows, 1))),
        counted=bool(per_episode and not (stumbles.any() or order.guessed or log.step_is_time)),
        stride=stride,
        age=step - step.min() + stride if per_episode else None,
        muddled=muddled,
    )


def find_links(log: Log, order: Order) -> Links:
    rows = order.rows
    labelled = changes(order.worker) if order.episode is None else changes(order.worker) | changes(order.episode)
    flagged = log.flagged[rows]
    if log.starts is not None:
        flagged = flagged | np.roll(log.starts[rows], -1)
    boundary = labelled | flagged
    links = Links(order, boundary, ~boundary, 0.0) if log.step is None else _by_counter(log, order, boundary)
    follows = links.follows
    disorder = links.disorder + (0 if order.episode is None else np.mean(flagged & ~labelled))
    if log.next_observations is not None:
        matched = leads_to(log, rows, np.roll(rows, -1)) & ~links.boundary
        follows = matched & follows if links.counted and links.stride == 1 else matched
        disorder += np.mean(~matched & ~links.boundary)
    return replace(links, follows=follows, disorder=float(disorder))


def clock_gaps(links: Links) -> np.ndarray:
    """Where a clock that ticks evenly skips a tick."""
    clock = links.order.clock
    if clock is None or not links.follows.any():
        return np.zeros_like(links.follows)
    advance = np.diff(clock, append=clock[-1])
    tick = np.median(advance[links.follows])
    even = tick > 0 and np.isclose(advance[links.follows], tick, rtol=0.02, atol=0).mean() >= 0.5
    return (advance > 1.5 * tick) & even
