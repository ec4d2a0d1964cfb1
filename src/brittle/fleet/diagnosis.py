"""Why a worker was flagged. One fault trips several tests, so each is undone in turn, and the best fit is named."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from brittle import host
from brittle.fleet.detection import DECISIVE, RECALLED_STEPS, TESTS, DetectorState, History
from brittle.fleet.watched import Watched
from brittle.fleet.world_model import GROSS, LEAST_ERROR, Errors, ModelState, Surprises, VectorModel, WorldModel

_RATES = np.array([0.01, 0.05, 0.2, 0.5, 0.8, 0.999])  # the shares of its steps at which a fault may strike
_STEADY = _RATES[-3:]
_WIDENINGS = 2.0 ** np.arange(9)
_LOOSENINGS = np.array([1, 2, 5], np.float32)
_BIASES = np.outer([1, -1], 2.0 ** np.arange(-5, 4)).ravel()  # in feature spreads
_FACTORS = (-1.0, 0.1, 0.5, 2.0, 10.0)
_LAGS = range(1, 9)
_MOST_FEATURES = 16
_FLAWS = 0.2  # nats a step
_MARGIN = 10.0  # nats by which a cause that is further from the failed test must win
_FAILED = 0.7  # the suspicion from which a test counts, once any has flagged the worker


class Diagnosis(NamedTuple):
    fault: str
    reason: str
    feature: int | None = None


PLAIN = {
    "numbers": Diagnosis("not-finite", "it sent NaN or infinity"),
    "gradients": Diagnosis("gradients", "its gradients are not those of its own steps"),
    "actions": Diagnosis("unlikely-actions", "its actions are unlikely under the policy that it was sent"),
    "observations": Diagnosis("observations", "its observations do not follow the dynamics that the other workers see"),
    "starts": Diagnosis("observations", "its episodes begin elsewhere than the other workers'"),
    "effects": Diagnosis("other-actions", "its outcomes fit other actions than those recorded"),
    "rewards": Diagnosis("rewards", "its rewards disagree with the other workers'"),
    "endings": Diagnosis("final-reward", "its rewards disagree with the other workers' at the ends of episodes"),
}
Explanation = tuple[float, Diagnosis]  # after the likelihood that it gains, in nats


@jax.jit
def _surprises(model: VectorModel, state: ModelState, steps: Watched) -> Any:
    found = model.surprises(state.smoothed, state.norms, steps)
    return Surprises(*(Errors(errors.residual, jnp.log(errors.scale)) for errors in found))


def _in_scales(errors: Errors) -> np.ndarray:
    return np.asarray(errors.residual / np.exp(errors.log_scale))


def _density(errors: Errors, widening: Any = 1.0) -> np.ndarray:
    """The logarithm, but for a constant, of Student's with two degrees of freedom."""
    scale = np.exp(errors.log_scale) * widening
    return -np.log(scale) - 1.5 * np.log1p((errors.residual / scale) ** 2 / 2.5)


def _gain(log_ratios: np.ndarray, rates: np.ndarray = _RATES) -> float:
    """Of a fault that strikes at the best of these rates."""
    return float(np.logaddexp(np.log1p(-rates)[:, None], np.log(rates)[:, None] + log_ratios).sum(1).max())


def _widened(errors: Errors, counted: np.ndarray) -> np.ndarray:
    """For each step and column, the log ratio under the wider errors that suit the column best."""
    ratios = np.stack([counted[:, None] * (_density(errors, wider) - _density(errors)) for wider in _WIDENINGS])
    best = [np.argmax([_gain(one) for one in column]) for column in ratios.transpose(2, 0, 1)]
    return ratios[best, :, np.arange(len(best))].T


def _more(test: str, fault: str, detail: str, feature: int | None = None) -> Diagnosis:
    return Diagnosis(fault, f"{PLAIN[test].reason}: {detail}", feature)


class _Suspect:
    """One worker's steps, in order."""

    def __init__(
        self, model: VectorModel, state: ModelState, steps: Watched, failed: list[str], names: Sequence[str]
    ) -> None:
        self._model = model
        self._state = state
        self._steps = steps
        self._failed = failed
        self._names = names
        self.moves_oddly = bool({"observations", "effects"} & set(failed))
        self._pays_oddly = steps.present & bool({"rewards", "endings"} & set(failed))
        # A fault may lead to states whose rewards the model has never seen, so odd changes speak first.
        self._reward_weight = 0.05 if self.moves_oddly else 1
        self._paired = steps.present & steps.paired
        self._found = self._surprises(steps)
        self._recorded = self._likelihoods(self._found)
        self._spread = np.asarray(state.norms.usual["feature spread"][0])
        self._odd_changes = _widened(self._found.change, self._paired)
        self._odd_rewards = self._reward_weight * _widened(self._found.reward, self._pays_oddly)[:, 0]
        is_glaring = self._odd_rewards.sum() > self._reward_weight * steps.present.sum()  # a nat a step
        self._unexplained_rewards = is_glaring * self._odd_rewards.sum()

    def _surprises(self, steps: Watched) -> Surprises:
        return jax.device_get(_surprises(self._model, self._state, steps))

    def _likelihoods(self, found: Surprises) -> np.ndarray:
        """Of the changes, rewards and starts. At several widths, since a fault may lead where the model errs more."""
        wider = _LOOSENINGS[:, None, None]
        changes = self._paired * _density(found.change, wider).sum(-1)
        starts = self._steps.present * self._steps.first * _density(found.start).sum(-1)
        rewards = self._reward_weight * self._pays_oddly * _density(found.reward, wider).sum(-1)
        return np.stack(np.broadcast_arrays(changes, rewards, starts))

    def _ratios(self, **undone: np.ndarray) -> np.ndarray:
        """With the axes (width, step)."""
        typed = {name: column.astype(getattr(self._steps, name).dtype) for name, column in undone.items()}
        changes, rewards, starts = self._likelihoods(self._surprises(self._steps._replace(**typed))) - self._recorded
        if self.moves_oddly:
            return changes + rewards + starts
        # Its changes passed their tests, so a better fit to them, or a slightly better one to its rewards, mends
        # only the model's own flaws.
        misfit = changes.mean(1, keepdims=True).clip(max=np.inf if "starts" in self._failed else 0)
        return misfit + rewards - rewards.mean(1, keepdims=True).clip(0, _FLAWS) + starts

    def _gain(self, ratios: np.ndarray, rates: np.ndarray = _RATES) -> float:
        recorded = self._recorded.sum((0, 2))
        return max(_gain(row, rates) + level - recorded[0] for row, level in zip(ratios, recorded, strict=True))

    def _name(self, feature: int) -> str:
        return self._names[feature] if self._names else f"feature {feature}"

    @functools.cached_property
    def starts_elsewhere(self) -> bool:
        """Clearly, and nearly always on the same side, which neither noise nor an action can bring about."""
        start = self._found.start
        standard = _in_scales(start)[self._steps.present & self._steps.first]
        return len(standard) > 3 and max(float((side * standard > 3).mean(0).max()) for side in (1, -1)) > 0.8

    def other_actions(self) -> Iterator[Explanation]:
        action = self._steps.action
        if count := self._model.n_actions:
            ways = [[(action + shift) % count for shift in range(1, count)]]
        else:
            flips = [action * np.where(np.arange(action.shape[1]) == one, -1, 1) for one in range(action.shape[1])]
            unrelated = [np.roll(action, 97 * shift, axis=0) for shift in range(1, 9)]
            ways = [*([action * factor] for factor in (-1, 0, 0.25, 0.5, 2)), *([flip] for flip in flips), unrelated]
        for others in filter(None, ways):
            ratios = [self._ratios(action=other) for other in others]
            yield self._gain(np.logaddexp.reduce(ratios) - np.log(len(others))), PLAIN["effects"]

    def stale(self) -> Iterator[Explanation]:
        steps = self._steps
        for lag in _LAGS:
            ratios = self._ratios(action=np.roll(steps.action, lag, axis=0), reward=np.roll(steps.reward, lag))
            late = f"they are stale by {lag} step{'s' * (lag > 1)}, or its actions take effect that late"
            yield self._gain(ratios, _STEADY), _more("observations", "stale-observations", late)
        repeated = self._paired & (steps.obs == steps.next_obs).reshape(len(steps.obs), -1).all(1)
        exact = -np.log(LEAST_ERROR) * self._found.change.residual.shape[1] - _density(self._found.change).sum(1)
        share = np.clip(repeated.sum() / max(self._paired.sum(), 1), 1e-6, 1 - 1e-6)
        catching_up = np.roll(repeated, 1) & ~repeated
        gain = (exact + np.log(share))[repeated].sum() + np.log1p(-share) * (self._paired & ~repeated).sum()
        gain += self._odd_changes[catching_up].sum() + _gain(self._odd_rewards)
        frozen = f"they are stale, since {share:.0%} of them repeat the one before"
        yield gain, _more("observations", "stale-observations", frozen)

    def _sensor_gain(self, feature: int, bias: float = 0.0, factor: float = 1.0) -> float:
        def undone(obs: np.ndarray) -> np.ndarray:
            flat = obs.reshape(len(obs), -1).astype(np.float32)
            flat[:, feature] = (flat[:, feature] - bias) / factor
            return flat.reshape(obs.shape)

        mended = {"obs": undone(self._steps.obs), "next_obs": undone(self._steps.next_obs)}
        if self._unexplained_rewards and not self.starts_elsewhere:
            # Several sensors can mimic one shift in the dynamics. The true one accounts for the rewards too.
            rewards = self._likelihoods(self._surprises(self._steps._replace(**mended)))[1, 0] - self._recorded[1, 0]
            if rewards.sum() < self._unexplained_rewards / 2:
                return -np.inf
        ratios = self._ratios(**mended) - max(np.log(abs(factor)), 0) * self._paired
        return self._gain(ratios, _STEADY if self.moves_oddly else _RATES[-1:])

    def _suspect_features(self) -> np.ndarray:
        """With many, those whose readings, first readings or changes lie furthest from the usual."""
        steps = self._steps
        readings = steps.obs.reshape(len(steps.obs), -1)[steps.present].mean(0)
        shifts = [(readings - np.asarray(self._state.norms.usual["feature"][0])) / (self._spread + 1e-9)]
        for errors, counted in ((self._found.change, self._paired), (self._found.start, steps.present & steps.first)):
            shifts += [np.mean(_in_scales(errors), 0, where=counted[:, None])] if counted.any() else []
        return np.abs(shifts).argsort(1)[:, ::-1].argsort(1).min(0).argsort()[:_MOST_FEATURES]

    def sensors(self) -> Iterator[Explanation]:
        for feature in [] if self._model.encode.n_states else self._suspect_features().tolist():
            name = self._name(feature)
            at_starts = self._found.start.residual[self._steps.present & self._steps.first, feature]
            biases = np.append(_BIASES, np.median(at_starts) if len(at_starts) else []) * (self._spread[feature] or 1)
            for closer in (np.linspace(0.6, 1.7, 12), np.linspace(0.95, 1.05, 5), None):
                gains = [self._sensor_gain(feature, bias) for bias in biases]
                bias = biases[np.argmax(gains)]
                biases = biases if closer is None else bias * closer
            reads = f"its sensor {name} is biased, and reads about {abs(bias):.2g} too {'high' if bias > 0 else 'low'}"
            yield max(gains), Diagnosis("sensor-bias", reads, feature)
            for factor in _FACTORS:
                reads = f"its sensor {name} reads roughly {factor:g} times what it should"
                yield self._sensor_gain(feature, factor=factor), Diagnosis("sensor-gain", reads, feature)

    def noise(self) -> Iterator[Explanation]:
        steps = self._steps
        each = np.array([_gain(column) for column in self._odd_changes.T])
        gain = _gain(self._odd_changes.sum(1)) + _gain(self._odd_rewards)
        if self._model.encode.n_states:
            yield gain, PLAIN["observations"]
            return
        still = (steps.obs == steps.next_obs).reshape(len(steps.obs), -1)[self._paired].mean(0) > 0.9
        stuck = still & (np.median(np.abs(self._found.change.residual[self._paired]), 0) > 0.2)
        if stuck.sum() == 1:
            feature = int(stuck.argmax())
            exact = -np.log(LEAST_ERROR) - _density(self._found.change)[:, feature] - self._odd_changes[:, feature]
            yield (
                gain + exact[self._paired].sum(),
                Diagnosis("stuck-sensor", f"its sensor {self._name(feature)} is stuck", feature),
            )
        if len(each) > 1 and each.max() > 0.7 * each.clip(0).sum():
            feature = int(each.argmax())
            yield (
                gain,
                _more(
                    "observations",
                    "observations",
                    f"{self._name(feature)} strays most, by its own sensor's fault or another's",
                    feature,
                ),
            )
        else:
            yield gain, PLAIN["observations"]

    def _reward_factor(self, reported: np.ndarray, expected: np.ndarray) -> tuple[float, bool]:
        """And whether the model foresees rewards well enough to test it."""
        usual = {
            name: float(self._state.norms.usual[name][0, 0]) for name in ("reward", "reward spread", "reward size")
        }
        if np.abs(expected).mean() > 0.1 * (abs(usual["reward"]) + usual["reward spread"]):
            return float(np.abs(reported).sum() / np.abs(expected).sum() * np.sign(reported @ expected)), True
        sign = np.sign(np.median(reported[reported != 0]) * usual["reward"]) or 1
        return float(
            sign * np.percentile(np.abs(reported[reported != 0]), 50) / (usual["reward size"] or np.inf)
        ), False

    def rewards(self) -> Iterator[Explanation]:
        steps = self._steps
        reported = steps.reward[steps.present]
        errors = self._found.reward
        miss = (errors.residual[:, 0] * float(self._model.reward_unit(self._state.norms)[0, 0]))[steps.present]
        if not reported[len(reported) // 4 :].any():  # the first may date from before the fault
            yield np.inf, _more("rewards", "dead-reward", "it reports only zeros")
            return
        gross = (np.abs(_in_scales(errors))[:, 0] > GROSS)[steps.present]
        ended = steps.ended[steps.present]
        # A wrong final reward may outweigh all the others, so those tell the factor where there are enough.
        telling = ~ended if np.count_nonzero(reported[~ended]) > ended.sum() else np.ones_like(ended)
        factor, is_foreseen = self._reward_factor(reported[telling], (reported - miss)[telling])
        at_ends = (gross & ended).sum()
        general = _gain(self._odd_rewards)
        if "endings" in self._failed and (
            "rewards" not in self._failed or at_ends > (0.5 if is_foreseen else 0.1) * gross.sum()
        ):
            yield general + _MARGIN, PLAIN["endings"]
        share = f"about {gross.mean():.1%} of them are far off"
        yield general, _more("rewards", "rewards", share) if gross.any() and is_foreseen else PLAIN["rewards"]
        if factor and abs(factor - 1) > (0.05 if is_foreseen else 0.3):
            ratios = self._ratios(reward=steps.reward / factor) - np.log(abs(factor)) * (steps.reward != 0)
            scaled = "their sign is flipped" if abs(factor + 1) < 0.15 else f"they are scaled by about {factor:.2g}"
            # Where the reward never varies, a factor and an offset fit alike, and a factor is the likelier slip.
            gain = self._gain(ratios, _STEADY) if np.ptp(reported[telling]) and is_foreseen else np.inf
            yield gain, _more("rewards", "scaled-reward", scaled)
        offset = float(np.median(miss))
        shifted = f"they are about {abs(offset):.2g} too {'high' if offset > 0 else 'low'}"
        if abs(np.median(_in_scales(errors)[steps.present])) > 0.5:
            gain = self._gain(self._ratios(reward=steps.reward - offset), _STEADY) - _MARGIN
            yield gain, _more("rewards", "shifted-reward", shifted)


def diagnose(
    model: WorldModel, state: ModelState, peaks: np.ndarray, steps: Watched | None, names: Sequence[str] = ()
) -> Diagnosis:
    """`peaks` are the worker's highest suspicions, and `steps` some from while it was faulty."""
    failed = [test for test, peak in zip(TESTS, peaks, strict=True) if peak >= _FAILED]
    if failed[0] in TESTS[:DECISIVE] or steps is None or not isinstance(model, VectorModel) or not steps.present.any():
        return PLAIN[failed[0]]
    suspect = _Suspect(model, state, steps, failed, names)
    causes = [*suspect.other_actions(), *suspect.sensors()]
    if suspect.starts_elsewhere:
        causes = [*(cause for cause in causes if cause[1].feature is not None), (_MARGIN, PLAIN["starts"])]
    elif suspect.moves_oddly:  # no wrong reward can disturb the dynamics
        causes += [*suspect.stale(), *suspect.noise()]
    elif "starts" in failed:
        causes += [(_MARGIN, PLAIN["starts"])]
    else:
        causes = [*suspect.rewards(), *((gain - 2 * _MARGIN, cause) for gain, cause in causes)]
    return max(causes, key=lambda explanation: explanation[0])[1]


def _recalled(state: DetectorState, worker: int) -> Watched | None:
    oldest = int(state.recalled_count[worker]) % RECALLED_STEPS
    return jax.tree.map(lambda ring: np.roll(np.asarray(ring)[worker], -oldest, axis=0), state.recalled)


@host.numerics()
def events(
    model: WorldModel, state: DetectorState, history: History, names: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """One entry for each worker that was ever flagged."""
    first, since, released = map(np.asarray, history[:3])
    peaks = np.asarray(history.telling_peaks)
    found = []
    for worker in np.flatnonzero(first >= 0).tolist():
        diagnosis = diagnose(model, state.model, peaks[:, worker], _recalled(state, worker), names)
        times = {
            "first_flagged": int(first[worker]),
            "flagged_since": int(since[worker]) if since[worker] >= 0 else None,
            "released": int(released[worker]) if since[worker] < 0 else None,
        }
        found.append({"worker": worker, **times, **diagnosis._asdict()})
    return found
