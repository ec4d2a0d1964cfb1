"""Learners set up for a user's environment: agents, copies and value estimates."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle.agents.base import BlackBox, NetworkAgent
from brittle.agents.network import NATURE_CNN, Inputs, Network, make_inputs, standardising
from brittle.agents.origin import Origin, origin_in
from brittle.demos.base import Demonstrations
from brittle.envs.batch import training_env
from brittle.envs.sharing import Sharing
from brittle.envs.source import EnvSource
from brittle.envs.survey import Survey
from brittle.learn import actor_critic, dqn
from brittle.learn.cloning import clone_behaviour
from brittle.learn.driver import Learner, Trained, Validation, train
from brittle.runs.context import Context
from brittle.scoring.play import play, scores
from brittle.seeds import held_out, stream

DEFAULT_STEPS = {"dqn": 100_000, "a2c": 500_000, "ppo": 300_000}
_CLONING_UPDATES = 5000
_VALIDATION_EPISODES = 10
_TIE_BREAKING_STEPS = 5000


@dataclass(frozen=True, eq=False)
class Task:
    """An environment, and what random play shows of it: all that a trainer may know beforehand."""

    source: EnvSource
    survey: Survey

    @property
    def inputs(self) -> Inputs:
        return standardising(self.source.spaces, self.survey.observations)

    @property
    def reward_scale(self) -> float:
        return 1.0 if self.source.frame_size else self.survey.reward_scale  # Atari rewards are clipped instead

    def workers(self, wanted: int) -> int:
        return 1 if self.source.sharing is Sharing.SIMULATOR else wanted

    def origin(self, name: str = "agent") -> Origin:
        return origin_in(self.source, name)

    def agent(self, network: Network, outputs: Literal["values", "logits"], name: str = "agent") -> NetworkAgent:
        spaces = self.source.spaces
        return NetworkAgent(
            network=network,
            outputs=outputs,
            obs_shape=spaces.shape,
            n_actions=spaces.n_actions,
            action_start=spaces.action_start,
            origin=self.origin(name),
        )

    def new_dqn(self, config: dqn.DQNConfig, seed: int, inputs: Inputs | None = None, **options: Any) -> dqn.DQN:
        example, n_actions = self.survey.observations[0], self.source.spaces.n_actions
        return dqn.new_dqn(
            config, inputs or self.inputs, example, n_actions, seed, reward_scale=self.reward_scale, **options
        )

    def new_a2c(self, seed: int, preset: str = "compact") -> actor_critic.A2C:
        spaces, inputs, architecture = self.source.spaces, self.inputs, None
        if preset == "paper" and spaces.kind == "image":
            inputs, architecture = make_inputs(inputs.offset.shape, scale=255, image=True), NATURE_CNN
        networks = actor_critic.new_networks(inputs, spaces.n_actions, seed, architecture)
        return actor_critic.A2C(*networks, self._critic_scale, actor_critic.a2c_config(spaces.kind, preset))

    def new_ppo(self, seed: int) -> actor_critic.PPO:
        networks = actor_critic.new_networks(self.inputs, self.source.spaces.n_actions, seed)
        return actor_critic.PPO(*networks, self._critic_scale, actor_critic.PPO_DEFAULT)

    @property
    def _critic_scale(self) -> Array:
        """Dense rewards add up to values near 100, which a fresh critic would be slow to reach."""
        return jnp.float32(
            1.0 if self.source.frame_size else self.reward_scale * max(1.0, 10 * self.survey.reward_share)
        )

    def validation_return(self, network: Network, seed: int) -> float:
        seeds = held_out(_VALIDATION_EPISODES, seed, "validation")
        return float(scores(play(self.source, self.agent(network, "values"), seeds)).mean())


def train_agent(task: Task, algorithm: str, steps: int, seed: int, context: Context) -> tuple[NetworkAgent, Trained]:
    """The checkpoint with the best greedy return on validation episodes."""
    learner: Learner
    if algorithm == "dqn":
        config = dqn.DQNConfig(final_learning_rate=5e-5, n_step=5, batch=64, exploration_share=0.2)
        learner, workers = task.new_dqn(config, seed), 1
    else:
        learner, workers = task.new_ppo(seed) if algorithm == "ppo" else task.new_a2c(seed), task.workers(16)
    with training_env(task.source, workers) as env:
        trained = train(
            learner, env, steps, seed, context, Validation(lambda network: task.validation_return(network, seed))
        )
    return task.agent(trained.network, "values" if algorithm == "dqn" else "logits", algorithm), trained


def _copy_inputs(task: Task, demos: Demonstrations) -> Inputs:
    return standardising(task.source.spaces, demos.observations, task.survey.observations)


def copy_by_cloning(task: Task, demos: Demonstrations, seed: int) -> NetworkAgent:
    updates = _CLONING_UPDATES // (3 if task.source.spaces.kind == "image" else 1)
    network = clone_behaviour(demos, _copy_inputs(task, demos), task.source.spaces.n_actions, seed, updates)
    return task.agent(network, "logits", "bc")


def dqfd_obstacle(demos: Demonstrations) -> str | None:
    """What DQfD lacks in these demonstrations, if anything."""
    if demos.rewards is None:
        return "DQfD needs rewards, and these demonstrations have no reward column. Add one."
    if demos.obstacle:
        return demos.obstacle
    if not len(demos.with_known_outcomes()):
        return "DQfD needs to know where episodes end. Add a column such as done, episode or next_obs."
    return None


def copy_by_dqfd(
    task: Task, demos: Demonstrations | None, steps: int, seed: int, context: Context
) -> tuple[NetworkAgent, Trained]:
    """Without demonstrations, this is the `no-demos` control: the same learner, exploring as a plain DQN does."""
    if demos is None:
        learner = task.new_dqn(replace(dqn.DQFD, pretraining=0, initial_exploration=1.0, learning_starts=1000), seed)
    else:
        usable = demos.with_known_outcomes()
        if task.source.frame_size:
            usable = replace(usable, rewards=np.sign(np.asarray(usable.rewards)))
        learner = task.new_dqn(dqn.DQFD, seed, _copy_inputs(task, demos), demos=usable)

    def merit(network: Network) -> float:
        """The return, with ties going to the checkpoint that best fits what was watched."""
        watched = demos and demos.first(_TIE_BREAKING_STEPS)
        fit = np.mean(task.agent(network, "values").greedy(watched.observations) == watched.actions) if watched else 0
        return task.validation_return(network, seed) + 1e-3 * task.reward_scale * float(fit)

    with training_env(task.source, 1) as env:
        trained = train(learner, env, steps, seed, context, Validation(merit, 10 if steps > 30_000 else 4))
    return task.agent(trained.network, "values", "dqfd"), trained


def evaluate_policy(task: Task, agent: BlackBox, steps: int, seed: int, context: Context) -> Network:
    """The agent's action values, learned while it plays with a falling share of random actions."""
    workers = task.workers(8)
    config = dqn.DQNConfig(
        final_learning_rate=5e-5,
        batch=128,
        capacity=100_000,
        target_period=50,
        initial_exploration=0.8,
        final_exploration=0.1,
        exploration_share=1.0,
    )
    learner = task.new_dqn(config, seed, workers=workers, evaluated=agent.compiled(2 * steps))
    with training_env(task.source, workers) as env:
        return train(learner, env, steps, stream(seed, "evaluation"), context).network
