"""Distributions over actions, for which a network's outputs are the parameters."""

import math
from abc import abstractmethod
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.networks.products import pick
from brittle.pytrees import Module

ILLEGAL = -1e30


def weighted_choice(weights: Array, noise: Array) -> Array:
    """An index for each row, drawn in proportion to its weights by one uniform number from [0, 1)."""
    cumulative = weights @ np.triu(np.ones((weights.shape[-1],) * 2, np.float32))  # faster than cumsum on a CPU
    return jnp.sum(cumulative < (1 - noise[:, None]) * cumulative[:, -1:], axis=-1, dtype=jnp.int32)


def masked(scores: Any, mask: Any) -> Any:
    """Illegal actions score lower than any other. The number is finite, so that products with 0 stay 0."""
    return scores if mask is None else host.namespace(scores).where(mask, scores, np.float32(ILLEGAL))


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
    def from_logits(logits: Array, mask: Array | None = None) -> "Categorical":
        return Categorical(jax.nn.log_softmax(masked(logits, mask)))

    def sample(self, noise: Array) -> Array:
        return weighted_choice(jnp.exp(self.log_probabilities), noise)

    def log_prob(self, action: Array) -> Array:
        return pick(self.log_probabilities, action)

    def entropy(self) -> Array:
        return -jnp.sum(jnp.exp(self.log_probabilities) * self.log_probabilities, axis=-1)


@final
class Gaussian(Distribution):
    """Independent in each dimension."""

    mean: Array
    log_deviation: Array

    @staticmethod
    def from_outputs(outputs: Array) -> "Gaussian":
        """The means, and then the logarithms of the deviations."""
        return Gaussian(*jnp.split(outputs, 2, axis=-1))

    def sample(self, noise: Array) -> Array:
        return self.mean + jnp.exp(self.log_deviation) * jax.scipy.special.ndtri(jnp.maximum(noise, 2**-25))

    def log_prob(self, action: Array) -> Array:
        score = (action - self.mean) * jnp.exp(-self.log_deviation)
        return -jnp.sum(score**2 / 2 + self.log_deviation + math.log(math.tau) / 2, axis=-1)

    def entropy(self) -> Array:
        return jnp.sum(self.log_deviation + math.log(math.tau * math.e) / 2, axis=-1)
