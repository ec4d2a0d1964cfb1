"""Prioritised replay (Schaul et al. 2016), whose first rows are demonstrations that are never overwritten."""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle.demos.base import Demonstrations
from brittle.learn import losses
from brittle.learn.rollout import Transitions
from brittle.networks.distributions import weighted_choice
from brittle.pytrees import Module

_ACTION, _REWARD, _TERMINATED, _LAST = range(4)


class SumTree(Module):
    """Three wide levels in place of many binary ones, since on a CPU the cost is in the number of operations."""

    leaves: Array  # (width², width)
    sums: Array  # (width²,)

    @staticmethod
    def of(masses: np.ndarray) -> "SumTree":
        width = math.ceil(len(masses) ** (1 / 3) + 1e-9)
        leaves = np.pad(masses.astype(np.float32), (0, width**3 - len(masses))).reshape(-1, width)
        return SumTree(*jax.device_put((leaves, leaves.sum(1))))

    def set(self, indices: Array, masses: Array) -> "SumTree":
        leaves = self.leaves.ravel().at[indices].set(masses).reshape(self.leaves.shape)
        row = jax.lax.div(indices, leaves.shape[1])
        return SumTree(leaves, self.sums.at[row].set(leaves[row].sum(1)))

    def sample(self, noise: Array) -> tuple[Array, Array]:
        """Indices in proportion to their masses, and those masses. `noise` has the shape (3, batch)."""
        width = self.leaves.shape[1]
        groups = self.sums.reshape(width, width)
        group = weighted_choice(groups.sum(1)[None], noise[0])
        row = group * width + weighted_choice(groups[group], noise[1])
        column = weighted_choice(self.leaves[row], noise[2])
        return row * width + column, self.leaves[row, column]


class Replayed(NamedTuple):
    """Sampled steps. The fields after `is_demo` have a leading axis: the one-step outcome, then any n-step one."""

    obs: Array
    action: Array
    is_demo: Array
    reward: Array
    discount: Array
    next_obs: Array
    next_mask: Array | None


class Replay(Module):
    obs: Array
    next_obs: Array
    next_mask: Array | None
    facts: Array  # a row of numbers for each step, packed so that one gather reads them
    tree: SumTree
    n_demos: Array
    added: Array
    highest_mass: Array

    @staticmethod
    def holding(demos: Demonstrations | None, capacity: int, example: np.ndarray, masked_actions: int = 0) -> "Replay":
        """`capacity` counts the demonstrations. Where actions are masked, give their number."""
        obs, next_obs = np.zeros((2, capacity, *example.shape), example.dtype)
        facts = np.zeros((capacity, 4), np.float32)
        next_mask = np.ones((capacity, masked_actions), bool) if masked_actions else None
        count = len(demos) if demos else 0
        if demos:
            assert demos.rewards is not None and count < capacity
            obs[:count] = demos.observations
            next_obs[:count] = demos.next_observations
            facts[:count] = np.stack([demos.actions, demos.rewards, demos.terminated, demos.last], 1)
            if next_mask is not None and demos.masks is not None:
                next_mask[:count] = demos.next_masks
        tree = SumTree.of(np.arange(capacity) < count)
        tables = jax.device_put((obs, next_obs, next_mask, facts))
        n_demos, added, highest_mass = jax.device_put((np.int32(count), np.int32(0), np.float32(1)))
        return Replay(*tables, tree=tree, n_demos=n_demos, added=added, highest_mass=highest_mass)

    def _own_row(self, order: Array) -> Array:
        return self.n_demos + order % (len(self.facts) - self.n_demos)

    def add(self, step: Transitions) -> "Replay":
        """One step of each worker, at the highest priority yet seen. Missing steps leave their rows free."""
        taken = True if step.missing is None else ~step.missing.any()
        rows = self._own_row(self.added + jnp.arange(len(step.action)))
        columns = [step.action, step.reward, step.terminated, step.terminated | step.truncated]
        return replace(
            self,
            obs=self.obs.at[rows].set(step.obs),
            next_obs=self.next_obs.at[rows].set(step.next_obs),
            next_mask=None if self.next_mask is None else self.next_mask.at[rows].set(step.next_mask),
            facts=self.facts.at[rows].set(jnp.stack(columns, axis=1).astype(jnp.float32)),
            tree=self.tree.set(rows, jnp.broadcast_to(taken * self.highest_mass, rows.shape)),
            added=self.added + taken * len(rows),
        )

    def cut(self, workers: int) -> "Replay":
        """Mark each worker's newest step as one that the next will not continue."""
        return replace(self, facts=self.facts.at[self._own_row(self.added - 1 - jnp.arange(workers)), _LAST].set(1))

    def reprioritised(self, rows: Array, masses: Array) -> "Replay":
        highest = jnp.maximum(self.highest_mass, masses.max())
        return replace(self, tree=self.tree.set(rows, masses), highest_mass=highest)

    def _chains(self, rows: Array, n_step: int, workers: int) -> tuple[Array, Array]:
        """For each row: its worker's next steps, and which of them have no successor yet."""
        if n_step == 1:
            return rows[:, None], jnp.ones((len(rows), 1), bool)
        is_demo = rows < self.n_demos
        ahead = jnp.arange(n_step)[None]
        order = rows - self.n_demos
        chain = jnp.where(is_demo[:, None], rows[:, None] + ahead, self._own_row(order[:, None] + workers * ahead))
        written_since = (self.added - 1 - order) % (len(self.facts) - self.n_demos)
        return chain, ~is_demo[:, None] & (ahead >= (written_since // workers)[:, None])

    def read(self, rows: Array, n_step: int, gamma: float, workers: int) -> Replayed:
        is_demo = rows < self.n_demos
        chain, newest = self._chains(rows, n_step, workers)
        facts = self.facts.at[chain].get(mode="clip")
        ended = facts[..., _TERMINATED] > 0
        last = (facts[..., _LAST] > 0) | newest
        n_step_return = jax.vmap(losses.n_step_return, (0, 0, 0, None))
        outcomes = [n_step_return(facts[:, :n, _REWARD], ended[:, :n], last[:, :n], gamma) for n in sorted({1, n_step})]
        reward, discount, final = (jnp.stack(parts) for parts in zip(*outcomes, strict=True))
        ends = chain.T if n_step == 1 else jnp.take_along_axis(chain.T, final, axis=0)
        action = facts[:, 0, _ACTION].astype(jnp.int32)
        next_mask = None if self.next_mask is None else self.next_mask[ends]
        return Replayed(self.obs[rows], action, is_demo, reward, discount, self.next_obs[ends], next_mask)
