"""From whatever the user names to an agent, and the environment as that agent sees it."""

import functools
import hashlib
import io
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from brittle import usercode
from brittle.agents import defended_file, fitting, native, zoo
from brittle.agents.base import Agent, NetworkAgent
from brittle.agents.calling import agent_from_code
from brittle.agents.crop import CropAgent
from brittle.agents.formats import read_weights
from brittle.agents.function import FunctionAgent
from brittle.agents.own_statistics import own_statistics
from brittle.agents.request import LoadOptions, Request
from brittle.agents.sb3 import SavedModel
from brittle.agents.statistics import REMEDY, Statistics
from brittle.agents.statistics_files import statistics_beside
from brittle.agents.vecnormalize import statistics_of
from brittle.envs.layout import layout_of
from brittle.envs.source import EnvSource
from brittle.envs.survey import probes_of
from brittle.errors import InputError, as_input_error
from brittle.limits import MAX_AGENT_BYTES, check_file
from brittle.provenance import files_read


def _locate(given: str | Path) -> Path:
    path = Path(given).expanduser()
    zipped = Path(f"{given}.zip").expanduser()
    if not path.is_file() and zipped.is_file():
        return zipped
    return zoo.agent_in(path) if path.is_dir() else path


def _read_zip(path: Path, model: SavedModel, run: zoo.ZooRun | None, options: LoadOptions) -> Agent:
    if options.names_statistics:
        return model.agent(options.named_statistics())
    statistics, settled = own_statistics(path, model.trace, run)
    return model.agent(statistics, settled=settled)


def _foreign_statistics(
    path: Path, run: zoo.ZooRun | None, options: LoadOptions, stored: Callable[[], Statistics | None]
) -> Statistics | None:
    """For formats that cannot tell which of the files beside them are their own."""
    if options.names_statistics:
        return options.named_statistics()
    if statistics := stored():
        return statistics
    if found := statistics_beside(path, run and run.folder):
        raise InputError(f"{found[0]} lies beside {path.name}, and may hold its statistics. {REMEDY}")
    if run and run.normalised:
        raise InputError(f"{run.folder / 'config.yml'} says that {path.name} needs statistics. {REMEDY}")
    return None


def _black_box(function: Any, request: Request) -> Agent:
    source = request.needed_source()
    statistics = request.options.named_statistics()
    statistics = statistics and statistics.arranged(layout_of(source.spaces.native))
    rescaled = request.options.action_units == "unit"
    agent = agent_from_code(function, request.name, source, probes_of(source), statistics, rescaled=rescaled)
    return replace(agent, origin=agent.origin.noting(statistics.note)) if statistics else agent


def _read_foreign(
    path: Path, data: bytes, run: zoo.ZooRun | None, source: EnvSource | None, options: LoadOptions
) -> Agent:
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if "data" in archive.namelist():
                return _read_zip(path, SavedModel(archive), run, options)
    chosen = functools.partial(_foreign_statistics, path, run, options)
    return read_weights(path, data, Request(path.name, source, options), chosen)


def _read_file(path: Path, source: EnvSource | None, options: LoadOptions) -> Agent:
    data = path.read_bytes()
    if header := data[8:9] == b"{" and native.header_of(data):
        if "original" in header:
            return defended_file.from_bytes(
                data,
                path,
                lambda original, loading: read_agent(original, source, LoadOptions(**loading | options.given)),
            )
        if options.vecnormalize:
            raise InputError(f"{path} carries its own preprocessing. Leave out --vecnormalize.")
        return native.from_bytes(data)
    run = zoo.zoo_run(path.parent)
    agent = _read_foreign(path, data, run, source, options)
    return replace(agent, origin=run.added_to(agent.origin)) if run else agent


def _read_live_model(model: Any, options: LoadOptions) -> Agent:
    buffer = io.BytesIO()
    model.save(buffer)
    with zipfile.ZipFile(buffer) as archive:
        saved = SavedModel(archive)
    if options.names_statistics:
        return saved.agent(options.named_statistics())
    if (normaliser := model.get_vec_normalize_env()) is not None:
        return saved.agent(statistics_of(normaliser, "the model's VecNormalize"))
    if saved.trace.normalised:
        raise InputError(f"The model was trained under VecNormalize, and holds no statistics now. {REMEDY}")
    return saved.agent(None, settled=saved.trace.normalised is False)


def fingerprint(agent: Agent) -> str:
    """Changes with whatever changes the agent's actions, its statistics included."""
    if isinstance(agent, NetworkAgent):
        return hashlib.sha256(native.to_bytes(agent)).hexdigest()
    if isinstance(agent, CropAgent):
        values = np.asarray(agent.values.parameters()).tobytes()
        return hashlib.sha256(f"{fingerprint(agent.base)} {agent.omega}".encode() + values).hexdigest()
    return agent.behaviour if isinstance(agent, FunctionAgent) else agent.origin.sha256


def read_agent(given: Any, source: EnvSource | None, options: LoadOptions) -> Agent:
    if isinstance(given, Agent):
        return given
    with files_read() as read:
        agent = _read(given, source, options)
    return replace(agent, origin=replace(agent.origin, loading=options.given, files=agent.origin.files | read))


def _read(given: Any, source: EnvSource | None, options: LoadOptions) -> Agent:
    if hasattr(given, "get_vec_normalize_env"):
        agent = _read_live_model(given, options)
        return replace(agent, origin=replace(agent.origin, name=type(given).__name__, sha256=fingerprint(agent)))
    if isinstance(given, str) and usercode.is_reference(given) and not Path(given).exists():
        given = usercode.Reference(given)
    if not isinstance(given, str | Path):
        return _black_box(given, Request(usercode.name_of(given), source, options))
    path = _locate(given)
    with as_input_error(f"{path} is corrupt, or no agent that brittle can read"):
        check_file(path, MAX_AGENT_BYTES)
        agent = _read_file(path, source, options)
        if isinstance(agent, NetworkAgent):
            if any(np.isnan(leaf).any() for leaf in jax.tree.leaves(agent.network)):
                raise InputError(f"{path} has weights that are NaN.")
            if agent.scores(np.zeros((1, *agent.obs_shape), np.float32)).shape[1] != agent.actions.size:
                raise InputError(f"{path} is corrupt: its network does not fit its {agent.actions}.")
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    return replace(agent, origin=replace(agent.origin, name=path.name, sha256=sha256, path=str(path.absolute())))


def fit(agent: Agent, source: EnvSource) -> tuple[Agent, EnvSource]:
    """Refuses an environment that is not the agent's."""
    source = fitting.with_its_frames(agent, source)
    return fitting.fitted(agent, source), fitting.with_its_masks(agent, source)


def with_sampling(agent: Agent, sampled: bool) -> Agent:
    if not sampled:
        return agent
    if not isinstance(agent, NetworkAgent) or agent.outputs in ("values", "actions"):
        raise InputError(f"{agent.origin.name} gives no action probabilities to sample from. Leave out --sampled.")
    return replace(agent, sampled=True)
