"""Finding out how a function wants to be called, so that it answers as it does when deployed."""

import hashlib
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from brittle import usercode
from brittle.agents.function import FunctionAgent
from brittle.agents.hidden_state import keeps_state
from brittle.agents.origin import Origin
from brittle.agents.statistics import Statistics
from brittle.envs.guarded import GuardedEnv
from brittle.envs.source import EnvSource
from brittle.envs.spaces import Spaces
from brittle.errors import InputError
from brittle.seeds import stream

_OWN_STEPS = 200
_FAR = 10  # times as far from the usual observation, as an attack may show
_CARRYING_STATE = (
    "brittle plays many episodes at once, so an agent must keep no state between calls. Carry it in the observation: "
    "with --frame-stack N, or in a Gymnasium wrapper, given with --wrapper, that clears it at each reset."
)


def _forms(agent: FunctionAgent, spaces: Spaces, *, batch_axis: bool) -> Iterator[FunctionAgent]:
    """Those in the environment's own precision first."""
    layouts = [batch_axis, not batch_axis] if spaces.flattened else [False]
    for narrowed in [False, True] if spaces.dtype.itemsize > 4 else [False]:
        for takes_flat in layouts:
            yield replace(agent, batch_axis=batch_axis, batched=batch_axis, takes_flat=takes_flat, narrowed=narrowed)


def _first_that_works(forms: Iterator[FunctionAgent], probes: np.ndarray) -> FunctionAgent | InputError:
    errors = []
    for form in forms:
        try:
            # Three batch sizes, so that an answer about one observation cannot pass for a batch's by its length.
            for batch in (probes[:1], probes[:7], probes) if form.batched else (probes[:7],):
                form.greedy(batch)
        except InputError as error:
            errors.append(error)
        else:
            return form
    return errors[0]


def _own_states(agent: FunctionAgent, source: EnvSource) -> np.ndarray:
    """Random play may never come where the agent takes itself."""
    with closing(GuardedEnv(source)) as env:
        states = [env.reset(stream(0, "calling"))]
        while len(states) < _OWN_STEPS:
            observation, _, terminated, truncated = env.step(agent.greedy(states[-1][None])[0])
            if terminated or truncated:
                break
            states.append(observation)
    return np.stack(states)


def _batches_agree(agent: FunctionAgent, probes: np.ndarray, spaces: Spaces) -> bool:
    alone = replace(agent, batched=False)

    def agree(obs: np.ndarray, expected: np.ndarray) -> bool:
        answers = agent.answers(obs)
        close = np.allclose(answers, expected, rtol=1e-4, atol=1e-4 * np.abs(expected[np.isfinite(expected)]).mean())
        return close and np.array_equal(answers.argmax(1), expected.argmax(1))

    expected = alone.answers(probes)
    pieces = np.array_split(np.random.default_rng(0).permutation(len(probes)), len(probes) // 12)
    if not agree(probes, expected) or not all(agree(probes[rows], expected[rows]) for rows in pieces):
        return False
    some = probes[pieces[0]]
    far = np.where(spaces.whole, some, np.clip(some + _FAR * (some - probes.mean(0)), spaces.low, spaces.high))
    mixed = np.concatenate([far.astype(probes.dtype), probes])
    with suppress(InputError):  # nothing says that it must cope with these
        return agree(mixed, np.concatenate([alone.answers(mixed[: len(far)]), expected]))
    return True


def _as_deployed(agent: FunctionAgent, source: EnvSource, probes: np.ndarray) -> tuple[FunctionAgent, np.ndarray]:
    """The form in which to call it, and the probes with the agent's own states added."""
    spaces = source.spaces
    batch = _first_that_works(_forms(agent, spaces, batch_axis=True), probes)
    if isinstance(batch, FunctionAgent):
        probes = np.concatenate([probes, _own_states(batch, source)])
        if _batches_agree(batch, probes, spaces):
            return batch, probes
    single = _first_that_works(_forms(agent, spaces, batch_axis=False), probes)
    if isinstance(batch, InputError):
        if isinstance(single, InputError):
            raise InputError(f"{single} That was with one observation at a time. With a batch: {batch}")
        return single, np.concatenate([probes, _own_states(single, source)])
    # Code for batches may take one observation's features for a batch, and its actions would then pass for scores.
    alike = isinstance(single, FunctionAgent) and single.answers(probes[:1]).shape == batch.answers(probes[:1]).shape
    return single if isinstance(single, FunctionAgent) and alike else replace(batch, batched=False), probes


def agent_from_function(
    function: Any, name: str, source: EnvSource, probes: np.ndarray, statistics: Statistics | None
) -> FunctionAgent:
    spaces = source.spaces
    code = usercode.resolve(function)
    if isinstance(code, type):
        raise InputError(f"{name} is a class. Give a function, or an instance that can be called. {_CARRYING_STATE}")
    if not callable(code):
        raise InputError(f"{name} is no agent: give a file, a Stable-Baselines3 model or a function.")
    if statistics is not None:
        statistics.check(spaces.shape)
    agent = FunctionAgent(
        function=function,
        statistics=statistics,
        spaces=spaces,
        obs_shape=spaces.shape,
        n_actions=spaces.n_actions,
        action_start=spaces.action_start,
        origin=Origin(name),
    )
    agent, wider = _as_deployed(agent, source, probes)
    first = agent.greedy(wider)
    orders = (np.arange(len(wider)), *(np.random.default_rng(seed).permutation(len(wider)) for seed in (1, 2)))
    if all(np.array_equal(agent.greedy(wider[order]), first[order]) for order in orders):
        behaviour = hashlib.sha256(first[: len(probes)].astype(np.int64).tobytes()).hexdigest()
        return replace(agent, behaviour=behaviour, origin=Origin(name, behaviour))
    agent = replace(agent, batched=False, draws_by_itself=True)
    if keeps_state(code, agent.greedy, wider):
        raise InputError(f"The agent {name} has hidden state: its answers depend on earlier calls. {_CARRYING_STATE}")
    return agent
