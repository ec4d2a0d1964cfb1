"""Training a pupil that acts as an agent does, and bears more."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import optax

from brittle.agents.base import NetworkAgent
from brittle.agents.policy import NetworkPolicy, Policy
from brittle.disturbances.faults import DELAYS
from brittle.envs.actions import BoxActions
from brittle.envs.batch import training_env
from brittle.learn.actor_critic import ActorCriticConfig
from brittle.learn.adversarial_ppo import IMITATION, AdversarialPPO, Cloning
from brittle.learn.copying import view_for
from brittle.learn.drills import Drills, Range
from brittle.learn.driver import train
from brittle.learn.history import View
from brittle.learn.pupil import Pupil
from brittle.learn.task import Task
from brittle.learn.trained import Trained
from brittle.learn.validation import Validation
from brittle.networks import Activation, Architecture, Dense, Inputs, Network, make_inputs, new_network, standardising
from brittle.networks.operations import Clip, History, on_device
from brittle.runs.context import Context
from brittle.scoring.record import watch
from brittle.seeds import stream

_WORKERS = 32
_STEPS_AN_UPDATE = 2048
_WATCHED_STEPS = 4000
_HISTORY_AGAINST_DELAY = 4
_MOST_RECALLED = 16
_LEVEL_MOVES = 400  # the sum of the paces of a run's episodes, for each level
_CHECKPOINTS = 12
_ARCHITECTURE = Architecture((64, 64), activation="tanh")
_CAREFUL_RATE = 6e-4
_FINE_TUNING_RATE = 2e-4
_LAST_ENTROPY_WEIGHT = -0.05


class Recipe(NamedTuple):
    cloning: Cloning
    reach: float  # how many times the size that broke the teacher a level may rise to
    learning_rate: float  # this and the next are for discrete actions
    entropy_weight: float
    keeps_weights: bool = False  # it starts from the teacher's own


# Some agents need only steadying, and others have habits that must go. Which it is shows only afterwards.
RECIPES = {
    "faithful": Recipe(Cloning(clean=0.1, drilled=0.3, doubt=0.05), 3, _CAREFUL_RATE, 0.01),
    "free": Recipe(Cloning(clean=0.01, drilled=0.0, doubt=0.3), 5, 1.5e-3, 0.04),
}
# For a skill that does not fit a small network. The teacher's may be many times as slow to train.
LAST_RESORT = {"own-weights": RECIPES["faithful"]._replace(keeps_weights=True)}


@dataclass(frozen=True, eq=False)
class Course:
    """What a pupil is to learn, and from whom."""

    task: Task
    teacher: Policy
    ranges: Mapping[str, Range]  # by the names that rules give to sizes
    unit: np.ndarray  # each feature's raw error at a size of 1
    target: float  # the return of an episode that it has coped with
    gain: float  # the teacher's, over blind play
    length: float  # of the teacher's episodes

    def agent(self, network: Network) -> NetworkAgent:
        return self.task.agent(network, self.task.cloned_outputs, "hardened")


def _widened(inputs: Inputs, least: np.ndarray) -> Inputs:
    return inputs if inputs.n_states else replace(inputs, scale=on_device(np.maximum(inputs.scale, least.ravel())))


def _pupil(course: Course, seed: int) -> tuple[Pupil, Inputs]:
    """With the inputs of its head."""
    task = course.task
    spaces = task.source.spaces
    demos = watch(task.source, course.teacher, _WATCHED_STEPS, seed)
    history = view_for(task, demos, seed).history
    recalled = 0
    if delays := [course.ranges[fault].most for fault in DELAYS if fault in course.ranges]:
        history = History(_HISTORY_AGAINST_DELAY, bool(history and history.long))
        recalled = min(math.ceil(max(delays)), _MOST_RECALLED)
    # Under attack it strays much further than its teacher did.
    error = course.ranges["epsilon"].first * course.unit if "epsilon" in course.ranges else 0
    wider = np.maximum(0.3 * task.survey.observations.std(0), 6 * error) * ~spaces.categorical
    view = View(_widened(standardising(spaces, demos.observations), wider), history)
    pupil = Pupil(view.inputs, history, recalled, spaces.actions)
    scale = np.ones(pupil.size)
    if history:
        own = np.asarray(view.learner_inputs(view.of_demos(demos)).scale)
        scale[: len(own)] = own
    return pupil, make_inputs((pupil.size,), scale=scale)


def can_keep_weights(teacher: Policy) -> bool:
    """A plain chain will do, unless it gives Q-values, whose gaps make no distribution to explore by."""
    if not isinstance(teacher, NetworkPolicy) or teacher.outputs == "values" or not teacher.network.is_chain:
        return False
    operations = teacher.network.operations
    return isinstance(operations[0], Dense) and all(isinstance(one, Dense | Activation | Clip) for one in operations)


def _from_own_weights(teacher: NetworkPolicy, pupil: Pupil, inputs: Inputs) -> tuple[Pupil, Network]:
    """The present observation comes first among a pupil's features, and any others begin with no weight."""
    first, *others = teacher.network.operations
    assert isinstance(first, Dense)
    weight = np.zeros((pupil.size, len(first.bias)))
    weight[: len(first.weight)] = first.weight
    head = Network.chain(inputs, [Dense(on_device(weight), first.bias), *others])
    actions = teacher.actions
    if isinstance(actions, BoxActions):
        means = np.eye(head.n_outputs, actions.size)
        if teacher.outputs == "squashed":
            head = head.then(means).followed_by(Activation("tanh"))
        else:
            head = head.then(means / actions.radius, -(actions.centre / actions.radius)[0])
    return replace(pupil, inputs=teacher.network.inputs), head


def _config(course: Course, recipe: Recipe, rollout: int, horizon: float) -> ActorCriticConfig:
    source = course.task.source
    imitating = round(100 * IMITATION)
    rate = _CAREFUL_RATE if source.spaces.is_continuous else recipe.learning_rate
    rates = [optax.linear_schedule(3e-3, 1e-3, imitating), optax.linear_schedule(rate, 0.0, 100 - imitating)]
    if recipe.keeps_weights:
        rates = [
            optax.constant_schedule(_FINE_TUNING_RATE),
            optax.linear_schedule(_FINE_TUNING_RATE, 0.0, 100 - imitating),
        ]
    # Chance protects an agent in training, but it is deployed without. So in the end entropy is penalised.
    entropy = optax.linear_schedule(recipe.entropy_weight, _LAST_ENTROPY_WEIGHT, 80)
    return ActorCriticConfig(
        rollout=rollout,
        learning_rate=optax.join_schedules(rates, [imitating]),
        entropy_weight=optax.constant_schedule(0.0) if source.spaces.is_continuous else entropy,
        gamma=1 - 1 / horizon,
        gae_lambda=0.95,
        value_weight=0.5,
        epochs=4 if source.twin else 8,
        minibatches=8,
    )


def harden(
    course: Course, recipe: Recipe, steps: int, seed: int, context: Context, merit: Callable[[NetworkAgent], float]
) -> tuple[NetworkAgent, Trained]:
    """The checkpoint of the highest merit."""
    task = course.task
    actions = task.source.spaces.actions
    pupil, inputs = _pupil(course, seed)
    critic_inputs = pupil.inputs
    head = new_network(inputs, [0.01] * actions.size, seed, _ARCHITECTURE)
    if recipe.keeps_weights:
        assert isinstance(course.teacher, NetworkPolicy)
        pupil, head = _from_own_weights(course.teacher, pupil, inputs)
    workers = task.workers(_WORKERS)
    horizon = float(np.clip(course.length / 2, 100, 200))
    config = _config(course, recipe, _STEPS_AN_UPDATE // workers, horizon)
    with training_env(task.source, workers) as env:
        drills = Drills.of(
            env,
            task.source,
            course.ranges,
            course.unit,
            teacher=course.teacher,
            pupil=pupil,
            critic_inputs=critic_inputs,
            target=np.float32(course.target),
            length=np.float32(course.length),
            pace=np.float32(min(_LEVEL_MOVES * len(course.ranges) * course.length / steps, 0.3)),
        )
        gains = [1.0, *[0.01] * actions.size]
        learner = AdversarialPPO(
            policy=head,
            critic=new_network(make_inputs((drills.critic_size,)), gains, stream(seed, "critic"), _ARCHITECTURE),
            reward_scale=np.float32(abs(course.gain) * min(horizon / course.length, 1) / 3),
            config=config,
            actions=actions,
            drills=drills,
            cloning=recipe.cloning,
        )
        validation = Validation(lambda network: merit(course.agent(network)), _CHECKPOINTS, at_start=False)
        trained = train(learner, drills, steps, seed, context, validation)
    return course.agent(trained.network), trained
