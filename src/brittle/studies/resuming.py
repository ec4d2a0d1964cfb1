"""Whether the work that a folder holds is still true of the agent and the environment."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from brittle.runs.folder import RunFolder
from brittle.scoring.rollout import play
from brittle.studies.audit import Audit
from brittle.studies.baseline import BASELINE, Baseline
from brittle.studies.clean import CleanEpisodes
from brittle.studies.evidence import Line, follows_its_seed, problems, row_name

_FALSE_ALARMS = 1e-4


def _first_problem(audit: Audit, lines: Iterable[Line], folder: Path) -> str | None:
    for line in lines if audit.task.survey.fingerprint else ():
        if problem := next(problems(line, audit.source, audit.agent, folder), None):
            if not follows_its_seed(line, audit.source):
                return None  # it draws numbers of its own, later than random play ever lasts
            return f"a stored episode ({row_name(line)}, seed {line['seed']}) does not replay: {problem}"
    return None


def clean_contradiction(audit: Audit, folder: RunFolder) -> str | None:
    """How the agent's own stored episodes differ from what it does in this process, if they do."""
    if not folder.has(BASELINE):
        return None
    return _first_problem(audit, folder.load(BASELINE).read(CleanEpisodes).episodes, folder.path)


def contradiction(audit: Audit, folder: RunFolder) -> str | None:
    """How an interrupted run's work no longer holds, if it does not: its clean episodes, or one from each row."""
    from scipy.stats import mannwhitneyu

    if folder.has(BASELINE):
        stored = folder.load(BASELINE).read(Baseline).returns
        fresh = play(audit.source, audit.agent.policy, audit.scoring_seeds).returns
        if np.asarray(mannwhitneyu(stored, fresh))[1] < _FALSE_ALARMS:
            return f"the clean return has gone from {np.mean(stored):g} to {fresh.mean():g}"
    rows: dict[str, Line] = {}
    for line in map(json.loads, folder.evidence(folder.finished())):
        rows.setdefault(row_name(line), line)
    return clean_contradiction(audit, folder) or _first_problem(audit, rows.values(), folder.path)
