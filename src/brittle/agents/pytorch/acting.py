"""Which of a checkpoint's layers act. Where two readings fit, nothing is guessed."""

import itertools
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from brittle.agents.extras import says, words
from brittle.agents.pytorch.layers import Layer
from brittle.agents.pytorch.order import Chain, chains, numbers, stem
from brittle.agents.request import WAY_OUT
from brittle.errors import InputError

_COPY = r"\w*target\w*|targ|tgt|old|lagged"
_ESTIMATE = r"\w*critic\w*|values?|value\w+|val|vf?|baseline"
SPREAD = r"(log)?(std|stddev|sigma|sig|var|variance)s?|cov"
_ACTOR = r"actor|policy|pi|mu|means?|actions?|act|logits|adv|advantages?"
_NO_CHAIN = r"res|resblocks?|residuals?|skip|shortcut|attention|attn|film|gates?|cos|cosine|alpha|beta"
_GENERIC = r"fc|l|lin|linear|affine|dense|layers?|net|network|model|mlp|head|out|output|h|hidden|noisy"
_MOST_LAYERS = 300


def _is_estimate(name: str) -> bool:
    """`q_values` and `action_value` name the actions' scores."""
    return any(says(part, _ESTIMATE) and not says(part, r"q|actions?") for part in name.split("."))


def is_idle(name: str) -> bool:
    """Whether the name is that of a copy, a critic or a deviation."""
    return says(name, _COPY) or _is_estimate(name) or says(name, SPREAD)


def is_under(name: str, part: str) -> bool:
    return not part or name == part or name.startswith(f"{part}.")


def common_path(*layers: Layer) -> list[str]:
    columns = zip(*(layer.path for layer in layers), strict=False)
    return [column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)]


def _tags(layer: Layer, other: Layer) -> set[str]:
    """The words of its name that the other's lacks."""
    return {word for word in set(words(layer.name)) - set(words(other.name)) if not re.fullmatch(_GENERIC, word)}


def _serves(layer: Layer, head: Layer, rather_than: Layer) -> bool:
    nearness = len(common_path(layer, head)) - len(common_path(layer, rather_than))
    if nearness:
        return nearness > 0
    own = set(words(layer.name))
    return bool(own & _tags(head, rather_than)) and not own & _tags(rather_than, head)


def _have_equal_weights(one: Chain, other: Chain) -> bool:
    ours, theirs = ([tensor for layer in chain for tensor in layer.tensors] for chain in (one, other))
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def _side_by_side(chain: Chain) -> tuple[Layer, Layer] | None:
    """Such as `fc2_a` and `fc2_b`, which more likely feed a head each than one another."""
    for one, other in itertools.pairwise(chain):
        alike = one.kind == other.kind and (one.inputs, one.parent) == (other.inputs, other.parent)
        is_namesake = stem(one.name)[:-1] == stem(other.name)[:-1] and stem(one.name) != stem(other.name)
        if alike and one.outputs == other.outputs and is_namesake and numbers(one.name) == numbers(other.name):
            return one, other
    return None


def listed(layers: Iterable[Layer]) -> str:
    return ", ".join(layer.name or "(unnamed)" for layer in layers)


@dataclass(frozen=True)
class Layers:
    all: Sequence[Layer]
    file: str
    ordered: bool
    inputs: tuple[int, ...]  # the widths that an observation could have; none without an environment
    outputs: int | None

    def _as_part(self, chain: Chain) -> str:
        """The shortest --acting that chooses it."""
        prefix = ".".join(common_path(*chain))
        under = [layer for layer in self.all if is_under(layer.name, prefix)]
        is_whole = prefix and chains(under, ordered=self.ordered) == [chain]
        return f"--acting {prefix if is_whole else ','.join(layer.name for layer in chain)}"

    def _unclear(self, readings: Sequence[Chain]) -> InputError:
        options = " or ".join(map(self._as_part, readings[:4]))
        return InputError(f"{self.file} can be read in more than one way. Name the layers that act: {options}.")

    def _heads(self, layers: Sequence[Layer]) -> list[Layer]:
        linear = [layer for layer in layers if layer.kind == "linear"]
        return [
            layer
            for layer in linear
            if layer.outputs in (1, self.outputs, *self.inputs)
            or not any(other.inputs == layer.outputs for other in linear if other is not layer)
        ]

    def _ending_in(self, head: Layer, layers: Sequence[Layer]) -> list[Chain]:
        others = [other for other in self._heads(layers) if other is not head]
        own = [one for one in layers if one not in others and not any(_serves(one, other, head) for other in others)]
        unfed = {layer.inputs for layer in layers} - {layer.outputs for layer in layers if layer.kind == "linear"}
        found = chains(own, ordered=self.ordered)
        return [chain for chain in found if chain[-1] is head and chain[0].inputs in (self.inputs or unfed)]

    def _joins_two_networks(self, chain: Chain) -> bool:
        """Where there are as many actions as features, one network's outputs fit another's inputs."""
        return any(
            one.kind == "linear" and one.outputs == self.outputs == chain[0].inputs and one.parent != other.parent
            for one, other in itertools.pairwise(chain)
        )

    def _readings(self, layers: Sequence[Layer]) -> list[Chain]:
        live = [layer for layer in layers if not says(layer.name, _COPY)] or layers
        acting = [layer for layer in live if not is_idle(layer.name)] or live
        for group in (live, acting):
            whole = [chain for chain in chains(group, ordered=self.ordered) if not self._joins_two_networks(chain)]
            if fitting := [chain for chain in whole if self.outputs in (None, chain[-1].outputs)]:
                return fitting
            if whole and group is acting:
                return whole
        return [chain for head in self._heads(acting) for chain in self._ending_in(head, acting)]

    def _likeliest(self, readings: list[Chain]) -> list[Chain]:
        """Each test narrows them, unless it would leave none."""
        tests = (
            lambda chain: chain[-1].outputs % self.outputs == 0 if self.outputs else chain[-1].outputs > 1,
            lambda chain: all(says(" ".join(_tags(chain[-1], other[-1])), _ACTOR) for other in rivals(chain)),
            lambda chain: chain[-1].outputs == self.outputs,
        )

        def rivals(chain: Chain) -> list[Chain]:
            return [other for other in readings if not _have_equal_weights(chain, other)]

        for test in tests:
            readings = list(filter(test, readings)) or readings
        return [readings[0], *rivals(readings[0])]

    def _named(self, parts: str) -> list[Layer]:
        chosen = []
        for part in map(operator.methodcaller("strip", ". "), parts.split(",")):
            under = [layer for layer in self.all if is_under(layer.name, part)]
            if not under:
                raise InputError(f"{self.file} has no layer under {part}. Its layers are {listed(self.all)}.")
            chosen += next(iter(chains(under, ordered=self.ordered)), under) if "," in parts else under
        return chosen

    def _check_is_plain(self, chain: Chain) -> None:
        if strange := [layer for layer in chain if says(layer.name, _NO_CHAIN)]:
            raise InputError(
                f"The name {strange[0].name} suggests that {self.file} is no plain chain of layers, and a state dict "
                f"does not show how they are joined. {WAY_OUT} If it is a chain, pass {self._as_part(chain)}."
            )
        if len(chain) < len(self.all) and (pair := _side_by_side(chain)):
            raise self._unclear([tuple(layer for layer in chain if layer is not other) for other in reversed(pair)])

    def _check_is_no_critic(self) -> None:
        linear = [layer for layer in self.all if layer.kind == "linear"]
        ends = [layer for layer in linear if layer.outputs in (1, self.outputs)]
        names = [f"{self.file} {layer.name}" for layer in ends]
        is_named_so = all(says(name, r"critic\w*") and not says(name, _ACTOR) for name in names)
        if ends and is_named_so and all(layer.outputs == 1 for layer in ends):
            raise InputError(f"{self.file} seems to hold only a critic, which gives a value. Give the actor's file.")

    def acting(self, parts: str | None) -> Chain:
        """`parts` are the user's: names with commas, in the order in which they are applied."""
        if len(self.all) > _MOST_LAYERS:
            raise InputError(f"{self.file} has over {_MOST_LAYERS} layers. Save the acting network by itself.")
        if not parts:
            self._check_is_no_critic()
        layers = self._named(parts) if parts else self.all
        if parts and "," in parts and all(one.outputs == other.inputs for one, other in itertools.pairwise(layers)):
            return tuple(layers)
        readings = self._readings(layers)
        if not readings:
            sizes = ", ".join(f"{layer.name} ({layer.inputs} to {layer.outputs})" for layer in layers)
            raise InputError(
                f"The layers of {self.file} do not form one chain from the observation to the actions: {sizes}. "
                f"Name those that act, in order, with --acting NAME,NAME. If it has branches that join: {WAY_OUT}"
            )
        chain, *rivals = self._likeliest(readings)
        if not parts:
            self._check_is_plain(chain)
        if rivals:
            raise self._unclear([chain, *rivals])
        return chain

    def value_stream(self, advantages: Chain, atoms: int) -> Chain | None:
        """Of a dueling network. Only where a softmax follows does it change which action is best."""
        trunk = ".".join(common_path(*advantages)[: len(advantages[0].path) - 1])
        near = [one for one in self.all if is_under(one.name, trunk)]
        near = [one for one in near if says(one.name, _COPY) == says(advantages[-1].name, _COPY)]
        heads = [head for head in self._heads(near) if head.outputs == atoms]
        streams = [chain for head in heads for chain in self._ending_in(head, near)]
        if heads and len(streams) != 1:
            raise InputError(f"The value stream of {self.file}, which ends in {listed(heads)}, is unclear. {WAY_OUT}")
        return streams[0] if streams else None
