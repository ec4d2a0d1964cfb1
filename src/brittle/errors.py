"""Errors that users can act on."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

NOT_RUN = "Not run, since"  # how the failure of a job that never started begins


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy; the command line exits 2."""


def printable(text: object) -> str:
    """With control characters written out, so that a name cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(extra, error) from error


def missing_extra(extra: str, cause: Exception) -> InputError:
    return InputError(f'This needs the `{extra}` extra ({cause}). In a clone of brittle, run: pip install ".[{extra}]"')


def check_format(name: object, found: int, known: int) -> None:
    if found > known:
        raise InputError(f"{name} has format {found}, from a newer brittle. Upgrade brittle to open it.")


@contextmanager
def as_input_error(context: str) -> Iterator[None]:
    """Report whatever a user's file or code raises as bad input, after `context`."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{context} ({type(error).__name__}: {error})") from error
