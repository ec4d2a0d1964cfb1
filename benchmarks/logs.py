"""Times the loading of one log in every format and at two lengths, into results/log_loading.csv."""

import argparse
import csv
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

TABLE = Path(__file__).resolve().parent.parent / "results" / "log_loading.csv"
LENGTHS = (100_000, 1_000_000)


def played(steps):
    """CartPole under a noisy controller: a list of arrays for each episode."""
    env = gym.make("CartPole-v1")
    rng = np.random.default_rng(0)
    episodes = []
    while steps > 0:
        seen = [env.reset(seed=len(episodes))[0]]
        rows = []
        while steps > 0 and not (rows and any(rows[-1][2:])):
            action = int(seen[-1] @ [0, 0.3, 3, 1] + rng.normal(0, 0.7) > 0)
            observation, *outcome, _ = env.step(action)
            seen.append(observation)
            rows.append((action, *outcome))
            steps -= 1
        episodes.append([np.array(seen), *map(np.array, zip(*rows, strict=True))])
    return episodes


def write_all(episodes, folder):
    import h5py
    import pandas as pd
    import pyarrow as pa
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    names = ("actions", "rewards", "terminations", "truncations")
    seen, *others = zip(*episodes, strict=True)
    arrays = dict(zip(names, map(np.concatenate, others), strict=True))
    observed = {
        "obs": np.concatenate([one[:-1] for one in seen]),
        "next_obs": np.concatenate([one[1:] for one in seen]),
    }
    table = pd.DataFrame({f"{name}_{i}": rows[:, i] for name, rows in observed.items() for i in range(4)} | arrays)
    folder.mkdir(parents=True)
    np.savez(folder / "log.npz", **observed, **arrays)
    with h5py.File(folder / "log.hdf5", "w") as file:
        file.update(observed | arrays)
    table.to_csv(folder / "log.csv", index=False)
    table.to_csv(folder / "log.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1})
    table.to_parquet(folder / "log.parquet")
    table.to_excel(folder / "log.xlsx", index=False)
    listed = pd.DataFrame({name: rows.tolist() for name, rows in observed.items()} | arrays)
    listed.to_json(folder / "log.jsonl", orient="records", lines=True)
    (folder / "imitation").mkdir()
    (folder / "imitation" / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data.arrow"}]}))
    columns = {"obs": [one.tolist() for one in seen], "acts": others[0], "rews": others[1]}
    trajectories = pa.table(columns | {"terminal": [True] * len(seen)})
    with pa.ipc.new_stream(folder / "imitation" / "data.arrow", trajectories.schema) as stream:
        stream.write(trajectories)
    env = gym.make("CartPole-v1")
    storage = MinariStorage.new(folder / "minari", env.observation_space, env.action_space)
    storage.update_episodes(EpisodeBuffer(**dict(zip(("observations", *names), one, strict=True))) for one in episodes)


def load(path):
    from brittle.demos.load import load_demonstrations
    from brittle.envs.source import open_env

    source = open_env("CartPole-v1")
    started = time.process_time()
    steps = len(load_demonstrations(path, source))
    seconds = round(time.process_time() - started, 1)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps({"log": path.name, "steps": steps, "seconds": seconds, "megabytes": megabytes}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the logs, which are kept")
    parser.add_argument("--write", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--load", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.load:
        return load(options.folder)
    if options.write:
        return write_all(played(options.write), options.folder)
    rows = []
    for steps in LENGTHS:
        folder = options.folder / str(steps)
        if not folder.exists():  # in another process, whose peak of memory no later one inherits
            subprocess.run([sys.executable, __file__, folder, "--write", str(steps)], check=True)
        for path in sorted(folder.iterdir()):
            rows.append(json.loads(subprocess.check_output([sys.executable, __file__, path, "--load"])))
            print(rows[-1], flush=True)
    with TABLE.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
