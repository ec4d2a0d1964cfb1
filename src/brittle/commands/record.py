"""`brittle record`."""

from dataclasses import replace

from brittle.commands.inputs import open_agent, user_files
from brittle.commands.outputs import is_recording, note_written, writable
from brittle.demos.base import Demonstrations
from brittle.envs.source import EnvSource
from brittle.limits import MAX_DEMOS_BYTES, check_size
from brittle.provenance import files_read
from brittle.scoring.record import watch
from brittle.settings.basic import RecordOptions


def check_watched(steps: int, source: EnvSource) -> None:
    """What would be too large to read again is not recorded."""
    check_size(f"A recording of {steps:,} steps", steps * (2 * source.spaces.low.nbytes + 10), MAX_DEMOS_BYTES)


def record(options: RecordOptions) -> Demonstrations:
    with files_read() as read:
        agent, source = open_agent(options.agent, options.env, options)
    check_watched(options.steps, source)
    inputs = user_files(source, read) | agent.origin.files
    path = options.out and writable(options.out, is_recording, inputs, force=options.force)
    demos = watch(source, agent.policy, options.steps, options.seed)
    if path:
        from brittle.demos.load import save_demonstrations  # it brings pandas and SciPy

        save_demonstrations(demos, source, path)
        note_written(path)
    return replace(demos, notes=agent.origin.notes)
