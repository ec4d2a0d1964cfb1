"""PPO on what an adversary shows, with a critic that knows the truth and a teacher whose actions it keeps near.

The critic also estimates each action's advantage, which aims the adversary. Training begins by imitating the teacher,
in the states that the pupil reaches (DAgger, Ross et al. 2011).
"""

from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from brittle import host
from brittle.agents.policy import NetworkPolicy
from brittle.disturbances.gradient import PGD
from brittle.disturbances.spoofer import AWAY
from brittle.envs.actions import BoxActions
from brittle.learn import losses
from brittle.learn.actor_critic import PPO, ActorCriticState
from brittle.learn.cloning import regression_loss
from brittle.learn.drills import CLEAN, Drills, Move, Situation
from brittle.learn.pupil import coded
from brittle.learn.rollout import Transitions
from brittle.networks import Network
from brittle.networks.distributions import Categorical, Distribution, Gaussian, masked

IMITATION = 0.12  # the share of the run
_FIRST_LOG_DEVIATION = -1.2  # where Box actions run from -1 to 1
_GUIDED = 0.03  # in which the teacher often acts itself
_ATTACK_STEPS = (1.0, 0.5)


class Cloning(NamedTuple):
    """Of the teacher's actions."""

    clean: float  # their weight in clean episodes, once imitation is over
    drilled: float  # and in the others
    doubt: float  # the share of a label that goes to the other actions, so that the pupil still explores


class _Lesson(NamedTuple):
    features: Array
    critic_view: Array
    mask: Array | None
    action: Array
    log_prob: Array
    surprise: Array  # the coded action that was executed, less the one expected
    advantage: Array
    value: Array
    is_own: Array  # whether the pupil's own action counted
    teachers_action: Array
    is_clean: Array


@final
class AdversarialPPO(PPO):
    """`policy` is the pupil's head. The critic gives a value, then an advantage for each number of a coded action."""

    drills: Drills
    cloning: Cloning

    def init(self, key: Array) -> ActorCriticState:
        state = super().init(key)
        start = len(state.parameters) - sum(self.action_shape)
        return state._replace(parameters=state.parameters.at[start:].set(_FIRST_LOG_DEVIATION))

    def _head(self, parameters: Array) -> Network:
        return self.policy.with_parameters(parameters[: self.policy.n_parameters])

    def _estimates(self, parameters: Array, views: Array) -> Array:
        assert self.critic is not None
        critic = self.critic.with_parameters(parameters[self.policy.n_parameters :][: self.critic.n_parameters])
        return critic(views.reshape(-1, views.shape[-1])).reshape(*views.shape[:-1], -1)

    def values(self, parameters: Array, obs: Array) -> Array:
        return self._estimates(parameters, obs)[..., 0]

    def _choice(self, parameters: Array, features: Array, mask: Array | None) -> Distribution:
        outputs = self._head(parameters)(features)
        if isinstance(self.actions, BoxActions):
            return Gaussian.from_outputs(self._with_deviations(parameters, outputs))
        return Categorical.from_logits(outputs, mask)

    def network(self, state: ActorCriticState) -> Network:
        return self.drills.pupil.whole(self._head(state.parameters))

    def _towards(self, goal: Array, mask: Array | None) -> Array:
        if isinstance(self.actions, BoxActions):
            return self.actions.from_unit(jnp.sign(goal)).astype(jnp.float32)
        return masked(goal, mask).argmax(-1)

    def _shown(self, state: ActorCriticState, situation: Situation, mask: Array | None, goal: Array) -> Array:
        drills = self.drills
        bound = drills.bound(situation)
        error = bound.size * situation.offset
        if "epsilon" in drills.levels:
            is_away = drills.is_one_of(situation.drill, "away")
            is_box = isinstance(self.actions, BoxActions)
            goals = (
                host.where_rows(~is_away, goal, 0) if is_box else jnp.where(is_away, AWAY, self._towards(goal, mask))
            )
            model = NetworkPolicy(self.network(state), self.actions, "actions" if is_box else "logits", takes_mask=True)
            pursued = PGD(model, bound, _ATTACK_STEPS).change(situation.sensed, situation.memory, mask, goals)
            error = host.where_rows(drills.is_one_of(situation.drill, "aimed", "pushed", "away"), pursued, error)
        return bound.enforce(situation.sensed, situation.sensed + error)

    def actor(self, state: ActorCriticState, progress: Array) -> Any:
        drills = self.drills

        def act(situation: Situation, mask: Array | None, noise: Array) -> tuple[Move, tuple[()]]:
            worst = -self._estimates(state.parameters, situation.critic_view)[:, 1:]
            goal = host.where_rows(
                drills.is_one_of(situation.drill, "aimed", "forced-aimed", "scattered"), worst, situation.goal
            )
            has_errors = {"epsilon", "bias"} & set(drills.levels)
            shown = self._shown(state, situation, mask, goal) if has_errors else situation.sensed
            features = drills.pupil.front.step(situation.memory, shown)[1]
            own = self._choice(state.parameters, features, mask).sample(noise)
            is_guided = np.linspace(0, 1, drills.count) * _GUIDED > progress
            own = host.where_rows(is_guided, situation.teachers_action, own)
            executed = host.where_rows(situation.is_forced, self._towards(goal, mask), own)
            return Move(
                self.actions.clip(executed) if isinstance(self.actions, BoxActions) else executed, own, features
            ), ()

        return act

    def _cloning_loss(self, policy: Distribution, lesson: _Lesson) -> Array:
        if isinstance(policy, Gaussian):
            return regression_loss(coded(policy.mean, self.actions), coded(lesson.teachers_action, self.actions)).mean(
                1
            )
        assert isinstance(policy, Categorical)
        doubt = self.cloning.doubt
        of_any = jnp.mean(policy.log_probabilities, axis=1, where=lesson.mask)
        return -(1 - doubt) * policy.log_prob(lesson.teachers_action) - doubt * of_any

    def loss(self, parameters: Array, batch: Any, progress: Array) -> Array:
        lesson: _Lesson = jax.tree.map(lambda leaf: leaf[0], batch)
        policy = self._choice(parameters, lesson.features, lesson.mask)
        ratio = jnp.exp(jnp.minimum(policy.log_prob(lesson.action) - lesson.log_prob, 10))
        advantage = (lesson.advantage - lesson.advantage.mean()) / (lesson.advantage.std() + 1e-8)
        own_loss = lesson.is_own * losses.clipped_surrogate_loss(ratio, advantage, self.config.clip)
        own_loss -= self.config.entropy_weight(100 * progress) * policy.entropy()
        is_imitating = progress < IMITATION
        weight = jnp.where(lesson.is_clean, self.cloning.clean, self.cloning.drilled)
        cloning = jnp.where(is_imitating, 1, weight) * self._cloning_loss(policy, lesson)
        estimates = self._estimates(parameters, lesson.critic_view)
        errors = estimates[:, 0] - lesson.value, jnp.sum(estimates[:, 1:] * lesson.surprise, axis=1) - lesson.advantage
        critic_loss = self.config.value_weight * sum(error**2 for error in errors)
        return jnp.mean(jnp.where(is_imitating, 0, own_loss) + cloning + critic_loss)

    def update(self, state: ActorCriticState, batch: Transitions, draw: Array, progress: Array) -> ActorCriticState:
        situations: Any = batch.obs
        views = situations.critic_view
        values = self.values(state.parameters, views)
        advantage = self.advantages(state.parameters, batch._replace(obs=views), values)
        situations, moves, mask, advantage, values = jax.tree.map(
            lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), (situations, batch.action, batch.mask, advantage, values)
        )
        policy = self._choice(state.parameters, moves.features, mask)
        if isinstance(policy, Gaussian):
            surprise = coded(moves.executed, self.actions) - coded(policy.mean, self.actions).clip(-1, 1)
        else:
            assert isinstance(policy, Categorical)
            surprise = coded(moves.executed, self.actions) - jnp.exp(policy.log_probabilities)
        lessons = _Lesson(
            features=moves.features,
            critic_view=situations.critic_view,
            mask=mask,
            action=moves.own,
            log_prob=policy.log_prob(moves.own),
            surprise=surprise,
            advantage=advantage,
            value=values + advantage,
            is_own=~situations.is_forced,
            teachers_action=situations.teachers_action,
            is_clean=self.drills.is_one_of(situations.drill, CLEAN),
        )
        return self.through_minibatches(state, jax.tree.map(lambda leaf: leaf[None], lessons), draw, progress)
