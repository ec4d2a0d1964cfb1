"""Runs `brittle harden` on public agents, and adds a row for each run to results/harden.csv.

Rows that the file has are not measured again. Each run takes one core, so that several can go at once.
"""

import argparse
import functools
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from public import add_atla_option, add_zoo_option, atla_agent, zoo_agent
from tables import add_rows, rows_of

TABLE = "harden.csv"
HEADLINES = {"sensors": "halving_epsilon", "actions": "forced_actions", "faults": "halving_delay"}


def runs(options):
    """Each one's agent, threat, seed and arguments; the first seeds first."""
    zoo = functools.partial(zoo_agent, options.zoo)
    agents = {
        **{f"{name.upper()}, CartPole": zoo(name, "CartPole-v1") for name in ("dqn", "a2c", "ppo")},
        "SAC, Pendulum": zoo("sac", "Pendulum-v1"),
        "PPO, LunarLander": zoo("ppo", "LunarLander-v3", "LunarLander-v2"),
        "PPO, Acrobot": zoo("ppo", "Acrobot-v1"),
    }
    return [
        ("ATLA's PPO, Hopper", "sensors", 0, atla_agent(options.atla, "hopper")),
        *(("DQN, CartPole", threat, 0, agents["DQN, CartPole"]) for threat in ("actions", "faults")),
        *((name, "sensors", seed, words) for seed in range(3) for name, words in agents.items()),
        ("PPO, CartPole", "faults", 0, agents["PPO, CartPole"]),
    ]


def measure(folder, agent, against, seed, words):
    out = folder / "".join(filter(str.isalnum, f"{agent}{against}{seed}"))
    options = ["--against", against, "--seed", seed, "--jobs", 1, "--no-progress", "--out", out]
    started = time.perf_counter()
    process = subprocess.run([sys.executable, "-m", "brittle", "harden", *map(str, words + options)], check=False)
    seconds = round(time.perf_counter() - started)
    if process.returncode not in (0, 3):
        return None
    findings = json.loads((out / "results.json").read_bytes())["findings"]
    row = {"agent": agent, "against": against, "seed": seed, "seconds": seconds, "written": process.returncode == 0}
    for column, name in (("size", HEADLINES[against]), ("clean", "clean_return"), ("at_aim", "return_at_aim")):
        details = findings.get(name, {}).get("details", {})
        row |= {f"{column}_{side}": details.get(side) and round(details[side], 4) for side in ("before", "after")}
    worse = [name for name, finding in findings.items() if finding["details"].get("change") == "worse"]
    return row | {"agreement": round(findings["agreement"]["value"], 3), "worse": " ".join(worse)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the run folders")
    add_zoo_option(parser)
    add_atla_option(parser)
    parser.add_argument("--at-once", type=int, default=2)
    options = parser.parse_args()
    known = {(row["agent"], row["against"], int(row["seed"])) for row in rows_of(TABLE)}
    with ThreadPoolExecutor(options.at_once) as pool:
        waiting = [pool.submit(measure, options.folder, *run) for run in runs(options) if run[:3] not in known]
        for row in filter(None, (done.result() for done in as_completed(waiting))):
            add_rows(TABLE, [row])


if __name__ == "__main__":
    main()
