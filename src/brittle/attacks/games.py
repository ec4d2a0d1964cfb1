"""Environments in which the learner is the adversary, and the agent is part of the world."""

from abc import abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle.agents.base import Policy
from brittle.agents.network import Inputs, Network, make_inputs
from brittle.attacks.gradient import Pusher
from brittle.envs.batch import Step, Wrapper


class Position(NamedTuple):
    inner: Any
    obs: Array
    own: Array  # the agent's choice at `obs`
    score: Array  # the agent's, so far in the episode


class Sight(eqx.Module):
    """What a timing adversary sees: the observation and, unless it is an image, the agent's next action."""

    inputs: Inputs
    n_actions: int = eqx.field(static=True)

    def __call__(self, obs: Array, own: Array) -> Array:
        if self.inputs.image:
            return obs
        return jnp.concatenate([self.inputs(obs), jax.nn.one_hot(own, self.n_actions)], axis=1)

    def learner_inputs(self, example: np.ndarray) -> tuple[Inputs, np.ndarray]:
        seen = np.asarray(self(jnp.asarray(example[None], jnp.float32), jnp.zeros(1, jnp.int32)))[0]
        return (self.inputs, example) if self.inputs.image else (make_inputs(seen.shape), seen)


class Game(Wrapper):
    agent: Policy

    @abstractmethod
    def executed(self, position: Position, choice: Array, noise: Array) -> Array: ...

    @abstractmethod
    def payoff(self, position: Position, choice: Array, step: Step) -> Step:
        """The agent's step, with the adversary's reward in it."""

    def seen(self, obs: Array, own: Array) -> Array:
        return obs

    def draw(self, key: Array, shape: tuple[int, int]) -> Any:
        inner_key, noise_key = jax.random.split(key)
        return self.inner.draw(inner_key, shape), jax.random.uniform(noise_key, (*shape, 2, self.count))

    def reset(self, key: Array) -> tuple[Position, Array]:
        inner_key, noise_key = jax.random.split(key)
        inner, obs = self.inner.reset(inner_key)
        own = self.agent.choose(obs, jax.random.uniform(noise_key, (self.count,)))
        return Position(inner, obs, own, jnp.zeros(self.count)), self.seen(obs, own)

    def step(self, state: Position, action: Array, draw: Any) -> tuple[Position, Step]:
        inner_draw, (noise, next_noise) = draw
        inner, step = self.inner.step(state.inner, self.executed(state, action, noise), inner_draw)
        own = self.agent.choose(step.obs, next_noise)
        after = Position(inner, step.obs, own, jnp.where(step.game_over, 0, state.score + step.score))
        # At a time limit `own` belongs to the next episode; one such step in an episode is not worth a second query.
        step = step._replace(action=action, obs=self.seen(step.obs, own), next_obs=self.seen(step.next_obs, own))
        return after, self.payoff(state, action, step)


class Algorithm2(Game):
    """Behzadan and Hsu: choice 1 forces the copy's worst action and costs 1, and the end pays R_max - R."""

    copy: Network
    best_return: Array

    def executed(self, position: Position, choice: Array, noise: Array) -> Array:
        return jnp.where(choice == 1, self.copy(position.obs).argmin(-1), position.own)

    def payoff(self, position: Position, choice: Array, step: Step) -> Step:
        bonus = step.game_over * (self.best_return - position.score - step.score)
        return step._replace(reward=bonus - choice, terminated=step.game_over)  # the bonus settles the episode


class PaidPerStep(Game):
    """The adversary names the action. It gets minus the agent's reward, and pays when it overrules the agent."""

    sight: Sight
    cost: Array

    def seen(self, obs: Array, own: Array) -> Array:
        return self.sight(obs, own)

    def executed(self, position: Position, choice: Array, noise: Array) -> Array:
        return choice

    def payoff(self, position: Position, choice: Array, step: Step) -> Step:
        return step._replace(reward=-step.reward - self.cost * (choice != position.own))


class Steering(Game):
    """PA-AD (Sun et al. 2022): the adversary names an action, and PGD tries to make the agent take it."""

    pusher: Pusher

    def executed(self, position: Position, choice: Array, noise: Array) -> Array:
        return self.agent.choose(self.pusher.towards(position.obs, choice), noise)

    def payoff(self, position: Position, choice: Array, step: Step) -> Step:
        return step._replace(reward=-step.reward)


class Counted(Wrapper):
    """Adds up the adversary's choices in the episodes that have ended. For Algorithm 2, its perturbations."""

    def draw(self, key: Array, shape: tuple[int, int]) -> Any:
        return self.inner.draw(key, shape)

    def reset(self, key: Array) -> tuple[Any, Array]:
        inner, obs = self.inner.reset(key)
        return (inner, jnp.zeros(self.count, jnp.int32), jnp.int32(0)), obs

    def restart(self, state: Any, key: Array) -> tuple[Any, Array]:
        (inner, running, _), obs = self.reset(key)
        return (inner, running, state[2]), obs

    def step(self, state: Any, action: Array, draw: Any) -> tuple[Any, Step]:
        inner, step = self.inner.step(state[0], action, draw)
        running = state[1] + action
        return (inner, running * ~step.game_over, state[2] + jnp.sum(running * step.game_over)), step

    def gauges(self, state: Any) -> dict[str, Array]:
        return {"choices": state[2]}
