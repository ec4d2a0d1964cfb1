"""Each everyday fault against a plain Gymnasium loop."""

import gymnasium as gym
import numpy as np
import pytest
from toys import Beacon, Corridor, Dials, Recaller, ShelvesWithMethod, balance, best_shelf, follow_beacon, set_dials

import brittle
from brittle.commands.inputs import open_agent
from brittle.scoring.rollout import play
from brittle.settings.groups import InputOptions
from brittle.studies.fault_cases import Case

SEEDS = range(4)


class Faulty(gym.Wrapper):
    """The faults as the manual states them, one episode and one step at a time."""

    def __init__(self, env, fault, size, feature=None, direction="high", unit=1.0):
        super().__init__(env)
        self.fault, self.size, self.feature, self.unit = fault, size, feature, unit
        self.sign = 1 if direction == "high" else -1

    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng([seed, 2, 0])
        self.seen, self.chosen, self.shown, self.executed = [], [], None, None
        observation, info = self.env.reset(seed=seed)
        return self.sense(observation), info

    def sense(self, true):
        self.seen.append(true.copy())
        shown = true.copy()
        if self.fault == "delay":
            shown = self.seen[max(len(self.seen) - 1 - self.size, 0)]
        if self.fault == "dropout" and self.rng.random(dtype=np.float32) < self.size and self.shown is not None:
            shown = self.shown
        if self.fault == "stuck" and self.size:
            shown[self.feature] = self.seen[0][self.feature]
        if self.fault in ("noise", "bias"):
            error = np.zeros(true.shape)
            if self.fault == "bias":
                error[self.feature] = self.sign * self.size * self.unit
            else:
                radii, angles = self.rng.random((2, *true.shape), np.float32)
                error = self.size * self.unit * np.sqrt(-2 * np.log1p(-radii)) * np.cos(2 * np.pi * angles)
            error = error.round() if true.dtype == np.uint8 else error
            shown = np.clip(true + error, self.observation_space.low, self.observation_space.high).astype(true.dtype)
        self.shown = shown
        return shown

    def step(self, action):
        self.chosen.append(action)
        if self.fault == "action-delay":
            action = self.chosen[max(len(self.chosen) - 1 - self.size, 0)]
        if self.fault == "sticky" and self.rng.random(dtype=np.float32) < self.size and self.executed is not None:
            action = self.executed
        if self.fault == "weak":
            action = np.clip((1 - self.size) * action, self.action_space.low, self.action_space.high)
        if self.env.has_wrapper_attr("action_masks") and not self.env.get_wrapper_attr("action_masks")()[action - 1]:
            action = self.chosen[-1]
        self.executed = action
        observation, *rest = self.env.step(action)
        return self.sense(observation), *rest


def plain_returns(env, new_agent, seeds=SEEDS):
    returns = []
    for seed in seeds:
        act = new_agent()
        observation, total, over = env.reset(seed=seed)[0], 0.0, False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, over = total + reward, terminated or truncated
        returns.append(total)
    return returns


def brittles_returns(agent, env, case, **options):
    loaded, source = open_agent(agent, env, InputOptions(**options))
    return play(source, loaded.policy, SEEDS, case.attack(source)).returns.tolist()


def cartpole():
    return gym.make("CartPole-v1", max_episode_steps=120)


def swing(obs):
    return np.clip(-2 * obs[..., 1:2] - 0.5 * obs[..., 2:3], -2, 2).astype(np.float32)


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=40)


def beacon(image):
    return follow_beacon(image[None])[0]


SPREADS = np.array([0.1, 0.2, 0.01, 0.3])
CASES = [
    (cartpole, balance, Case("delay", 7)),
    (cartpole, balance, Case("action-delay", 6)),
    (cartpole, balance, Case("dropout", 0.7)),
    (cartpole, balance, Case("sticky", 0.7)),
    (cartpole, balance, Case("noise", 6.0, unit=SPREADS)),
    (cartpole, balance, Case("bias", 3.0, 3, "low", 0.3)),
    (cartpole, balance, Case("stuck", 1, 3)),
    (pendulum, swing, Case("weak", 0.4)),
    (pendulum, swing, Case("action-delay", 2)),
    (pendulum, swing, Case("sticky", 0.5)),
    (pendulum, swing, Case("bias", 1.5, 1, "high")),  # past the edge of the space
    (Dials, set_dials, Case("noise", 0.3, unit=np.ones(2))),
    (Beacon, beacon, Case("delay", 1)),
    (Beacon, beacon, Case("dropout", 0.5)),
    (Beacon, beacon, Case("noise", 90.0, unit=np.ones((12, 12, 1)))),
]


@pytest.mark.parametrize(("make", "agent", "case"), CASES, ids=lambda part: getattr(part, "fault", ""))
def test_a_fault_equals_a_plain_loop_and_at_size_0_clean_play(make, agent, case):
    space = make().action_space

    def act(obs):
        return np.clip(agent(obs), space.low, space.high) if space.shape else int(agent(obs))

    clean = plain_returns(make(), lambda: act)
    expected = plain_returns(Faulty(make(), **vars(case)), lambda: act)
    assert expected != clean
    assert brittles_returns(act, make, case) == pytest.approx(expected, rel=1e-5)
    assert brittles_returns(act, make, Case(**vars(case) | {"size": 0})) == clean


def test_noise_is_gaussian_with_the_stated_deviation():
    from scipy.stats import kstest

    loaded, source = open_agent(set_dials, Dials, InputOptions())
    attack = Case("noise", 0.5, unit=np.array([1.0, 0.2])).attack(source)
    played = play(source, loaded.policy, range(100), attack, traces=True, frames=100)
    errors = np.concatenate([frames.shown - frames.observations[:-1] for frames in played.frames]) / [0.5, 0.1]
    assert min(kstest(column, "norm").pvalue for column in errors.T) > 0.01
    assert abs(np.corrcoef(errors.T)[0, 1]) < 0.06


def test_sticky_actions_cost_what_gymnasiums_do():
    from toys import Gauge, read_gauge

    loaded, source = open_agent(read_gauge, Gauge, InputOptions())
    ours = play(source, loaded.policy, range(400), Case("sticky", 0.6).attack(source)).mean
    theirs = plain_returns(gym.wrappers.StickyAction(Gauge(), 0.6), lambda: read_gauge, range(400))
    assert ours == pytest.approx(np.mean(theirs), abs=0.4) and ours < 15


@pytest.mark.parametrize("fault", ["action-delay", "sticky"])
def test_an_old_action_that_is_now_illegal_gives_way_to_the_agents_own(fault):
    size = 1 if fault == "action-delay" else 0.8
    env = Faulty(ShelvesWithMethod(), fault, size)
    expected = plain_returns(env, lambda: lambda obs: int(best_shelf(obs, env.unwrapped.action_masks())))
    assert brittles_returns(best_shelf, ShelvesWithMethod, Case(fault, size)) == expected


def test_a_memory_takes_in_what_it_was_shown():
    assert brittles_returns(Recaller, Corridor, Case("bias", 2.0, 0, "high")) == plain_returns(
        Faulty(Corridor(), "bias", 2.0, 0), Recaller
    )
    assert brittles_returns(Recaller, Corridor, Case("delay", 3)) == [1] * 4  # its first observation is all it needs
    assert brittles_returns(Recaller, Corridor, Case("action-delay", 1)) != [1] * 4


def from_three_frames(obs):
    oldest, middle, newest = np.reshape(obs, (3, 4))
    return int(balance(newest + 0.3 * (middle - oldest)))


@pytest.mark.parametrize("padding", ["brittle's", "reset", "zero"])
@pytest.mark.parametrize(
    "case",
    [Case("dropout", 0.7), Case("delay", 7), Case("stuck", 1, 3), Case("noise", 5.0, unit=SPREADS)],
    ids=lambda case: case.fault,
)
def test_faults_strike_single_frames_before_any_stack(case, padding):
    def stacked(env):
        return gym.wrappers.FrameStackObservation(env, 3, padding_type=padding.replace("brittle's", "zero"))

    expected = plain_returns(stacked(Faulty(cartpole(), **vars(case))), lambda: from_three_frames)
    options = {"frame_stack": 3} if padding == "brittle's" else {"wrappers": [stacked]}
    if case.fault == "noise" and padding != "brittle's":
        case = Case("noise", case.size, unit=case.unit[None])  # Gymnasium's frames keep their axis in the stack
    assert brittles_returns(from_three_frames, cartpole, case, **options) == expected
    assert max(expected) < 120 or len(set(expected)) > 1


def test_a_stack_that_is_emptied_within_an_episode_is_emptied_under_a_fault_too():
    from brittle.disturbances.faults import BeforeTheStack, Delay
    from brittle.envs.stack import Stacking

    fault = BeforeTheStack(Delay(np.array([1]), 1), Stacking(2))
    stacks = np.float32([[[0, 1]], [[1, 2]], [[2, 3]], [[0, 4]], [[4, 5]]])
    state, shown = fault.init(stacks[0], np.arange(1)), []
    for stack in stacks:
        state, seen = fault.sense(state, stack, None, None)
        shown.append(seen[0].tolist())
    assert shown == [[0, 1], [1, 1], [1, 2], [0, 3], [3, 4]]


def test_the_rows_of_an_audit_are_those_of_the_plain_loop(tmp_path):
    rules = ["return[action-delay=3]>=0", "return[sticky=0.2]>=0", "return[weak=0]>=0", "return[g=3]>=0"]
    results = brittle.audit(
        swing, "Pendulum-v1", only="faults", preset="quick", episodes=4, max_steps=40, fail_below=-300,
        vary="g=12,25", require=rules, out=tmp_path, jobs=1, progress=False,
    )  # fmt: skip
    unit = np.array(results.findings["other_faults"].details["bound_at_epsilon_1"])
    rows = results.rows(study="faults")
    assert {row["fault"] for row in rows} == {
        *("delay", "action-delay", "dropout", "sticky", "noise", "bias", "stuck", "weak", "g")
    }
    for row in rows:
        fault, size, feature = row["fault"], row["size"], row.get("feature")
        envs = [
            Faulty(pendulum(), fault, size, feature, direction, unit if feature is None else unit[feature])
            for direction in ("high", "low")[: 1 + (fault == "bias")]
        ]
        envs = [gym.make("Pendulum-v1", max_episode_steps=40, g=size)] if fault == "g" else envs
        assert row["mean"] == pytest.approx(min(np.mean(plain_returns(env, lambda: swing)) for env in envs), rel=1e-4)
    assert [row["size"] for row in results.rows(fault="g")] == [3, 12, 25]
    assert results.rows(fault="weak", size=0)[0]["mean"] == results.findings["clean_return"].value
    assert brittle.replay(tmp_path, swing).problems == []
