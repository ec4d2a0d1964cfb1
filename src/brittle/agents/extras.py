"""What a checkpoint holds about observations, beside its weights."""

import re
import reprlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from brittle.agents.statistics import REMEDY, Statistics
from brittle.errors import InputError

_OBSERVATIONS = r"obs?|observations?|states?|inputs?|features?|x"
_NORMALISER = r"norm|normali[sz]\w+|standardi[sz]\w+|rms|scaler|preproc\w*|z?filter|whiten\w*|running"
_SCALING = r"mean|std|var|scales?|scaling|offset|shift|clip|low|high|min|max|transform"
_OTHER_PARTS = r"values?|critic|vf|privileged|target|optim\w*|opt|scheduler|grad|amp|rnd|rng|replay"
_OUTCOMES = r"rets?|returns?|rews?|rewards?|advs?|advantages?|loss|losses|scores?"
_MOMENTS = {
    **dict.fromkeys(("mean", "means", "mu", "avg"), "mean"),
    **dict.fromkeys(("var", "variance"), "var"),
    **dict.fromkeys(("std", "stds", "stddev", "sigma"), "std"),
}
_COUNTS = r"count|n|num|until|steps|size|shape|dim|training"
_MOST_ENTRIES = 1_000_000
NOT_OF_THE_AGENT = r"optim\w*|replay"

Entries = dict[str, Any]


def _entries(content: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(content, list | tuple) and content and all(np.isscalar(part) for part in content):
        content = np.array(content)
    if isinstance(content, dict | list | tuple):
        if isinstance(content, dict) and "growth_factor" in content:  # the state of PyTorch's GradScaler
            return
        yield path, None  # so that empty containers count towards the limit
        for key, part in content.items() if isinstance(content, dict) else enumerate(content):
            name = f"{path}.{key}".removeprefix(".").replace("_orig_mod.", "")
            if not says(str(key), NOT_OF_THE_AGENT):
                yield from _entries(part, name)
    else:
        yield path, content


def entries_of(content: Any) -> Entries:
    """Every array and scalar, at any depth, under its dotted path."""
    entries = {}
    for count, (path, value) in enumerate(_entries(content, "")):
        if count > _MOST_ENTRIES:
            raise InputError("The file holds over a million entries. Save the agent's state dict by itself.")
        if value is not None:
            entries[path] = value
    return entries


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return re.findall(r"[a-z]+", re.sub(r"state_?dict|(model|agent|train)_state|actor_?critic", "", spaced))


def says(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in words(name))


def is_about_outcomes(path: str) -> bool:
    """As a normaliser of returns is."""
    return says(path, _OUTCOMES) and not says(path, r"obs?|observations?")


def _is_numeric(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "iufV"  # bfloat16 has the kind V


def _moments(entries: Entries, size: int | None) -> dict[str, dict[str, str]]:
    """For each normaliser of observations, the paths of its mean and of its variance or deviation."""
    owners: dict[str, dict[str, str]] = defaultdict(dict)
    for path, value in entries.items():
        parent, _, name = path.rpartition(".")
        moments = [word for word in words(name) if word in _MOMENTS]
        if len(moments) != 1 or not _is_numeric(value) or f"{parent}.num_batches_tracked".lstrip(".") in entries:
            continue
        owner = ".".join(filter(None, (parent, "_".join(word for word in words(name) if word not in _MOMENTS))))
        anonymous = not words(owner) or says(owner, rf"{_NORMALISER}|stats|statistics")
        fits = np.ndim(value) and size in (None, np.size(value))
        if (says(owner, _OBSERVATIONS) or (anonymous and fits)) and not says(owner, "actions?"):
            owners[owner][_MOMENTS[moments[0]]] = path
    return {owner: paths for owner, paths in owners.items() if "mean" in paths and len(paths) > 1}


def _settings(entries: Entries, paths: dict[str, str], *, alone: bool) -> dict[str, str]:
    """The paths of a normaliser's clip, epsilon and counters: in its own dict, or named for observations."""
    parent, _, mean = paths["mean"].rpartition(".")
    # Beside `obs_mean`, an `epsilon` is more likely exploration's, and a `clip` below 1 PPO's.
    has_own_dict = alone or (bool(parent) and not says(mean, _OBSERVATIONS))
    found = {}
    for path, value in entries.items():
        inside, _, name = path.rpartition(".")
        own = has_own_dict and inside == parent
        if np.size(value) != 1 or not _is_numeric(value):
            continue
        if says(name, r"clip|clipob") and (
            own or says(name, rf"{_OBSERVATIONS}|clipob") or (name == "clip" and inside == parent and value >= 1)
        ):
            found[path] = "clip"
        elif says(name, r"eps|epsilon") and (own or says(name, rf"{_OBSERVATIONS}|{_NORMALISER}")):
            found[path] = "epsilon"
        elif inside == parent and says(name, _COUNTS):
            found[path] = "count"
    return found


def _statistics(entries: Entries, paths: dict[str, str], size: int | None, source: str) -> Statistics:
    """Libraries do not save their constants, so each is known by the names that it gives its buffers."""
    moments = {moment: np.asarray(entries[path]).astype(float).squeeze() for moment, path in paths.items()}
    names = {path.rpartition(".")[2] for path in paths.values()}
    settings = _settings(entries, paths, alone=size is None)
    stored = {role: float(np.ravel(entries[path])[0]) for path, role in settings.items()}
    if "running_variance" in names:  # skrl
        deviation = np.sqrt(moments["var"]) + stored.get("epsilon", 1e-8)
        clip = 5.0
    elif names == {"running_mean", "running_var"}:  # rl_games
        deviation = np.sqrt(moments["var"] + stored.get("epsilon", 1e-5))
        clip = 5.0
    elif names == {"_mean", "_var", "_std"}:  # rsl_rl
        deviation = moments["std"] + stored.get("epsilon", 1e-2)
        clip = np.inf
    elif "std" in moments:
        deviation = moments["std"] + stored.get("epsilon", 1e-8)
        clip = np.inf
    else:  # the RunningMeanStd of OpenAI Baselines, as Stable-Baselines3, CleanRL and Tianshou use it
        deviation = np.sqrt(moments["var"] + stored.get("epsilon", 1e-8))
        clip = np.inf if "count" not in stored and not says(paths["mean"], "rms") else 10.0
    if any(path.endswith(".eps") for path in settings):
        clip = np.inf  # Tianshou saves its constants, and has no clip unless that is among them
    shape = moments["mean"].shape or (size or 1,)
    columns = (
        np.broadcast_to(column, shape) for column in (moments["mean"], deviation, stored.get("clip", clip) or np.inf)
    )
    return Statistics(next(columns), next(columns), next(columns), source)


def _looks_like_preprocessing(path: str, value: Any, size: int | None) -> bool:
    name = path.rpartition(".")[2]
    if says(name, r"dim|size|shape|count|last|example|dummy|sample") or not np.any(np.asarray(value).astype(bool)):
        return False
    if says(path, _OBSERVATIONS) and says(path, rf"{_NORMALISER}|{_SCALING}") and not says(path, "space"):
        return True
    if np.ndim(value) and _is_numeric(value):
        one_for_each_feature = np.size(value) == size and np.asarray(value).dtype.kind == "f" and name != "bias"
        return says(path, _NORMALISER) or (one_for_each_feature and not says(path, "space"))
    return says(path, r"normali[sz]\w+|standardi[sz]\w+|scaler|preproc\w*")


def _switches(entries: Entries) -> Entries:
    """Settings such as `normalize_obs=True`."""
    return {
        path: value
        for path, value in entries.items()
        if isinstance(value, bool) and _looks_like_preprocessing(path.rpartition(".")[2], True, None)
    }


class Extras:
    """A checkpoint's entries other than the acting layers. `size` is the number of features, where that is known."""

    def __init__(self, entries: Entries, file: str, size: int | None = None, network: str = "") -> None:
        self._file = file
        self._size = size
        # The acting network's own name may hold any word, such as `value_net`.
        self._entries = {
            path: value
            for path, value in entries.items()
            if not (says(path.removeprefix(network), _OTHER_PARTS) or is_about_outcomes(path.removeprefix(network)))
        }
        self._normalisers = _moments(self._entries, size)

    @property
    def normaliser_paths(self) -> set[str]:
        found = self._normalisers.values()
        return {
            path
            for paths in found
            for path in (*paths.values(), *_settings(self._entries, paths, alone=self._size is None))
        }

    def statistics(self) -> Statistics | None:
        """Refuses whatever else looks like preprocessing."""
        switches = _switches(self._entries)
        read = self.normaliser_paths | (switches.keys() if self._normalisers else set())
        for path, value in self._entries.items():
            if path not in read and _looks_like_preprocessing(path, value, self._size):
                raise InputError(
                    f"{self._file} holds {path}, which looks like preprocessing that brittle cannot read for certain. "
                    "Give the agent as a Python function that applies it, name its statistics with "
                    "--vecnormalize FILE, or pass --no-vecnormalize if it takes raw observations."
                )
        found = [
            _statistics(self._entries, paths, self._size, f"{self._file} ({paths['mean']})")
            for paths in self._normalisers.values()
        ]
        if not found:
            return None
        if switches and not any(switches.values()):
            raise InputError(f"{self._file} holds statistics, but its {next(iter(switches))} is off. {REMEDY}")
        for other in found[1:]:
            if not (np.array_equal(other.mean, found[0].mean) and np.array_equal(other.deviation, found[0].deviation)):
                raise InputError(f"Both {found[0].source} and {other.source} could be the agent's statistics. {REMEDY}")
        return found[0]

    def env_changes(self) -> str:
        changes = []
        for path, value in self._entries.items():
            if argument := re.search(r"(?:^|\.)env_kwargs\.(?!render_mode)(\w+)", path):
                changes.append(f"{argument[1]}={reprlib.repr(value)}")
            elif says(path, "wrappers?"):
                changes += [str(name) for name in np.ravel(value) if isinstance(name, str) and name]
        return ", ".join(changes)
