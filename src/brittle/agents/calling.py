"""Finding out how a function or a class wants to be called, so that it answers as it does when deployed."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from brittle import usercode
from brittle.agents.function import MASK_PARAMETER, FunctionAgent
from brittle.agents.hidden_state import keeps_state
from brittle.agents.instances import Instance
from brittle.agents.origin import Origin
from brittle.agents.statistics import Statistics
from brittle.envs.actions import ROUNDING, BoxActions
from brittle.envs.guarded import GuardedEnv
from brittle.envs.masks import no_masks
from brittle.envs.source import EnvSource
from brittle.envs.spaces import Spaces
from brittle.envs.survey import Probes
from brittle.errors import InputError, as_input_error
from brittle.seeds import stream

_OWN_STEPS = 200
_FAR = 10  # times as far from the usual observation, as an attack may show
_CARRYING_STATE = (
    "brittle plays many episodes at once, so each needs a memory of its own. Give a class, as file.py:Name, that keeps "
    "it in attributes of the instance. Or carry it in the observation, with --frame-stack N or a --wrapper."
)


def _forms(agent: FunctionAgent, spaces: Spaces, *, batch_axis: bool) -> Iterator[FunctionAgent]:
    """Those in the environment's own precision first."""
    layouts = [batch_axis, not batch_axis] if spaces.flattened else [False]
    batched = batch_axis and not agent.remembers
    for narrowed in [False, True] if spaces.dtype.itemsize > 4 else [False]:
        for takes_flat in layouts:
            yield replace(agent, batch_axis=batch_axis, batched=batched, takes_flat=takes_flat, narrowed=narrowed)


def _ask(agent: FunctionAgent, probes: Probes) -> np.ndarray:
    """One instance of a class gets them all, in order."""
    return agent.greedy(probes.obs, probes.mask, [Instance()] * len(probes))


def _first_that_works(forms: Iterator[FunctionAgent], probes: Probes) -> FunctionAgent | InputError:
    errors = []
    for form in forms:
        try:
            # Three batch sizes, so that an answer about one observation cannot pass for a batch's by its length.
            for batch in (probes[:1], probes[:7], probes) if form.batched else (probes[:7],):
                _ask(form, batch)
        except InputError as error:
            errors.append(error)
        else:
            return form
    return errors[0]


def _own_states(agent: FunctionAgent, source: EnvSource) -> Probes:
    """Random play may never come where the agent takes itself."""
    instances = [Instance()]
    with closing(GuardedEnv(source)) as env:
        states = [(env.reset(stream(0, "calling")), env.mask)]
        while len(states) < _OWN_STEPS:
            latest = Probes.of(states[-1:])
            observation, _, terminated, truncated = env.step(agent.greedy(latest.obs, latest.mask, instances)[0])
            if terminated or truncated:
                break
            states.append((observation, env.mask))
    return Probes.of(states)


def _batches_agree(agent: FunctionAgent, probes: Probes, spaces: Spaces) -> bool:
    alone = replace(agent, batched=False)

    def agree(asked: Probes, expected: np.ndarray) -> bool:
        answers = agent.answers(asked.obs, asked.mask)
        close = np.allclose(answers, expected, rtol=1e-4, atol=1e-4 * np.abs(expected[np.isfinite(expected)]).mean())
        return close and (spaces.is_continuous or np.array_equal(answers.argmax(1), expected.argmax(1)))

    expected = alone.answers(probes.obs, probes.mask)
    pieces = np.array_split(np.random.default_rng(0).permutation(len(probes)), len(probes) // 12)
    if not agree(probes, expected) or not all(agree(probes[rows], expected[rows]) for rows in pieces):
        return False
    some = probes[pieces[0]]
    stretched = np.clip(some.obs + _FAR * (some.obs - probes.obs.mean(0)), spaces.low, spaces.high)
    far = replace(some, obs=np.where(spaces.whole, some.obs, stretched).astype(some.obs.dtype))
    with suppress(InputError):  # nothing says that it must cope with these
        return agree(far + probes, np.concatenate([alone.answers(far.obs, far.mask), expected]))
    return True


def _as_deployed(agent: FunctionAgent, source: EnvSource, probes: Probes) -> tuple[FunctionAgent, Probes]:
    """The form in which to call a function, and the probes with the agent's own states added."""
    spaces = source.spaces
    batch = _first_that_works(_forms(agent, spaces, batch_axis=True), probes)
    if isinstance(batch, FunctionAgent):
        probes += _own_states(batch, source)
        with suppress(InputError):  # code for one observation may pass for a batch's only at some sizes
            if _batches_agree(batch, probes, spaces):
                return batch, probes
    single = _first_that_works(_forms(agent, spaces, batch_axis=False), probes)
    if isinstance(batch, InputError):
        if isinstance(single, InputError):
            raise InputError(f"{single} That was with one observation at a time. With a batch: {batch}")
        return single, probes + _own_states(single, source)
    # Code for batches may take one observation's features for a batch, and its actions would then pass for scores.
    first = probes[:1].obs, probes[:1].mask
    if isinstance(single, FunctionAgent) and single.answers(*first).shape == batch.answers(*first).shape:
        return single, probes
    return replace(batch, batched=False), probes


def _with_behaviour(agent: FunctionAgent, actions: np.ndarray) -> FunctionAgent:
    if isinstance(agent.actions, BoxActions):
        actions = np.round(7 * agent.actions.to_unit(actions))  # coarse, so that another machine's rounding is lost
    behaviour = hashlib.sha256(actions.astype(np.int64).tobytes()).hexdigest()
    return replace(agent, behaviour=behaviour, origin=Origin(agent.origin.name, behaviour))


def _differ(agent: FunctionAgent) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    return lambda one, other: agent.actions.distance(one, other) > ROUNDING / 10


def _probed_function(agent: FunctionAgent, source: EnvSource, probes: Probes) -> FunctionAgent:
    agent, wider = _as_deployed(agent, source, probes)
    differ = _differ(agent)
    first = _ask(agent, wider)
    orders = (np.arange(len(wider)), *(np.random.default_rng(seed).permutation(len(wider)) for seed in (1, 2)))
    if not any(differ(_ask(agent, wider[order]), first[order]).any() for order in orders):
        return _with_behaviour(agent, first[: len(probes)])
    drawing = replace(agent, batched=False, draws_by_itself=True)
    if keeps_state(usercode.resolve(agent.function), lambda rows: _ask(drawing, wider[rows]), len(wider), differ):
        raise InputError(
            f"The agent {agent.origin.name} has hidden state: its answers depend on earlier calls. {_CARRYING_STATE}"
        )
    return drawing


def _probed_class(agent: FunctionAgent, source: EnvSource, probes: Probes) -> FunctionAgent:
    forms = (form for axis in (False, True) for form in _forms(agent, source.spaces, batch_axis=axis))
    form = _first_that_works(forms, probes)
    if isinstance(form, InputError):
        raise form
    episode = _own_states(form, source) + probes[:_OWN_STEPS]
    differ = _differ(form)
    _, alone, again = (_ask(form, episode) for _ in range(3))  # state outside the instance settles in the first
    if differ(alone, again).any():
        return replace(form, draws_by_itself=True)
    turns = np.stack([np.arange(len(episode)), np.random.default_rng(0).permutation(len(episode))], axis=1).ravel()
    both = episode[turns]
    in_company = form.greedy(both.obs, both.mask, [Instance(), Instance()] * len(episode))[::2]
    if differ(alone, in_company).any():
        raise InputError(
            f"Instances of {agent.origin.name} share state: one's answers change when another is called. "
            f"{_CARRYING_STATE}"
        )
    return _with_behaviour(form, alone)


def _wants_mask(called: Any, name: str, source: EnvSource) -> bool:
    try:
        parameter = inspect.signature(getattr(called, "forward", called)).parameters.get(MASK_PARAMETER)
    except (TypeError, ValueError):  # a built-in function may have no signature
        return False
    if parameter is not None and source.spaces.masks is None and parameter.default is parameter.empty:
        raise no_masks(name, source.name)
    return parameter is not None and source.spaces.masks is not None


def agent_from_code(
    function: Any, name: str, source: EnvSource, probes: Probes, statistics: Statistics | None, *, rescaled: bool
) -> FunctionAgent:
    spaces = source.spaces
    called = code = usercode.resolve(function)
    if remembers := isinstance(code.func if isinstance(code, functools.partial) else code, type):
        with as_input_error(f"The class {name} must make an agent when it is called with no arguments"):
            called = code()
    if not callable(called):
        raise InputError(
            f"{name} is no agent: give a file, a Stable-Baselines3 model, a function, or a class with __call__."
        )
    if statistics is not None:
        statistics.check(spaces.shape)
    agent = FunctionAgent(
        function=function,
        statistics=statistics,
        remembers=remembers,
        rescaled=rescaled,
        spaces=spaces,
        obs_shape=spaces.shape,
        actions=spaces.actions,
        takes_mask=_wants_mask(called, name, source),
        origin=Origin(name),
    )
    return (_probed_class if remembers else _probed_function)(agent, source, probes)
