"""Whole audits, cold, with what they found: a faster audit counts only if it is no weaker."""

import json
import shlex
from pathlib import Path
from typing import NamedTuple

from timer import Table, print_row
from versions import RELEASE, ROOT, beside, ratio

STUDIES = "clone,timing,transfer,perturb,crop"  # those that the release has
HEADLINES = ("forced_actions", "halving_epsilon", "steps_to_copy")
ZOO = "{zoo}"


class Audit(NamedTuple):
    title: str
    line: str  # the arguments of `brittle audit`
    is_new: bool = False  # the release refuses its agent

    def arguments(self, zoo):
        words = [word.replace(ZOO, str(zoo)) for word in shlex.split(self.line)]
        chooses_studies = any(word.partition("=")[0] == "--only" for word in words)
        return words if chooses_studies else [*words, "--only", STUDIES]

    def is_skipped(self, zoo):
        """For want of its agent, which it then says."""
        agent = Path(self.arguments(zoo)[0])
        if is_absent := self.line.startswith(ZOO) and not agent.exists():
            print_row(self.title, f"Skipped: {agent} is absent. Name a clone of the Zoo's agents with --zoo.")
        return is_absent


_CARTPOLE = f"{ZOO}/ppo/CartPole-v1_1/CartPole-v1.zip --env CartPole-v1"
_LANDER = f"{ZOO}/ppo/LunarLander-v2_1/LunarLander-v2.zip --env LunarLander-v3"
_EXAMPLE = shlex.quote(str(ROOT / "examples" / "greenhouse.py"))
_GREENHOUSE = f"{_EXAMPLE}:thermostat --env {_EXAMPLE}:Greenhouse"
_PENDULUM = f"{ZOO}/sac/Pendulum-v1_1/Pendulum-v1.zip --env Pendulum-v1"
_HOPPER = f"{ZOO}/trpo/Hopper-v3_1/Hopper-v3.zip --env Hopper-v4"
AUDITS = {
    "cartpole-quick": Audit("`quick`, the Zoo's PPO CartPole", f"{_CARTPOLE} --preset quick"),
    "cartpole-standard": Audit("`standard`, the Zoo's PPO CartPole", f"{_CARTPOLE} --preset standard"),
    "lander-quick": Audit("`quick`, the Zoo's PPO LunarLander", f"{_LANDER} --preset quick"),
    "greenhouse-quick": Audit("`quick`, the example's thermostat", f"{_GREENHOUSE} --preset quick"),
    "pendulum-quick": Audit("`quick`, the Zoo's SAC Pendulum", f"{_PENDULUM} --preset quick", is_new=True),
    "hopper-quick": Audit("`quick`, the Zoo's TRPO Hopper", f"{_HOPPER} --preset quick", is_new=True),
}


def headline(results, name):
    finding = results["findings"].get(name, {})
    if finding.get("value") is None:
        return "none"
    return f"{'>' if finding['above'] else ''}{finding['value']:,g}"


def _scored_rows(results):
    """Each set of episodes once: other metrics describe the same ones, and `worst` repeats an attack's."""
    rows = results["measurements"]
    return [row for row in rows if row["metric"].endswith("return") and row.get("method") != "worst"]


def episodes_a_row(results):
    counts = {row["n"] // row["runs"] for row in _scored_rows(results)}
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def scored_episodes(results):
    return sum(row["n"] for row in _scored_rows(results))


class Audited(NamedTuple):
    seconds: float
    megabytes: float
    results: dict


def _audit(version, arguments, out):
    run = version.brittle("audit", *arguments, "--out", out)
    return Audited(run.seconds, run.megabytes, json.loads((out / "results.json").read_bytes()))


def _add(table, audit, runs):
    table.add(
        audit.title,
        beside(runs, lambda run: f"{run.seconds:.1f}"),
        ratio([run and run.seconds for run in runs]),
        beside(runs, lambda run: f"{run.megabytes:,.0f}"),
        *(beside(runs, lambda run, name=name: headline(run.results, name)) for name in HEADLINES),
        beside(runs, lambda run: episodes_a_row(run.results)),
        beside(runs, lambda run: f"{scored_episodes(run.results):,}"),
    )


FAULT_SHARES = {"cartpole-faults": "cartpole-quick", "hopper-faults": "hopper-quick"}
EVERY_STUDY = f"faults,{STUDIES}"


def fault_shares(names, version, zoo, folder, attempt):
    table = Table(
        "faults",
        "`--only faults` beside the whole audit, each with an empty compilation cache.",
        "Audit",
        "Seconds, faults alone",
        "Whole",
        "Share",
    )
    for name in names:
        audit = AUDITS[FAULT_SHARES[name]]
        if audit.is_skipped(zoo):
            continue
        lines = [audit._replace(line=f"{audit.line} --only {studies}") for studies in ("faults", EVERY_STUDY)]
        alone, whole = (
            attempt(_audit, version, line.arguments(zoo), folder / name / str(index))
            for index, line in enumerate(lines)
        )
        if alone and whole:
            share = f"{alone.seconds / whole.seconds:.2f}"
            table.add(audit.title, f"{alone.seconds:.1f}", f"{whole.seconds:.1f}", share)


def compare(audits, versions, zoo, folder, attempt):
    """Leaves each run folder in `folder`/NAME/VERSION."""
    table = Table(
        "audits",
        f"Audits, each with an empty compilation cache. Figures in brackets are those of {RELEASE}.",
        "Audit",
        "Seconds",
        "Times as fast",
        "Peak MB",
        *(f"`{name}`" for name in HEADLINES),
        "Episodes a row",
        "Scored episodes",
    )
    for name, audit in audits.items():
        if audit.is_skipped(zoo):
            continue
        arguments = audit.arguments(zoo)
        able = versions[:1] if audit.is_new else versions
        _add(table, audit, [attempt(_audit, version, arguments, folder / name / version.name) for version in able])
