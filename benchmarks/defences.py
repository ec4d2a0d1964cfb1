"""Trains fleets under every fault, with and without quarantine, into results/defences.csv. It resumes."""

import argparse
from pathlib import Path

from tables import add_rows, rows_of

import brittle
from brittle.fleet.aggregators import AGGREGATORS
from brittle.fleet.faults import FAULTS

TABLE = "defences.csv"
ENVS = ("CartPole-v1", "Acrobot-v1")


def sweeps():
    yield "none", {"faulty": 0, "defences": ("none", "quarantine"), "recorded": "executed"}
    for fault in FAULTS:
        rates = (0.1, 1) if fault == "opposite" else 1
        yield fault, {"fault": fault, "faulty": (4, 7), "rates": rates, "defences": ("none", "quarantine")}
    yield (
        "aggregators",
        {
            "faulty": 0,
            "defences": sorted(AGGREGATORS.keys() - {"none", "quarantine"}),
            "seed": 1,
            "recorded": "executed",
        },
    )


def measured(results, env, sweep):
    blind = results.rows(metric="blind_return")[0]["mean"]
    for row in results.rows(study="byzantine", metric="return"):
        keys = {key: row.get(key) for key in ("recorded", "faulty", "rate", "defence")}
        if row["rate"] or sweep == "none" or (sweep == "aggregators" and row["defence"] != "none"):
            figures = {key: round(row[key], 1) for key in ("mean", "low", "high")} | {"blind": round(blind, 1)}
            for metric in ("recall", "false_alarms"):
                figures[metric] = next((round(one["mean"], 5) for one in results.rows(metric=metric, **keys)), None)
            yield {"env": env, "sweep": sweep} | keys | figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the run folders")
    parser.add_argument("--envs", nargs="+", default=ENVS)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    for env in options.envs:
        for sweep, settings in sweeps():
            if sweep == "aggregators" and env != ENVS[0]:
                continue
            if not any((row["env"], row["sweep"]) == (env, sweep) for row in rows_of(TABLE)):
                running = {"jobs": options.jobs, "progress": False, "out": options.folder / f"{env}-{sweep}"}
                results = brittle.byzantine(env, seeds=5, episodes=30, **{"seed": 3} | settings, **running)
                add_rows(TABLE, list(measured(results, env, sweep)))


if __name__ == "__main__":
    main()
