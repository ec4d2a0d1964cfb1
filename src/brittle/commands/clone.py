"""`brittle clone`."""

from dataclasses import dataclass, replace

from brittle.agents.base import NetworkAgent
from brittle.agents.native import is_agent_file
from brittle.commands.evaluate import Evaluation, evaluation_of
from brittle.commands.inputs import open_source, user_files
from brittle.commands.outputs import save_agent, writable
from brittle.demos.base import Demonstrations
from brittle.demos.load import load_demonstrations, log_files, source_for
from brittle.envs.survey import survey
from brittle.errors import InputError
from brittle.learn.copying import copy_by_cloning, copy_by_dqfd, dqfd_obstacle
from brittle.learn.task import Task
from brittle.learn.training import DEFAULT_STEPS
from brittle.provenance import files_read
from brittle.runs.context import Context
from brittle.runs.progress import progress_display
from brittle.settings.basic import CloneOptions


@dataclass(frozen=True)
class Copy:
    """What `clone` made, and what it read."""

    agent: NetworkAgent
    steps: int
    episodes: int
    terminals: int  # true terminal states
    evaluation: Evaluation
    notes: tuple[str, ...]  # on how the demonstrations were read


def clone(options: CloneOptions) -> Copy:
    with files_read() as read:
        source = source_for(options.demos, open_source(options.env, options), options.feature_columns)
    if not isinstance(options.demos, Demonstrations):
        read.add(log_files(options.demos))
    path = options.out and writable(options.out, is_agent_file, user_files(source, read), force=options.force)
    heeding = replace(source, heeds_masks=True) if source.spaces.masks else source
    watched = load_demonstrations(options.demos, heeding, options.feature_columns)
    if watched.masks is not None:  # the agent took them, so they are more than hints
        source = heeding
    if options.memory and watched.last.all():
        raise InputError(
            f"--memory needs to know which steps follow one another, and the log does not show that. "
            f"Add an episode column. {' '.join(watched.notes)}".strip()
        )
    method = options.method or ("bc" if source.spaces.is_continuous else "dqfd")
    if method == "dqfd" and (obstacle := dqfd_obstacle(source.spaces, watched)):
        raise InputError(f"{obstacle} Or use --method bc.")
    task = Task(source, survey(source, options.seed), needs_memory=options.memory)
    if method == "bc":
        agent = copy_by_cloning(task, watched, options.seed)
    else:
        with progress_display("Cloning", options.progress) as show:
            steps = options.steps or DEFAULT_STEPS["dqn"]
            agent, _ = copy_by_dqfd(task, watched, steps, options.seed, Context(show))
    if path:
        save_agent(agent, path, force=True)
    evaluation = evaluation_of(agent, source, options.episodes, options.episode_seed)
    return Copy(agent, len(watched), watched.episodes, watched.terminals, evaluation, watched.notes)
