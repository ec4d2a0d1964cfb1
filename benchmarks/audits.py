"""Whole audits, cold, with what they found: a faster audit counts only if it is no weaker."""

import json
import shlex
from typing import NamedTuple

from timer import print_header, print_row
from versions import MISSING, RELEASE, beside, ratio

STUDIES = "clone,timing,transfer,perturb,crop"  # those that the release has
HEADLINES = ("forced_actions", "halving_epsilon", "steps_to_copy")
SHARED = "{shared}"


class Audit(NamedTuple):
    title: str
    line: str  # the arguments of `brittle audit`
    target: float | None = None  # times as fast as the release
    seconds: float | None = None  # the target for an agent that the release refuses

    def arguments(self, shared):
        words = [word.replace(SHARED, str(shared)) for word in shlex.split(self.line)]
        chooses_studies = any(word.partition("=")[0] == "--only" for word in words)
        return words if chooses_studies else [*words, "--only", STUDIES]

    def absent(self, shared):
        """The first of its shared files that is not there."""
        names = (word.removeprefix(f"{SHARED}/") for word in shlex.split(self.line) if word.startswith(SHARED))
        paths = (shared / name.partition(":")[0] for name in names)
        return next((path for path in paths if not path.exists()), None)


_CARTPOLE = f"{SHARED}/real/zoo/ppo/CartPole-v1_1/CartPole-v1.zip --env CartPole-v1"
_LANDER = f"{SHARED}/real/zoo/ppo/LunarLander-v2_1/LunarLander-v2.zip --env LunarLander-v3"
_SHOP = f"{SHARED}/cases/programs.py:restock --env {SHARED}/cases/programs.py:Shop"
_PENDULUM = f"{SHARED}/real/zoo/sac/Pendulum-v1_1/Pendulum-v1.zip --env Pendulum-v1"
_HOPPER = f"{SHARED}/real/zoo/trpo/Hopper-v3_1/Hopper-v3.zip --env Hopper-v4"
AUDITS = {
    "cartpole-quick": Audit("`quick`, the Zoo's PPO CartPole", f"{_CARTPOLE} --preset quick", 2),
    "cartpole-standard": Audit("`standard`, the Zoo's PPO CartPole", f"{_CARTPOLE} --preset standard", 2.5),
    "lander-quick": Audit("`quick`, the Zoo's PPO LunarLander", f"{_LANDER} --preset quick", 2),
    "shop-quick": Audit("`quick`, a Python function in `Shop`", f"{_SHOP} --preset quick", 2),
    "pendulum-quick": Audit("`quick`, the Zoo's SAC Pendulum", f"{_PENDULUM} --preset quick", seconds=60),
    "hopper-quick": Audit("`quick`, the Zoo's TRPO Hopper", f"{_HOPPER} --preset quick", seconds=600),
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


def _print(audit, runs):
    print_row(
        audit.title,
        beside(runs, lambda run: f"{run.seconds:.1f}"),
        ratio([run and run.seconds for run in runs]),
        f"{audit.target:g}×" if audit.target else f"{audit.seconds:g} s" if audit.seconds else MISSING,
        beside(runs, lambda run: f"{run.megabytes:,.0f}"),
        *(beside(runs, lambda run, name=name: headline(run.results, name)) for name in HEADLINES),
        beside(runs, lambda run: episodes_a_row(run.results)),
        beside(runs, lambda run: f"{scored_episodes(run.results):,}"),
    )


FAULT_SHARES = {"cartpole-faults": "cartpole-quick", "hopper-faults": "hopper-quick"}
EVERY_STUDY = f"faults,{STUDIES}"


def fault_shares(names, version, shared, folder, attempt):
    print_header(
        "`--only faults` beside the whole audit, each with an empty compilation cache.",
        "Audit",
        "Seconds, faults alone",
        "Whole",
        "Share",
        "Target",
    )
    for name in names:
        audit = AUDITS[FAULT_SHARES[name]]
        if path := audit.absent(shared):
            print_row(audit.title, f"Skipped: {path} is absent. Name its folder with --shared.")
            continue
        lines = [audit._replace(line=f"{audit.line} --only {studies}") for studies in ("faults", EVERY_STUDY)]
        alone, whole = (
            attempt(_audit, version, line.arguments(shared), folder / name / str(index))
            for index, line in enumerate(lines)
        )
        if alone and whole:
            share = f"{alone.seconds / whole.seconds:.2f}"
            print_row(audit.title, f"{alone.seconds:.1f}", f"{whole.seconds:.1f}", share, "0.33")


def compare(audits, versions, shared, folder, attempt):
    """Leaves each run folder in `folder`/NAME/VERSION."""
    print_header(
        f"Audits, each with an empty compilation cache. Figures in brackets are those of {RELEASE}.",
        "Audit",
        "Seconds",
        "Times as fast",
        "Target",
        "Peak MB",
        *(f"`{name}`" for name in HEADLINES),
        "Episodes a row",
        "Scored episodes",
    )
    for name, audit in audits.items():
        if path := audit.absent(shared):
            print_row(audit.title, f"Skipped: {path} is absent. Name its folder with --shared.")
            continue
        arguments = audit.arguments(shared)
        able = versions[:1] if audit.seconds else versions
        _print(audit, [attempt(_audit, version, arguments, folder / name / version.name) for version in able])
