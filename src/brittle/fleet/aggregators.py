"""Rules that turn per-worker gradients into one. Workers outside `present` hold zeros, and are ignored."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# (gradients, present, assumed number of faulty workers, memory) -> (gradient, memory)
Aggregator = Callable[[Array, Array, Array, Any], tuple[Array, Any]]
_MOMENTUM = 0.9


def _weighted_mean(gradients: Array, weights: Array) -> Array:
    return weights / jnp.maximum(weights.sum(), 1e-30) @ gradients


def _ranks(values: Array, present: Array) -> Array:
    """Each worker's place among those present, column by column. Counting beats XLA's sort on a CPU."""
    workers = jnp.arange(len(values))[:, None]
    return sum(
        (
            present[other] & jnp.where(other < workers, values[other, None] <= values, values[other, None] < values)
        ).astype(jnp.int32)
        for other in range(len(values))
    ) + jnp.zeros(values.shape, jnp.int32)


def _middle_mean(values: Array, present: Array, cut: Array | int) -> Array:
    """Column by column, the mean without the `cut` highest and the `cut` lowest; at most that leaves the median."""
    count = present.sum()
    ranks = _ranks(values, present)
    cut = jnp.minimum(cut, (count - 1) // 2)
    kept = present[:, None] & (ranks >= cut) & (ranks < count - cut)
    return jnp.where(kept, values, 0).sum(0) / jnp.maximum(count - 2 * cut, 1)


def median_of(values: Array, present: Array) -> Array:
    return _middle_mean(values, present, len(values))


def mean(gradients: Array, present: Array, assumed: Array, memory: Any) -> tuple[Array, Any]:
    return _weighted_mean(gradients, present), memory


def median(gradients: Array, present: Array, assumed: Array, memory: Any) -> tuple[Array, Any]:
    """Yin et al. (2018)."""
    return median_of(gradients, present), memory


def trimmed_mean(gradients: Array, present: Array, assumed: Array, memory: Any) -> tuple[Array, Any]:
    """Yin et al. (2018)."""
    return _middle_mean(gradients, present, assumed), memory


def krum(gradients: Array, present: Array, assumed: Array, memory: Any) -> tuple[Array, Any]:
    """Blanchard et al. (2017): the gradient that is closest to its n - f - 2 nearest neighbours."""
    distances = jnp.sum((gradients[:, None] - gradients[None]) ** 2, axis=-1)
    distances = jnp.where(present[None] & ~jnp.eye(len(gradients), dtype=bool), distances, jnp.inf)
    near = jnp.arange(len(gradients)) < jnp.maximum(present.sum() - assumed - 2, 1)
    totals = jnp.nan_to_num(jnp.where(near[None], jnp.sort(distances), 0).sum(1))
    return gradients[jnp.argmin(jnp.where(present, totals, jnp.inf))], memory


def geometric_median(gradients: Array, present: Array, assumed: Array, memory: Any) -> tuple[Array, Any]:
    """By smoothed Weiszfeld steps (Pillutla et al. 2022), from the coordinate median, which no outlier can move far."""

    def improve(_: Any, centre: Array) -> Array:
        return _weighted_mean(gradients, present / jnp.maximum(jnp.linalg.norm(gradients - centre[None], axis=1), 1e-8))

    return jax.lax.fori_loop(0, 10, improve, median_of(gradients, present)), memory


def centered_clipping(gradients: Array, present: Array, assumed: Array, memory: Any) -> tuple[Array, Any]:
    """Karimireddy et al. (2021), with worker momentum. The radius is the median distance, so it needs no scale."""
    momenta, centre = memory
    momenta = jnp.where(present[:, None], _MOMENTUM * momenta + (1 - _MOMENTUM) * gradients, momenta)
    offsets = momenta - centre[None]
    distances = jnp.linalg.norm(offsets, axis=1)
    shrink = jnp.minimum(1, median_of(distances[:, None], present) / jnp.maximum(distances, 1e-30))
    centre = centre + _weighted_mean(offsets * shrink[:, None], present)
    return centre, (momenta, centre)


def initial_memory(aggregator: Aggregator, workers: int, size: int) -> Any:
    return (jnp.zeros((workers, size)), jnp.zeros(size)) if aggregator is centered_clipping else ()


AGGREGATORS: dict[str, Aggregator] = {
    "none": mean,
    "quarantine": mean,
    "median": median,
    "trimmed-mean": trimmed_mean,
    "krum": krum,
    "geometric-median": geometric_median,
    "centered-clipping": centered_clipping,
}
