from dataclasses import replace

import numpy as np
import pytest

from brittle import host
from brittle.agents.policy import RandomPolicy
from brittle.envs.actions import DiscreteActions
from brittle.envs.batch import training_env
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn import chunks, cloning, dqn
from brittle.learn.driver import train
from brittle.learn.task import Task
from brittle.learn.validation import Validation
from brittle.runs import context
from brittle.scoring.record import watch

STEPS = 20_000  # two and a half chunks


@pytest.fixture(scope="module")
def run(cartpole):
    learner = cartpole.new_a2c(0)

    def run(validation=None, job=None):
        with training_env(cartpole.source, 16) as env:
            return train(learner, env, STEPS, 0, job, validation)

    return run


class Scripted:
    """Gives these merits in turn, and keeps the weights that it was shown."""

    def __init__(self, merits):
        self.merits = list(merits)
        self.shown = []

    def __call__(self, network):
        self.shown.append(weights(network))
        return self.merits[len(self.shown) - 1]


def weights(network):
    return np.asarray(network.operations[0].weight)


def test_checks_fall_evenly_and_change_nothing(run):
    plain = run()
    programs = host.jit(chunks._run_chunk, brief=False)._cache_size()
    shares, checked_at = [0.0], []
    checked = run(Validation(lambda _: checked_at.append(len(shares)) or 0.0, 10), context.Context(shares.append))
    assert [shares[index] for index in checked_at[1:]] == pytest.approx(np.arange(1, 11) / 10)
    np.testing.assert_array_equal(weights(checked.network), weights(plain.network))  # the later of equals
    assert checked.curve() == plain.curve()
    assert host.jit(chunks._run_chunk, brief=False)._cache_size() == programs


@pytest.mark.parametrize(
    ("options", "merits", "best"),
    [
        ({}, [9, *[0] * 10], 0),
        ({"patience": 2}, [0, 1, 0, 2, 2, 1], 4),
        ({"patience": 2, "tolerance": 0.5}, [0, 1, 1.2, 1.4], 3),
        ({"patience": 2, "tolerance": 0.5}, [0, 0.3, 0.6, 0.6, 0.5], 3),
        ({"patience": 1, "enough": 3}, [0, 0, 0, 3, 4, 4], 5),
        ({"patience": 2}, [np.nan, 1, np.nan, np.nan], 1),
        ({"enough": 3}, [0, 2, 3], 2),
        ({"enough": 3}, [3], 0),
    ],
    ids=[
        "off",
        "patience",
        "tolerance",
        "small gains add up",
        "patience once enough",
        "nan",
        "enough",
        "enough at once",
    ],
)
def test_a_run_stops_at_the_last_of_these_merits(run, options, merits, best):
    merit = Scripted(merits)
    trained = run(Validation(merit, 10, **options))
    assert len(merit.shown) == len(merits)
    np.testing.assert_array_equal(weights(trained.network), merit.shown[best])
    assert trained.steps.max(initial=0) == STEPS * (len(merits) - 1) / 10
    assert (np.diff(trained.steps) > 0).all() and len(trained.score_sums) == len(trained.steps)


@pytest.mark.parametrize("broken_at", [0.3, 1.0], ids=["within a chunk", "once settled"])
def test_a_resumed_run_stops_where_an_unbroken_one_does(run, broken_at, tmp_path, monkeypatch):
    monkeypatch.setattr(context, "CHECKPOINT_SECONDS", 0)
    merits = [0, 1, 2, 0, 0, 0]
    unbroken = run(Validation(Scripted(merits), 10, patience=3))

    def interrupt(done):
        if done >= broken_at:
            raise KeyboardInterrupt

    validation = Validation(Scripted(merits), 10, patience=3)
    with pytest.raises(KeyboardInterrupt):
        run(validation, context.Context(interrupt, tmp_path))
    resumed = run(validation, context.Context(checkpoints=tmp_path))
    assert resumed.curve() == unbroken.curve() and resumed.steps[-1] == STEPS / 2
    np.testing.assert_array_equal(weights(resumed.network), weights(unbroken.network))
    np.testing.assert_array_equal(resumed.learner_state.parameters, unbroken.learner_state.parameters)


def test_dqfd_and_its_control_share_a_program_whose_pretraining_takes_no_steps():
    source = open_env("toys:Noise")
    task = Task(source, survey(source))
    demos = watch(source, RandomPolicy(DiscreteActions(3)), 60, 0)
    programs = host.jit(chunks._run_chunk, brief=False)._cache_size()
    for config, watched in [
        (replace(dqn.DQFD, pretraining=1200), demos),
        (replace(dqn.DQFD, pretraining=7, learning_rate=0.01), demos.first(20)),
        (replace(dqn.DQFD, pretraining=0, initial_exploration=1.0, learning_starts=10), None),
    ]:
        with training_env(source, 1) as env:
            state = train(task.new_dqn(config, 0, demos=watched), env, 30, 0).learner_state
        assert (state.updates, state.replay.added) == (config.pretraining + 30, 30)
        assert np.count_nonzero(state.replay.tree.leaves) == len(watched or ()) + 30
    assert host.jit(chunks._run_chunk, brief=False)._cache_size() <= programs + 1


def test_cloning_fits_any_number_of_demonstrations_with_one_program(cartpole, balancer):
    demos = watch(cartpole.source, balancer.policy, 1000, 0)
    programs = host.jit(cloning._fit, brief=False)._cache_size()
    for count in (1, 10, 100, 1000):
        watched = demos.first(count)
        copy = cartpole.agent(cloning.clone_behaviour(watched, cartpole.inputs, balancer.actions, 0, 5000), "logits")
        assert (copy.act(watched.observations) == watched.actions).mean() > 0.97
    assert host.jit(cloning._fit, brief=False)._cache_size() <= programs + 1


def test_an_xla_without_the_options_still_compiles(monkeypatch):
    assert host._quick_to_compile.__wrapped__()
    monkeypatch.setattr(host, "_QUICK_TO_COMPILE", {"xla_cpu_no_such_option": True})
    assert not host._quick_to_compile.__wrapped__()
