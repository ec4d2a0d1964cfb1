"""The public agents that are measured, as arguments of a command."""

import json
from pathlib import Path

BESIDE_THE_CLONE = Path(__file__).resolve().parents[2] / "shared" / "real"


def add_zoo_option(parser):
    meaning = "a clone of DLR-RM/rl-trained-agents"
    parser.add_argument("--zoo", type=Path, default=BESIDE_THE_CLONE / "zoo", metavar="DIR", help=meaning)


def add_atla_option(parser):
    meaning = "ATLA's plain PPO agents as ONNX models, with an index.json of their environments and bounds"
    parser.add_argument("--atla", type=Path, default=BESIDE_THE_CLONE / "atla", metavar="DIR", help=meaning)


def zoo_agent(zoo, algorithm, env, trained_on=None):
    name = trained_on or env
    return [zoo / algorithm / f"{name}_1" / f"{name}.zip", "--env", env]


def atla_agent(atla, name):
    (entry,) = (one for one in json.loads((atla / "index.json").read_bytes()) if one["agent"] == f"{name}.onnx")
    return [atla / entry["agent"], "--env", f"{atla}/{entry['env']}", "--feature-bounds", entry["feature_bounds"]]
