"""What the detector sees of a fleet."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from brittle.learn.rollout import Transitions


def finite_or_zero(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, posinf=0, neginf=0)


class Watched(NamedTuple):
    """With the leading axes (step, worker), or a row for each step of one worker."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any
    present: Any  # false where a worker took no step, or sent nothing that can be used
    paired: Any  # whether `next_obs` is what followed
    first: Any = None  # of an episode; the tests work it out as steps arrive
    log_probabilities: Any = None  # of each action, under the policy that a healthy worker draws from
    deviation: Any = None  # how far the action is from that of an agent that the workers only resemble

    @property
    def ended(self) -> Any:
        return self.terminated | self.truncated

    @staticmethod
    def blank(workers: int, obs: Any) -> "Watched":
        """One step of each worker, for discrete actions and observations like this one."""
        seen = jnp.zeros((1, workers, *obs.shape), obs.dtype)
        flags = jnp.zeros((1, workers), bool)
        return Watched(seen, flags.astype(jnp.int32), flags.astype(jnp.float32), seen, flags, flags, flags, flags)

    @staticmethod
    def of(batch: Transitions, log_probabilities: Any) -> "Watched":
        present = jnp.broadcast_to(batch.arrived, batch.reward.shape)
        paired = ~(batch.terminated | batch.truncated)  # some trainers hold the next episode's start there
        return Watched(*batch[:6], present, paired, log_probabilities=log_probabilities)
