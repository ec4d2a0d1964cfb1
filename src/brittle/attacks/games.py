"""Environments in which the learner is the adversary, and the agent is part of the world."""

from abc import abstractmethod
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
from jax import Array

from brittle import host
from brittle.agents.policy import Memory, Policy
from brittle.disturbances.base import Attack, AttackState, Override, State
from brittle.disturbances.forcing import AdversaryInputs
from brittle.envs.batch import Step, Wrapper
from brittle.networks import Network


class Position(NamedTuple):
    inner: Any
    obs: Array
    memory: Memory
    own: Array  # the agent's choice at `obs`, where the adversary cannot change what it sees
    score: Array  # the agent's, so far in the episode
    forced: Array  # so far in the episode
    forced_in_ended: Array  # in all the episodes that have ended


class Game(Wrapper):
    """The adversary's choice becomes the state of `attack`, which then acts as it does when it is scored."""

    agent: Policy
    attack: Attack

    @abstractmethod
    def command(self, position: Position, choice: Array) -> State: ...

    @abstractmethod
    def payoff(self, position: Position, forced: Array, step: Step) -> Step:
        """The agent's step, with the adversary's reward in it."""

    def seen(self, obs: Array, own: Array) -> Array:
        return obs

    def draw(self, key: Array, shape: tuple[int, int]) -> Any:
        return self.inner.draw(key, shape), self._noise(key, (*shape, self.count))

    def _noise(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Only where it is needed, since the generator is slow to compile."""
        return jax.random.uniform(jax.random.fold_in(key, 2**30), shape) if self.agent.uses_noise else jnp.zeros(shape)

    def _foreseen(self, memory: Memory, obs: Array, noise: Array) -> tuple[Memory, Array]:
        """An adversary that forces actions chooses after the agent has."""
        if self.attack.bound is not None:
            return memory, jnp.zeros(self.count, jnp.int32)
        memory, decision = self.agent(memory, obs, noise)
        return memory, decision.action

    def reset(self, key: Array) -> tuple[Position, Array]:
        inner, obs = self.inner.reset(key)
        memory, own = self._foreseen(self.agent.init(self.count), obs, self._noise(key, (self.count,)))
        none = jnp.zeros(self.count, jnp.int32)
        return Position(inner, obs, memory, own, jnp.zeros(self.count), none, jnp.int32(0)), self.seen(obs, own)

    def restart(self, state: Position, key: Array) -> tuple[Position, Array]:
        position, obs = self.reset(key)
        return position._replace(forced_in_ended=state.forced_in_ended), obs

    def step(self, state: Position, action: Array, draw: Any) -> tuple[Position, Step]:
        inner_draw, noise = draw
        memory = state.memory
        own = state.own
        attack = AttackState(self.command(state, action), state.forced)
        if self.attack.bound is not None:
            attack, shown = self.attack.sense(attack, state.obs, None)
            memory, (_, own) = self.agent(memory, shown, noise)
        attack, executed = self.attack.actuate(attack, state.obs, own, None)
        inner, step = self.inner.step(state.inner, executed, inner_draw)
        over = step.game_over
        memory = jax.tree.map(lambda new, old: host.where_rows(over, new, old), self.agent.init(self.count), memory)
        memory, own = self._foreseen(memory, step.obs, noise)
        score = jnp.where(over, 0, state.score + step.score)
        in_ended = state.forced_in_ended + jnp.sum(attack.spent * over)
        after = Position(inner, step.obs, memory, own, score, attack.spent * ~over, in_ended)
        # At a time limit `own` belongs to the next episode; one such step in an episode is not worth a second query.
        step = step._replace(action=action, obs=self.seen(step.obs, own), next_obs=self.seen(step.next_obs, own))
        return after, self.payoff(state, attack.spent - state.forced, step)

    def gauges(self, state: Position) -> dict[str, Array]:
        return {"forced": state.forced_in_ended}


@final
class Algorithm2(Game):
    """Behzadan and Hsu: choice 1 forces the copy's worst action and costs 1, and the end pays R_max - R."""

    copy: Network
    best_return: float

    def command(self, position: Position, choice: Array) -> Override:
        return Override(self.copy(position.obs).argmin(-1), choice == 1)

    def payoff(self, position: Position, forced: Array, step: Step) -> Step:
        bonus = step.game_over * (self.best_return - position.score - step.score)
        return step._replace(reward=bonus - forced, terminated=step.game_over)  # the bonus settles the episode


@final
class PaidPerStep(Game):
    """The adversary names the action. It gets minus the agent's reward, and pays when it overrules the agent."""

    inputs: AdversaryInputs
    cost: float

    def seen(self, obs: Array, own: Array) -> Array:
        return self.inputs(obs, own)

    def command(self, position: Position, choice: Array) -> Override:
        return Override(choice, choice != position.own)

    def payoff(self, position: Position, forced: Array, step: Step) -> Step:
        return step._replace(reward=-step.reward - self.cost * forced)


@final
class Steering(Game):
    """PA-AD (Sun et al. 2022): the adversary names an action, and PGD tries to make the agent take it."""

    def command(self, position: Position, choice: Array) -> Array:
        return choice

    def payoff(self, position: Position, forced: Array, step: Step) -> Step:
        return step._replace(reward=-step.reward)
