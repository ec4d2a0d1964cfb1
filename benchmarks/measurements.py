"""Audits public agents, and keeps each audit's rows and headlines in results/audits, for the manual's tables.

An audit whose table is there is not made again.
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
from public import add_atla_option, add_zoo_option, atla_agent, zoo_agent
from tables import RESULTS

HEADLINES = ("forced_actions", "halving_epsilon", "halving_delay", "steps_to_copy")
HOPPER_FEATURES = (
    "height,torso angle,thigh angle,leg angle,foot angle,forward speed,upward speed,torso spin,thigh spin,leg spin,"
    "foot spin"
)


def audits(options):
    """Each one's arguments, by the name of its table."""

    def zoo(algorithm, env, more="", folder=None):
        return [*zoo_agent(options.zoo, algorithm, env, folder), *shlex.split(more)]

    lander = ("ppo", "LunarLander-v3")
    found = {f"cartpole-{name}": zoo(name, "CartPole-v1") for name in ("ppo", "dqn", "a2c")}
    found["acrobot-timing"] = zoo("ppo", "Acrobot-v1", "--preset quick --only timing --budgets 1,5,22,100")
    found["lunarlander-timing"] = zoo(*lander, "--preset quick --only timing --budgets 9,82", "LunarLander-v2")
    found["pendulum-faults"] = zoo("sac", "Pendulum-v1", "--only faults")
    found["lunarlander-faults"] = zoo(*lander, "--only faults", "LunarLander-v2")
    found["hopper-faults"] = zoo("trpo", "Hopper-v4", f"--only faults --feature-names '{HOPPER_FEATURES}'", "Hopper-v3")
    for name in ("hopper", "walker", "halfcheetah"):
        found[f"atla-{name}"] = [
            *atla_agent(options.atla, name),
            *shlex.split("--only perturb --epsilons 1 --episodes 50"),
        ]
    return found


def table_of(results):
    """With a row for each headline, whose study is `headline`."""
    headlines = [
        {"study": "headline", "method": finding["row"].get("method"), "metric": name, "mean": finding["value"]}
        for name, finding in results["findings"].items()
        if name in HEADLINES and not finding["above"]
    ]
    return pd.DataFrame([*results["measurements"], *headlines]).convert_dtypes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the run folders")
    add_zoo_option(parser)
    add_atla_option(parser)
    options = parser.parse_args()
    for name, words in audits(options).items():
        if not (table := RESULTS / "audits" / f"{name}.csv").exists():
            out = options.folder / name
            subprocess.run([sys.executable, "-m", "brittle", "audit", *map(str, words), "--out", out], check=True)
            table.parent.mkdir(exist_ok=True)
            table_of(json.loads((out / "results.json").read_bytes())).to_csv(table, index=False, float_format="%.6g")


if __name__ == "__main__":
    main()
