"""From whatever the user names to an agent, and the environment as that agent sees it."""

import hashlib
import io
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from brittle import usercode
from brittle.agents import native, zoo
from brittle.agents.base import Agent, NetworkAgent
from brittle.agents.crop import CropAgent
from brittle.agents.function import FunctionAgent, agent_from_function
from brittle.agents.onnx import read_onnx
from brittle.agents.sb3 import SavedModel
from brittle.agents.state_dict import agent_from_state_dict
from brittle.agents.statistics import REMEDY, Statistics, find_statistics, read_statistics, statistics_of
from brittle.agents.unpickle import read_torch
from brittle.envs.source import EnvSource
from brittle.envs.survey import survey
from brittle.errors import InputError, blaming
from brittle.limits import MAX_AGENT_BYTES, check_file


@dataclass(frozen=True)
class LoadOptions:
    vecnormalize: str | Path | None = None
    no_vecnormalize: bool = False
    activation: str | None = None
    output: str | None = None

    def __post_init__(self) -> None:
        if self.vecnormalize and self.no_vecnormalize:
            raise InputError("Give either --vecnormalize or --no-vecnormalize.")

    @property
    def names_statistics(self) -> bool:
        return bool(self.vecnormalize or self.no_vecnormalize)

    def named_statistics(self) -> Statistics | None:
        return read_statistics(Path(self.vecnormalize)) if self.vecnormalize else None


def _locate(given: str | Path) -> Path:
    path, zipped = Path(given).expanduser(), Path(f"{given}.zip").expanduser()
    if not path.is_file() and zipped.is_file():
        return zipped
    return zoo.agent_in(path) if path.is_dir() else path


def _sb3_statistics(path: Path, model: SavedModel, run: zoo.ZooRun | None, options: LoadOptions) -> Statistics | None:
    if options.names_statistics:
        return options.named_statistics()
    normalised = run.normalised if run else model.normalised
    if normalised is False and model.normalised is not True:
        return None  # statistics that lie beside it are another agent's
    if found := find_statistics(path, run.folder if run else None):
        return read_statistics(found)
    if normalised:
        raise InputError(f"{path} was trained under VecNormalize, and its statistics cannot be found. {REMEDY}")
    return None


def _foreign_statistics(path: Path, options: LoadOptions) -> Statistics | None:
    """For formats that cannot tell whether they were trained under VecNormalize."""
    if not options.names_statistics and (found := find_statistics(path, None)):
        raise InputError(f"{found} lies beside {path.name}, and may hold its statistics. {REMEDY}")
    return options.named_statistics()


def _need_env(source: EnvSource | None, name: str) -> tuple[EnvSource, np.ndarray]:
    if source is None:
        raise InputError(f"{name} does not say what it observes. Name its environment with --env.")
    observations = survey(source).observations
    return source, observations[:: len(observations) // (64 if source.spaces.kind == "image" else 1000)]


def _read_file(path: Path, source: EnvSource | None, options: LoadOptions) -> Agent:
    data = path.read_bytes()
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if "data" in archive.namelist():
                model, run = SavedModel(archive), zoo.zoo_run(path.parent)
                agent = model.agent(_sb3_statistics(path, model, run, options))
                if run is None:
                    return agent
                origin = replace(agent.origin, env=run.env, frame_stack=run.frame_stack, env_changes=run.env_changes)
                return replace(agent, origin=origin)
    if data[8:9] == b"{":
        if native.header_of(data) is None:
            weights, statistics = safetensors.numpy.load(data), _foreign_statistics(path, options)
            return agent_from_state_dict(weights, options.activation, statistics, ordered=False)
        if options.vecnormalize:
            raise InputError(f"{path} carries its own preprocessing. Leave out --vecnormalize.")
        return native.from_bytes(data)
    if data.startswith((b"PK", b"\x80")):
        return agent_from_state_dict(
            read_torch(data), options.activation, _foreign_statistics(path, options), ordered=True
        )
    if path.suffix.lower() == ".onnx" or data.startswith(b"\x08"):
        (source, probes), statistics = _need_env(source, path.name), _foreign_statistics(path, options)
        function = read_onnx(path, source.spaces, probes, options.output)
        return agent_from_function(function, path.name, source.spaces, probes, statistics)
    raise InputError(f"{path} is corrupt, or no agent: not a Stable-Baselines3 zip, safetensors, a state dict or ONNX.")


def _read_live_model(model: Any, options: LoadOptions) -> Agent:
    buffer = io.BytesIO()
    model.save(buffer)
    with zipfile.ZipFile(buffer) as archive:
        saved = SavedModel(archive)
    if options.names_statistics:
        return saved.agent(options.named_statistics())
    if (normaliser := model.get_vec_normalize_env()) is not None:
        return saved.agent(statistics_of(normaliser))
    if saved.normalised:
        raise InputError(f"The model was trained under VecNormalize, and holds no statistics now. {REMEDY}")
    return saved.agent(None)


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
    if hasattr(given, "get_vec_normalize_env"):
        agent = _read_live_model(given, options)
        return replace(agent, origin=replace(agent.origin, name=type(given).__name__, sha256=fingerprint(agent)))
    if isinstance(given, str) and usercode.is_reference(given) and not Path(given).exists():
        given = usercode.Reference(given)
    if not isinstance(given, str | Path):
        name = usercode.name_of(given)
        source, probes = _need_env(source, name)
        return agent_from_function(given, name, source.spaces, probes, options.named_statistics())
    path = _locate(given)
    with blaming(f"{path} is corrupt, or no agent that brittle can read"):
        check_file(path, MAX_AGENT_BYTES)
        agent = _read_file(path, source, options)
        if isinstance(agent, NetworkAgent):
            if any(np.isnan(leaf).any() for leaf in jax.tree.leaves(agent.network)):
                raise InputError(f"{path} has weights that are NaN.")
            if agent.scores(np.zeros((1, *agent.obs_shape), np.float32)).shape[1] != agent.n_actions:
                raise InputError(f"{path} is corrupt: its network does not score its {agent.n_actions} actions.")
    return replace(
        agent, origin=replace(agent.origin, name=path.name, sha256=hashlib.sha256(path.read_bytes()).hexdigest())
    )


def fit(agent: Agent, source: EnvSource) -> tuple[Agent, EnvSource]:
    """Refuses an environment that is not the agent's."""
    source = source.showing(agent.obs_shape)
    if not agent.accepts(source.spaces.shape) and source.frame_stack == 1:
        source = replace(source, frame_stack=agent.origin.frame_stack)
    spaces = source.spaces
    states = agent.network.inputs.n_states if isinstance(agent, NetworkAgent) else spaces.n_states
    if not agent.accepts(spaces.shape) or agent.n_actions != spaces.n_actions or states != spaces.n_states:
        stacked = agent.n_actions == spaces.n_actions and len(agent.obs_shape) == len(spaces.shape) == 1
        raise InputError(
            f"{agent.origin.name} does not fit {source.name}: it takes observations of shape {agent.obs_shape}"
            f"{f' with {states} values' if states else ''} and has {agent.n_actions} actions, "
            "where the environment has "
            f"{spaces.shape}{f' with {spaces.n_states} values' if spaces.n_states else ''} and {spaces.n_actions}. "
            f"Check --env{' and --frame-stack' if stacked else ''}."
        )
    return replace(agent, action_start=spaces.action_start, spaces=spaces), source


def with_sampling(agent: Agent, sampled: bool) -> Agent:
    if not sampled:
        return agent
    if not isinstance(agent, NetworkAgent) or agent.outputs != "logits":
        raise InputError(f"{agent.origin.name} gives no action probabilities to sample from. Leave out --sampled.")
    return replace(agent, sampled=True)
