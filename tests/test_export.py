"""Exported agents act in onnxruntime as they do in brittle."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from toys import Dials, Noise, ShelvesWithMethod

import brittle
from brittle.agents import native
from brittle.agents.crop import defend
from brittle.agents.onnx.export import to_onnx
from brittle.envs.source import open_env
from brittle.envs.survey import survey
from brittle.learn.pupil import Pupil
from brittle.learn.task import Task
from brittle.networks import ACTIVATIONS, Architecture, make_inputs, new_network
from brittle.networks.operations import History
from brittle.scoring.rollout import play


def pupil_in(env, history=None, recalled=0, activation="tanh", **kwargs):
    source = open_env(env, env_kwargs=kwargs)
    task = Task(source, survey(source))
    actions = source.spaces.actions
    pupil = Pupil(task.inputs, history, recalled, actions)
    inputs = make_inputs((pupil.size,), scale=np.linspace(0.5, 2, pupil.size))
    head = new_network(inputs, [1.5] * actions.size, 0, Architecture((16,), activation=activation))
    return task, pupil, head, task.agent(pupil.whole(head), task.cloned_outputs)


def session_of(agent):
    return onnxruntime.InferenceSession(to_onnx(agent).SerializeToString())


def deployed(session, env, spaces, seed):
    """As the manual says to run it."""
    ports = {port.name: port for port in session.get_inputs()}
    feed = {"memory_in": np.zeros((1, ports["memory_in"].shape[1]), np.float32)} if "memory_in" in ports else {}
    observation, over, actions = env.reset(seed=seed)[0], False, []
    while not over:
        feed["obs"] = spaces.encode(observation)[None].astype(np.int64 if spaces.n_states else np.float32)
        if "action_mask" in ports:
            feed["action_mask"] = np.array([env.action_masks()])
        action, *memory = session.run(None, feed)
        feed |= {"memory_in": memory[0]} if memory else {}
        actions.append(action[0])
        observation, _, terminated, truncated, _ = env.step(action[0])
        over = terminated or truncated
    return np.array(actions)


@pytest.mark.parametrize(
    ("history", "recalled"), [(None, 0), (History(1), 0), (History(4, long=True), 1), (History(4), 3)]
)
@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        (Noise, {"kind": "matrix", "start": -1}),
        (Noise, {"kind": "discrete"}),
        (Noise, {"kind": "dict"}),
        (Dials, {}),
        (ShelvesWithMethod, {}),
    ],
)
def test_onnx_and_safetensors_act_alike(env, kwargs, history, recalled):
    task, _, _, agent = pupil_in(env, history, recalled, **kwargs)
    spaces = task.source.spaces
    saved = native.from_bytes(native.to_bytes(agent))
    played = play(task.source, saved.policy, range(3), traces=True)
    session = session_of(agent)
    for seed, trace in enumerate(played.traces):
        expected = spaces.actions.to_env(trace.actions)
        np.testing.assert_allclose(deployed(session, env(**kwargs), spaces, seed), expected, atol=1e-4)
    assert len(np.unique(np.concatenate([trace.actions for trace in played.traces]))) > 1


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_is_exported(activation):
    _, _, _, agent = pupil_in(Dials, activation=activation)
    obs = np.random.default_rng(0).normal(0, 0.3, (50, 2)).astype(np.float32)
    np.testing.assert_allclose(session_of(agent).run(None, {"obs": obs})[0], agent.act(obs), atol=1e-4)


@pytest.mark.parametrize("env", [Dials, ShelvesWithMethod])
def test_a_pupil_remembers_in_training_what_it_will_when_deployed(env):
    task, pupil, _, agent = pupil_in(env, History(2), 3)
    states = task.survey.states[:12]
    memory = in_training = agent.policy.init(states.obs[:1])
    for step in range(12):
        now = states[step : step + 1]
        memory, decision = agent.policy(memory, now.obs, now.mask, None)
        in_training = pupil.remembered(pupil.front.step(in_training, now.obs)[1], decision.action)
        np.testing.assert_allclose(in_training, memory, atol=1e-5)
    assert np.abs(memory[0, -pupil.actions.size :]).sum() > 0


def test_brittle_reads_its_own_export(tmp_path):
    _, _, _, agent = pupil_in(Dials, History(2), 2)
    (tmp_path / "agent.onnx").write_bytes(to_onnx(agent).SerializeToString())
    expected = brittle.evaluate(agent, Dials, episodes=3).returns
    assert brittle.evaluate(tmp_path / "agent.onnx", Dials, episodes=3).returns == pytest.approx(expected, abs=1e-3)


def test_a_defence_draws_evenly_among_the_legal_actions_that_it_admits():
    _, _, _, agent = pupil_in(ShelvesWithMethod)
    obs = np.float32([[0, 1, 2, 3]])
    values = np.asarray(agent.network(obs))[0]
    order = values.argsort()[::-1]
    mask = np.arange(4) != order[1]
    omega = values[order[0]] - (values[order[2]] + values[order[3]]) / 2
    session = session_of(defend(replace(agent, outputs="values"), agent.network, omega))
    (actions,) = session.run(None, {"obs": obs.repeat(4000, 0), "action_mask": mask[None].repeat(4000, 0)})
    assert (np.bincount(actions - 1, minlength=4) / 4000)[order] == pytest.approx([0.5, 0, 0.5, 0], abs=0.05)
