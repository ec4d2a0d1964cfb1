"""Training beside Stable-Baselines3, on one core against two, and with a GPU against without."""

import functools
import tempfile

from timer import CORES, HERE, Failed, Table, timed
from versions import CURRENT
from work import WORK

GPU_STEPS = 60_000
THREADS = sorted({1, min(2, len(CORES)), len(CORES)})


def rate(run):
    return run.answer["steps_a_second"]


@functools.cache
def peer(name):
    """Short trials choose its thread count."""
    work = WORK[name]
    trial = max(work.steps // 8, 5000 if work.algorithm == "dqn" else 0)
    threads = max(THREADS, key=lambda count: rate(timed(HERE / "peer.py", name, trial, count)))
    return timed(HERE / "peer.py", name, work.steps, threads), threads


def ours(name, cache):
    """With the threads that the command line gives a lone job: one, or all of them for the `paper` preset."""
    threads = len(CORES) if name == "pong" else 1
    return CURRENT.python(HERE / "ours.py", name, WORK[name].steps, cache=cache, PJRT_NPROC=str(threads))


def _compare(table, name):
    work = WORK[name]
    theirs, threads = peer("dqn" if name == "dqfd" else name)
    with tempfile.TemporaryDirectory() as cache:
        cold = ours(name, cache)
        warm = ours(name, cache)
    updates = warm.answer["updates"]
    if updates < theirs.answer["updates"]:
        raise Failed(f"{work.title}: {updates} updates are less work than the peer's {theirs.answer['updates']}.")
    steady = (rate(cold) + rate(warm)) / 2
    table.add(
        work.title,
        f"{steady:,.0f}",
        f"{rate(theirs):,.0f} ({threads})",
        f"{steady / rate(theirs):.3g}×",
        f"{theirs.seconds / cold.seconds:.2g}×",
        f"{theirs.seconds / warm.seconds:.2g}×",
        f"{cold.megabytes:,.0f} ({theirs.megabytes:,.0f})",
    )


def compare(names, attempt):
    table = Table(
        "training",
        "Training, beside Stable-Baselines3.",
        "Work",
        "Steps a second",
        "The peer's (threads)",
        "Steady ratio",
        "Whole process, cold",
        "Warm",
        "Peak MB (the peer's)",
    )
    for name in names:
        attempt(_compare, table, name)


def scaling(cache):
    if len(CORES) < 2:
        print("\nScaling is skipped: it needs two cores.")
        return

    def seconds(seeds, steps, cores):
        options = ["--env", "CartPole-v1", "--rates", 0, "--seeds", seeds, "--steps", steps]
        with tempfile.TemporaryDirectory() as out:
            return CURRENT.brittle("byzantine", *options, "--out", out, cache=cache, cores=CORES[:cores]).seconds

    seconds(1, 80, len(CORES))  # fills the compilation cache
    one, two = (seconds(8, 1_000_000, cores) for cores in (1, 2))
    table = Table("scaling", "Jobs side by side.", "Work", "Seconds on one core", "On two", "Times as fast")
    table.add("8 seeds of A2C on CartPole, a million steps each", f"{one:.0f}", f"{two:.0f}", f"{one / two:.2f}×")


def gpu():
    kind = "import jax, json; print(json.dumps(jax.devices()[0].device_kind))"
    if (card := CURRENT.python("-c", kind, gpu=True).answer) == "cpu":
        print("\nThe GPU is skipped: JAX finds none.")
        return
    work = WORK["pong"]
    with_gpu, without = (
        rate(CURRENT.python(HERE / "ours.py", "pong", steps, gpu=has_gpu, PJRT_NPROC=str(len(CORES))))
        for has_gpu, steps in ((True, GPU_STEPS), (False, work.steps))
    )
    table = Table("gpu", "With a GPU.", "Work", "Machine", "Steps a second", "Without the GPU", "Times as fast")
    machine = f"{card}, {len(CORES)} cores"
    table.add(work.title, machine, f"{with_gpu:,.0f}", f"{without:,.0f}", f"{with_gpu / without:.1f}×")
