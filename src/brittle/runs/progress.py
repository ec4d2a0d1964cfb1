"""Progress with the time left, on standard error: a bar on a terminal, and an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_FIRST_LINE_SECONDS, _LINE_SECONDS = 15, 60


def _time_left(elapsed: float, done: float) -> str:
    if done <= 0 or elapsed < 3:
        return "estimating the time left"
    seconds = elapsed * (1 - done) / done
    amount = f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
    return f"about {amount} left"


@contextmanager
def progress_display(title: str, visible: bool = True) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share of the work that is done."""
    console, started = Console(stderr=True, quiet=not visible), time.monotonic()
    columns = TextColumn(title), BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False)
    next_line = _FIRST_LINE_SECONDS
    task = bar.add_task("", total=1)

    def show(done: float) -> None:
        nonlocal next_line
        elapsed = time.monotonic() - started
        bar.update(task, completed=done, description=_time_left(elapsed, done))
        if not console.is_terminal and elapsed >= next_line:
            console.print(f"{title}: {done:.0%}, {_time_left(elapsed, done)}", highlight=False)
            next_line = elapsed + _LINE_SECONDS

    bar.start()
    try:
        yield show
    finally:
        if console.is_terminal:
            bar.stop()
