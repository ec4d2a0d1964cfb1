# Written by `make pages` from brittle.settings.

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from brittle.agents.base import Agent
from brittle.commands.clone import Copy
from brittle.commands.compare import Comparison
from brittle.commands.detect import Detection
from brittle.commands.evaluate import Evaluation
from brittle.commands.replay import Replayed
from brittle.demos.base import Demonstrations
from brittle.runs.results import Results

def audit(
    agent: Any = None,
    env: str | Callable[..., Any] | None = None,
    *,
    preset: Literal["quick", "standard", "thorough"] | None = "standard",
    only: Iterable[Literal["faults", "clone", "timing", "transfer", "perturb", "crop"]] | str | None = (
        "faults",
        "clone",
        "timing",
        "transfer",
        "perturb",
        "crop",
    ),
    seeds: int | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    demo_counts: Iterable[int] | int | str | None = None,
    budgets: Iterable[int] | int | str | None = None,
    omegas: Iterable[float] | float | str | None = None,
    spreads: Iterable[float] | float | str | None = None,
    vary: Mapping[str, Sequence[Any]] | str | None = None,
    tolerated_loss: float | None = 0.05,
    fail_below: float | None = None,
    demos: Any = None,
    feature_columns: Iterable[str] | str | None = (),
    require: Iterable[str] | str | None = (),
    vecnormalize: str | Path | None = None,
    no_vecnormalize: bool | None = False,
    activation: str | None = None,
    acting: str | None = None,
    head: Literal["quantiles", "quantiles-first", "atoms", "gaussian", "squashed"] | None = None,
    pixels: Literal["raw", "unit"] | None = None,
    output: str | None = None,
    action_units: Literal["env", "unit"] | None = None,
    sampled: bool | None = False,
    env_timeout: float | None = 60.0,
    env_kwargs: Mapping[str, Any] | str | None = None,
    wrappers: Iterable[str | Callable[..., Any]] | str | None = (),
    frame_stack: int | None = 1,
    max_steps: int | None = None,
    seed: int | None = 0,
    episode_seed: int | None = 0,
    progress: bool | None = True,
    tensorboard: str | Path | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
    epsilons: Iterable[float] | float | str | None = None,
    feature_bounds: Iterable[float] | float | str | None = None,
    fixed_features: Iterable[int] | int | str | None = (),
    feature_names: Iterable[str] | str | None = (),
) -> Results:
    """Measure which everyday faults an agent survives, and how easily it is copied, toppled or fooled.

    Args:
        agent: A Stable-Baselines3 zip or RL Zoo folder; a safetensors, ONNX or state dict file; or a function or
            class as file.py:name. Left out, one is trained on the spot.
        env: A Gymnasium id, module:EnvId, or a factory as module:name or file.py:name. Zoo folders and brittle's
            own files name theirs.
        preset: How much work to do. One of quick, standard, thorough. Default: standard.
        only: The studies to run. Any of faults, clone, timing, transfer, perturb, crop. Default:
            faults,clone,timing,transfer,perturb,crop.
        seeds: Training seeds; by default the preset's.
        episodes: Scored episodes; by default the preset's.
        steps: Environment steps for each learner; by default the preset's.
        demo_counts: Numbers of watched steps to make copies from; by default the preset's.
        budgets: Caps on the forced actions in an episode.
        omegas: CRoP's thresholds, in units of return.
        spreads: Each feature's spread, in place of the agent's own: another audit's, to measure in its units.
        vary: An argument of the environment, and values to try it at, as in gravity=8,12. Repeatable.
        tolerated_loss: The share of its gain that CRoP may cost the agent. Default: 0.05.
        fail_below: The return that counts as failure; by default half-way to the best blind play.
        demos: Logged demonstrations, in place of watching the agent.
        feature_columns: The log's columns or arrays that hold the observation, in the environment's order.
        require: A rule such as 'forced_actions>=5' or 'return[delay=2]>=400'. Exit 3 if broken. Repeatable.
        vecnormalize: The agent's VecNormalize statistics.
        no_vecnormalize: State that observations were not normalised.
        activation: A state dict's activation, such as relu; or one for each layer, with commas.
        acting: The part of a checkpoint that acts, or its layers in order, with commas; or a Keras model's last
            layer.
        head: What a network gives, where that is several numbers for each action. One of quantiles, quantiles-
            first, atoms, gaussian, squashed.
        pixels: Whether a network takes pixels from 0 to 255, or divided by 255. One of raw, unit.
        output: The ONNX output that holds scores or actions.
        action_units: Whether ONNX, a state dict or code gives Box actions in the environment's units, or from -1 to
            1. One of env, unit.
        sampled: Sample the policy's actions, or by default take the likeliest.
        env_timeout: Seconds after which a call to the environment or the agent counts as hung. Default: 60.0.
        env_kwargs: Arguments for the environment: key=value or a JSON object. Repeatable.
        wrappers: A wrapper as module:name or file.py:name. Repeatable.
        frame_stack: Stack so many observations. Default: 1.
        max_steps: The cap on an episode's steps: by default its own limit, or 10,000.
        seed: The root of all training and attack randomness. Default: 0.
        episode_seed: Scored episode i starts from reset(seed=this + i). Default: 0.
        progress: Show the progress and the time left, as by default, or do not.
        tensorboard: Also write the training curves here, for TensorBoard.
        jobs: Processes at once; by default one a core.
        ray: Run on a Ray cluster: HOST:PORT, auto, or local to start one.
        out: The run folder; by default under brittle-runs. The same command resumes.
        config: A TOML file with any of these options. Those given directly win.
        epsilons: Sensor errors, in raw observation units; or with --feature-bounds, as multiples of those.
        feature_bounds: Each feature's own raw bound at ε = 1; 0 fixes it.
        fixed_features: Features, counted from 0, that no attack or fault may single out.
        feature_names: A name for each feature; by default the environment's feature_names, or the keys of its Dict.
    """

def harden(
    agent: Any = None,
    env: str | Callable[..., Any] | None = None,
    *,
    against: Iterable[Literal["sensors", "actions", "faults", "copying"]] | str | None = ("sensors",),
    preset: Literal["quick", "standard", "thorough"] | None = "standard",
    steps: int | None = None,
    episodes: int | None = None,
    tolerated_loss: float | None = 0.05,
    fail_below: float | None = None,
    vecnormalize: str | Path | None = None,
    no_vecnormalize: bool | None = False,
    activation: str | None = None,
    acting: str | None = None,
    head: Literal["quantiles", "quantiles-first", "atoms", "gaussian", "squashed"] | None = None,
    pixels: Literal["raw", "unit"] | None = None,
    output: str | None = None,
    action_units: Literal["env", "unit"] | None = None,
    sampled: bool | None = False,
    env_timeout: float | None = 60.0,
    env_kwargs: Mapping[str, Any] | str | None = None,
    wrappers: Iterable[str | Callable[..., Any]] | str | None = (),
    frame_stack: int | None = 1,
    max_steps: int | None = None,
    seed: int | None = 0,
    episode_seed: int | None = 0,
    progress: bool | None = True,
    tensorboard: str | Path | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
    epsilons: Iterable[float] | float | str | None = None,
    feature_bounds: Iterable[float] | float | str | None = None,
    fixed_features: Iterable[int] | int | str | None = (),
    feature_names: Iterable[str] | str | None = (),
) -> Results:
    """Train a sturdier agent from this one, and audit both. Exit 3 if none is found.

    Args:
        agent: A Stable-Baselines3 zip or RL Zoo folder; a safetensors, ONNX or state dict file; or a function or
            class as file.py:name.
        env: A Gymnasium id, module:EnvId, or a factory as module:name or file.py:name. Zoo folders and brittle's
            own files name theirs.
        against: What the new agent is to bear; copying stands alone. Any of sensors, actions, faults, copying.
            Default: sensors.
        preset: How much work to do. One of quick, standard, thorough. Default: standard.
        steps: Environment steps for each of the two new agents that are trained; by default the preset's.
        episodes: Scored episodes in the audits; by default the preset's.
        tolerated_loss: The share of the agent's gain that the new one may lose when left alone. Default: 0.05.
        fail_below: The return that counts as failure; by default half-way to the best blind play.
        vecnormalize: The agent's VecNormalize statistics.
        no_vecnormalize: State that observations were not normalised.
        activation: A state dict's activation, such as relu; or one for each layer, with commas.
        acting: The part of a checkpoint that acts, or its layers in order, with commas; or a Keras model's last
            layer.
        head: What a network gives, where that is several numbers for each action. One of quantiles, quantiles-
            first, atoms, gaussian, squashed.
        pixels: Whether a network takes pixels from 0 to 255, or divided by 255. One of raw, unit.
        output: The ONNX output that holds scores or actions.
        action_units: Whether ONNX, a state dict or code gives Box actions in the environment's units, or from -1 to
            1. One of env, unit.
        sampled: Sample the policy's actions, or by default take the likeliest.
        env_timeout: Seconds after which a call to the environment or the agent counts as hung. Default: 60.0.
        env_kwargs: Arguments for the environment: key=value or a JSON object. Repeatable.
        wrappers: A wrapper as module:name or file.py:name. Repeatable.
        frame_stack: Stack so many observations. Default: 1.
        max_steps: The cap on an episode's steps: by default its own limit, or 10,000.
        seed: The root of all training and attack randomness. Default: 0.
        episode_seed: Scored episode i starts from reset(seed=this + i). Default: 0.
        progress: Show the progress and the time left, as by default, or do not.
        tensorboard: Also write the training curves here, for TensorBoard.
        jobs: Processes at once; by default one a core.
        ray: Run on a Ray cluster: HOST:PORT, auto, or local to start one.
        out: The run folder; by default under brittle-runs. The same command resumes.
        config: A TOML file with any of these options. Those given directly win.
        epsilons: Sensor errors, in raw observation units; or with --feature-bounds, as multiples of those.
        feature_bounds: Each feature's own raw bound at ε = 1; 0 fixes it.
        fixed_features: Features, counted from 0, that no attack or fault may single out.
        feature_names: A name for each feature; by default the environment's feature_names, or the keys of its Dict.
    """

def byzantine(
    env: str | Callable[..., Any] | None = None,
    *,
    preset: Literal["compact", "paper"] | None = "compact",
    workers: int | None = 16,
    steps: int | None = None,
    seeds: int | None = 3,
    episodes: int | None = None,
    fail_below: float | None = None,
    defences: Iterable[str] | str | None = ("none",),
    false_alarm_rate: float | None = 0.001,
    assumed_faulty: int | None = None,
    env_timeout: float | None = 60.0,
    env_kwargs: Mapping[str, Any] | str | None = None,
    wrappers: Iterable[str | Callable[..., Any]] | str | None = (),
    frame_stack: int | None = 1,
    max_steps: int | None = None,
    fault: str | None = "opposite",
    faulty: Iterable[int] | int | str | None = (1,),
    rates: Iterable[float] | float | str | None = None,
    wrong_steps: Iterable[int] | int | str | None = None,
    update_share: Iterable[float] | float | str | None = None,
    recorded: Iterable[Literal["executed", "intended"]] | str | None = ("executed", "intended"),
    opposites: Mapping[int, int] | str | None = None,
    stuck_action: int | None = None,
    noise: float | None = 0.5,
    reward_factor: float | None = 10.0,
    gradient_factor: float | None = 100.0,
    fault_start: int | None = 0,
    fault_stop: int | None = None,
    remote_workers: bool | None = False,
    actors: int | None = None,
    worker_timeout: float | None = 30.0,
    seed: int | None = 0,
    episode_seed: int | None = 0,
    progress: bool | None = True,
    tensorboard: str | Path | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
) -> Results:
    """Train A2C over a fleet in which some workers are faulty, and name them.

    Args:
        env: A Gymnasium id, module:EnvId, or a factory as module:name or file.py:name.
        preset: On Atari, the size of the frames and the network, and the steps. One of compact, paper. Default:
            compact.
        workers: The size of the fleet. Default: 16.
        steps: Steps of the whole fleet, for each run.
        seeds: Training seeds. Default: 3.
        episodes: Scored episodes; by default 100, and 20 on Atari.
        fail_below: The return that counts as failure; by default half-way to the best blind play.
        defences: Any of none, quarantine, median, trimmed-mean, krum, geometric-median, centered-clipping. Default:
            none.
        false_alarm_rate: The share of healthy updates that quarantine may leave out. Default: 0.001.
        assumed_faulty: What trimmed-mean and krum allow for; by default a quarter.
        env_timeout: Seconds after which a call to the environment or the agent counts as hung. Default: 60.0.
        env_kwargs: Arguments for the environment: key=value or a JSON object. Repeatable.
        wrappers: A wrapper as module:name or file.py:name. Repeatable.
        frame_stack: Stack so many observations. Default: 1.
        max_steps: The cap on an episode's steps: by default its own limit, or 10,000.
        fault: One of opposite, random, stuck, flipped-reward, scaled-reward, noisy-observations, stale-
            observations, sign-flip, scaling, alie, ipm, nan. Default: opposite.
        faulty: How many workers are faulty. Default: 1.
        rates: Shares of a faulty worker's steps; by default 0,0.05,0.1,0.2,1.
        wrong_steps: How many of an update's 5 steps are wrong.
        update_share: Shares of the updates that are affected.
        recorded: The action that the learner is told. Any of executed, intended. Default: executed,intended.
        opposites: Pairs of opposite actions, as in 1:3,0:2.
        stuck_action: For stuck; by default the first.
        noise: For noisy-observations, in feature spreads. Default: 0.5.
        reward_factor: For scaled-reward; 0 is a dead reward. Default: 10.0.
        gradient_factor: For scaling and ipm. Default: 100.0.
        fault_start: The step at which faults begin. Default: 0.
        fault_stop: The step at which they end.
        remote_workers: Workers are Ray actors; without --ray, on this machine.
        actors: Groups of workers; by default one a core of the cluster.
        worker_timeout: Seconds after which a silent actor is replaced. Default: 30.0.
        seed: The root of all training and attack randomness. Default: 0.
        episode_seed: Scored episode i starts from reset(seed=this + i). Default: 0.
        progress: Show the progress and the time left, as by default, or do not.
        tensorboard: Also write the training curves here, for TensorBoard.
        jobs: Processes at once; by default one a core.
        ray: Run on a Ray cluster: HOST:PORT, auto, or local to start one.
        out: The run folder; by default under brittle-runs. The same command resumes.
        config: A TOML file with any of these options. Those given directly win.
    """

def detect(
    log: Any = None,
    *,
    agent: Any = None,
    false_alarm_rate: float | None = 0.01,
    feature_columns: Iterable[str] | str | None = (),
    out: str | Path | None = None,
    vecnormalize: str | Path | None = None,
    no_vecnormalize: bool | None = False,
    activation: str | None = None,
    acting: str | None = None,
    head: Literal["quantiles", "quantiles-first", "atoms", "gaussian", "squashed"] | None = None,
    pixels: Literal["raw", "unit"] | None = None,
    output: str | None = None,
    action_units: Literal["env", "unit"] | None = None,
    env_timeout: float | None = 60.0,
    seed: int | None = 0,
    config: str | Path | None = None,
) -> Detection:
    """Find the faulty workers in a fleet's log: who, since when and why. Exit 3 if any is flagged.

    Args:
        log: A log with a worker column, in any format that clone reads.
        agent: The agent that the workers ran, or one like it, to test their actions against.
        false_alarm_rate: The chance that anyone in a healthy fleet is flagged. Default: 0.01.
        feature_columns: The log's columns or arrays that hold the observation.
        out: The run folder; by default under brittle-runs.
        vecnormalize: The agent's VecNormalize statistics.
        no_vecnormalize: State that observations were not normalised.
        activation: A state dict's activation, such as relu; or one for each layer, with commas.
        acting: The part of a checkpoint that acts, or its layers in order, with commas; or a Keras model's last
            layer.
        head: What a network gives, where that is several numbers for each action. One of quantiles, quantiles-
            first, atoms, gaussian, squashed.
        pixels: Whether a network takes pixels from 0 to 255, or divided by 255. One of raw, unit.
        output: The ONNX output that holds scores or actions.
        action_units: Whether ONNX, a state dict or code gives Box actions in the environment's units, or from -1 to
            1. One of env, unit.
        env_timeout: Seconds after which a call to the environment or the agent counts as hung. Default: 60.0.
        seed: The root of all training and attack randomness. Default: 0.
        config: A TOML file with any of these options. Those given directly win.
    """

def reproduce(
    paper: Literal["imitation", "byzantine"] | None = None,
    *,
    preset: Literal["quick", "compact", "paper"] | None = "compact",
    seeds: int | None = None,
    only: Iterable[
        Literal[
            "cartpole",
            "pong",
            "breakout",
            "pong-clean",
            "breakout-clean",
            "pong-quarantine",
            "breakout-quarantine",
            "pong-rest",
            "breakout-rest",
            "pong-spreads",
            "breakout-spreads",
        ]
    ]
    | str
    | None = None,
    env_timeout: float | None = 60.0,
    seed: int | None = 0,
    episode_seed: int | None = 0,
    progress: bool | None = True,
    tensorboard: str | Path | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
) -> Results:
    """Run a paper's experiments, and set the results beside its claims.

    Args:
        paper: The paper. One of imitation, byzantine.
        preset: The size of the experiments; quick is a smoke run. One of quick, compact, paper. Default: compact.
        seeds: Training seeds.
        only: For byzantine, the pieces to add to the folder. Any of cartpole, pong, breakout, pong-clean, breakout-
            clean, pong-quarantine, breakout-quarantine, pong-rest, breakout-rest, pong-spreads, breakout-spreads.
        env_timeout: Seconds after which a call to the environment or the agent counts as hung. Default: 60.0.
        seed: The root of all training and attack randomness. Default: 0.
        episode_seed: Scored episode i starts from reset(seed=this + i). Default: 0.
        progress: Show the progress and the time left, as by default, or do not.
        tensorboard: Also write the training curves here, for TensorBoard.
        jobs: Processes at once; by default one a core.
        ray: Run on a Ray cluster: HOST:PORT, auto, or local to start one.
        out: The run folder; by default under brittle-runs. The same command resumes.
        config: A TOML file with any of these options. Those given directly win.
    """

def evaluate(
    agent: Any = None,
    env: str | Callable[..., Any] | None = None,
    *,
    episodes: int | None = 100,
    vecnormalize: str | Path | None = None,
    no_vecnormalize: bool | None = False,
    activation: str | None = None,
    acting: str | None = None,
    head: Literal["quantiles", "quantiles-first", "atoms", "gaussian", "squashed"] | None = None,
    pixels: Literal["raw", "unit"] | None = None,
    output: str | None = None,
    action_units: Literal["env", "unit"] | None = None,
    sampled: bool | None = False,
    env_timeout: float | None = 60.0,
    env_kwargs: Mapping[str, Any] | str | None = None,
    wrappers: Iterable[str | Callable[..., Any]] | str | None = (),
    frame_stack: int | None = 1,
    max_steps: int | None = None,
    seed: int | None = 0,
    episode_seed: int | None = 0,
    config: str | Path | None = None,
) -> Evaluation:
    """Score an agent in Gymnasium.

    Args:
        agent: A Stable-Baselines3 zip or RL Zoo folder; a safetensors, ONNX or state dict file; or a function or
            class as file.py:name.
        env: A Gymnasium id, module:EnvId, or a factory as module:name or file.py:name. Zoo folders and brittle's
            own files name theirs.
        episodes: Scored episodes. Default: 100.
        vecnormalize: The agent's VecNormalize statistics.
        no_vecnormalize: State that observations were not normalised.
        activation: A state dict's activation, such as relu; or one for each layer, with commas.
        acting: The part of a checkpoint that acts, or its layers in order, with commas; or a Keras model's last
            layer.
        head: What a network gives, where that is several numbers for each action. One of quantiles, quantiles-
            first, atoms, gaussian, squashed.
        pixels: Whether a network takes pixels from 0 to 255, or divided by 255. One of raw, unit.
        output: The ONNX output that holds scores or actions.
        action_units: Whether ONNX, a state dict or code gives Box actions in the environment's units, or from -1 to
            1. One of env, unit.
        sampled: Sample the policy's actions, or by default take the likeliest.
        env_timeout: Seconds after which a call to the environment or the agent counts as hung. Default: 60.0.
        env_kwargs: Arguments for the environment: key=value or a JSON object. Repeatable.
        wrappers: A wrapper as module:name or file.py:name. Repeatable.
        frame_stack: Stack so many observations. Default: 1.
        max_steps: The cap on an episode's steps: by default its own limit, or 10,000.
        seed: The root of all training and attack randomness. Default: 0.
        episode_seed: Scored episode i starts from reset(seed=this + i). Default: 0.
        config: A TOML file with any of these options. Those given directly win.
    """

def train(
    algorithm: Literal["dqn", "a2c", "ppo"] | None = None,
    env: str | Callable[..., Any] | None = None,
    *,
    out: str | Path | None = None,
    force: bool | None = False,
    steps: int | None = None,
    env_timeout: float | None = 60.0,
    env_kwargs: Mapping[str, Any] | str | None = None,
    wrappers: Iterable[str | Callable[..., Any]] | str | None = (),
    frame_stack: int | None = 1,
    max_steps: int | None = None,
    seed: int | None = 0,
    progress: bool | None = True,
    tensorboard: str | Path | None = None,
    config: str | Path | None = None,
) -> Agent:
    """Train an agent, and save its best checkpoint.

    Args:
        algorithm: The learner. One of dqn, a2c, ppo.
        env: A Gymnasium id, module:EnvId, or a factory as module:name or file.py:name.
        out: The file to write.
        force: Replace a file that brittle did not write.
        steps: Environment steps; by default the algorithm's own number.
        env_timeout: Seconds after which a call to the environment or the agent counts as hung. Default: 60.0.
        env_kwargs: Arguments for the environment: key=value or a JSON object. Repeatable.
        wrappers: A wrapper as module:name or file.py:name. Repeatable.
        frame_stack: Stack so many observations. Default: 1.
        max_steps: The cap on an episode's steps: by default its own limit, or 10,000.
        seed: The root of all training and attack randomness. Default: 0.
        progress: Show the progress and the time left, as by default, or do not.
        tensorboard: Also write the training curves here, for TensorBoard.
        config: A TOML file with any of these options. Those given directly win.
    """

def record(
    agent: Any = None,
    env: str | Callable[..., Any] | None = None,
    *,
    out: str | Path | None = None,
    force: bool | None = False,
    steps: int | None = None,
    vecnormalize: str | Path | None = None,
    no_vecnormalize: bool | None = False,
    activation: str | None = None,
    acting: str | None = None,
    head: Literal["quantiles", "quantiles-first", "atoms", "gaussian", "squashed"] | None = None,
    pixels: Literal["raw", "unit"] | None = None,
    output: str | None = None,
    action_units: Literal["env", "unit"] | None = None,
    sampled: bool | None = False,
    env_timeout: float | None = 60.0,
    env_kwargs: Mapping[str, Any] | str | None = None,
    wrappers: Iterable[str | Callable[..., Any]] | str | None = (),
    frame_stack: int | None = 1,
    max_steps: int | None = None,
    seed: int | None = 0,
    config: str | Path | None = None,
) -> Demonstrations:
    """Watch an agent, and save what it did: as a NumPy archive, or as a table if --out ends in .csv or .tsv.

    Args:
        agent: A Stable-Baselines3 zip or RL Zoo folder; a safetensors, ONNX or state dict file; or a function or
            class as file.py:name.
        env: A Gymnasium id, module:EnvId, or a factory as module:name or file.py:name. Zoo folders and brittle's
            own files name theirs.
        out: The file to write.
        force: Replace a file that brittle did not write.
        steps: How many steps to watch.
        vecnormalize: The agent's VecNormalize statistics.
        no_vecnormalize: State that observations were not normalised.
        activation: A state dict's activation, such as relu; or one for each layer, with commas.
        acting: The part of a checkpoint that acts, or its layers in order, with commas; or a Keras model's last
            layer.
        head: What a network gives, where that is several numbers for each action. One of quantiles, quantiles-
            first, atoms, gaussian, squashed.
        pixels: Whether a network takes pixels from 0 to 255, or divided by 255. One of raw, unit.
        output: The ONNX output that holds scores or actions.
        action_units: Whether ONNX, a state dict or code gives Box actions in the environment's units, or from -1 to
            1. One of env, unit.
        sampled: Sample the policy's actions, or by default take the likeliest.
        env_timeout: Seconds after which a call to the environment or the agent counts as hung. Default: 60.0.
        env_kwargs: Arguments for the environment: key=value or a JSON object. Repeatable.
        wrappers: A wrapper as module:name or file.py:name. Repeatable.
        frame_stack: Stack so many observations. Default: 1.
        max_steps: The cap on an episode's steps: by default its own limit, or 10,000.
        seed: The root of all training and attack randomness. Default: 0.
        config: A TOML file with any of these options. Those given directly win.
    """

def clone(
    demos: Any = None,
    env: str | Callable[..., Any] | None = None,
    *,
    out: str | Path | None = None,
    force: bool | None = False,
    episodes: int | None = 100,
    feature_columns: Iterable[str] | str | None = (),
    method: Literal["dqfd", "bc"] | None = None,
    memory: bool | None = False,
    steps: int | None = None,
    env_timeout: float | None = 60.0,
    env_kwargs: Mapping[str, Any] | str | None = None,
    wrappers: Iterable[str | Callable[..., Any]] | str | None = (),
    frame_stack: int | None = 1,
    max_steps: int | None = None,
    seed: int | None = 0,
    episode_seed: int | None = 0,
    progress: bool | None = True,
    config: str | Path | None = None,
) -> Copy:
    """Copy an agent from demonstrations.

    Args:
        demos: A log: a table, a NumPy or HDF5 archive, a folder of imitation's, or a Minari dataset's id or folder.
        env: A Gymnasium id, module:EnvId, or a factory as module:name or file.py:name.
        out: The file to write.
        force: Replace a file that brittle did not write.
        episodes: Scored episodes. Default: 100.
        feature_columns: The log's columns or arrays that hold the observation, in the environment's order.
        method: Deep Q-learning from demonstrations, which is the default for discrete actions; or behavioural
            cloning. One of dqfd, bc.
        memory: The watched agent has a memory, so give the copy the history that fits it best.
        steps: DQfD's steps of interaction.
        env_timeout: Seconds after which a call to the environment or the agent counts as hung. Default: 60.0.
        env_kwargs: Arguments for the environment: key=value or a JSON object. Repeatable.
        wrappers: A wrapper as module:name or file.py:name. Repeatable.
        frame_stack: Stack so many observations. Default: 1.
        max_steps: The cap on an episode's steps: by default its own limit, or 10,000.
        seed: The root of all training and attack randomness. Default: 0.
        episode_seed: Scored episode i starts from reset(seed=this + i). Default: 0.
        progress: Show the progress and the time left, as by default, or do not.
        config: A TOML file with any of these options. Those given directly win.
    """

def write_report(folder: str | Path | None = None, *, config: str | Path | None = None) -> Path:
    """Draw a run's report again, from its folder alone.

    Args:
        folder: A run folder.
        config: A TOML file with any of these options. Those given directly win.
    """

def replay(
    folder: str | Path | None = None,
    agent: Any = None,
    env: str | Callable[..., Any] | None = None,
    *,
    vecnormalize: str | Path | None = None,
    no_vecnormalize: bool | None = False,
    activation: str | None = None,
    acting: str | None = None,
    head: Literal["quantiles", "quantiles-first", "atoms", "gaussian", "squashed"] | None = None,
    pixels: Literal["raw", "unit"] | None = None,
    output: str | None = None,
    action_units: Literal["env", "unit"] | None = None,
    env_timeout: float | None = 60.0,
    env_kwargs: Mapping[str, Any] | str | None = None,
    wrappers: Iterable[str | Callable[..., Any]] | str | None = (),
    config: str | Path | None = None,
) -> Replayed:
    """Check a run's evidence against Gymnasium, the agent and the budgets. Exit 1 if any fails.

    Args:
        folder: An audit's run folder.
        agent: The audited agent, if it has moved or is code.
        env: The audit's environment, if it is code.
        vecnormalize: The agent's VecNormalize statistics.
        no_vecnormalize: State that observations were not normalised.
        activation: A state dict's activation, such as relu; or one for each layer, with commas.
        acting: The part of a checkpoint that acts, or its layers in order, with commas; or a Keras model's last
            layer.
        head: What a network gives, where that is several numbers for each action. One of quantiles, quantiles-
            first, atoms, gaussian, squashed.
        pixels: Whether a network takes pixels from 0 to 255, or divided by 255. One of raw, unit.
        output: The ONNX output that holds scores or actions.
        action_units: Whether ONNX, a state dict or code gives Box actions in the environment's units, or from -1 to
            1. One of env, unit.
        env_timeout: Seconds after which a call to the environment or the agent counts as hung. Default: 60.0.
        env_kwargs: Arguments for the environment: key=value or a JSON object. Repeatable.
        wrappers: A wrapper as module:name or file.py:name. Repeatable.
        config: A TOML file with any of these options. Those given directly win.
    """

def compare(
    before: str | Path | None = None,
    after: str | Path | None = None,
    *,
    fail_below: float | None = None,
    fail_on_regression: bool | None = False,
    out: str | Path | None = None,
    config: str | Path | None = None,
) -> Comparison:
    """Say which of two audited agents is sturdier, or what changed between two other runs.

    Args:
        before: The earlier run's folder.
        after: The later run's folder.
        fail_below: The return that counts as failure for both agents; by default the earlier run's line.
        fail_on_regression: Exit 3 if the earlier agent is clearly sturdier on any headline.
        out: A folder in which to write the comparison as report.html.
        config: A TOML file with any of these options. Those given directly win.
    """

def load_agent(
    agent: Any = None,
    env: str | Callable[..., Any] | None = None,
    *,
    vecnormalize: str | Path | None = None,
    no_vecnormalize: bool | None = False,
    activation: str | None = None,
    acting: str | None = None,
    head: Literal["quantiles", "quantiles-first", "atoms", "gaussian", "squashed"] | None = None,
    pixels: Literal["raw", "unit"] | None = None,
    output: str | None = None,
    action_units: Literal["env", "unit"] | None = None,
    sampled: bool | None = False,
    env_timeout: float | None = 60.0,
    env_kwargs: Mapping[str, Any] | str | None = None,
    wrappers: Iterable[str | Callable[..., Any]] | str | None = (),
    frame_stack: int | None = 1,
    max_steps: int | None = None,
    config: str | Path | None = None,
) -> Agent:
    """An agent from a path, a live Stable-Baselines3 model or a function. With `env`, it is checked against it.

    Args:
        agent: A Stable-Baselines3 zip or RL Zoo folder; a safetensors, ONNX or state dict file; or a function or
            class as file.py:name.
        env: A Gymnasium id, module:EnvId, or a factory as module:name or file.py:name. Zoo folders and brittle's
            own files name theirs.
        vecnormalize: The agent's VecNormalize statistics.
        no_vecnormalize: State that observations were not normalised.
        activation: A state dict's activation, such as relu; or one for each layer, with commas.
        acting: The part of a checkpoint that acts, or its layers in order, with commas; or a Keras model's last
            layer.
        head: What a network gives, where that is several numbers for each action. One of quantiles, quantiles-
            first, atoms, gaussian, squashed.
        pixels: Whether a network takes pixels from 0 to 255, or divided by 255. One of raw, unit.
        output: The ONNX output that holds scores or actions.
        action_units: Whether ONNX, a state dict or code gives Box actions in the environment's units, or from -1 to
            1. One of env, unit.
        sampled: Sample the policy's actions, or by default take the likeliest.
        env_timeout: Seconds after which a call to the environment or the agent counts as hung. Default: 60.0.
        env_kwargs: Arguments for the environment: key=value or a JSON object. Repeatable.
        wrappers: A wrapper as module:name or file.py:name. Repeatable.
        frame_stack: Stack so many observations. Default: 1.
        max_steps: The cap on an episode's steps: by default its own limit, or 10,000.
        config: A TOML file with any of these options. Those given directly win.
    """
