"""CartPole, Acrobot, MountainCar and Pendulum, from their equations of motion.

States are arrays of shape (batch, size). `xp` is `jax.numpy` for compiled training, and `numpy` for search,
which needs Gymnasium's double precision.
"""

import math
from abc import ABC, abstractmethod
from typing import Any


class Twin(ABC):
    entry_point: str
    time_limit: int
    start_low: tuple[float, ...]
    start_high: tuple[float, ...]

    @abstractmethod
    def step(self, xp: Any, state: Any, action: Any) -> tuple[Any, Any, Any]:
        """The next state, the reward, and whether the state is terminal."""

    def observe(self, xp: Any, state: Any) -> Any:
        return state.astype(xp.float32)

    def __reduce__(self) -> tuple[Any, ...]:
        # Twins are static arguments of compiled code, so each process must keep to its one instance.
        return _twin_with, (self.entry_point,)


class CartPole(Twin):
    """Barto, Sutton and Anderson (1983), without friction, by Euler steps."""

    entry_point = "gymnasium.envs.classic_control.cartpole:CartPoleEnv"
    time_limit = 500
    start_low = (-0.05,) * 4
    start_high = (0.05,) * 4

    def step(self, xp: Any, state: Any, action: Any) -> tuple[Any, Any, Any]:
        gravity = 9.8
        pole_mass = 0.1
        total_mass = 1.1
        half_length = 0.5
        dt = 0.02
        position, speed, angle, spin = state.T
        sin = xp.sin(angle)
        cos = xp.cos(angle)
        push = (xp.where(action == 1, 10.0, -10.0) + pole_mass * half_length * spin**2 * sin) / total_mass
        spin_rate = (gravity * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos**2 / total_mass))
        speed_rate = push - pole_mass * half_length * spin_rate * cos / total_mass
        state = state + dt * xp.stack([speed, speed_rate, spin, spin_rate], axis=1)
        fallen = (xp.abs(state[:, 0]) > 2.4) | (xp.abs(state[:, 2]) > math.radians(12))
        return state, xp.ones_like(position), fallen


class Acrobot(Twin):
    """Sutton and Barto (1998): two links of unit mass, length and inertia, by one Runge-Kutta step."""

    entry_point = "gymnasium.envs.classic_control.acrobot:AcrobotEnv"
    time_limit = 500
    start_low = (-0.1,) * 4
    start_high = (0.1,) * 4

    @staticmethod
    def _rates(xp: Any, state: Any, torque: Any) -> Any:
        shoulder, elbow, shoulder_spin, elbow_spin = state.T
        sin = xp.sin(elbow)
        cos = xp.cos(elbow)
        inertia = 3.5 + cos
        coupling = 1.25 + 0.5 * cos
        elbow_load = 4.9 * xp.sin(shoulder + elbow)
        shoulder_load = 14.7 * xp.sin(shoulder) + elbow_load - sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
        drive = torque + coupling / inertia * shoulder_load - 0.5 * shoulder_spin**2 * sin - elbow_load
        elbow_rate = drive / (1.25 - coupling**2 / inertia)
        shoulder_rate = -(coupling * elbow_rate + shoulder_load) / inertia
        return xp.stack([shoulder_spin, elbow_spin, shoulder_rate, elbow_rate], axis=1)

    def step(self, xp: Any, state: Any, action: Any) -> tuple[Any, Any, Any]:
        dt = 0.2
        torque = action - 1.0
        k1 = self._rates(xp, state, torque)
        k2 = self._rates(xp, state + dt / 2 * k1, torque)
        k3 = self._rates(xp, state + dt / 2 * k2, torque)
        k4 = self._rates(xp, state + dt * k3, torque)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        angles = state[:, :2] - math.tau * xp.round(state[:, :2] / math.tau)
        fastest = xp.asarray([[4 * math.pi, 9 * math.pi]])
        state = xp.concatenate([angles, xp.clip(state[:, 2:], -fastest, fastest)], axis=1)
        raised = -xp.cos(angles[:, 0]) - xp.cos(angles[:, 0] + angles[:, 1]) > 1
        return state, xp.where(raised, 0.0, -1.0), raised

    def observe(self, xp: Any, state: Any) -> Any:
        shoulder, elbow, *spins = state.T
        features = [xp.cos(shoulder), xp.sin(shoulder), xp.cos(elbow), xp.sin(elbow), *spins]
        return xp.stack(features, axis=1).astype(xp.float32)


class MountainCar(Twin):
    """Moore (1990)."""

    entry_point = "gymnasium.envs.classic_control.mountain_car:MountainCarEnv"
    time_limit = 200
    start_low = (-0.6, 0.0)
    start_high = (-0.4, 0.0)

    def step(self, xp: Any, state: Any, action: Any) -> tuple[Any, Any, Any]:
        position, speed = state.T
        speed = xp.clip(speed + ((action - 1) * 0.001 - 0.0025 * xp.cos(3 * position)), -0.07, 0.07)
        position = xp.clip(position + speed, -1.2, 0.6)
        speed = xp.where((position <= -1.2) & (speed < 0), 0.0, speed)
        return xp.stack([position, speed], axis=1), -xp.ones_like(position), (position >= 0.5) & (speed >= 0)


class Pendulum(Twin):
    """A rod of unit mass and length, by semi-implicit Euler steps."""

    entry_point = "gymnasium.envs.classic_control.pendulum:PendulumEnv"
    time_limit = 200
    start_low = (-math.pi, -1.0)
    start_high = (math.pi, 1.0)

    def step(self, xp: Any, state: Any, action: Any) -> tuple[Any, Any, Any]:
        dt = 0.05
        angle, spin = state.T
        torque = xp.clip(action[:, 0], -2, 2)
        cost = ((angle + math.pi) % math.tau - math.pi) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = xp.clip(spin + (15 * xp.sin(angle) + 3 * torque) * dt, -8, 8)
        return xp.stack([angle + spin * dt, spin], axis=1), -cost, xp.zeros(len(state), bool)

    def observe(self, xp: Any, state: Any) -> Any:
        angle, spin = state.T
        return xp.stack([xp.cos(angle), xp.sin(angle), spin], axis=1).astype(xp.float32)


TWINS: dict[str, Twin] = {
    "CartPole-v1": CartPole(),
    "Acrobot-v1": Acrobot(),
    "MountainCar-v0": MountainCar(),
    "Pendulum-v1": Pendulum(),
}


def _twin_with(entry_point: str) -> Twin:
    return next(twin for twin in TWINS.values() if twin.entry_point == entry_point)
