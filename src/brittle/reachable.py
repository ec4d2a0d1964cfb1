"""The objects that a user's function or environment can get at, and the random generators among them."""

import functools
import itertools
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

Generator = np.random.Generator | np.random.RandomState | random.Random
SCALARS = (bool, int, float, complex, str, bytes, np.generic, type(None))
_LIBRARIES = {*sys.stdlib_module_names, "brittle", "gymnasium", "jax", "keras", "numpy", "pandas", "scipy", "torch"}
_LIBRARIES |= {"pytest", "_pytest"}  # under it, each `assert` in the user's code refers to it
_MOST_OBJECTS = 5000
_MOST_ITEMS = 200


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _names(code: CodeType) -> list[str]:
    nested = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return [*code.co_names, *nested]


def _seen_by(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not yet assigned
            continue
    yield from (function.__defaults__, function.__kwdefaults__, vars(function))
    names = [] if _is_library(function.__module__) else _names(function.__code__)
    for value in (function.__globals__.get(name) for name in names):
        if isinstance(value, ModuleType) and not _is_library(value.__name__):
            yield from (vars(value).get(name) for name in names)
        yield value


def _parts(thing: Any) -> Iterable[Any]:
    if isinstance(thing, (*SCALARS, np.ndarray, ModuleType, np.random.Generator, np.random.RandomState, random.Random)):
        return ()
    if isinstance(thing, FunctionType):
        return _seen_by(thing)
    if isinstance(thing, MethodType):
        return thing.__self__, thing.__func__
    if isinstance(thing, functools.partial):
        return thing.func, thing.args, thing.keywords
    if isinstance(thing, dict | list | tuple | deque):
        return itertools.islice(thing.values() if isinstance(thing, dict) else thing, _MOST_ITEMS)
    if isinstance(thing, type):
        return () if _is_library(thing.__module__) else (*vars(thing).values(), *thing.__bases__)
    return (*getattr(thing, "__dict__", {}).values(), type(thing))


def reachable(root: Any) -> list[Any]:
    """The nearest first. A scalar is listed wherever it is held."""
    found = [root]
    seen: set[int] = set()
    for thing in found:
        if id(thing) not in seen and len(seen) < _MOST_OBJECTS and not isinstance(thing, SCALARS):
            seen.add(id(thing))
            found.extend(_parts(thing))
    return found


def global_generators() -> list[Generator]:
    """Those behind `np.random.rand` and `random.random`."""
    return [getattr(function, "__self__") for function in (np.random.rand, random.random)]  # noqa: B009


def generators(root: Any) -> list[Generator]:
    own = {id(thing): thing for thing in reachable(root) if isinstance(thing, Generator)}
    return [*global_generators(), *(one for one in own.values() if not isinstance(one, random.SystemRandom))]


def state_of(generator: Generator) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state(legacy=False)


def reseed(generator: Generator, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed)


@contextmanager
def restoring(held: list[Generator]) -> Iterator[None]:
    states = list(map(state_of, held))
    try:
        yield
    finally:
        for generator, state in zip(held, states, strict=True):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            elif isinstance(generator, random.Random):
                generator.setstate(state)
            else:
                generator.set_state(state)
