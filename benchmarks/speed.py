"""`make bench`: brittle and Stable-Baselines3 in turn. Name kinds of work, `scaling` or `growth` to run only those."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from work import WORK

from brittle.runs.runtime import jax_environment

HERE, CORES = Path(__file__).parent, sorted(os.sched_getaffinity(0))
THREADS = sorted({1, 2, len(CORES)} & {*range(len(CORES) + 1)})


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str

    @property
    def rate(self):
        return json.loads(self.output.splitlines()[-1])["steps_a_second"]

    @property
    def updates(self):
        return json.loads(self.output.splitlines()[-1])["updates"]


def timed(*arguments, cores=CORES, **environment):
    """The peak memory is that of the largest process."""
    command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            command,
            stdout=output,
            stderr=output,
            env=os.environ | environment,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        run = Run(seconds, usage.ru_maxrss / 1024, output.read())
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{run.output}")
    return run


def peer(name):
    """Short trials choose its thread count."""
    steps = WORK[name].steps
    threads = max(
        THREADS,
        key=lambda count: (
            timed(HERE / "peer.py", name, max(steps // 8, 5000 * (WORK[name].algorithm == "dqn")), count).rate
        ),
    )
    return timed(HERE / "peer.py", name, steps, threads), threads


def ours(name, cache):
    """With the threads that the command line gives a lone job: one, or all of them for the `paper` preset."""
    threads = len(CORES) if name == "pong" else 1
    environment = jax_environment() | {"JAX_COMPILATION_CACHE_DIR": cache, "PJRT_NPROC": str(threads)}
    return timed(HERE / "ours.py", name, WORK[name].steps, **environment)


def compare(names):
    print(
        "| Work | Steps a second | The peer's (threads) | Steady ratio | Target | Whole process, "
        "cold | Warm | Peak MB (the peer's) |"
    )
    print("|---" * 8 + "|")
    peers = {}
    for name in names:
        work, peers_work = WORK[name], "dqn" if name == "dqfd" else name
        theirs, threads = peers[peers_work] = peers.get(peers_work) or peer(peers_work)
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = ours(name, cache), ours(name, cache)
        if warm.updates < theirs.updates:
            sys.exit(f"{work.title}: {warm.updates} updates are less work than the peer's {theirs.updates}.")
        rate = (cold.rate + warm.rate) / 2
        print(
            f"| {work.title} | {rate:,.0f} | {theirs.rate:,.0f} ({threads}) | {rate / theirs.rate:.3g}× | "
            f"{work.target:g}× "
            f"| {theirs.seconds / cold.seconds:.2g}× | {theirs.seconds / warm.seconds:.2g}× "
            f"| {cold.megabytes:,.0f} ({theirs.megabytes:,.0f}) |",
            flush=True,
        )


def command(*arguments, cores=CORES):
    with tempfile.TemporaryDirectory() as folder:
        return timed("-m", "brittle", *(str(argument).format(folder) for argument in arguments), cores=cores)


def scaling():
    def seeds(count, cores, steps):
        options = f"--env CartPole-v1 --rates 0 --seeds {count} --steps {steps} --out {{}}"
        return command("byzantine", *options.split(), cores=cores).seconds

    seeds(1, CORES, 80)  # fills the compilation cache
    (one, one_idle), (two, two_idle) = (
        (seeds(8, cores, 1_000_000), seeds(2, cores, 80)) for cores in (CORES[:1], CORES[:2])
    )
    print(
        f"\n8 seeds of A2C: {one:.0f} s on one core and {two:.0f} s on two, or {one / two:.2f}×. "
        f"Less a run with no training ({one_idle:.0f} s and {two_idle:.0f} s): "
        f"{(one - one_idle) / (two - two_idle):.2f}× (target 1.7×).",
        flush=True,
    )


def growth():
    print("\n| Ten times the | From | Time | Peak memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        agent, env = f"{folder}/agent", ("--env", "CartPole-v1")
        command("train", "ppo", *env, "--steps", 60_000, "--out", agent)
        lines = {
            "steps of `train dqn`": (20_000, lambda n: ["train", "dqn", *env, "--steps", n, "--out", "{}/dqn"]),
            "episodes of `evaluate`": (200, lambda n: ["evaluate", agent, "--episodes", n]),
            "steps of `record`": (50_000, lambda n: ["record", agent, "--steps", n, "--out", f"{folder}/{n}.npz"]),
            "demonstrations of `clone`": (
                50_000,
                lambda n: ["clone", f"{folder}/{n}.npz", *env, "--steps", 10_000, "--episodes", 10, "--out", "{}/copy"],
            ),
        }
        for title, (size, line) in lines.items():
            small, large = command(*line(size)), command(*line(10 * size))
            print(
                f"| {title} | {size:,} | {small.seconds:.0f} s to {large.seconds:.0f} s | "
                f"{small.megabytes:,.0f} to {large.megabytes:,.0f} MB |",
                flush=True,
            )
    print(f"\n`brittle --help` takes {command('--help').seconds:.2f} s.")


if __name__ == "__main__":
    chosen = sys.argv[1:] or [*WORK, "scaling", "growth"]
    if names := [name for name in chosen if name not in ("scaling", "growth")]:
        compare(names)
    if "scaling" in chosen and len(CORES) > 1:
        scaling()
    if "growth" in chosen:
        growth()
