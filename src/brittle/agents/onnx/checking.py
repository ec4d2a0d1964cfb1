"""Whether a converted model is the one that onnxruntime runs, and can be attacked through its gradient."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.agents.onnx.outputs import choices
from brittle.agents.onnx.values import Unconvertible
from brittle.agents.policy import NetworkPolicy
from brittle.envs.survey import Probes

_TOLERANCE = 1e-4  # of the largest number that is compared
_LEAST_LIVE_SHARE = 0.1  # of observations; a sound network too may be saturated at many
_BATCH = 32  # which `host.compiled` compiles quickly, and an evaluation uses again


def _memory(memories: np.ndarray, rows: slice) -> np.ndarray | tuple[()]:
    return memories[:-1][rows].astype(np.float32) if memories.size else ()


def _check_close(what: str, found: np.ndarray, expected: np.ndarray) -> None:
    with np.errstate(invalid="ignore"):
        error = np.where(found == expected, 0, np.abs(found - expected)).max(initial=0)
    if not error <= _TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0):
        raise Unconvertible(f"once converted, its {what} differ from onnxruntime's by up to {error:.2g}")


def _check_choices(scores: np.ndarray, chosen: np.ndarray, legal: np.ndarray) -> None:
    """Rounding may settle a near tie either way. An exact tie must be settled as the model settles it."""
    own = scores.argmax(1)
    shortfall = scores.max(1) - scores[np.arange(len(scores)), chosen]
    near_tie = shortfall <= _TOLERANCE * np.abs(scores[legal & np.isfinite(scores)]).max(initial=0)
    differing = own != chosen
    if (differing & ~near_tie).any() or differing.mean() > 0.01:
        raise Unconvertible(
            f"once converted, its action differs from onnxruntime's at {differing.sum()} of {len(own)} observations"
        )


def check_agreement(
    policy: NetworkPolicy, probes: Probes, memories: np.ndarray, expected: np.ndarray, decision: np.ndarray | None
) -> None:
    """Each step starts from onnxruntime's memory, so that rounding cannot build up.

    `expected` is what the network should give. For discrete actions, `decision` is the model's own output.
    """
    batches = [slice(start, start + _BATCH) for start in range(0, len(probes), _BATCH)]
    steps = [policy.preferences(probes[rows].obs, _memory(memories, rows), probes[rows].mask) for rows in batches]
    found = np.concatenate([preferences for _, preferences in steps])
    legal = np.ones(found.shape, bool) if probes.mask is None else probes.mask
    _check_close("actions" if decision is None else "scores", found[legal], expected[legal])
    if memories.size:
        _check_close("states", np.concatenate([memory for memory, _ in steps]), memories[1:])
    if decision is not None:
        ranked = np.where(legal, decision, -np.inf) if decision.shape[1] > 1 else decision
        _check_choices(found, choices(ranked).astype(int), legal)


@host.compiled
def _slopes(policy: NetworkPolicy, obs: Array, memory: Array, mask: Array | None) -> Array:
    def blend(shown: Array) -> Array:
        preferences = policy.preferences(shown, memory, mask)[1]
        return jnp.sum(preferences @ jnp.cos(jnp.arange(preferences.shape[1])))  # unequal, or they might cancel

    return jax.grad(blend)(obs.astype(jnp.float32))


def check_gradient(policy: NetworkPolicy, probes: Probes, memories: np.ndarray) -> None:
    rows = slice(None, None, -(-len(probes) // _BATCH))
    slopes = _slopes(policy, probes[rows].obs, _memory(memories, rows), probes[rows].mask)
    if not np.isfinite(slopes).all():
        raise Unconvertible("its gradient is not finite")
    if np.mean(slopes.reshape(len(slopes), -1).any(1)) < _LEAST_LIVE_SHARE:
        raise Unconvertible("its gradient is zero at nearly every observation")
