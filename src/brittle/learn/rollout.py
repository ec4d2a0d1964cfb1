"""The steps that workers take between two updates."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from brittle.envs.batch import Env, Workers
from brittle.networks import Network

# From observations, their masks and uniform noise, to actions and any preactivations that an update can reuse.
Act = Callable[[Array, Array | None, Array], tuple[Array, tuple[Array, ...]]]


class Transitions(NamedTuple):
    """What a learner receives, with the leading axes (step, worker)."""

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminated: Array
    truncated: Array
    preactivations: tuple[Array, ...] = ()  # of the acting network's hidden layers
    missing: Array | None = None  # where no step was taken or none arrived, and the rest is zeros
    mask: Array | None = None
    next_mask: Array | None = None

    @property
    def arrived(self) -> Array:
        """For each worker."""
        return jnp.ones(self.action.shape[1], bool) if self.missing is None else ~self.missing.any(0)

    def sanitised(self) -> tuple["Transitions", Array]:
        """With zeros for each worker that sent NaN or infinity; and which workers did not."""
        sent = (self.obs, self.reward, self.next_obs)
        sound = jnp.stack([jnp.isfinite(leaf).all((0, *range(2, leaf.ndim))) for leaf in sent if _is_real(leaf)]).all(0)

        def zeroed(leaf: Array) -> Array:
            return jnp.where(sound.reshape(1, -1, *[1] * (leaf.ndim - 2)), leaf, 0) if _is_real(leaf) else leaf

        return jax.tree.map(zeroed, self), sound


def _is_real(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


class Playing(NamedTuple):
    env: Any
    obs: Any  # an array, or several
    running_score: Array

    @staticmethod
    def of(env_state: Any, obs: Array) -> "Playing":
        return Playing(env_state, obs, jnp.zeros(len(jax.tree.leaves(obs)[0])))


def roll_out(act: Act, env: Env, playing: Playing, noise: Array, draws: Any) -> tuple[Playing, Transitions, Array]:
    """A step for each row of `noise`. Also gives each worker's total score and count of the episodes that ended."""

    def one_step(carry: tuple[Playing, Array], draw: Any) -> tuple[tuple[Playing, Array], Transitions]:
        (env_state, obs, score), ended = carry
        mask = env.mask(env_state)
        action, preactivations = act(obs, mask, draw[0])
        env_state, step = env.step(env_state, action, draw[1])
        score = score + step.score
        ended = ended + jnp.stack([score * step.game_over, step.game_over])
        transition = Transitions(
            obs, step.action, step.reward, step.next_obs, step.terminated, step.truncated, preactivations
        )._replace(mask=mask, next_mask=step.next_mask)
        return (Playing(env_state, step.obs, jnp.where(step.game_over, 0, score)), ended), transition

    (playing, ended), batch = jax.lax.scan(one_step, (playing, jnp.zeros((2, env.count))), (noise, draws))
    return playing, batch, ended


class RemoteWorkers(Workers):
    """Workers that are sent the policy, and take their steps elsewhere."""

    @abstractmethod
    def roll_out(
        self, policy: Network, playing: Playing, noise: Array, draws: Any
    ) -> tuple[Playing, Transitions, Array]: ...
