"""What each of a model's inputs is for, and how it is fed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from brittle.agents.observing import layout_for
from brittle.agents.onnx import names
from brittle.envs.masks import no_masks
from brittle.envs.source import EnvSource
from brittle.errors import InputError
from brittle.networks.onnx.program import check_elements

WAY_OUT = "Or wrap the model in a Python function or class, and give that as file.py:name."


@dataclass(frozen=True)
class Port:
    """An input. Its sizes are None where the model leaves them free."""

    name: str
    sizes: tuple[int | None, ...]
    dtype: np.dtype[Any]

    def shape(self, free: int) -> tuple[int, ...]:
        return tuple(free if size is None else size for size in self.sizes)


@dataclass(frozen=True)
class Arrangement:
    """How the model takes an observation."""

    axes: tuple[int, ...]  # the order of the environment's
    shape: tuple[int, ...]  # of one observation
    batch: tuple[int | None, ...]  # empty if there is no batch axis


def _arrangement(port: Port, shape: tuple[int, ...]) -> Arrangement | None:
    for leading in (1, 0):
        if layout := layout_for(port.sizes[leading:], shape):
            return Arrangement(*layout, port.sizes[:leading])
    return None


@dataclass(frozen=True)
class ModelInputs:
    observation: Port
    arrangement: Arrangement
    mask: Port | None
    episode_start: Port | None
    states: tuple[Port, ...]

    @property
    def copies(self) -> int:
        """A fixed batch is filled with copies of one observation, and the first answer is used."""
        return math.prod(size or 1 for size in self.arrangement.batch)

    @property
    def takes_batches(self) -> bool:
        return self.arrangement.batch == (None,) and not self.memory_size

    @property
    def memory_size(self) -> int:
        """The states lie end to end, followed by whether the episode has begun, if the model asks that."""
        return sum(math.prod(port.shape(self.copies)) for port in self.states) + (self.episode_start is not None)

    def observation_shape(self, rows: int) -> tuple[int, ...]:
        return (rows,) * len(self.arrangement.batch) + self.arrangement.shape

    def mask_shape(self, rows: int, n_actions: int) -> tuple[int, ...]:
        assert self.mask is not None
        rank = len(self.mask.sizes)
        return (rows, *[1] * (rank - 2), n_actions) if rank > 1 else (n_actions,)

    def places(self) -> list[tuple[Port, slice]]:
        """Where each state lies in the memory."""
        ends = np.cumsum([0, *(math.prod(port.shape(self.copies)) for port in self.states)]).tolist()
        return [(port, slice(*ends[index : index + 2])) for index, port in enumerate(self.states)]

    def feed(self, obs: np.ndarray, mask: np.ndarray | None, memory: np.ndarray) -> dict[str, np.ndarray]:
        """For one observation in a batch of one, or for several if the model takes batches."""
        rows = len(obs) * self.copies
        arranged = obs.transpose(0, *(axis + 1 for axis in self.arrangement.axes))
        arrays = {self.observation: arranged.repeat(self.copies, 0).reshape(self.observation_shape(rows))}
        if self.mask is not None:
            assert mask is not None
            arrays[self.mask] = mask.repeat(self.copies, 0).reshape(self.mask_shape(rows, mask.shape[1]))
        if self.episode_start is not None:
            arrays[self.episode_start] = np.full(self.episode_start.shape(rows), 1 - memory[-1])
        arrays |= {port: memory[place].reshape(port.shape(rows)) for port, place in self.places()}
        return {port.name: array.astype(port.dtype) for port, array in arrays.items()}


def _port(value: Any) -> Port:
    if not value.type.HasField("tensor_type"):
        raise InputError(f"The model's input {value.name!r} is no tensor. Export it with tensors alone. {WAY_OUT}")
    tensor = value.type.tensor_type
    sizes = tuple(size.dim_value if size.dim_value > 0 else None for size in tensor.shape.dim)
    port = Port(value.name, sizes, helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    check_elements(port.shape(1))
    return port


def ports_of(graph: Any) -> list[Port]:
    weights = {tensor.name for tensor in graph.initializer}
    return [_port(value) for value in graph.input if value.name not in weights]


def _observation(ports: list[Port], outputs: list[str], shape: tuple[int, ...]) -> tuple[Port, Arrangement]:
    named = [port for port in ports if names.says(port.name, names.OBSERVATION)]
    fitting = {port: found for port in named or ports if (found := _arrangement(port, shape))}
    if not fitting:
        taken = " and ".join(str([size or "any" for size in port.sizes]) for port in named or ports)
        raise InputError(
            f"The model takes the shape {taken}, but the environment's observations have {shape}. Check --env."
        )
    if len(fitting) > 1:
        carried = set(map(names.stem, outputs)) - {()}
        others = [port for port in fitting if names.stem(port.name) not in carried]
        if len(others) != 1:
            raise InputError(
                f"Any of the model's inputs {', '.join(port.name for port in fitting)} could be the observation. "
                f"Export it with one of them named obs. {WAY_OUT}"
            )
        return others[0], fitting[others[0]]
    return fitting.popitem()


def unknown_input(name: str) -> InputError:
    return InputError(
        f"The model's input {name!r} is not the observation, a mask of the actions, an episode_start flag, or a state "
        f"that an output renews. Export it without that input, or name a state's ends as h_in and h_out. {WAY_OUT}"
    )


def inputs_of(graph: Any, name: str, source: EnvSource) -> ModelInputs:
    spaces = source.spaces
    ports = ports_of(graph)
    if not ports:
        raise InputError(f"{name} is corrupt, or no agent: it has no input.")
    extras = ports if len(ports) > 1 else []
    masks = [port for port in extras if names.says(port.name, names.MASK)]
    starts = [port for port in extras if names.is_episode_start(port.name)]
    for port in masks:
        if spaces.is_continuous or port.sizes[-1:] not in ((None,), (spaces.actions.size,)):
            raise unknown_input(port.name)
    if surplus := masks[1:] + starts[1:]:
        raise unknown_input(surplus[0].name)
    if masks and spaces.masks is None:
        raise no_masks(name, source.name)
    others = [port for port in ports if port not in masks + starts]
    observation, arrangement = _observation(others, [value.name for value in graph.output], spaces.shape)
    states = tuple(port for port in others if port != observation)
    inputs = ModelInputs(observation, arrangement, next(iter(masks), None), next(iter(starts), None), states)
    check_elements([inputs.copies * spaces.low.size + inputs.memory_size])
    return inputs
