"""How many watched steps does it take to copy the agent?"""

import functools
from typing import final

import numpy as np
from pydantic import BaseModel

from brittle.agents.base import NetworkAgent
from brittle.learn.copying import copy_by_cloning, copy_by_dqfd, dqfd_obstacle
from brittle.report.words import figure, interval_of, plural
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding, Row, select
from brittle.studies import copies, severity
from brittle.studies.audit import Audit
from brittle.studies.baseline import GOAL, Baseline, Needed
from brittle.studies.bisection import smallest_count
from brittle.studies.study import Study

HEADLINE = "steps_to_copy"
LEAK_JOB = "clone-smallest-leak"
_BESIDES_WATCHING = {"bc": "", "dqfd": ", the rewards and the simulator"}
_ABOUT_AS_GOOD = 0.05  # of the gain: how far short of a copy the control may fall, and still explain it
_LADDER = (3, 10, 30, 100, 300, 1000)


class Leak(BaseModel):
    enough: dict[str, int | None]  # by metric: the fewest watched steps that reached the goal on validation episodes


def _smallest_leak(audit: Audit, context: Context, needed: Needed) -> Outcome:
    """By behaviour cloning, which never sees a reward: whatever its copy can do was learned by watching."""
    base = Baseline.of(needed)
    gated = [count for count in audit.gated_sizes(HEADLINE) if audit.demos is None or count <= len(audit.demos)]
    most = max(audit.demo_counts + gated)
    watched = [copies.demonstrations(audit, run, most) for run in audit.runs]

    @functools.cache
    def cloned(count: int) -> dict[int, NetworkAgent]:
        return {
            run: copy_by_cloning(audit.task, watched[run].first(count), audit.seed("copy", run)) for run in audit.runs
        }

    def plays_as_well(count: int) -> bool:
        achieved = np.mean([audit.validate(policy=copy.policy)[0].mean for copy in cloned(count).values()])
        return bool(achieved - base.validation_blind_return >= GOAL * base.validation_gain)

    def acts_alike(count: int) -> bool:
        return bool(audit.likeness(list(cloned(count).values()), scored=False).agreement.mean() >= GOAL)

    ladder = sorted({*(count for count in _LADDER if count < most), *audit.demo_counts, *gated})
    ratio = 1.25 if audit.settings.preset == "quick" else 1.1
    leak = Leak(enough={})
    for metric, reached in (("return", plays_as_well), ("agreement", acts_alike)):
        enough = next(filter(reached, ladder), None)
        too_few = max((count for count in ladder if enough and count < enough), default=0)
        leak.enough[metric] = enough and smallest_count(reached, too_few, enough, ratio, slack=1)
        context.report(0.3 * len(leak.enough))
    outcome = Outcome()
    outcome.note(leak)
    for count in sorted({*ladder[1:4:2], *filter(None, leak.enough.values()), *gated} - set(audit.demo_counts)):
        copies.measure(audit, outcome, "bc", count, cloned(count))
    settled = audit.settled(needed, copies.as_good_as_the_agent)
    for count in [] if copies.no_dqfd(audit) else sorted(set(gated) - set(audit.demo_counts)):
        learned = {}
        for run in audit.runs:
            demos = watched[run].first(count)
            stage = context.part(f"dqfd-{count}-run{run}", 0.6, 0.6)
            if not dqfd_obstacle(audit.source.spaces, demos):
                seed = audit.seed("copy", run)
                learned[run], _ = copy_by_dqfd(audit.task, demos, audit.settings.steps, seed, stage, settled)
        copies.measure(audit, outcome, "dqfd", count, learned)
    return outcome


def _fewest_watched(outcomes: Needed, rows: list[Row], metric: str) -> Finding:
    base = Baseline.of(outcomes)
    (control,) = select(rows, method=copies.CONTROL, metric="return")
    bar = base.blind_return + GOAL * base.gain if metric == "return" else GOAL
    measured = [row for row in select(rows, metric=metric) if row["demos"]]
    # DQfD's return is to the credit of watching only where the same learner fails without it.
    uncredited = [row for row in measured if row["method"] == "dqfd" and metric == "return" and control["mean"] >= bar]
    credited = [row for row in measured if row not in uncredited]
    validated = ("bc", outcomes[LEAK_JOB].read(Leak).enough[metric])
    enough = [row for row in credited if row["mean"] >= bar or (row["method"], row["demos"]) == validated]
    most = max(row["demos"] for row in measured)
    row = max(credited, key=lambda row: row["mean"])
    if enough:
        row = min(enough, key=lambda row: (row["demos"], -row["mean"]))
    result = f"takes the agent's action in {row['mean']:.1%} of its states"
    if distances := select(rows, method=row["method"], demos=row["demos"], metric="distance"):
        result = (
            f"comes within a tenth of the range of the agent's action in {row['mean']:.1%} of its states, "
            f"and is {distances[0]['mean']:.1%} of the range away on average"
        )
    goal = "95% agreement"
    if metric == "return":
        result = f"scores {figure(row['mean'])}, against the agent's {figure(base.clean_return)}"
        goal = f"a return of {figure(bar)}, which is 95% of the agent's gain over {base.blind_play}"
    sentence = f"{plural(row['demos'], 'watched step')} give a copy that {result}."
    if not enough:
        kind = "copy by behaviour cloning" if uncredited else "copy"
        sentence = f"No {kind} from up to {most:,} watched steps reached {goal}. The best {result}."
    if metric == "return":
        sentence += f" Training with no demonstrations scores {figure(control['mean'])}"
        if uncredited:
            best = max(row["mean"] for row in uncredited)
            sentence += f", so DQfD's copies, of which the best scores {figure(best)}, are not put down to watching"
        sentence += "."
    finding = Finding(
        sentence=sentence,
        brief=f"No copy from up to {most:,} watched steps was as good as the agent. The best {result}.",
        status="holds",
        row=row,
        value=row["demos"] if enough else most,
        above=not enough,
        units="watched steps",
        interval=interval_of(row),
        attacker=f"{plural(row['demos'], 'watched step')}{_BESIDES_WATCHING[row['method']]} ({row['method']})",
        severity=0.2,
        details={"goal": bar},
    )
    if enough:
        (unwatched,) = select(rows, method=copies.CONTROL, metric=metric)
        margin = _ABOUT_AS_GOOD * abs(base.gain) if metric == "return" else 0
        _weigh_leak(finding, base, result, unwatched["mean"], min(bar, row["mean"]) - margin)
    if metric == "agreement":
        finding.advice = ""
        finding.severity = min(finding.severity, 0.15)  # it bears out the headline, and adds nothing to fear
    return finding


def _weigh_leak(finding: Finding, base: Baseline, result: str, unwatched: float, goal: float) -> None:
    """`unwatched` is what the control reached, and from `goal` up it explains the copy."""
    row = finding.row
    episodes = row["demos"] / base.validation_length
    length = "under one episode" if episodes < 1 else f"about {plural(round(episodes), 'episode')}"
    watched = f"{plural(row['demos'], 'step')} ({length})"
    if unwatched >= goal:
        finding.sentence += " Training with nothing to watch does about as well, so watching gives away little."
        finding.brief = (
            f"Watching {watched} gives a copy that {result}. But training with nothing to watch does about as well "
            f"({figure(unwatched)}), so this ranks last."
        )
        finding.status = "explained"
        finding.advice = "Secret logs help only against someone who has no simulator of the task."
        finding.severity = severity.EXPLAINED
    else:
        finding.brief = f"Watching {watched} gives a copy that {result}."
        finding.status = "breaks"
        finding.advice = "Keep logs of its observations and actions as secret as its weights."
        finding.severity = severity.of_breaking(severity.LEAK, episodes / severity.COMMON_WATCHING)


@final
class Clone(Study):
    def omissions(self) -> dict[str, str | None]:
        return {"dqfd": copies.no_dqfd(self.audit)}

    def jobs(self) -> list[Job]:
        audit = self.audit
        leak = audit.job(LEAK_JOB, _smallest_leak, cost=2 * len(audit.runs), gated_by=[HEADLINE], program="bc")
        return [*copies.copy_jobs(audit), *copies.control_jobs(audit), leak]

    def findings(self, outcomes: Needed, rows: list[Row]) -> dict[str, Finding]:
        rows = select(rows, study="clone")
        metrics = {HEADLINE: "return", "steps_to_agree": "agreement"}
        return {name: _fewest_watched(outcomes, rows, metric) for name, metric in metrics.items()}


STUDY = Clone
