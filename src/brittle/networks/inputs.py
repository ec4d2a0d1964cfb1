"""The preprocessing that a network carries with it."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle.envs.spaces import Spaces, channels_first
from brittle.networks.operations import on_device
from brittle.pytrees import Module


class Inputs(Module):
    """`clip((x - offset) / scale)`. Images turn channels-last first, and all else is flattened."""

    offset: Array
    scale: Array
    clip: Array
    image: bool = eqx.field(static=True, default=False)
    n_states: int = eqx.field(static=True, default=0)  # above 0: `x - offset` is made one-hot instead

    @property
    def width(self) -> int:
        """Of the last axis of its result."""
        return self.n_states or self.offset.shape[-1]

    def __call__(self, obs: Array) -> Array:
        if self.n_states:
            return jax.nn.one_hot((obs.reshape(len(obs)) - self.offset).astype(jnp.int32), self.n_states)
        x = obs.astype(jnp.float32)
        if not self.image:
            x = x.reshape(len(x), -1)
        elif x.ndim == 3:
            x = x[..., None]
        elif channels_first(x.shape[1:]):
            x = x.transpose(0, 2, 3, 1)
        return jnp.clip((x - self.offset[None]) / self.scale[None], -self.clip[None], self.clip[None])


def make_inputs(
    shape: tuple[int, ...],
    offset: np.ndarray | float = 0.0,
    scale: np.ndarray | float = 1.0,
    clip: np.ndarray | float = np.inf,
    *,
    image: bool = False,
    n_states: int = 0,
) -> Inputs:
    """`shape` is that of the features: flat, or channels-last."""
    arrays = (on_device(np.broadcast_to(value, shape)) for value in (offset, scale, clip))
    return Inputs(*arrays, image=image, n_states=n_states)


def standardising(spaces: Spaces, observations: np.ndarray, wider: np.ndarray | None = None) -> Inputs:
    """Inputs that standardise `observations`, but never magnify `wider` ones more than tenfold."""
    if spaces.kind == "discrete":
        return make_inputs((), float(spaces.low), n_states=spaces.n_states)
    if spaces.kind == "image":
        frames = observations[:: max(1, len(observations) // 1000)].astype(np.float32)
        frames = frames[..., None] if frames.ndim == 3 else frames
        frames = frames.transpose(0, 2, 3, 1) if channels_first(frames.shape[1:]) else frames
        mean = frames.mean(0)
        # The typical frame's, since a stack's blank frames at an episode's start would inflate the overall deviation.
        typical = float(np.median((frames - mean).std((1, 2, 3))))
        overall = float((frames - mean).std())
        # Pixels that vary most, such as a score's digits, are scaled down so that they do not drown small objects.
        return make_inputs(
            mean.shape, mean, 2 * np.maximum(frames.std(0), max(typical, overall / 4) or 0.5), image=True
        )
    rows = observations.reshape(len(observations), -1).astype(np.float64)
    spread = rows.std(0)
    if wider is not None:
        spread = np.maximum(spread, 0.1 * wider.reshape(len(wider), -1).astype(np.float64).std(0))
    unscaled = (spread < 1e-8) | spaces.categorical.ravel()
    return make_inputs(spread.shape, rows.mean(0), np.where(unscaled, 1.0, spread))
