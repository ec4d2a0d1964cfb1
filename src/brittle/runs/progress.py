"""Progress with the time left, on standard error: a bar on a terminal, and an occasional line in a log."""

import bisect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_FIRST_LINE_SECONDS = 15
_LINE_SECONDS = 60
_SAMPLE_SECONDS = 0.25
_LEAST_SECONDS = 4
_LEAST_SHARE = 0.15  # job costs are rough, so the first few say little about the others
_PATIENCE_SECONDS = 120  # after which any estimate is better than none


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class TimeLeft:
    """Goes by the pace of the latter half of the time so far, since the first half holds start-up and compilation."""

    def __init__(self) -> None:
        self._times = [0.0]
        self._shares = [0.0]
        self._has_settled = False

    def _done_at(self, elapsed: float) -> float:
        return self._shares[bisect.bisect_right(self._times, elapsed) - 1]

    def update(self, elapsed: float, done: float) -> float | None:
        """The seconds left, or None while the pace is still changing."""
        if elapsed >= self._times[-1] + _SAMPLE_SECONDS:
            self._times.append(elapsed)
            self._shares.append(done)
        third_quarter = self._done_at(0.75 * elapsed) - self._done_at(0.5 * elapsed)
        last_quarter = done - self._done_at(0.75 * elapsed)
        steady = max(third_quarter, last_quarter) < 2 * min(third_quarter, last_quarter)
        self._has_settled |= steady and elapsed >= _LEAST_SECONDS and done >= _LEAST_SHARE
        gained = third_quarter + last_quarter
        if gained <= 0 or not (self._has_settled or elapsed >= _PATIENCE_SECONDS):
            return None
        return (1 - done) * 0.5 * elapsed / gained


@contextmanager
def progress_display(title: str, visible: bool = True) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share of the work that is done."""
    console = Console(stderr=True, quiet=not visible)
    columns = (
        TextColumn(title),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False)
    task = bar.add_task("", total=1)
    time_left = TimeLeft()
    started = time.monotonic()
    next_line = _FIRST_LINE_SECONDS

    def show(done: float) -> None:
        nonlocal next_line
        elapsed = time.monotonic() - started
        seconds = time_left.update(elapsed, done)
        left = "estimating the time left" if seconds is None else f"about {duration(seconds)} left"
        bar.update(task, completed=done, description=left)
        if not console.is_terminal and elapsed >= next_line:
            console.print(f"{title}: {done:.0%}, {left}", highlight=False)
            next_line = elapsed + (_FIRST_LINE_SECONDS if seconds is None else _LINE_SECONDS)

    bar.start()
    try:
        yield show
    finally:
        if console.is_terminal:
            bar.stop()
