"""From a model's file to an agent."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from brittle import host
from brittle.agents.action_units import needs_scaling, scaled_to_bounds
from brittle.agents.base import Agent, NetworkAgent
from brittle.agents.calling import agent_from_code
from brittle.agents.observing import showing_frames, with_pixels
from brittle.agents.onnx.adapting import adapt, scales_its_input
from brittle.agents.onnx.checking import check_agreement, check_gradient
from brittle.agents.onnx.conversion import LEAST_PROBABILITY, Conversion
from brittle.agents.onnx.file import open_model
from brittle.agents.onnx.inputs import inputs_of, ports_of
from brittle.agents.onnx.outputs import deciding_output, ends_in_tanh, renewals
from brittle.agents.onnx.runtime import Runtime, as_code
from brittle.agents.onnx.scores import logits_behind, scores_behind
from brittle.agents.onnx.values import Unconvertible, first_line
from brittle.agents.origin import Origin
from brittle.agents.request import Request
from brittle.agents.statistics import Statistics
from brittle.envs.actions import BoxActions
from brittle.envs.layout import layout_of, positions
from brittle.envs.source import EnvSource
from brittle.envs.spaces import Spaces
from brittle.envs.survey import Probes, probes_of
from brittle.errors import printable


@dataclass(frozen=True)
class _Trial:
    """Observations in the model's order of keys, before and after any statistics."""

    raw: Probes
    shown: Probes


def _trial(probes: Probes, spaces: Spaces, statistics: Statistics | None, *, takes_mask: bool) -> _Trial:
    raw = probes if takes_mask else Probes(probes.obs)
    if statistics is None:
        return _Trial(raw, raw)
    layout = layout_of(spaces.native)
    statistics.arranged(layout).check(spaces.shape)
    if layout and statistics.layout:
        raw = replace(raw, obs=raw.obs[:, positions(statistics.layout, layout)])
    return _Trial(raw, replace(raw, obs=statistics.apply(raw.obs)))


def _exposing(model: Any, name: str, runtime: Runtime) -> Runtime:
    """With an inner value as one more output."""
    if any(output.name == name for output in model.graph.output):
        return runtime
    model.graph.output.add(name=name)
    return replace(runtime, model=model.SerializeToString())


def _are_probabilities(scores: np.ndarray) -> bool:
    return bool((scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=1e-4))


def _white_box(
    model: Any,
    conversion: Conversion,
    runtime: Runtime,
    output: str,
    trial: _Trial,
    spaces: Spaces,
    statistics: Statistics | None,
) -> NetworkAgent:
    """The network is checked against onnxruntime before it is given out."""
    value = scores = conversion.value(output)
    if not spaces.is_continuous:
        scores = scores_behind(value)
        value = logits_behind(scores)
    name = conversion.name_of(value)
    (decision,), memories = runtime.episode([output], trial.shown.obs, trial.shown.mask)
    expected = decision
    if value is not conversion.value(output):
        (expected,), _ = _exposing(model, name, runtime).episode([name], trial.shown.obs, trial.shown.mask)
    if not spaces.is_continuous and value is scores and expected.shape[1] > 1 and _are_probabilities(expected):
        value = conversion.logarithm(value)
        expected = np.log(np.maximum(expected, LEAST_PROBABILITY))
    agent = NetworkAgent(
        network=conversion.network(value, runtime.renewals, statistics),
        outputs="actions" if spaces.is_continuous else "logits",
        obs_shape=spaces.shape,
        actions=spaces.actions,
        takes_mask=runtime.inputs.mask is not None,
    )
    check_agreement(agent.model, trial.raw, memories, expected, None if spaces.is_continuous else decision)
    if not spaces.categorical.all():
        check_gradient(agent.model, trial.raw, memories)
    return agent


def _state_notes(runtime: Runtime) -> list[str]:
    pairs = zip(runtime.inputs.states, runtime.renewals, strict=True)
    renewed = ", ".join(f"{port.name} from {output}" for port, output in pairs)
    return [f"Its state starts each episode at zero, and is renewed each step: {renewed}."] if renewed else []


def _showing_its_frames(graph: Any, source: EnvSource) -> tuple[EnvSource, Origin]:
    frames = [port.sizes[-3:] for port in ports_of(graph) if len(port.sizes) == 4]
    return showing_frames(source, frames[0]) if len(frames) == 1 else (source, Origin())


def read_onnx(path: Path, request: Request, statistics: Statistics | None) -> Agent:
    model, file = open_model(path)
    source, framed = _showing_its_frames(model.graph, request.needed_source())
    is_reframed = source is not request.source
    request = replace(request, source=source)
    output = request.options.output
    spaces = source.spaces
    actions = spaces.actions
    ends = [value.SerializeToString() for value in (*model.graph.input, *model.graph.output)]
    notes = adapt(model.graph, request)
    is_adapted = ends != [value.SerializeToString() for value in (*model.graph.input, *model.graph.output)]
    inputs = inputs_of(model.graph, path.name, source)
    # A model that takes the environment's own observations is taken at its word.
    scales_pixels = not is_reframed or scales_its_input(model.graph, inputs.observation)
    statistics = with_pixels(request, statistics, scales_them=scales_pixels)
    probes = probes_of(source)
    with host.numerics():
        conversion = Conversion(model, inputs, spaces)
    trial = _trial(probes, spaces, statistics, takes_mask=inputs.mask is not None)
    runtime = Runtime(model.SerializeToString() if is_adapted else file, inputs)
    runtime.renewals = renewals(runtime, trial.shown, output)
    output = deciding_output(runtime, trial.shown, actions, output)
    # RLlib trains a Gaussian's means between -1 and 1 by default.
    is_unit = ends_in_tanh(model.graph, output) or request.options.head == "gaussian"
    rescaled = isinstance(actions, BoxActions) and needs_scaling(
        path.name, actions, request.options.action_units, ends_in_tanh=is_unit
    )
    notes += [*([statistics.note] if statistics else []), *_state_notes(runtime)]
    try:
        with host.numerics():
            agent = _white_box(model, conversion, runtime, output, trial, spaces, statistics)
            if rescaled and isinstance(actions, BoxActions):
                agent = replace(agent, network=scaled_to_bounds(agent.network, actions))
    except Exception as error:  # whatever stops the conversion, onnxruntime has shown that it can run the model
        obstacle = error if isinstance(error, Unconvertible) else f"its conversion failed ({first_line(error)})"
        notes.append(f"It is a black box, which no attack can differentiate, since {obstacle}.")
        code = as_code(runtime, output, spaces.shape, 0 if spaces.is_continuous else spaces.action_start)
        arranged = statistics and statistics.arranged(layout_of(spaces.native))
        agent = agent_from_code(code, path.name, source, probes, arranged, rescaled=rescaled)
    origin = replace(
        agent.origin,
        atari=framed.atari,
        files=frozenset(file.path.parent / name for name in (file.path.name, *file.companions)),
        # The model reads the keys in the order of its statistics. `fit` rearranges a network, and refuses a black box.
        layout=statistics.layout if statistics else (),
    )
    return replace(agent, origin=origin.noting(*map(printable, notes)))
