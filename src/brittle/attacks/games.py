"""Environments in which the learner is the adversary, and the agent is part of the world."""

from abc import abstractmethod
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
from jax import Array

from brittle import host
from brittle.agents.policy import Memory, NetworkPolicy, Policy
from brittle.disturbances.base import Attack, AttackState, Override, State
from brittle.disturbances.forcing import AdversaryInputs, worst_action
from brittle.disturbances.sensors import Steered
from brittle.disturbances.spoofer import goal_for
from brittle.envs.actions import Actions
from brittle.envs.batch import Step, Wrapper, wrapper_key


class Position(NamedTuple):
    inner: Any
    obs: Array
    memory: Memory
    guide: Memory  # of the network that the adversary goes by
    own: Array  # the agent's choice at `obs`, where the adversary cannot change what it sees
    score: Array  # the agent's, so far in the episode
    forced: Array  # so far in the episode
    forced_in_ended: Array  # in all the episodes that have ended


class Game(Wrapper):
    """The adversary's choice becomes the state of `attack`, which then acts as it does when it is scored."""

    agent: Policy
    attack: Attack

    @property
    @abstractmethod
    def actions(self) -> Actions:
        """The agent's."""

    def new_guide(self, obs: Array) -> Memory:
        return ()

    @abstractmethod
    def command(self, position: Position, mask: Array | None, choice: Array) -> tuple[Memory, State]:
        """The disturbance's state, which is a pair of the guide's memory and what to do."""

    @abstractmethod
    def payoff(self, position: Position, forced: Array, step: Step) -> Step:
        """The agent's step, with the adversary's reward in it."""

    def seen(self, obs: Array, own: Array) -> Array:
        return obs

    def mask(self, state: Position) -> Array | None:
        return self.inner.mask(state.inner)

    def draw(self, key: Array, shape: tuple[int, int]) -> Any:
        return self.inner.draw(key, shape), self._noise(key, shape)

    def _noise(self, key: Array, leading: tuple[int, ...]) -> Array:
        """Only where it is needed, since the generator is slow to compile."""
        shape = (*leading, self.count, *self.actions.shape)
        return jax.random.uniform(wrapper_key(key), shape) if self.agent.uses_noise else jnp.zeros(shape)

    def _foreseen(self, memory: Memory, obs: Array, inner: Any, noise: Array) -> tuple[Memory, Array]:
        """An adversary that forces actions chooses after the agent has."""
        if self.attack.bound is not None:
            return memory, jnp.zeros(noise.shape, self.actions.dtype)
        memory, decision = self.agent(memory, obs, self.inner.mask(inner), noise)
        return memory, decision.action

    def reset(self, key: Array) -> tuple[Position, Array]:
        inner, obs = self.inner.reset(key)
        memory, own = self._foreseen(self.agent.init(obs), obs, inner, self._noise(key, ()))
        none = jnp.zeros(self.count, jnp.int32)
        position = Position(inner, obs, memory, self.new_guide(obs), own, jnp.zeros(self.count), none, jnp.int32(0))
        return position, self.seen(obs, own)

    def restart(self, state: Position, key: Array) -> tuple[Position, Array]:
        position, obs = self.reset(key)
        return position._replace(forced_in_ended=state.forced_in_ended), obs

    def step(self, state: Position, action: Array, draw: Any) -> tuple[Position, Step]:
        inner_draw, noise = draw
        memory = state.memory
        own = state.own
        mask = self.inner.mask(state.inner)
        attack = AttackState(self.command(state, mask, action), state.forced)
        if self.attack.bound is not None:
            attack, shown = self.attack.sense(attack, state.obs, mask, None)
            memory, (_, own) = self.agent(memory, shown, mask, noise)
        attack, executed = self.attack.actuate(attack, state.obs, mask, own, None)
        inner, step = self.inner.step(state.inner, executed, inner_draw)
        over = step.game_over
        fresh = self.agent.init(step.obs), self.new_guide(step.obs)
        memory, guide = host.renewed((memory, attack.disturbance[0]), over, fresh)
        memory, own = self._foreseen(memory, step.obs, inner, noise)
        score = jnp.where(over, 0, state.score + step.score)
        in_ended = state.forced_in_ended + jnp.sum(attack.spent * over)
        after = Position(inner, step.obs, memory, guide, own, score, attack.spent * ~over, in_ended)
        # At a time limit `own` belongs to the next episode; one such step in an episode is not worth a second query.
        step = step._replace(action=action, obs=self.seen(step.obs, own), next_obs=self.seen(step.next_obs, own))
        return after, self.payoff(state, attack.spent - state.forced, step)

    def gauges(self, state: Position) -> dict[str, Array]:
        return {"forced": state.forced_in_ended}


@final
class Algorithm2(Game):
    """Behzadan and Hsu: choice 1 forces the copy's worst action and costs 1, and the end pays R_max - R."""

    copy: NetworkPolicy
    best_return: float

    @property
    def actions(self) -> Actions:
        return self.copy.actions

    def new_guide(self, obs: Array) -> Memory:
        return self.copy.init(obs)

    def mask(self, state: Position) -> None:
        return None

    def command(self, position: Position, mask: Array | None, choice: Array) -> tuple[Memory, Override]:
        guide, scores = self.copy.preferences(position.obs, position.guide, mask)
        return guide, Override(worst_action(scores, mask), choice == 1)

    def payoff(self, position: Position, forced: Array, step: Step) -> Step:
        bonus = step.game_over * (self.best_return - position.score - step.score)
        # The bonus settles the episode.
        return step._replace(reward=bonus - forced, terminated=step.game_over, next_mask=None)


@final
class PaidPerStep(Game):
    """The adversary names the action. It gets minus the agent's reward, and pays when it overrules the agent."""

    inputs: AdversaryInputs
    cost: float

    @property
    def actions(self) -> Actions:
        return self.inputs.actions

    def seen(self, obs: Array, own: Array) -> Array:
        return self.inputs(obs, own)

    def command(self, position: Position, mask: Array | None, choice: Array) -> tuple[Memory, Override]:
        own = position.own
        return (), Override(self.actions.chosen(own, choice), choice != self.actions.own_choice(own))

    def payoff(self, position: Position, forced: Array, step: Step) -> Step:
        return step._replace(reward=-step.reward - self.cost * forced)


@final
class Steering(Game):
    """PA-AD (Sun et al. 2022): the adversary names an action, and PGD tries to make the agent take it."""

    @property
    def _steered(self) -> Steered:
        assert isinstance(self.attack.disturbance, Steered)
        return self.attack.disturbance

    @property
    def actions(self) -> Actions:
        return self._steered.spoofer.actions

    def new_guide(self, obs: Array) -> Memory:
        return self._steered.spoofer.policy.init(obs)

    def command(self, position: Position, mask: Array | None, choice: Array) -> tuple[Memory, Array]:
        return position.guide, goal_for(choice, self.actions)

    def payoff(self, position: Position, forced: Array, step: Step) -> Step:
        return step._replace(reward=-step.reward)
