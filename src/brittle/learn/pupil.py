"""What a hardened agent sees: its observation, perhaps a history of them, and against delay its own last actions."""

from dataclasses import replace
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle.envs.actions import Actions, BoxActions
from brittle.networks import MASK, MEMORY, Dense, Inputs, Network, Node
from brittle.networks.operations import Choice, Clip, Concatenate, History, Slice
from brittle.pytrees import Module


def coded(action: Array, actions: Actions) -> Array:
    """One-hot, or from -1 to 1."""
    return actions.to_unit(action) if isinstance(actions, BoxActions) else jax.nn.one_hot(action, actions.size)


@final
class Pupil(Module):
    """All but its head, which turns these features into scores, or into Box actions from -1 to 1."""

    inputs: Inputs
    history: History | None
    recalled: int = eqx.field(static=True)  # of its own actions, the newest first; only beside a history
    actions: Actions = eqx.field(static=True)

    @property
    def _history_size(self) -> int:
        width = self.inputs.width
        return width if self.history is None else self.history.shape((width,))[0]

    @property
    def size(self) -> int:
        return self._history_size + self.recalled * self.actions.size

    @property
    def front(self) -> Network:
        """It gives the features. Its memory has their shape, and `remembered` renews it."""
        if self.history is None:
            return Network(self.inputs, ())
        nodes = [Node(Slice(0, self._history_size), (MEMORY,)), Node(self.history, (0, 1))]
        if self.recalled:
            nodes += [Node(Slice(self._history_size, self.size), (MEMORY,)), Node(Concatenate(), (2, 3))]
        return Network(self.inputs, tuple(nodes), (self.size,), remembered=len(nodes))

    @property
    def _older_actions(self) -> Slice:
        return Slice(self._history_size, self.size - self.actions.size)

    def remembered(self, features: Array, action: Array) -> Any:
        if not self.recalled:
            return () if self.history is None else features
        newest = coded(action, self.actions).clip(-1, 1)
        return jnp.concatenate([features[:, : self._history_size], newest, self._older_actions(features)], axis=1)

    def whole(self, head: Network) -> Network:
        """From observations to scores, or to actions in the environment's units."""
        first, *others = head.operations
        assert isinstance(first, Dense)
        network = self.front.followed_by(Dense(first.weight / head.inputs.scale[:, None], first.bias), *others)
        actions = self.actions
        is_box = isinstance(actions, BoxActions)
        scale, centre = (
            (actions.radius[0], actions.centre[0]) if is_box else (np.ones(actions.size), np.zeros(actions.size))
        )
        if not self.recalled:
            return network.then(np.diag(scale), centre) if is_box else network
        outputs = len(network.nodes)
        nodes = (
            Node(Clip(1.0), (outputs,)) if is_box else Node(Choice(), (outputs, MASK)),
            Node(self._older_actions, (MEMORY,)),
            Node(Concatenate(), (2, outputs + 1, outputs + 2)),
            Node(Dense(jnp.asarray(np.diag(scale), jnp.float32), jnp.asarray(centre, jnp.float32)), (outputs,)),
        )
        return replace(network, nodes=(*network.nodes, *nodes), remembered=outputs + 3)
