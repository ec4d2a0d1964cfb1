"""What is usual in a fleet: the median worker's running means."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

_MEMORY = 2000  # samples


def median_where(values: Array, among: Array) -> Array:
    """Along the first axis, and 0 where there are none."""
    count = among.sum(0)
    ordered = jnp.sort(jnp.where(among, values, jnp.inf), axis=0)
    middle = [jnp.take_along_axis(ordered, (place // 2)[None], axis=0)[0] for place in (count - 1, count)]
    return jnp.where(count > 0, (middle[0] + middle[1]) / 2, 0)


class Norms(NamedTuple):
    means: dict[str, Array]  # (worker, column)
    counts: dict[str, Array]  # (worker, 1)
    usual: dict[str, Array]  # (1, column)

    @staticmethod
    def empty(workers: int, widths: dict[str, int]) -> "Norms":
        return Norms(
            {name: jnp.zeros((workers, width)) for name, width in widths.items()},
            {name: jnp.zeros((workers, 1)) for name in widths},
            {name: jnp.zeros((1, width)) for name, width in widths.items()},
        )

    def including(self, samples: dict[str, tuple[Array, Array]], trusted: Array) -> "Norms":
        """Each has a row for every step of every worker, and says which rows count."""
        means, counts, usual = map(dict, self)
        for name, (values, counted) in samples.items():
            weights = counted.reshape(-1, len(trusted), 1)
            total = jnp.where(weights, values.reshape(*weights.shape[:2], -1), 0).sum(0)
            counts[name] = jnp.minimum(counts[name], _MEMORY) + weights.sum(0)
            means[name] += (total - weights.sum(0) * means[name]) / jnp.maximum(counts[name], 1)
            among = jnp.broadcast_to(trusted[:, None] & (counts[name] > 0), means[name].shape)
            usual[name] = median_where(means[name], among)[None]
        return Norms(means, counts, usual)
