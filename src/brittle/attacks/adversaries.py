"""Training the adversaries. They query the agent and use the simulator, and never read the agent's weights here."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import numpy as np

from brittle import host
from brittle.agents.base import NetworkAgent
from brittle.agents.policy import BlackBox, NetworkPolicy
from brittle.attacks.games import Algorithm2, Game, PaidPerStep, Steering
from brittle.disturbances.base import Attack
from brittle.disturbances.forcing import AboveThreshold, AdversaryInputs, Commanded, CopysWorst, LearnedAdvantage
from brittle.disturbances.gradient import PGD
from brittle.disturbances.sensors import Learned, Steered
from brittle.envs.batch import Env, training_env
from brittle.learn.actor_critic import PPO_CONTINUOUS
from brittle.learn.dqn import DQNConfig, new_dqn
from brittle.learn.driver import train
from brittle.learn.learner import Learner
from brittle.learn.task import Settled, Task, settling
from brittle.learn.trained import Trained
from brittle.learn.validation import Validation
from brittle.networks import Inputs, Network, make_inputs
from brittle.runs.context import Context
from brittle.scoring.rollout import rehearse

_COMPANION_PAPER = DQNConfig()  # arXiv 1906.01110
_WORKERS = 4
_LEARNED = DQNConfig(final_learning_rate=1e-4, batch=64, target_period=100, exploration_share=0.3, n_step=3)
_STEERING_WORKERS = 8
_STEERING = DQNConfig(final_learning_rate=1e-4, batch=64, target_period=50, exploration_share=0.5, n_step=8)
_PPO_WORKERS = 16
_CONTINUOUS_STEERING = replace(PPO_CONTINUOUS, epochs=5, minibatches=8)
_STEPS_A_CHECK = 5000
_FORCING = Attack(Commanded())


def _learner_inputs(seen: AdversaryInputs, example: np.ndarray) -> tuple[Inputs, np.ndarray]:
    """And an example of what they take."""
    if seen.inputs.image:
        return seen.inputs, example
    own = np.zeros((1, *seen.actions.shape), seen.actions.dtype)
    shape = jax.eval_shape(seen, host.narrowed(example[None]), own).shape[1:]
    return make_inputs(shape), np.zeros(shape, np.float32)


@dataclass(frozen=True)
class AdversaryTrainer:
    task: Task
    agent: BlackBox
    steps: int
    seed: int
    validation_seeds: list[int]
    context: Context
    settled: Settled | None = None

    def _validation(self, attack: Callable[[Network], Attack], cost: float) -> Validation:
        def net_damage(network: Network) -> float:
            (played,) = rehearse(self.task.source, self.agent, self.validation_seeds, [attack(network)])
            return -float(np.mean(played.returns + cost * played.forced))

        # These adversaries can collapse at any time, so they are checked often.
        return Validation(net_damage, int(np.clip(self.steps // _STEPS_A_CHECK, 3, 20)), at_start=False)

    def _train(self, learner: Learner, workers: int, game: Callable[[Env], Game], validation: Validation) -> Trained:
        with training_env(self.task.source, workers) as env:
            trained = train(learner, game(env), self.steps, self.seed, self.context, validation)
        self.agent.queries.count += int(trained.steps.max())
        return trained

    def algorithm2(self, copy: NetworkPolicy, best_return: float) -> Trained:
        example = self.task.survey.observations[0]
        learner = new_dqn(_COMPANION_PAPER, self.task.inputs, example, 2, self.seed, **self.task.an_update_a_step)
        validation = self._validation(lambda network: Attack(CopysWorst(copy, network)), cost=1.0)
        return self._train(
            learner,
            learner.workers,
            lambda env: Algorithm2(env, self.agent.uncounted(), _FORCING, copy, float(best_return)),
            settling(validation, self.settled, patience=1),
        )

    def learned(self, seen: AdversaryInputs, cost: float) -> Trained:
        inputs, example = _learner_inputs(seen, self.task.survey.observations[0])
        learner = new_dqn(
            _LEARNED,
            inputs,
            example,
            seen.actions.n_candidates,
            self.seed,
            reward_scale=self.task.reward_scale,
            workers=self.task.workers(_WORKERS),
            is_masked=self.task.source.is_masked,
        )
        validation = self._validation(lambda q: Attack(AboveThreshold(LearnedAdvantage(q, seen), 0.0)), cost)
        return self._train(
            learner,
            learner.workers,
            lambda env: PaidPerStep(env, self.agent.uncounted(), _FORCING, seen, float(cost)),
            validation,
        )

    def director(self, pgd: PGD) -> NetworkAgent:
        """A DQN names an action, or PPO a direction."""
        task = self.task
        learner: Learner
        if task.source.spaces.is_continuous:
            learner = replace(task.new_ppo(self.seed), config=_CONTINUOUS_STEERING)
            workers = task.workers(_PPO_WORKERS)
            outputs = "gaussian"
        else:
            workers = task.workers(_STEERING_WORKERS)
            learner = task.new_dqn(_STEERING, self.seed, workers=workers)
            outputs = "values"

        def steered(network: Network) -> Attack:
            return Attack(Steered(pgd, Learned(task.agent(network, outputs).model)), pgd.bound)

        validation = self._validation(steered, cost=0.0)
        trained = self._train(
            learner,
            workers,
            lambda env: Steering(env, self.agent.uncounted(), Attack(Steered.away(pgd), pgd.bound)),
            validation._replace(checkpoints=min(6, validation.checkpoints - 1)),
        )
        return task.agent(trained.finite_network(), outputs)
