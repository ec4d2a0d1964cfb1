"""The time and memory of a Python process with all that it starts, and the Markdown in which they are shown."""

import ctypes
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from tables import put_row

HERE = Path(__file__).resolve().parent
CORES = sorted(os.sched_getaffinity(0))
_PR_SET_CHILD_SUBREAPER = 36
_PATIENCE = 10  # seconds for which a process may outlive the command that started it


class Failed(Exception):
    """One measurement could not be made. The others go on."""


class Run(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the largest process
    output: str

    @property
    def answer(self):
        """The JSON that it printed last."""
        return json.loads(self.output.splitlines()[-1])


def _adopt_orphans():
    """A process's peak covers only the children that it waited for. Linux now hands the others to this one."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "Cannot adopt workers, so their memory would be missed")


def _peaks_of_orphans():
    deadline = time.monotonic() + _PATIENCE
    while orphans := psutil.Process().children():
        for orphan in orphans:
            if time.monotonic() > deadline:
                orphan.kill()
            ended, _, usage = os.wait4(orphan.pid, os.WNOHANG)
            if ended:
                yield usage.ru_maxrss
        time.sleep(0.01)


def timed(*arguments, cores=CORES, **environment):
    _adopt_orphans()
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            command,
            stdout=output,
            stderr=errors,
            env=os.environ | environment,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        kilobytes = max([usage.ru_maxrss, *_peaks_of_orphans()])
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise Failed(f"{shlex.join(command)} exited with {process.returncode}:\n{output.read()}{errors.read()}")
        return Run(seconds, kilobytes / 1024, output.read())


class Attempts:
    """Shows each failure at once, and counts them for the exit status."""

    def __init__(self):
        self.failures = 0

    def __call__(self, measure, *arguments):
        try:
            return measure(*arguments)
        except Failed as failure:
            self.failures += 1
            print(failure, file=sys.stderr, flush=True)
            return None


class Table:
    """Printed as it grows. Where tables are `saved`, a row replaces the one in results that has the same `keys`."""

    saved = False

    def __init__(self, name, caption, *columns, keys=1):
        self._file = f"speed_{name}.csv"
        self._columns = columns
        self._keys = columns[:keys]
        print(f"\n{caption}\n")
        print_row(*columns)
        print_row(*["---"] * len(columns))

    def add(self, *cells):
        print_row(*cells)
        if self.saved:
            put_row(self._file, dict(zip(self._columns, cells, strict=True)), self._keys)


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)
