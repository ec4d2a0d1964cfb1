"""How a log becomes demonstrations: its rows in order, paired only where they truly follow one another."""

from dataclasses import replace

import numpy as np

from brittle.demos.actions import check_legal, with_checked_actions
from brittle.demos.base import Demonstrations
from brittle.demos.ends import pays_for_ending, terminal_states
from brittle.demos.links import Links, changes, clock_gaps, leads_to
from brittle.demos.log import Log, checked
from brittle.demos.order import likely_orders
from brittle.demos.succession import Succession
from brittle.demos.units import within_bounds
from brittle.envs.actions import BoxActions
from brittle.envs.source import EnvSource

_NO_ENDS = "DQfD needs to know where episodes end. Add `terminated` and `truncated`, or `done`, to the log."
_REMEDY = "Log every step with its `episode` and `step` (and `env_id`, for several environments), or add `next_obs`."


def _ages(boundary: np.ndarray, gaps: np.ndarray | bool = False) -> np.ndarray:
    """Steps since each row's episode began. A gap after a row hides one step at least."""
    steps = np.arange(len(boundary)) + np.cumsum(gaps) - gaps
    return steps - np.maximum.accumulate(np.where(np.roll(boundary, 1), steps, 0)) + 1


def _doubt(log: Log, links: Links, evidence: Succession) -> str | None:
    if log.next_observations is not None:
        return None
    if links.muddled:
        return "its step counter repeats or runs backwards, and nothing tells its episodes apart"
    if links.stride > 1 and links.age is not None:
        return f"its step counter advances by {links.stride}, so steps are missing"
    return None if links.counted else evidence.doubt()


def _reset_rows(log: Log, links: Links, evidence: Succession) -> np.ndarray:
    """The file's rows, if any, that hold a final observation and an action that was never played."""
    rows = links.order.rows
    ends = np.flatnonzero(log.flagged[rows] & ~changes(links.order.worker))
    after = rows[ends + 1]
    if not len(ends) or log.flagged[after].any() or (log.rewards is not None and log.rewards[after].any()):
        return after[:0]
    if log.next_observations is not None and not leads_to(log, rows[ends], after).all():
        return after[:0]
    return after if evidence.has_reset_rows(ends) else after[:0]


def _best_order(log: Log, source: EnvSource) -> tuple[Log, Links, Succession, str | None]:
    """The first likely order that holds; or else the likeliest, with the doubt about it."""
    doubted = []
    for links in likely_orders(log):
        evidence = Succession(log, links, source)
        kept = log
        if len(resets := _reset_rows(log, links, evidence)):
            note = f"{len(resets):,} rows of the log only reset an environment, and were left out."
            kept = replace(log, notes=(*log.notes, note))
            links = _without(links, resets)
            evidence = Succession(kept, links, source)
        doubt = _doubt(kept, links, evidence)
        if doubt is None:
            return kept, links, evidence, None
        doubted.append((kept, links, evidence, doubt))
    return min(doubted, key=lambda found: len(found[1].order.basis))


def _without(links: Links, dropped: np.ndarray) -> Links:
    kept = ~np.isin(links.order.rows, dropped)
    order = {name: column[kept] for name, column in vars(links.order).items() if isinstance(column, np.ndarray)}
    return replace(
        links, order=replace(links.order, **order), boundary=links.boundary[kept], follows=links.follows[kept], age=None
    )


def _unfinished(links: Links, boundary: np.ndarray) -> np.ndarray:
    """The boundaries at which the log merely stops: the last of each environment."""
    stops = changes(links.order.worker)
    rows = links.order.rows
    firsts = rows[np.roll(boundary, 1)]
    lasts = rows[boundary]
    if not links.order.worker.any() and firsts.max() > lasts.min():
        # Environments that no column names were each left in mid-episode, in the file's closing rows.
        closing = np.sort(lasts)[::-1]
        stops = stops | np.isin(rows, closing[closing == rows.max() - np.arange(len(closing))])
    return stops


def _breaks_are_ends(log: Log, links: Links, evidence: Succession) -> bool:
    """Whether play starts afresh wherever the next observation is not the next row's."""
    after = np.flatnonzero(~links.follows & ~links.boundary)[:1000] + 1
    return not len(after) or evidence.dynamics.could_start(log.observations[after]).mean() > 0.9


def _unmarked_time_limits(links: Links, evidence: Succession, source: EnvSource) -> np.ndarray:
    """Where the environment must have been reset, in a log that marks only terminal states."""
    age = _ages(links.boundary)
    limit = source.time_limit or evidence.dynamics.time_limit
    due = (age % (limit or len(age) + 1) == 0) & ~links.boundary
    return due & bool(due.any() and evidence.resets_at(np.flatnonzero(due)))


def _shows_resets(log: Log, ends: np.ndarray) -> bool:
    """Whether each end's next observation is the next episode's first, as auto-resetting environments give it."""
    rows = np.flatnonzero(ends)
    return bool(len(rows) and leads_to(log, rows, rows + 1).all() and not leads_to(log, rows, rows).all())


def demonstrations_from(log: Log, source: EnvSource) -> Demonstrations:
    log, links, evidence, doubt = _best_order(with_checked_actions(checked(log, source), source), source)
    order = links.order
    check_legal(log, order.rows, source)
    if isinstance(source.spaces.actions, BoxActions):
        log = within_bounds(log, source.spaces.actions, evidence, source.name)
    moved = not np.array_equal(order.rows, np.arange(len(log.actions)))
    if moved:
        log = log.select(order.rows)
    notes = list(log.notes)
    if moved and order.basis and doubt is None:
        notes.append(f"The log's rows were put in order by its {' and '.join(order.basis)}.")
    boundary = links.boundary
    follows = links.follows & ~clock_gaps(links) if log.next_observations is None else links.follows
    has_ends = log.has_flags or log.starts is not None or log.episode is not None or links.age is not None
    in_order = doubt is None

    if log.next_observations is not None:
        if not has_ends and _breaks_are_ends(log, links, evidence):
            has_ends = True
            boundary = ~follows
        elif source.time_limit:
            boundary = boundary | (~follows & (_ages(boundary) % source.time_limit == 0))
        in_order = links.counted or np.mean(~follows & ~boundary) < 0.2
        if not in_order:
            follows = np.zeros_like(follows)  # the few matches are chance
            notes.append("The log's rows do not join into episodes, so each was read as a transition by itself.")
    elif doubt is not None or not has_ends:
        follows = np.zeros_like(follows)
    elif not links.counted:
        boundary = boundary | _unmarked_time_limits(links, evidence, source)
        follows = follows & ~boundary & ~evidence.jumps()

    if not in_order and log.done is not None and log.terminated is None and log.truncated is None:
        notes.append("The log does not mark time limits, so some may have been read as terminal states.")

    ends = log.flagged
    if links.stride > 1 and links.age is not None and log.next_observations is not None:
        has_ends = log.has_flags  # the last row that thinning kept need not be an episode's last step
    elif log.done is None and (log.terminated is None or log.truncated is None) and in_order:
        ends = ends | (boundary & ~_unfinished(links, boundary))
    age = None if links.muddled else links.age
    if age is None and in_order:
        age = _ages(boundary, ~follows & ~boundary & has_ends)
    terminated = terminal_states(log, ends, age, source)

    obstacle = None if has_ends else _NO_ENDS
    if log.next_observations is None:
        has_successor = follows
        successors = log.observations[np.arange(len(follows)) + follows]
        if doubt is not None and has_ends:
            obstacle = (
                f"DQfD needs the observation that followed each step, and the log does not show it: {doubt}. {_REMEDY}"
            )
            notes.append(f"The log's rows were not paired into transitions: {doubt}.")
        elif has_ends and (gaps := np.sum(~follows & ~boundary)):
            notes.append(f"{gaps:,} of the log's rows were left unpaired, since the next row is not the next step.")
    else:
        successors = log.next_observations
        has_successor = np.ones_like(follows)
        if in_order and _shows_resets(log, log.flagged & ~changes(order.worker)):
            has_successor = ~log.flagged
            notes.append("At the ends of episodes the log's next observations are those of a reset, and were not used.")

    limits = (ends | (boundary & ~changes(order.worker) & (age == source.time_limit))) & ~terminated & ~has_successor
    paid_out = None
    if obstacle is None and log.rewards is not None and pays_for_ending(log.rewards, limits, boundary):
        paid_out = limits
    episode = np.cumsum(boundary) - boundary
    if not in_order and log.episode is None and log.flagged.any():
        episode = np.minimum(np.cumsum(log.flagged) - log.flagged, log.flagged.sum() - 1)
    return Demonstrations(
        observations=log.observations,
        actions=log.actions,
        rewards=log.rewards,
        next_observations=successors,
        terminated=terminated,
        last=~follows,
        has_successor=has_successor,
        episode=episode,
        paid_out=paid_out,
        masks=log.masks,
        notes=tuple(notes),
        obstacle=obstacle,
    )
