"""Which of a model's outputs renew its states, and which one decides. Where that is unclear, nothing is guessed."""

from typing import Any

import numpy as np

from brittle.agents.onnx import names
from brittle.agents.onnx.inputs import WAY_OUT, Port, unknown_input
from brittle.agents.onnx.runtime import Runtime
from brittle.envs.actions import Actions, BoxActions, is_legal
from brittle.envs.survey import Probes
from brittle.errors import InputError

_NO_STATE = names.ACTION | names.ESTIMATE | names.PROBABILITY | names.SPREAD
_NO_ACTION = names.ESTIMATE | names.PROBABILITY | names.SPREAD
_KEEPING_THE_RANGE = {"Cast", "Clip", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
_ENOUGH_CHOICES = 20  # to tell a mask that is read the other way round from one that is only a feature


def _form(array: Any) -> tuple[tuple[int, ...], str]:
    return np.squeeze(array).shape, np.asarray(array).dtype.name


def _has_cell_first(ends: list[str]) -> bool:
    """As after an exporter has sorted them by name. The other ends' order then says nothing."""
    kinds = [names.says(end, names.CELL) for end in ends if names.says(end, names.CELL | names.HIDDEN)]
    return kinds[:1] == [True] and not all(kinds)


def _paired_in_order(states: list[Port], outputs: list[str]) -> dict[str, str]:
    """Of one shape."""
    ends = [port.name for port in states]
    for end in ends:
        if not outputs or not (names.says(end, names.STATE) or names.is_automatic(end)):
            raise unknown_input(end)
    if len(ends) != len(outputs) or _has_cell_first(ends) or _has_cell_first(outputs):
        raise InputError(
            f"It is unclear which of the model's outputs {', '.join(outputs)} renews which of its inputs "
            f"{', '.join(ends)}. Export it with each state's ends named alike, as h_in and h_out. {WAY_OUT}"
        )
    return dict(zip(ends, outputs, strict=True))


def renewals(runtime: Runtime, probes: Probes, chosen: str | None) -> list[str]:
    """For each state, the output that gives its next value: by name, or else by shape and order."""
    states = runtime.inputs.states
    feed = runtime.inputs.feed(probes[:1].obs, probes[:1].mask, runtime.first_memory())
    outputs = [output.name for output in runtime.session.get_outputs()]
    forms = dict(zip(outputs, map(_form, runtime.session.run(outputs, feed)), strict=True))
    pairs: dict[str, str] = {}

    def free_outputs(port: Port) -> list[str]:
        alike = (name for name in outputs if forms[name] == _form(feed[port.name]))
        return [name for name in alike if name not in (chosen, *pairs.values()) and not names.says(name, _NO_STATE)]

    for port in states:
        namesakes = [name for name in free_outputs(port) if names.stem(name) == names.stem(port.name) != ()]
        if len(namesakes) == 1:
            pairs[port.name] = namesakes[0]
    for port in states:
        if port.name not in pairs:
            alike = [one for one in states if one.name not in pairs and _form(feed[one.name]) == _form(feed[port.name])]
            pairs |= _paired_in_order(alike, free_outputs(port))
    if states and len(pairs) == len(outputs):
        raise unknown_input(states[0].name)
    return [pairs[port.name] for port in states]


def choices(answer: np.ndarray) -> np.ndarray:
    """From scores, or from actions."""
    return answer.argmax(1) if answer.shape[1] > 1 else answer[:, 0]


def _widths(answers: dict[str, np.ndarray]) -> str:
    sizes = " and ".join(str(answer.shape[1]) for answer in answers.values())
    return f"it gives {sizes} numbers. Export it with the step that makes its action of those, or check --env."


def _discrete(answers: dict[str, np.ndarray], again: dict[str, np.ndarray], count: int) -> str:
    """Those that hold scores or whole actions must agree."""
    fitting = [
        name
        for name, answer in answers.items()
        if answer.shape[1] == count or (answer.shape[1] == 1 and (answer.dtype.kind in "biu" or len(answers) == 1))
    ]
    usable = [name for name in fitting if np.array_equal(answers[name], again[name])] or fitting
    if not usable:
        raise InputError(
            f"No output of the model ({', '.join(answers)}) holds an action or {count} scores: {_widths(answers)}"
        )
    if any(not np.array_equal(choices(answers[name]), choices(answers[usable[0]])) for name in usable):
        raise InputError(f"The outputs {', '.join(usable)} give different actions. Name the right one with --output.")
    if fractions := [choice for choice in choices(answers[usable[0]]).tolist() if not float(choice).is_integer()]:
        raise InputError(
            f"The model's output {usable[0]!r} is one number, such as {fractions[0]:g}, which is no action. "
            f"Export it to give the action, or {count} scores. {WAY_OUT}"
        )
    return usable[0]


def _continuous(answers: dict[str, np.ndarray], actions: BoxActions) -> str:
    """A value, a log-probability or a deviation can have the action's size, and only a name tells them apart."""
    fitting = [name for name, answer in answers.items() if answer.shape[1] == actions.size and answer.dtype.kind == "f"]
    if not fitting:
        raise InputError(
            f"No output of the model ({', '.join(answers)}) fits the environment's {actions}: {_widths(answers)}"
        )
    possible = [name for name in fitting if len(answers) == 1 or not names.says(name, _NO_ACTION)]
    usable = [name for name in possible if names.says(name, names.ACTION)] or possible
    if not usable or any(not np.array_equal(answers[name], answers[usable[0]]) for name in usable[1:]):
        raise InputError(
            f"It is unclear which output of {', '.join(fitting)} is the action. Name it with --output. "
            "(An export of a Stable-Baselines3 policy gives the action first.)"
        )
    return usable[0]


def _check_mask_is_of_legal_actions(answer: np.ndarray, mask: np.ndarray, name: str) -> None:
    limited = ~mask.all(1)
    chosen = choices(answer).astype(int).clip(0, mask.shape[1] - 1)
    if limited.sum() >= _ENOUGH_CHOICES and not is_legal(chosen, mask)[limited].any():
        raise InputError(
            f"The model always prefers an illegal action, so its input {name!r} seems to mark those. brittle marks "
            f"the legal ones. Export it to take that. {WAY_OUT}"
        )


def deciding_output(runtime: Runtime, probes: Probes, actions: Actions, chosen: str | None) -> str:
    outputs = [output.name for output in runtime.session.get_outputs() if output.name not in runtime.renewals]
    if chosen is not None and chosen not in outputs:
        raise InputError(f"The model has no output {chosen!r}. Give --output one of {', '.join(outputs)}.")
    outputs = [chosen] if chosen else outputs

    def play() -> dict[str, np.ndarray]:
        return dict(zip(outputs, runtime.episode(outputs, probes.obs, probes.mask)[0], strict=True))

    answers = play()
    if isinstance(actions, BoxActions):
        return _continuous(answers, actions)
    output = _discrete(answers, play() if len(outputs) > 1 else answers, actions.size)
    if runtime.inputs.mask and probes.mask is not None:
        _check_mask_is_of_legal_actions(answers[output], probes.mask, runtime.inputs.mask.name)
    return output


def last_step(graph: Any, output: str) -> Any:
    """The node that sets the output's range, if there is one."""
    makers = {name: node for node in graph.node for name in node.output}
    while (node := makers.pop(output, None)) and node.op_type in _KEEPING_THE_RANGE:
        output = node.input[0]
    return node


def ends_in_tanh(graph: Any, output: str) -> bool:
    node = last_step(graph, output)
    return node is not None and node.op_type == "Tanh"
