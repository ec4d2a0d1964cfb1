"""Progress with the time left, on standard error: a bar on a terminal, and an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_FIRST_LINE_SECONDS, _LINE_SECONDS = 15, 60


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _time_left(elapsed: float, done: float, remaining: float) -> str:
    return (
        "estimating the time left" if done <= 0 or elapsed < 3 else f"about {duration(elapsed * remaining / done)} left"
    )


@contextmanager
def progress_display(title: str, visible: bool = True) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share of the work that is done."""
    console, started = Console(stderr=True, quiet=not visible), time.monotonic()
    columns = (
        TextColumn(title),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False)
    next_line, first = _FIRST_LINE_SECONDS, None
    task = bar.add_task("", total=1)

    def show(done: float) -> None:
        nonlocal next_line, first
        elapsed = time.monotonic() - started
        first = first or (elapsed, done)  # until the first report, the time went into starting and compiling
        left = _time_left(elapsed - first[0], done - first[1], 1 - done)
        bar.update(task, completed=done, description=left)
        if not console.is_terminal and elapsed >= next_line and elapsed >= first[0] + 10:
            console.print(f"{title}: {done:.0%}, {left}", highlight=False)
            next_line = elapsed + _LINE_SECONDS

    bar.start()
    try:
        yield show
    finally:
        if console.is_terminal:
            bar.stop()
