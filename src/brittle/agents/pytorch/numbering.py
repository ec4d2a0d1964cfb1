"""Where the names in a state dict leave room for an activation."""

import itertools
import operator
from collections.abc import Collection, Sequence


def _path(name: str) -> list[str]:
    return [part for part in name.split(".") if part]


def _shared_depth(one: list[str], other: list[str]) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(operator.eq, one, other)))


class Numbering:
    """`owners` are the modules with weights. `modules` are all of them, in order, where PyTorch recorded that.

    `roots` are the paths to the state dicts.
    """

    def __init__(self, owners: Collection[str], modules: Sequence[str], roots: Collection[str]) -> None:
        self._roots = [_path(name) for name in roots]
        self.knows_modules = bool(modules)
        self._owners = [_path(name) for name in owners]
        self._modules = [_path(name) for name in modules]
        used = {tuple(path[:depth]) for path in self._owners for depth in range(len(path) + 1)}
        parents = {tuple(path[:-1]) for path in self._modules}
        self._weightless = [path for path in self._modules if tuple(path) not in used | parents]

    def _lists_its_activations(self, parent: list[str]) -> bool:
        """True of a Sequential. A ModuleList numbers its layers too, but leaves the activations to `forward`."""
        depth = len(parent)
        children = {path[depth] for path in self._owners if path[:depth] == parent and len(path) > depth}
        if not all(child.isdigit() for child in children):
            return False
        numbers = sorted(map(int, children))
        has_gaps = numbers != list(range(len(numbers)))
        return parent in self._roots or has_gaps or any(path[:-1] == parent for path in self._weightless)

    def _nothing_between(self, earlier: list[str], later: list[str]) -> bool:
        if earlier not in self._modules or later not in self._modules:
            return False
        depth = _shared_depth(earlier, later) + 1
        place = self._modules.index

        def is_between(path: list[str]) -> bool:
            follows = place(path) > place(earlier)
            precedes = place(path) < place(later)
            if path[:depth] in (earlier[:depth], later[:depth]):
                return follows if path[:depth] == earlier[:depth] else precedes
            return follows and precedes and not any(owner[:depth] == path[:depth] for owner in self._owners)

        return not any(map(is_between, self._weightless))

    def ends_its_sequential(self, name: str) -> bool:
        path = _path(name)
        siblings = [other for other in self._modules if other[:-1] == path[:-1]]
        return siblings[-1:] == [path] and "".join(path[-1:]).isdigit()

    def ends_its_state_dict(self, name: str) -> bool:
        """Only a Sequential that was saved by itself has no `forward` that could do more after its last module."""
        path = _path(name)
        root = max((root for root in self._roots if path[: len(root)] == root), key=len)
        inside = [other for other in self._modules if other[: len(root)] == root]
        return inside[-1:] == [path] and all(part.isdigit() for part in path[len(root) :])

    def _has_activation(self, earlier: list[str], later: list[str]) -> bool | None:
        depth = _shared_depth(earlier, later)
        rest = earlier[depth:] + later[depth:]
        if len(rest) > 1 and all(part.isdigit() for part in rest):
            adjacent = int(later[depth]) - int(earlier[depth]) == 1 if len(rest) == 2 else False
            if not (adjacent or self._nothing_between(earlier, later)):
                return True
            return not self._lists_its_activations(earlier[:depth])
        ends_a_sequential = "".join(earlier[-1:]).isdigit() and self._lists_its_activations(earlier[:-1])
        has_loose_module = any(not path[-1].isdigit() for path in self._weightless)
        return None if ends_a_sequential and self._nothing_between(earlier, later) and not has_loose_module else True

    def activations_between(self, layers: Sequence[str]) -> list[bool | None]:
        """For each pair of consecutive layers. None where only the network's `forward` could tell."""
        return [self._has_activation(*pair) for pair in itertools.pairwise(map(_path, layers))]
