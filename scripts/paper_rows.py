"""Runs `brittle reproduce`, and keeps in results the rows from which a paper's page is generated.

The Byzantine paper's runs take many hours, so each is added as it finishes, and none that the table has is made again.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

from brittle.commands.reproduce import identity_of
from brittle.runs.folder import open_run, stored_outcome
from brittle.runs.jobs import Outcome
from brittle.runs.results import Curve, Finding, Results, load_results, summarise
from brittle.settings import Dose, ReproduceSettings
from brittle.studies.byzantine import Setting
from brittle.studies.papers import byzantine, byzantine_claims

RESULTS = Path(__file__).resolve().parent.parent / "results"
BYZANTINE = RESULTS / "byzantine_runs.csv"
BYZANTINE_SEED = 1  # `compact` was chosen with seed 0
BYZANTINE_PIECES = "cartpole,pong,breakout,breakout-spreads,pong-quarantine"
IMITATION_KEYS = ["target", "study", "method", "demos"]


def _packed(values, digits=6):
    return " ".join(f"{value:.{digits}g}" for value in values)


def _unpacked(text):
    return [float(word) for word in str(text).split()]


def _read(path):
    """Rows without their empty cells."""
    rows = pd.read_csv(path).convert_dtypes().to_dict("records") if path.exists() else []
    return [{name: value for name, value in row.items() if not pd.isna(value)} for row in rows]


def _write(path, rows):
    pd.DataFrame(rows).convert_dtypes().to_csv(path, index=False, float_format="%.6g")


def _curve_cells(curve):
    """Steps are in thousands."""
    return {"steps": _packed((step / 1000 for step in curve.steps), 4), "curve": _packed(curve.values, 4)}


def _curve(row, keys, metric):
    steps = [1000 * step for step in _unpacked(row["steps"])]
    return Curve(keys=keys, metric=metric, run=row["run"], steps=steps, values=_unpacked(row["curve"]))


def _results(paper, **fields):
    return Results(command="reproduce", settings={"paper": paper}, versions={}, **fields)


def keep_imitation(folder):
    results = load_results(folder)
    _write(RESULTS / "imitation.csv", results.measurements)
    curves = [curve.keys | {"metric": curve.metric, "run": curve.run} | _curve_cells(curve) for curve in results.curves]
    _write(RESULTS / "imitation_curves.csv", curves)
    findings = [
        {"name": name} | (finding.details if name.startswith("claim:") else {"sentence": finding.sentence})
        for name, finding in results.findings.items()
    ]
    _write(RESULTS / "imitation_findings.csv", findings)


def imitation_results():
    findings = _read(RESULTS / "imitation_findings.csv")
    return _results(
        "imitation",
        measurements=_read(RESULTS / "imitation.csv"),
        curves=[
            _curve(row, {key: row[key] for key in IMITATION_KEYS}, row["metric"])
            for row in _read(RESULTS / "imitation_curves.csv")
        ],
        findings={row["name"]: Finding(sentence=row.get("sentence", ""), details=row) for row in findings},
    )


def _run_row(job, outcome, commit):
    sample = next(sample for sample in outcome.samples if sample.metric.endswith("return"))
    curve = next((curve for curve in outcome.curves if curve.metric == "healthy_return"), None)
    keys = {key: sample.keys.get(key) for key in ("faulty", "wrong_steps", "update_share", "recorded", "defence")}
    row = {"job": job, "commit": commit, **keys, "run": sample.run, "diverged": outcome.notes.get("diverged")}
    return row | {"returns": _packed(sample.values)} | (_curve_cells(curve) if curve else {})


def _outcome(row):
    env = {"env": byzantine.ENVS[byzantine.game_of(row["job"])]}
    if row["job"].endswith("random-play"):
        outcome = Outcome()
        outcome.measure({"study": "clean", **env}, 0, random_return=_unpacked(row["returns"]))
        return outcome
    outcome = Outcome(notes={"diverged": row["diverged"]})
    own = Setting(row["faulty"], Dose(row["wrong_steps"], row["update_share"]), row["recorded"], row["defence"])
    for setting in byzantine.CLEAN if own in byzantine.CLEAN else [own]:
        keys = {"study": "byzantine", **env, "fault": "opposite", **setting.keys}
        outcome.measure(keys, row["run"], return_=_unpacked(row["returns"]))
        outcome.curves += [_curve(row, keys, "healthy_return")] if "curve" in row else []
    return outcome


def keep_byzantine(folder, commit):
    """Adds the folder's finished runs that the table lacks."""
    rows = _read(BYZANTINE)
    jobs = {path.stem for path in (folder / "jobs").glob("*.json")} - {row["job"] for row in rows}
    if new := [_run_row(job, stored_outcome(folder, job), commit) for job in jobs]:
        _write(BYZANTINE, sorted([*rows, *new], key=lambda row: ("random" in row["job"], row["job"])))


def byzantine_results():
    outcomes = {row["job"]: _outcome(row) for row in _read(BYZANTINE)}
    rows = summarise(sample for outcome in outcomes.values() for sample in outcome.samples)
    findings = byzantine_claims.findings("compact", outcomes, rows)
    curves = [curve for outcome in outcomes.values() for curve in outcome.curves]
    return _results("byzantine", measurements=rows, curves=curves, findings=findings)


def _reproduce(*words):
    return subprocess.Popen([sys.executable, "-m", "brittle", "reproduce", *map(str, words)])


def _git(*words):
    return subprocess.run(["git", *words], cwd=RESULTS.parent, capture_output=True, text=True, check=True).stdout


def _commit():
    """Changes in results do not mark it: the table itself changes with every run."""
    changes = _git("diff", "--name-only", "HEAD", "--", ":!results")
    return _git("rev-parse", "--short", "HEAD").strip() + ("-dirty" if changes else "")


def run_byzantine(folder, pieces, more):
    commit = _commit()
    with open_run(folder, identity_of(ReproduceSettings(paper="byzantine", seed=BYZANTINE_SEED))) as run:
        for row in _read(BYZANTINE):
            if not run.has(row["job"]):
                run.store(row["job"], _outcome(row))
    process = _reproduce("byzantine", "--seed", BYZANTINE_SEED, "--only", pieces, "--out", folder, *more)
    while process.poll() is None:
        time.sleep(10)
        keep_byzantine(folder, commit)
    keep_byzantine(folder, commit)
    return process.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --jobs, are passed on.")
    parser.add_argument("paper", choices=("imitation", "byzantine"))
    parser.add_argument("folder", type=Path, help="the run folder")
    parser.add_argument("--only", default=BYZANTINE_PIECES, help="for byzantine, the pieces")
    options, more = parser.parse_known_args()
    if options.paper == "byzantine":
        sys.exit(run_byzantine(options.folder, options.only, more))
    if status := _reproduce("imitation", "--out", options.folder, *more).wait():
        sys.exit(status)
    keep_imitation(options.folder)


if __name__ == "__main__":
    main()
