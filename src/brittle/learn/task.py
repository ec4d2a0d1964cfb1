"""A user's environment, and learners that are set up for it."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np

from brittle.agents.base import NetworkAgent
from brittle.agents.origin import Origin, origin_in
from brittle.agents.policy import NetworkPolicy, Outputs
from brittle.demos.base import Demonstrations
from brittle.envs.sharing import Sharing
from brittle.envs.source import EnvSource
from brittle.envs.survey import Survey
from brittle.learn import actor_critic, dqn
from brittle.learn.history import View
from brittle.learn.validation import Validation
from brittle.networks import NATURE_CNN, Inputs, Network, make_inputs, standardising
from brittle.scoring.rollout import rehearse
from brittle.seeds import held_out

_STEPS_A_CALL = 8
_VALIDATION_EPISODES = 10


class Settled(NamedTuple):
    """When a learner may stop early. One that has not yet succeeded never does, since it may stand still for long."""

    enough: float  # a merit
    tolerance: float  # a gain in merit that is too small to go on for


class Pace(TypedDict):
    workers: int
    gradient_steps: int


def settling(validation: Validation, settled: Settled | None, patience: int) -> Validation:
    if settled is None:
        return validation
    return validation._replace(enough=settled.enough, tolerance=settled.tolerance, patience=patience)


@dataclass(frozen=True, eq=False)
class Task:
    """An environment, and what random play shows of it: all that a trainer may know beforehand."""

    source: EnvSource
    survey: Survey
    needs_memory: bool = False  # as copies of an agent with one do

    @functools.cached_property
    def inputs(self) -> Inputs:
        return standardising(self.source.spaces, self.survey.observations)

    @property
    def reward_scale(self) -> float:
        return 1.0 if self.source.frame_size else self.survey.reward_scale  # Atari rewards are clipped instead

    def workers(self, wanted: int) -> int:
        return 1 if self.source.sharing is Sharing.SIMULATOR else wanted

    @property
    def an_update_a_step(self) -> Pace:
        """For a DQN. Outside a twin, a call into Python costs more than an update, so several steps share one."""
        workers = 1 if self.source.twin else self.workers(_STEPS_A_CALL)
        return {"workers": workers, "gradient_steps": workers}

    def origin(self, name: str = "agent") -> Origin:
        return origin_in(self.source, name)

    @property
    def cloned_outputs(self) -> Outputs:
        return "actions" if self.source.spaces.is_continuous else "logits"

    def agent(self, network: Network, outputs: Outputs, name: str = "agent") -> NetworkAgent:
        spaces = self.source.spaces
        return NetworkAgent(
            network=network,
            outputs=outputs,
            obs_shape=spaces.shape,
            actions=spaces.actions,
            takes_mask=self.source.is_masked,
            origin=self.origin(name),
        )

    def new_dqn(
        self,
        config: dqn.DQNConfig,
        seed: int,
        view: View | None = None,
        demos: Demonstrations | None = None,
        **options: Any,
    ) -> dqn.DQN:
        """`demos` are as the view shows them."""
        view = view or View(self.inputs)
        example = view.example(self.survey.observations[0])
        options = {"reward_scale": self.reward_scale, "is_masked": self.source.is_masked, "demos": demos} | options
        return dqn.new_dqn(config, view.learner_inputs(demos), example, self.source.spaces.n_actions, seed, **options)

    def new_a2c(self, seed: int, preset: str = "compact") -> actor_critic.A2C:
        spaces = self.source.spaces
        inputs = self.inputs
        architecture = None
        if preset == "paper" and spaces.kind == "image":
            inputs = make_inputs(inputs.offset.shape, scale=255, image=True)
            architecture = NATURE_CNN
        networks = actor_critic.new_networks(inputs, spaces.actions.size, seed, architecture)
        return actor_critic.A2C(
            *networks, self._critic_scale, actor_critic.a2c_config(spaces.kind, spaces.actions, preset), spaces.actions
        )

    def new_ppo(self, seed: int, view: View | None = None) -> actor_critic.PPO:
        spaces = self.source.spaces
        inputs = view.learner_inputs() if view else self.inputs
        networks = actor_critic.new_networks(inputs, spaces.actions.size, seed)
        config = actor_critic.PPO_CONTINUOUS if spaces.is_continuous else actor_critic.PPO_DEFAULT
        return actor_critic.PPO(*networks, self._critic_scale, config, spaces.actions)

    @property
    def _critic_scale(self) -> Any:
        """Dense rewards add up to values near 100, which a fresh critic would be slow to reach."""
        return np.float32(
            1.0 if self.source.frame_size else self.reward_scale * max(1.0, 10 * self.survey.reward_share)
        )

    def validation_return(self, network: Network, outputs: Outputs, seed: int) -> float:
        seeds = held_out(_VALIDATION_EPISODES, seed, "validation")
        policy = NetworkPolicy(network, self.source.spaces.actions, outputs, takes_mask=self.source.is_masked)
        return rehearse(self.source, policy, seeds)[0].mean
