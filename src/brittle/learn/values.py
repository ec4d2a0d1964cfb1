"""The action values of an agent that has none of its own."""

from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from brittle import host
from brittle.agents.policy import Memory, Policy
from brittle.envs.batch import Step, Wrapper, training_env, wrapper_key
from brittle.learn.dqn import DQNConfig
from brittle.learn.driver import train
from brittle.learn.history import usual_view
from brittle.learn.task import Task
from brittle.networks import Network
from brittle.runs.context import Context
from brittle.seeds import stream

_WORKERS = 8
_RANDOM_SHARES = (0.8, 0.1)  # of the actions, at the start and at the end
_EVALUATION = DQNConfig(final_learning_rate=5e-5, batch=128, capacity=100_000, target_period=50, final_exploration=1.0)


class _State(NamedTuple):
    inner: Any
    memory: Memory
    own: Array  # the agent's action now
    steps: Array


@final
class _Following(Wrapper):
    """The agent plays, but for a falling share of the learner's random actions.

    Only the agent's next action counts as legal, so Q-learning's best next action is that one, and it learns the
    agent's values.
    """

    agent: Policy
    n_actions: int = eqx.field(static=True)
    total_steps: float

    def draw(self, key: Array, shape: tuple[int, int]) -> Any:
        return self.inner.draw(key, shape), jax.random.uniform(wrapper_key(key), (*shape, 2, self.count))

    def mask(self, state: _State) -> Array | None:
        return self.inner.mask(state.inner)

    def reset(self, key: Array) -> tuple[_State, Array]:
        inner, obs = self.inner.reset(key)
        memory, decision = self.agent(self.agent.init(obs), obs, self.inner.mask(inner), jnp.full(self.count, 0.5))
        return _State(inner, memory, decision.action, jnp.int32(0)), obs

    def restart(self, state: _State, key: Array) -> tuple[_State, Array]:
        fresh, obs = self.reset(key)
        return fresh._replace(steps=state.steps), obs

    def step(self, state: _State, action: Array, draw: Any) -> tuple[_State, Step]:
        inner_draw, (coin, noise) = draw
        first, last = _RANDOM_SHARES
        executed = jnp.where(coin < first + (last - first) * state.steps / self.total_steps, action, state.own)
        inner, step = self.inner.step(state.inner, executed, inner_draw)
        memory = host.renewed(state.memory, step.game_over, self.agent.init(step.obs))
        memory, decision = self.agent(memory, step.obs, self.inner.mask(inner), noise)
        # At a time limit the agent is asked only about the next episode, so the best action stands in for its own.
        next_mask = jax.nn.one_hot(decision.action, self.n_actions, dtype=bool) | step.truncated[:, None]
        next_mask &= True if step.next_mask is None else step.next_mask | ~step.truncated[:, None]
        return _State(inner, memory, decision.action, state.steps + self.count), step._replace(next_mask=next_mask)


def evaluate_policy(task: Task, policy: Policy, steps: int, seed: int, context: Context) -> Network:
    view = usual_view(task.inputs, with_memory=policy.has_memory)
    learner = task.new_dqn(_EVALUATION, seed, view, workers=task.workers(_WORKERS), is_masked=True)
    with training_env(task.source, learner.workers) as env:
        following = view.of_env(_Following(env, policy, task.source.spaces.n_actions, float(steps)))
        return view.whole(train(learner, following, steps, stream(seed, "evaluation"), context).network)
