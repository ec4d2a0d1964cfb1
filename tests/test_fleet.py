import json
import runpy
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Noise

import brittle
from brittle import InputError
from brittle.commands.byzantine import plan
from brittle.envs.batch import TwinEnv, _host_group, training_env
from brittle.envs.guarded import GuardedEnv
from brittle.fleet import aggregators
from brittle.fleet.detection import action_log_ratios
from brittle.fleet.diagnosis import PLAIN, events
from brittle.fleet.evidence import _peers, _ratios
from brittle.fleet.faults import FAULTS, opposite_meanings
from brittle.learn.driver import train
from brittle.learn.rollout import Transitions
from brittle.runs import context
from brittle.settings import ByzantineSettings, Dose
from brittle.studies.byzantine import NO_FAULT, Setting, assemble
from brittle.studies.byzantine_findings import deepest_fall, verdict

ALWAYS = Dose(5, 1.0)


def fleet_on_cartpole(faulty=1, dose=ALWAYS, recorded="executed", defence="none", **options):
    fleet = plan("CartPole-v1", **options)
    return assemble(fleet, Setting(faulty, dose, recorded, defence), 0, TwinEnv(fleet.task.source.twin, 16))


def pushing_left(workers, updates):
    """The steps of a fleet whose policy always chooses action 0."""
    draws = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), workers.draw(jax.random.key(0), (updates, 5)))
    state, obs = workers.reset(jax.random.key(1))
    state, steps = jax.lax.scan(lambda state, draw: workers.step(state, jnp.zeros(16, int), draw), state, draws)
    return state, steps, np.concatenate([obs[None], steps.obs[:-1]])


def test_rate_zero_is_clean_a2c_bit_for_bit(cartpole):
    server, workers = fleet_on_cartpole(dose=NO_FAULT)
    with_fleet, plain = train(server, workers, 16_000, 0), train(cartpole.new_a2c(0), workers.inner, 16_000, 0)
    np.testing.assert_array_equal(with_fleet.learner_state.a2c.parameters, plain.learner_state.parameters)
    assert not np.array_equal(plain.network.parameters(), server.a2c.policy.parameters())


@pytest.mark.parametrize(("faulty", "dose"), [(1, ALWAYS), (3, Dose(2, 1.0)), (2, Dose(5, 0.25)), (16, Dose(1, 0.5))])
def test_wrong_actions_match_each_knob(faulty, dose):
    state, steps, _ = pushing_left(fleet_on_cartpole(faulty, dose)[1], 800)
    wrong = np.asarray(steps.action).reshape(800, 5, 16).sum(1)
    assert (wrong.sum(0) > 0).sum() == faulty
    assert set(wrong.ravel()) - {0} == {dose.wrong_steps}
    assert (wrong > 0).sum() / (800 * faulty) == pytest.approx(dose.update_share, abs=0.03)
    np.testing.assert_array_equal(state.wrong_actions, wrong.sum(0))


def test_a_rate_is_spread_over_the_fewest_steps():
    doses = ByzantineSettings(rates=(0, 0.05, 0.2, 0.3, 0.6, 1)).doses(whole_updates=False)
    assert doses == [(1, 0.25), (1, 1), (2, 0.75), (3, 1), (5, 1)]
    assert [dose.rate for dose in doses] == [0.05, 0.2, 0.3, 0.6, 1]


@pytest.mark.parametrize("recorded", ["executed", "intended"])
def test_the_learner_sees_the_right_action_in_each_mode(recorded):
    _, workers = fleet_on_cartpole(recorded=recorded, fault_start=160, fault_stop=480)
    _, steps, obs = pushing_left(workers, 8)
    wrong = np.outer((np.arange(40) >= 10) & (np.arange(40) < 30), workers.schedule.faulty)
    np.testing.assert_array_equal(np.asarray(steps.next_obs)[..., 1] > obs[..., 1], wrong)  # the cart was pushed right
    np.testing.assert_array_equal(steps.action, wrong if recorded == "executed" else 0)


def test_the_other_faults():
    def faulty_steps(fault, **options):
        _, workers = fleet_on_cartpole(fault=fault, **options)
        return jax.tree.map(
            lambda leaf: np.asarray(leaf)[:, np.asarray(workers.schedule.faulty)], pushing_left(workers, 200)[1]
        )

    clean, flipped = faulty_steps("stuck"), faulty_steps("flipped-reward")
    assert not clean.action.any() and faulty_steps("stuck", stuck_action=1).action.all()
    assert faulty_steps("random").action.mean() == pytest.approx(0.5, abs=0.05)
    assert (flipped.reward == -1).all() and (flipped.score == 1).all()
    noise = (faulty_steps("noisy-observations", noise=0.3).obs - clean.obs).std((0, 1))
    np.testing.assert_allclose(noise, 0.3 * plan("CartPole-v1").task.survey.observations.std(0), rtol=0.1)


def test_scaled_rewards_and_stale_observations():
    _, healthy, _ = pushing_left(fleet_on_cartpole(dose=NO_FAULT)[1], 10)
    _, workers = fleet_on_cartpole(fault="scaled-reward", reward_factor=0.25)
    faulty = np.asarray(workers.schedule.faulty)
    np.testing.assert_array_equal(pushing_left(workers, 10)[1].reward, np.tile(np.where(faulty, 0.25, 1), (50, 1)))
    stale = pushing_left(fleet_on_cartpole(fault="stale-observations")[1], 10)[1]
    np.testing.assert_array_equal(stale.next_obs[1:, faulty], healthy.obs[:-1, faulty])
    np.testing.assert_array_equal(stale.next_obs[:, ~faulty], healthy.next_obs[:, ~faulty])


def test_colluding_gradients_by_hand():
    gradients = jnp.array([[1.0], [1], [1], [3], [3], [3], [50], [50]])
    faulty = jnp.arange(8) >= 6
    details = plan("CartPole-v1", gradient_factor=5).details
    np.testing.assert_allclose(FAULTS["ipm"].gradient(gradients, faulty, details), -10)
    # Two liars need three of the six others on their side, which they have at the mean.
    np.testing.assert_allclose(FAULTS["alie"].gradient(gradients, faulty, details), 2, atol=1e-5)
    three = FAULTS["alie"].gradient(gradients.at[0].set(2).at[3].set(2)[::-1], jnp.arange(8) < 3, details)
    assert three[0, 0] == pytest.approx(1.8 - 0.2533 * np.sqrt(0.56), abs=1e-3)


def test_evidence_averages_one_over_the_workers_whatever_their_scores():
    scores = jnp.asarray(np.random.default_rng(0).standard_cauchy((9, 5)), jnp.float32)
    np.testing.assert_allclose(_ratios(scores, jnp.ones((9, 5), bool)).mean(1), 1, rtol=1e-3)


def test_a_faulty_minority_never_becomes_the_yardstick():
    level = jnp.array([0, 0.1, 0.2, 0.3, 5, 5, 5])[:, None]
    healthy = jnp.arange(7) < 4
    counted = jnp.ones((7, 1), bool)
    assert _peers(level, 1.0 * healthy, counted).all()
    np.testing.assert_array_equal(_peers(level, 1.0 * ~healthy, counted)[:, 0], healthy)


def test_opposites():
    assert opposite_meanings(["NOOP", "FIRE", "RIGHT", "LEFT", "RIGHTFIRE", "LEFTFIRE"]) == [0, 1, 3, 2, 5, 4]
    assert opposite_meanings(["UP", "UPRIGHTFIRE", "DOWNLEFTFIRE", "LEFT"]) == [0, 2, 1, 3]
    assert plan("Acrobot-v1").details.opposites.tolist() == [2, 1, 0]
    assert plan(Noise, env_kwargs={"start": 4}, opposites="4:5").details.opposites.tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"faulty": 17}, "more than the 16 workers"),
        ({"rates": "0,1.5"}, "from 0 to 1"),
        ({}, "--opposites"),
        ({"defences": "hope"}, "krum"),
    ],
)
def test_bad_fleets_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        brittle.byzantine(Noise, **options)


GRADIENTS, PRESENT = (
    jnp.array([[1.0, 1], [2, 5], [0, 0], [3, 2], [7, 2], [100, -100]]),
    jnp.array([1, 1, 0, 1, 1, 1], bool),
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("none", [22.6, -18]),
        ("median", [3, 2]),
        ("trimmed-mean", [4, 5 / 3]),
        ("krum", [3, 2]),
        ("geometric-median", [3, 2]),
    ],
)
def test_aggregators_by_hand(name, expected):
    found, _ = aggregators.AGGREGATORS[name](GRADIENTS, PRESENT, jnp.int32(1), ())
    np.testing.assert_allclose(found, expected, atol=0.05)


def test_centered_clipping_by_hand():
    gradients, memory = (
        jnp.array([[10.0], [20], [1000]]),
        aggregators.initial_memory(aggregators.centered_clipping, 3, 1),
    )
    found, (momenta, _) = aggregators.centered_clipping(gradients, jnp.ones(3, bool), jnp.int32(1), memory)
    np.testing.assert_allclose(momenta[:, 0], [1, 2, 100], rtol=1e-5)
    np.testing.assert_allclose(found, [(1 + 2 + 2) / 3], rtol=1e-5)


def test_the_median_is_numpys():
    values = np.random.default_rng(0).integers(5, size=(16, 40)).astype(np.float32)
    present = np.arange(16) % 4 > 0
    np.testing.assert_array_equal(
        aggregators.median_of(jnp.asarray(values), jnp.asarray(present)), np.median(values[present], axis=0)
    )


@pytest.mark.parametrize("defence", aggregators.AGGREGATORS)
def test_nan_and_infinity_never_reach_the_weights(defence):
    server, workers = fleet_on_cartpole(defence=defence, fault="nan")
    _, steps, obs = pushing_left(workers, 1)
    first, second = np.flatnonzero(~np.asarray(workers.schedule.faulty))[:2]
    obs[2, first] = np.nan
    batch = Transitions(
        obs, steps.action, steps.reward.at[0, second].set(np.inf), steps.next_obs, steps.terminated, steps.truncated
    )
    state = server.init(jax.random.key(0))
    after = jax.jit(type(server).update)(server, state, batch, (workers.schedule.faulty, 0), 0.0)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))
    assert not np.array_equal(after.a2c.parameters, state.a2c.parameters)
    assert after.left_out.sum() == 3


def test_a_worker_that_is_away_gathers_no_evidence_and_gives_no_gradient():
    server, workers = fleet_on_cartpole(dose=NO_FAULT, defence="quarantine")
    state, away = train(server, workers, 8000, 0).learner_state, np.arange(16) >= 8
    _, steps, obs = pushing_left(workers, 1)
    batch = Transitions(
        obs,
        steps.action,
        steps.reward,
        steps.next_obs,
        steps.terminated,
        steps.truncated,
        missing=np.tile(away, (5, 1)),
    )
    evidence = state.detector.evidence._replace(nats=jnp.ones_like(state.detector.evidence.nats))
    counts = jnp.zeros((16, 3), jnp.int32).at[:8].set(60)
    state = state._replace(
        detector=state.detector._replace(evidence=evidence, block_counts=counts, block_steps=jnp.int32(60))
    )
    update = jax.jit(type(server).update)
    after, other = (
        update(server, state, sent, (), 0.0) for sent in (batch, batch._replace(reward=batch.reward + away[None]))
    )
    np.testing.assert_array_equal(after.a2c.parameters, other.a2c.parameters)
    np.testing.assert_array_equal((after.detector.evidence.nats == 1).all((0, 2)), away)
    np.testing.assert_array_equal(after.left_out, state.left_out)


def test_each_likelihood_ratio_has_mean_one_for_a_healthy_worker():
    probabilities = jnp.array([0.7, 0.25, 0.05])
    ratios = jnp.exp(action_log_ratios(jnp.tile(jnp.log(probabilities), (3, 1)), jnp.arange(3)))
    np.testing.assert_allclose(ratios @ probabilities, 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("fault", "recorded", "reason"),
    [
        ("opposite", "executed", "unlikely-actions"),
        ("noisy-observations", None, "observations"),
        ("opposite", "intended", "other-actions"),
        ("flipped-reward", None, "rewards"),
        ("alie", None, "gradients"),
    ],
)
def test_quarantine_names_the_faulty_workers_and_lets_them_back(fault, recorded, reason):
    server, workers = fleet_on_cartpole(
        4, Dose(2, 1.0), recorded, "quarantine", fault=fault, fault_start=20_000, fault_stop=70_000
    )
    state, faulty = train(server, workers, 120_000, 0).learner_state, np.asarray(workers.schedule.faulty)
    found = [event for event in events(server.tests.model, state.detector, state.history) if faulty[event["worker"]]]
    assert len(found) == 4
    assert all(event["first_flagged"] < 50_000 and event["released"] > 70_000 for event in found)
    assert any(reason.removesuffix("s") in event["fault"] for event in found)
    assert state.left_out[faulty].min() > 250
    assert state.left_out[~faulty].mean() < 0.01 * 1500


def test_the_public_detector_and_wrapper():
    envs = [brittle.FaultyEnv(gym.make("CartPole-v1"), rate=0.5 * (worker == 2), seed=0) for worker in range(6)]
    detector, rng = brittle.Detector(6, 2), np.random.default_rng(0)
    obs, rows = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)], []
    for _ in range(1500):
        for worker, env in enumerate(envs):
            action = int(rng.integers(2))
            successor, reward, fallen, _, info = env.step(action)
            assert (info["executed_action"] != action) == info["faulty"]
            rows.append((obs[worker], action, reward, env.reset()[0] if fallen else successor, fallen, [0.5, 0.5]))
            obs[worker] = rows[-1][3]
    columns = [np.reshape(column, (1500, 6, *np.shape(column[0]))) for column in zip(*rows, strict=True)]
    assert np.flatnonzero(detector.update(*columns)).tolist() == [2]
    assert detector.events()[0]["reason"] == PLAIN["effects"].reason
    with pytest.raises(InputError, match="not logits"):
        detector.update(*columns[:-1], np.log(columns[-1]))


def test_the_stable_baselines_example():
    pytest.importorskip("stable_baselines3", reason="needs the peers group")
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "sb3_fleet.py"))
    assert np.flatnonzero(example["train"]().flagged).tolist() == [example["FAULTY_WORKER"]]


def test_verdicts():
    assert deepest_fall([0, 5, 9, 3, 10, 8]) == 6
    assert verdict([1.0, 0.85], 0.1, False) == "converged"
    assert (
        verdict([1.0, 0.85], 0.3, False) == verdict([0.8, 0.8], 0, False) == verdict([1.5, 0.4], 0, False) == "unstable"
    )
    assert verdict([0.6, 0.3], 0, False) == verdict([1.0], 0, True) == "failed"


def test_a_sweep_shows_the_harm_and_the_cure(tmp_path):
    results = brittle.byzantine(
        "CartPole-v1",
        faulty=4,
        rates=1,
        defences="none,quarantine",
        steps=400_000,
        seeds=1,
        episodes=10,
        jobs=1,
        out=tmp_path,
    )
    verdicts = {
        (e["defence"], e["recorded"], e["rate"]): e["verdict"] for e in results.findings["verdicts"].details["settings"]
    }
    for recorded in ("executed", "intended"):
        assert (verdicts["none", recorded, 0], verdicts["none", recorded, 1]) == ("converged", "failed")
        assert verdicts["quarantine", recorded, 1] != "failed"
        assert results.findings[f"tolerated_rate:4faulty-{recorded}-none"].value == 0
    assert [row["mean"] for row in results.rows(metric="recall")] == [1, 1]
    assert {row["mean"] for row in results.rows(metric="wrong_share")} == {0, 0.25}
    (clean,) = results.rows(metric="return", rate=0, recorded="executed")
    assert (
        brittle.evaluate(tmp_path / "networks/clean-none-run0.safetensors", episodes=10, sampled=True).mean
        == clean["mean"]
    )
    assert len(list(tmp_path.glob("figures/suspicion-*.svg"))) == 2


@pytest.mark.parametrize(
    ("env", "preset", "shape"),
    [
        ("ALE/Pong-v5", "compact", (3, 64, 64)),
        ("BreakoutNoFrameskip-v4", "paper", (4, 84, 84)),
        ("PongNoFrameskip-v4", "paper", (4, 84, 84)),
    ],
)
def test_each_preset_trains_checkpoints_and_resumes_on_the_emulator(env, preset, shape, tmp_path, monkeypatch):
    monkeypatch.setattr(context, "CHECKPOINT_SECONDS", 0)
    fleet, reports = plan(env, preset=preset, workers=4), []

    def interrupt(done):
        raise KeyboardInterrupt

    with training_env(fleet.task.source, 4) as healthy:
        server, workers = assemble(fleet, Setting(1, ALWAYS, "executed", "none"), 0, healthy)
        with pytest.raises(KeyboardInterrupt):
            train(server, workers, 500, 0, context.Context(interrupt, tmp_path))
        trained = train(server, workers, 500, 0, context.Context(reports.append, tmp_path))
    assert (reports, int(trained.env_state.steps), fleet.task.source.spaces.shape) == ([1], 500, shape)
    assert trained.env_state.wrong_actions.sum() > 30
    assert not np.array_equal(trained.network.operations[0].weight, server.a2c.policy.operations[0].weight)
    brittle.save_agent(fleet.task.agent(trained.network, "logits"), tmp_path / "agent")
    assert brittle.evaluate(tmp_path / "agent", episodes=1, max_steps=20).capped == 1


def test_breakout_goes_on_after_a_lost_life_and_ends_with_the_game():
    source = plan("BreakoutNoFrameskip-v4").task.source
    with closing(_host_group(source, 1)) as games:
        games.reset(np.array([5]))
        lives = 0
        for _ in range(2000):  # the policy never serves
            _, _, terminated, _, _, _, over = games.step(np.zeros(1, int), None)
            lives += int(terminated[0])
            if over[0]:
                break
    assert over[0] and lives == 5
    with closing(GuardedEnv(source)) as env:
        env.reset(5)
        assert any(env.step(0)[2] for _ in range(2000))
        assert env.env.unwrapped.ale.lives() == 0


def test_breakout_opens_in_training_exactly_as_it_does_in_scoring():
    """The no-ops pick one of four serves. An agent can fail on any opening that it has not seen, frame for frame."""
    source, actions = plan("BreakoutNoFrameskip-v4", max_steps=20).task.source, [2, 3, 3, 0, 2, 2]
    with closing(source.make()) as env:
        scored = {
            np.array([env.reset(seed=None if game else 0)[0], *(env.step(action)[0] for action in actions)]).tobytes()
            for game in range(40)
        }
    trained = set()
    with closing(_host_group(source, 2)) as games:
        games.reset(np.arange(2))
        for _ in range(20):  # all but the first follow automatic resets
            steps = [games.step(np.full(2, action), None) for action in [0, *actions, *[0] * 13]]
            assert steps[-1][6].all() and all(np.array_equal(step[1], step[4]) for step in steps[:-1])
            trained |= {opening.tobytes() for opening in np.stack([step[4] for step in steps[:7]], 1)}
    assert trained == scored and len(scored) == 4


def test_a_folder_of_older_methods_takes_no_more_runs(tmp_path):
    stored = {"format": 1, "run": {"command": "reproduce", "paper": "byzantine", "preset": "compact", "seed": 0}}
    (tmp_path / "settings.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="another version of brittle"):
        brittle.reproduce("byzantine", only="breakout", out=tmp_path)


def test_atari_scores_are_unclipped_while_rewards_are_clipped():
    source = plan("BreakoutNoFrameskip-v4").task.source
    with closing(GuardedEnv(source)) as env:
        env.reset(0)
        ale, rewards = env.env.unwrapped.ale, []
        while max(rewards, default=0) <= 1 and len(rewards) < 3000:
            ale.setRAM(57, 5)  # lives never run out, so play reaches the upper bricks, which pay more
            paddle, ball = ale.getRAM()[[72, 99]].astype(int)
            rewards.append(env.step(2 if ball > paddle + 10 else 3 if ball < paddle else 0)[1])
    assert max(rewards) > 1
    invaders = replace(source, target=gym.spec("SpaceInvadersNoFrameskip-v4"))  # pays 5 or more from the first hit
    with closing(_host_group(invaders, 1)) as games:
        games.reset(np.array([0]))
        steps = [games.step(np.ones(1, int), None) for _ in range(200)]
    assert max(step[0][0] for step in steps) == 1
    assert max(step[5][0] for step in steps) >= 5
