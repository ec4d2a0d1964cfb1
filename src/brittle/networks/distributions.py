"""Distributions over actions, for which a network's outputs are the parameters."""

from abc import abstractmethod
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle.networks.products import pick
from brittle.pytrees import Module


def weighted_choice(weights: Array, noise: Array) -> Array:
    """An index for each row, drawn in proportion to its weights by one uniform number from [0, 1)."""
    cumulative = weights @ np.triu(np.ones((weights.shape[-1],) * 2, np.float32))  # faster than cumsum on a CPU
    return jnp.sum(cumulative < (1 - noise[:, None]) * cumulative[:, -1:], axis=-1, dtype=jnp.int32)


class Distribution(Module):
    """One for each observation of a batch."""

    @abstractmethod
    def sample(self, noise: Array) -> Array:
        """`noise` is uniform on [0, 1), and is all the randomness there is."""

    @abstractmethod
    def log_prob(self, action: Array) -> Array: ...

    @abstractmethod
    def entropy(self) -> Array: ...


@final
class Categorical(Distribution):
    log_probabilities: Array

    @staticmethod
    def from_logits(logits: Array) -> "Categorical":
        return Categorical(jax.nn.log_softmax(logits))

    def sample(self, noise: Array) -> Array:
        return weighted_choice(jnp.exp(self.log_probabilities), noise)

    def log_prob(self, action: Array) -> Array:
        return pick(self.log_probabilities, action)

    def entropy(self) -> Array:
        return -jnp.sum(jnp.exp(self.log_probabilities) * self.log_probabilities, axis=-1)
