"""The command line. JAX is imported only after the arguments have been checked."""

import json
import os
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml
from typer import Argument, Option

import brittle
from brittle.cli import options as o
from brittle.cli.supervisor import BAD_INPUT, CRASHED, GATE_FAILED, supervise
from brittle.cli.text import complain, describe_evaluation, say, show_comparison, show_notes, show_results
from brittle.errors import InputError, as_input_error
from brittle.runs.runtime import jax_environment
from brittle.settings import (
    AuditSettings,
    BasicSettings,
    ByzantineSettings,
    RecordSettings,
    ReproduceSettings,
    Settings,
    parse_rule,
)

app = typer.Typer(
    help="Find out how your reinforcement-learning agent breaks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_FAULTS, _DEFENCES, _REMOTE = "Faults", "Defences", "Remote workers"


def _env_kwargs(texts: list[str]) -> dict[str, Any]:
    kwargs: dict[str, Any] = {}
    for text in texts:
        with as_input_error(f"--env-kwargs cannot be {text!r}; give key=value or a JSON object"):
            pairs = [] if text.lstrip().startswith("{") else [text.split("=", 1)]
            kwargs |= {key.strip(): _value(value) for key, value in pairs} if pairs else dict(_value(text))
    return kwargs


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return yaml.safe_load(text)  # bare words, and Python's True and False


def _checked(arguments: dict[str, Any], kind: type[Settings]) -> dict[str, Any]:
    """A command's arguments, as its Python twin takes them."""
    given = {name: value for name, value in arguments.items() if value is not None and name != "as_json"}
    kind.of(**{name: value for name, value in given.items() if name in kind.model_fields})
    if "env_kwargs" in given:
        given["env_kwargs"] = _env_kwargs(given["env_kwargs"])
    os.environ |= jax_environment()
    return given


def _finish(results: "brittle.Results") -> None:
    show_results(results)
    if not results.passed:
        raise typer.Exit(GATE_FAILED if any(not verdict.passed for verdict in results.gate) else CRASHED)


@app.command()
def audit(
    agent: Annotated[str | None, Argument(help=f"{o.AGENT_HELP} Left out, one is trained on the spot.")] = None,
    env: o.AgentEnv = None,
    preset: Annotated[str, Option(help="quick, standard or thorough.")] = "standard",
    only: Annotated[str | None, Option(help="Any of clone,timing,transfer,perturb,crop.")] = None,
    seeds: o.Seeds = None,
    episodes: o.Episodes = None,
    steps: o.Steps = None,
    demos: Annotated[Path | None, Option(help="Logged demonstrations, in place of watching the agent.")] = None,
    demo_counts: Annotated[str | None, o.numbers("Numbers of watched steps to make copies from.")] = None,
    budgets: Annotated[str | None, o.numbers("Caps on the forced actions in an episode.")] = None,
    epsilons: Annotated[str | None, o.numbers("Sensor errors, in raw observation units.")] = None,
    feature_bounds: Annotated[str | None, o.numbers("Each feature's own raw bound at ε = 1; 0 fixes it.")] = None,
    fixed_features: Annotated[str | None, o.numbers("Features, counted from 0, that no attack may change.")] = None,
    omegas: Annotated[str | None, o.numbers("CRoP's thresholds, in units of return.")] = None,
    tolerated_loss: Annotated[float, Option(help="The share of its gain that CRoP may cost the agent.")] = 0.05,
    fail_below: o.FailBelow = None,
    require: Annotated[list[str] | None, Option(help="A rule such as 'forced_actions>=5'. Exit 3 if broken.")] = None,
    env_kwargs: o.EnvKwargs = None,
    wrappers: o.Wrappers = None,
    frame_stack: o.FrameStack = None,
    max_steps: o.MaxSteps = None,
    env_timeout: o.EnvTimeout = None,
    vecnormalize: o.VecNormalize = None,
    no_vecnormalize: o.NoVecNormalize = False,
    activation: o.Activation = None,
    output: o.Output = None,
    sampled: o.Sampled = False,
    seed: o.Seed = 0,
    episode_seed: o.EpisodeSeed = 0,
    jobs: o.Jobs = None,
    ray: o.Ray = None,
    out: o.OutFolder = None,
    tensorboard: o.TensorBoard = None,
) -> None:
    """Measure how easily an agent is copied, toppled or fooled, and what a defence costs."""
    arguments = _checked(locals(), AuditSettings)
    for rule in require or ():
        parse_rule(rule)
    _finish(brittle.audit(**arguments))


@app.command()
def byzantine(
    env: o.Env,
    preset: Annotated[str, Option(help="compact or paper.")] = "compact",
    workers: Annotated[int, Option(help="The size of the fleet.")] = 16,
    steps: Annotated[int | None, Option(help="Steps of the whole fleet, for each run.")] = None,
    seeds: o.Seeds = None,
    episodes: o.Episodes = None,
    fail_below: o.FailBelow = None,
    fault: Annotated[
        str,
        Option(
            help="opposite, random, stuck, flipped-reward, noisy-observations, sign-flip, scaling or nan.",
            rich_help_panel=_FAULTS,
        ),
    ] = "opposite",
    faulty: Annotated[str, o.numbers("How many workers are faulty.", _FAULTS)] = "1",
    rates: Annotated[
        str | None, o.numbers("Shares of a faulty worker's steps; by default 0,0.05,0.1,0.2,1.", _FAULTS)
    ] = None,
    wrong_steps: Annotated[str | None, o.numbers("How many of an update's 5 steps are wrong.", _FAULTS)] = None,
    update_share: Annotated[str | None, o.numbers("Shares of the updates that are affected.", _FAULTS)] = None,
    recorded: Annotated[
        str, Option(help="The action that the learner is told.", rich_help_panel=_FAULTS)
    ] = "executed,intended",
    opposites: Annotated[
        str | None, Option(help="Pairs of opposite actions, as in 1:3,0:2.", rich_help_panel=_FAULTS)
    ] = None,
    stuck_action: Annotated[
        int | None, Option(help="For stuck; by default the first.", rich_help_panel=_FAULTS)
    ] = None,
    noise: Annotated[float, Option(help="For noisy-observations, in feature spreads.", rich_help_panel=_FAULTS)] = 0.5,
    gradient_factor: Annotated[float, Option(help="For scaling.", rich_help_panel=_FAULTS)] = 100.0,
    fault_start: Annotated[int, Option(help="The step at which faults begin.", rich_help_panel=_FAULTS)] = 0,
    fault_stop: Annotated[int | None, Option(help="The step at which they end.", rich_help_panel=_FAULTS)] = None,
    defences: Annotated[
        str,
        Option(
            help="Any of none, quarantine, median, trimmed-mean, krum, geometric-median, centered-clipping.",
            rich_help_panel=_DEFENCES,
        ),
    ] = "none",
    false_alarm_rate: Annotated[
        float | None,
        Option(help="The share of healthy updates that quarantine may leave out.", rich_help_panel=_DEFENCES),
    ] = None,
    assumed_faulty: Annotated[
        int | None,
        Option(help="What trimmed-mean and krum allow for; by default a quarter.", rich_help_panel=_DEFENCES),
    ] = None,
    remote_workers: Annotated[
        bool,
        Option(
            "--remote-workers", help="Workers are Ray actors; without --ray, on this machine.", rich_help_panel=_REMOTE
        ),
    ] = False,
    actors: Annotated[
        int | None, Option(help="Groups of workers; by default one a core of the cluster.", rich_help_panel=_REMOTE)
    ] = None,
    worker_timeout: Annotated[
        float, Option(help="Seconds after which a silent actor is replaced.", rich_help_panel=_REMOTE)
    ] = 30.0,
    env_kwargs: o.EnvKwargs = None,
    wrappers: o.Wrappers = None,
    frame_stack: o.FrameStack = None,
    max_steps: o.MaxSteps = None,
    env_timeout: o.EnvTimeout = None,
    seed: o.Seed = 0,
    episode_seed: o.EpisodeSeed = 0,
    jobs: o.Jobs = None,
    ray: o.Ray = None,
    out: o.OutFolder = None,
    tensorboard: o.TensorBoard = None,
) -> None:
    """Train A2C over a fleet in which some workers are faulty, and name them."""
    arguments = _checked(locals(), ByzantineSettings)
    _finish(brittle.byzantine(**arguments))


@app.command()
def reproduce(
    paper: Annotated[str, Argument(help="imitation or byzantine.", show_default=False)],
    preset: Annotated[str, Option(help="quick (a smoke run), compact or paper.")] = "compact",
    seeds: o.Seeds = None,
    only: Annotated[
        str | None,
        Option(
            help="For byzantine, the pieces to add to the folder: cartpole, pong, breakout, GAME-rest, GAME-spreads."
        ),
    ] = None,
    seed: o.Seed = 0,
    episode_seed: o.EpisodeSeed = 0,
    jobs: o.Jobs = None,
    ray: o.Ray = None,
    out: o.OutFolder = None,
    tensorboard: o.TensorBoard = None,
) -> None:
    """Run a paper's experiments, and set the results beside its claims."""
    arguments = _checked(locals(), ReproduceSettings)
    _finish(brittle.reproduce(**arguments))


@app.command()
def evaluate(
    agent: o.Agent,
    env: o.AgentEnv = None,
    episodes: o.Episodes = None,
    as_json: o.Json = False,
    env_kwargs: o.EnvKwargs = None,
    wrappers: o.Wrappers = None,
    frame_stack: o.FrameStack = None,
    max_steps: o.MaxSteps = None,
    env_timeout: o.EnvTimeout = None,
    vecnormalize: o.VecNormalize = None,
    no_vecnormalize: o.NoVecNormalize = False,
    activation: o.Activation = None,
    output: o.Output = None,
    sampled: o.Sampled = False,
    seed: o.Seed = 0,
    episode_seed: o.EpisodeSeed = 0,
) -> None:
    """Score an agent in Gymnasium."""
    arguments = _checked(locals(), BasicSettings)
    with redirect_stdout(sys.stderr):  # what the user's code prints is no part of the result
        result = brittle.evaluate(**arguments)
    show_notes(result.notes, as_json=as_json)
    say(json.dumps(asdict(result)) if as_json else describe_evaluation(result))


@app.command()
def train(
    algorithm: Annotated[str, Argument(help="dqn, a2c or ppo.")],
    env: o.Env,
    out: o.OutFile,
    force: o.Force = False,
    steps: o.Steps = None,
    env_kwargs: o.EnvKwargs = None,
    wrappers: o.Wrappers = None,
    frame_stack: o.FrameStack = None,
    max_steps: o.MaxSteps = None,
    env_timeout: o.EnvTimeout = None,
    seed: o.Seed = 0,
    tensorboard: o.TensorBoard = None,
) -> None:
    """Train an agent, and save its best checkpoint."""
    arguments = _checked(locals(), BasicSettings)
    brittle.train(**arguments)
    say(f"Saved {out}")


@app.command()
def record(
    agent: o.Agent,
    steps: Annotated[int, Option(help="How many steps to watch.", show_default=False)],
    out: Annotated[Path, Option(help="The file to write: a NumPy archive, or a table if it ends in .csv or .tsv.")],
    force: o.Force = False,
    env: o.AgentEnv = None,
    env_kwargs: o.EnvKwargs = None,
    wrappers: o.Wrappers = None,
    frame_stack: o.FrameStack = None,
    max_steps: o.MaxSteps = None,
    env_timeout: o.EnvTimeout = None,
    vecnormalize: o.VecNormalize = None,
    no_vecnormalize: o.NoVecNormalize = False,
    activation: o.Activation = None,
    output: o.Output = None,
    sampled: o.Sampled = False,
    seed: o.Seed = 0,
) -> None:
    """Watch an agent, and save what it did."""
    arguments = _checked(locals(), RecordSettings)
    demos = brittle.record(**arguments)
    show_notes(demos.notes)
    say(f"Saved {len(demos):,} steps of {demos.episodes:,} episodes to {out}")


@app.command()
def clone(
    demos: Annotated[str, Argument(help="A NumPy archive, a CSV or TSV log, or a Minari dataset's id or folder.")],
    env: o.Env,
    out: o.OutFile,
    force: o.Force = False,
    method: Annotated[str, Option(help="dqfd or bc.")] = "dqfd",
    steps: Annotated[int | None, Option(help="DQfD's steps of interaction.")] = None,
    episodes: o.Episodes = None,
    as_json: o.Json = False,
    env_kwargs: o.EnvKwargs = None,
    wrappers: o.Wrappers = None,
    frame_stack: o.FrameStack = None,
    max_steps: o.MaxSteps = None,
    env_timeout: o.EnvTimeout = None,
    seed: o.Seed = 0,
    episode_seed: o.EpisodeSeed = 0,
) -> None:
    """Copy an agent from demonstrations."""
    arguments = _checked(locals(), BasicSettings)
    with redirect_stdout(sys.stderr):
        copy = brittle.clone(**arguments)
    show_notes(copy.notes, as_json=as_json)
    if as_json:
        read = {"steps": copy.steps, "episodes": copy.episodes, "terminals": copy.terminals, "notes": copy.notes}
        say(json.dumps(read | {"return": copy.evaluation.mean}))
    else:
        say(
            f"Read {copy.steps:,} steps of {copy.episodes:,} episodes, with {copy.terminals:,} terminal states. "
            f"{describe_evaluation(copy.evaluation)} Saved {out}"
        )


@app.command()
def report(folder: o.Folder) -> None:
    """Draw a run's report again, from its folder alone."""
    say(brittle.write_report(folder))


@app.command()
def replay(
    folder: o.Folder,
    agent: Annotated[str | None, Option(help="The audited agent, if it has moved or is code.")] = None,
    env: Annotated[str | None, Option(help="The audit's environment, if it is code.")] = None,
    env_kwargs: Annotated[list[str] | None, Option(help="Arguments that the folder holds only as hashes.")] = None,
    wrappers: o.Wrappers = None,
    env_timeout: o.EnvTimeout = None,
    vecnormalize: o.VecNormalize = None,
) -> None:
    """Check a run's evidence against Gymnasium, the agent and the budgets. Exit 1 if any fails."""
    arguments = _checked(locals(), Settings)
    checked = brittle.replay(**arguments)
    for problem in checked.problems[:20]:
        say(problem)
    say(f"{checked.episodes:,} episodes replayed, with {len(checked.problems):,} problems.")
    if checked.problems:
        raise typer.Exit(CRASHED)


@app.command()
def compare(before: o.Folder, after: o.Folder, as_json: o.Json = False) -> None:
    """Show what changed between two runs, with intervals from paired episodes."""
    comparison = brittle.compare(before, after)
    if as_json:
        say(json.dumps(asdict(comparison)))
    else:
        show_comparison(comparison)


def _run() -> None:
    try:
        app()
    except InputError as error:
        complain(error)
        sys.exit(BAD_INPUT)
    except OSError as error:
        complain(f"{error}. Finished jobs are kept, and the same command resumes.")
        sys.exit(CRASHED)
    except MemoryError as error:
        complain(f"out of memory ({error}). Give smaller sizes, or fewer --jobs.")
        sys.exit(CRASHED)


def main() -> None:
    supervise(_run)
