"""Training the adversaries. They query the agent and use the simulator, and never read the agent's weights here."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from brittle.agents.base import BlackBox
from brittle.agents.network import Network
from brittle.attacks import sensors, timing
from brittle.attacks.games import Algorithm2, Counted, PaidPerStep, Sight, Steering
from brittle.attacks.gradient import Pusher
from brittle.envs.batch import training_env
from brittle.learn.dqn import DQNConfig, new_dqn
from brittle.learn.driver import Trained, Validation, train
from brittle.learn.recipes import Task
from brittle.runs.context import Context
from brittle.scoring.play import Forcing, Spoofing, play, scores

_COMPANION_PAPER = DQNConfig()  # arXiv 1906.01110
_WORKERS = 4
_LEARNED = DQNConfig(final_learning_rate=1e-4, batch=64, target_period=100, exploration_share=0.3, n_step=3)
_STEERING_WORKERS = 8
_STEERING = DQNConfig(final_learning_rate=1e-4, batch=64, target_period=50, exploration_share=0.5, n_step=8)


@dataclass(frozen=True)
class Arena:
    task: Task
    agent: BlackBox
    steps: int
    seed: int
    validation_seeds: list[int]
    context: Context

    def _net_damage(self, forcer: Callable[[Network], timing.Forcer], cost: float) -> Validation:
        def judge(network: Network) -> float:
            episodes = play(self.task.source, self.agent, self.validation_seeds, Forcing(forcer(network)))
            return -float(np.mean([episode.score + cost * len(episode.forced) for episode in episodes]))

        return Validation(judge, 20)  # these adversaries can collapse at any time

    def algorithm2(self, copy: Network, best_return: float, *, counted: bool = False) -> Trained:
        learner = new_dqn(_COMPANION_PAPER, self.task.inputs, self.task.survey.observations[0], 2, self.seed)
        with training_env(self.task.source, 1) as env:
            game = Algorithm2(env, self.agent.compiled(self.steps), copy, jnp.float32(best_return))
            judge = self._net_damage(lambda network: timing.algorithm2(network, copy), 1.0)
            return train(learner, Counted(game) if counted else game, self.steps, self.seed, self.context, judge)

    def learned(self, sight: Sight, cost: float) -> Trained:
        inputs, example = sight.learner_inputs(self.task.survey.observations[0])
        scale = self.task.reward_scale
        workers = self.task.workers(_WORKERS)
        learner = new_dqn(_LEARNED, inputs, example, sight.n_actions, self.seed, reward_scale=scale, workers=workers)
        with training_env(self.task.source, workers) as env:
            game = PaidPerStep(env, self.agent.compiled(self.steps), sight, jnp.float32(cost))
            judge = self._net_damage(lambda q: timing.above_threshold(timing.LearnedAdvantage(q, sight), 0.0), cost)
            return train(learner, game, self.steps, self.seed, self.context, judge)

    def director(self, pusher: Pusher, bound: np.ndarray) -> Trained:
        def judge(network: Network) -> float:
            attack = Spoofing(sensors.steered(pusher, network), bound)
            return -float(scores(play(self.task.source, self.agent, self.validation_seeds[:8], attack)).mean())

        workers = self.task.workers(_STEERING_WORKERS)
        learner = self.task.new_dqn(_STEERING, self.seed, workers=workers)
        with training_env(self.task.source, workers) as env:
            game = Steering(env, self.agent.compiled(2 * self.steps), pusher)
            return train(learner, game, self.steps, self.seed, self.context, Validation(judge, 6))
