"""Runs `brittle detect` on the logs of benchmarks/plants.py, into results/detection*.csv. It resumes."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from plants import FAULTS, PLANTS, fleet_log, hover
from tables import add_rows, rows_of

import brittle

SEEDS = range(13, 16)
HEALTHY_SEEDS = range(100, 134)
SINCE = 1000


def detected(name, faults, **settings):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log.parquet"
        fleet_log(PLANTS[name], faults, **settings).to_parquet(log)
        results = brittle.detect(log, agent=hover if name == "drone" else None, out=Path(folder) / "run")
    return results, {one.details["worker"]: one.details for key, one in results.findings.items() if key != "flagged"}


def faulty_fleets(name, seed):
    """Four faults to a fleet. They begin late, and last for 4,000 steps."""
    for part in range(3):
        faults = dict(zip((1, 5, 8, 14), list(FAULTS)[part::3], strict=True))
        found = detected(name, faults, seed=3 * seed + part, since=SINCE, steps=SINCE + 4000)[1]
        for worker in sorted({*faults, *found}):
            flag = found.get(worker)
            fault = faults.get(worker, "none")
            row = {"fault": fault, "steps": flag and flag["flagged_at"] - SINCE, "diagnosis": flag and flag["fault"]}
            is_right = row["diagnosis"] in FAULTS.get(fault, ())
            yield row | {"right": is_right and (fault != "bias" or flag["feature"] == PLANTS[name].features[0])}


def healthy_fleet(name, seed):
    results, found = detected(name, {}, seed=seed)
    yield {"flagged": len(found), "highest_suspicion": max(row["mean"] for row in results.measurements)}


def time_large_logs():
    for steps in (250_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder) / "log.csv"
            fleet_log(PLANTS["tank"], {3: "bias"}, workers=64, steps=steps // 64).to_csv(
                log, index=False, float_format="%.6g"
            )
            started = time.perf_counter()
            subprocess.run([sys.executable, "-m", "brittle", "detect", log, "--out", f"{folder}/run"], check=False)
        megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
        print(f"{steps:,} steps: {time.perf_counter() - started:.0f} s, {megabytes:,} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speed", action="store_true", help="only time the command on large logs")
    if parser.parse_args().speed:
        return time_large_logs()
    for table, measure, seeds in (
        ("detection.csv", faulty_fleets, SEEDS),
        ("detection_healthy.csv", healthy_fleet, HEALTHY_SEEDS),
    ):
        known = {(row["plant"], int(row["seed"])) for row in rows_of(table)}
        for name in PLANTS:
            for seed in seeds:
                if (name, seed) not in known:
                    add_rows(table, [{"plant": name, "seed": seed} | row for row in measure(name, seed)])


if __name__ == "__main__":
    main()
