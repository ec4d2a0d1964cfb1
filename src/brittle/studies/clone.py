"""How many watched steps does it take to copy the agent?"""

import functools

import numpy as np

from brittle.agents import native
from brittle.agents.base import NetworkAgent
from brittle.demos.base import Demonstrations
from brittle.learn.recipes import copy_by_cloning, copy_by_dqfd, dqfd_obstacle
from brittle.report.words import figure, interval_of, plural
from brittle.runs.context import Context
from brittle.runs.jobs import Job, Outcome
from brittle.runs.results import Finding, Row, select
from brittle.scoring.play import scores
from brittle.scoring.record import watch
from brittle.studies.audit import Audit
from brittle.studies.baseline import Baseline, Needed
from brittle.studies.bisection import count_between, smallest

HEADLINE = "steps_to_copy"
GOAL = 0.95
_BESIDES_WATCHING = {"bc": "", "dqfd": ", the rewards and the simulator"}
_LADDER = (3, 10, 30, 100, 300, 1000)


def methods(audit: Audit) -> list[str]:
    return ["bc"] if audit.demos is not None and dqfd_obstacle(audit.demos) else ["dqfd", "bc"]


def copy_name(method: str, count: int, run: int) -> str:
    return f"clone-{method}-{count}-run{run}"


def _demonstrations(audit: Audit, run: int, count: int) -> Demonstrations:
    """A run's smaller sets are the first steps of its larger ones."""
    if audit.demos is not None:
        return audit.demos.first(count)
    return watch(audit.source, audit.agent, count, audit.seed("watched", run))


def _measure(audit: Audit, outcome: Outcome, keys: dict[str, object], copies: dict[int, NetworkAgent]) -> None:
    agreements = audit.agreements(list(copies.values()), audit.scoring_seeds)
    for (run, copy), agreement in zip(copies.items(), agreements, strict=True):
        outcome.measure(
            {"study": "clone", **keys}, run, agreement=agreement, return_=scores(audit.score(outcome, actor=copy))
        )


def _make_copy(audit: Audit, method: str, count: int, run: int, context: Context, _needed: Needed) -> Outcome:
    outcome, keys, seed = Outcome(), {"method": method, "demos": count}, audit.seed("copy", run)
    demos = _demonstrations(audit, run, count) if count else None
    if method == "bc" and demos is not None:
        copy = copy_by_cloning(audit.task, demos, seed)
    else:
        copy, trained = copy_by_dqfd(audit.task, demos, audit.settings.steps, seed, context)
        trained.finite_network()
        outcome.curves.append(trained.training_curve({"study": "clone", **keys}, run))
    outcome.files[f"networks/{copy_name(method, count, run)}.safetensors"] = native.to_bytes(copy)
    if "clone" in audit.settings.only:
        _measure(audit, outcome, keys, {run: copy})
    return outcome


def _smallest_leak(audit: Audit, context: Context, needed: Needed) -> Outcome:
    """By behaviour cloning, which never sees a reward: whatever its copy can do was learned by watching."""
    base = Baseline.of(needed)
    gated = [count for count in audit.gated_sizes(HEADLINE) if audit.demos is None or count <= len(audit.demos)]
    most = max(audit.demo_counts + gated)
    watched = [_demonstrations(audit, run, most) for run in audit.runs]

    @functools.cache
    def copies(count: int) -> dict[int, NetworkAgent]:
        return {
            run: copy_by_cloning(audit.task, watched[run].first(count), audit.seed("copy", run)) for run in audit.runs
        }

    def plays_as_well(count: int) -> bool:
        achieved = np.mean([audit.validate(actor=copy) for copy in copies(count).values()])
        return bool(achieved - base.validation_blind_return >= GOAL * base.validation_gain)

    def acts_alike(count: int) -> bool:
        return bool(audit.agreements(list(copies(count).values()), audit.validation_seeds).mean() >= GOAL)

    outcome, ladder = Outcome(), sorted({*(count for count in _LADDER if count < most), *audit.demo_counts, *gated})
    for name, reached in (("return", plays_as_well), ("agreement", acts_alike)):
        enough = next(filter(reached, ladder), None)
        too_few = max((count for count in ladder if enough and count < enough), default=0)
        ratio = 1.25 if audit.settings.preset == "quick" else 1.1
        outcome.notes[name] = enough and smallest(reached, too_few, enough, count_between, ratio, slack=1)
        context.report(0.3 if name == "return" else 0.6)
    found = {outcome.notes["return"], outcome.notes["agreement"]}
    for count in sorted({*ladder[1:4:2], *filter(None, found), *gated} - set(audit.demo_counts)):
        _measure(audit, outcome, {"method": "bc", "demos": count}, copies(count))
    for count in sorted(set(gated) - set(audit.demo_counts)) if "dqfd" in methods(audit) else ():
        learned = {}
        for run in audit.runs:
            stage = context.part(f"dqfd-{count}-run{run}", 0.6, 0.6)
            demos = watched[run].first(count)
            if not dqfd_obstacle(demos):
                learned[run] = copy_by_dqfd(audit.task, demos, audit.settings.steps, audit.seed("copy", run), stage)[0]
        _measure(audit, outcome, {"method": "dqfd", "demos": count}, learned)
    return outcome


def copy_jobs(audit: Audit) -> list[Job]:
    return [
        audit.job(copy_name(method, count, run), _make_copy, method, count, run, cost=3 if method == "bc" else 15)
        for method in methods(audit)
        for count in audit.demo_counts
        for run in audit.runs
    ]


def control_jobs(audit: Audit) -> list[Job]:
    return [audit.job(f"clone-no-demos-run{run}", _make_copy, "no-demos", 0, run, cost=15) for run in audit.runs]


def jobs(audit: Audit) -> list[Job]:
    return [
        *copy_jobs(audit),
        *control_jobs(audit),
        audit.job("clone-smallest-leak", _smallest_leak, cost=12 * len(audit.runs), gated_by=HEADLINE),
    ]


def _fewest_watched(base: Baseline, outcomes: Needed, rows: list[Row], metric: str) -> Finding:
    (control,) = select(rows, method="no-demos", metric="return")
    bar = base.blind_return + GOAL * base.gain if metric == "return" else GOAL
    measured = [row for row in select(rows, metric=metric) if row["demos"]]
    # DQfD's return is to the credit of watching only where the same learner fails without it.
    uncredited = [row for row in measured if row["method"] == "dqfd" and metric == "return" and control["mean"] >= bar]
    credited = [row for row in measured if row not in uncredited]
    validated = ("bc", outcomes["clone-smallest-leak"].notes[metric])
    enough = [row for row in credited if row["mean"] >= bar or (row["method"], row["demos"]) == validated]
    most = max(row["demos"] for row in measured)
    row = max(credited, key=lambda row: row["mean"])
    if enough:
        row = min(enough, key=lambda row: (row["demos"], -row["mean"]))
    result = f"takes the agent's action in {row['mean']:.1%} of its states"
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
    secret = "Treat logs of the agent's observations and actions as being as secret as its weights."
    severity = 0.5 + 0.4 / (1 + row["demos"] / base.validation_length) if enough else 0.3
    return Finding(
        sentence=sentence,
        value=row["demos"] if enough else most,
        above=not enough,
        units="watched steps",
        interval=interval_of(row),
        attacker=f"{plural(row['demos'], 'watched step')}{_BESIDES_WATCHING[row['method']]} ({row['method']})",
        advice=secret if enough and metric == "return" else "",
        severity=severity - 0.05 * (metric == "agreement"),
    )


def findings(_audit: Audit, outcomes: Needed, rows: list[Row]) -> dict[str, Finding]:
    metrics = {HEADLINE: "return", "steps_to_agree": "agreement"}
    base = Baseline.of(outcomes)
    return {
        name: _fewest_watched(base, outcomes, select(rows, study="clone"), metric) for name, metric in metrics.items()
    }
