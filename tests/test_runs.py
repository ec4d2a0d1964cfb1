import errno
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import types
from functools import partial

import numpy as np
import pytest
from scipy import stats

from brittle import InputError
from brittle.runs import files
from brittle.runs.folder import open_run
from brittle.runs.jobs import Job, Outcome
from brittle.runs.payload import pack, unpack
from brittle.runs.progress import TimeLeft
from brittle.runs.results import interval
from brittle.runs.runtime import threads
from brittle.runs.schedule import Execution, run_jobs
from brittle.seeds import HELD_OUT, held_out
from brittle.usercode import UserFile


def test_one_margin_gives_students_interval():
    values = [3.0, 5, 10, 1]
    expected = stats.t.interval(0.95, 3, np.mean(values), stats.sem(values))
    assert interval([values])[1:] == pytest.approx(expected)
    assert interval(np.repeat([values], 50, axis=0).T)[1:] == pytest.approx(
        expected
    )  # more episodes do not hide the seeds
    assert interval([[7.0]]) == (7, None, None)
    assert interval([[7.0, 7.0]]) == (7, 7, 7)


def test_intervals_cover_seeds_and_episodes_together():
    rng = np.random.default_rng(0)
    tables = rng.normal(size=(1000, 3, 1)) * 0.3 + rng.normal(size=(1000, 1, 30)) + rng.normal(size=(1000, 3, 30))
    assert 0.93 <= np.mean([low <= 0 <= high for _, low, high in map(interval, tables)]) <= 0.99


def test_held_out_seeds_are_never_scoring_seeds():
    seeds = held_out(1000, 0, "a") + held_out(1000, 0, "b") + held_out(1000, 1, "a")
    assert min(seeds) >= HELD_OUT and len(set(seeds)) == 3000


def note(value, context, needed):
    print("noise on standard output")
    return Outcome(notes={"value": value + sum(outcome.notes["value"] for outcome in needed.values())})


def crash(context, needed):
    raise ZeroDivisionError("oops")


def die(context, needed):
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_failed_job_costs_no_other_its_result_and_only_it_is_run_again(tmp_path):
    jobs = [
        Job("dies", die, 9),
        Job("raises", crash, 9),
        Job("first", partial(note, 1), 1),
        Job("second", partial(note, 10), 1, needs=("first",)),
        Job("orphan", partial(note, 100), 1, needs=("raises",)),
    ]
    with open_run(tmp_path, {}) as folder:
        outcomes, failures = run_jobs("", jobs, folder, Execution(2))
        assert {name: outcome.notes["value"] for name, outcome in outcomes.items()} == {"first": 1, "second": 11}
        assert "died" in failures["dies"] and "oops" in failures["raises"] and "raises" in failures["orphan"]
        mended = [Job(job.name, partial(note, 1000), 1, job.needs) for job in jobs]
        outcomes, failures = run_jobs("", mended, folder, Execution(1))
    assert ([outcome.notes["value"] for outcome in outcomes.values()], failures) == ([1000, 1000, 1, 11, 2000], {})


def test_a_folder_has_one_writer_and_one_set_of_settings(tmp_path):
    with (
        open_run(tmp_path, {"seed": 0}),
        pytest.raises(InputError, match="Another command"),
        open_run(tmp_path, {"seed": 0}),
    ):
        pass
    with pytest.raises(InputError, match="seed was 0 and is now 1"), open_run(tmp_path, {"seed": 1}):
        pass


def test_a_borrowed_job_comes_with_its_files_and_only_in_the_same_variant(tmp_path):
    outcome = Outcome(notes={"value": 1}, files={"networks/copy": b"weights"}, evidence=["{}"])
    with open_run(tmp_path / "lender", {}) as lender, open_run(tmp_path / "run", {}) as folder:
        lender.store("same", outcome)
        lender.store("gated", Outcome(), variant="budget=3")
        folder.borrow([Job(name, crash, 1) for name in ("same", "gated", "absent")], lender)
    assert folder.finished() == ["same"] and folder.load("same").file == b"weights"
    assert list(folder.evidence(["same"])) == [b"{}\n"]


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"), open_run(tmp_path, {}):
        pass
    assert (tmp_path / "results.json").read_text() == "mine"


def test_a_full_disk_leaves_the_old_file_and_the_job_unfinished(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    jobs = [Job("only", partial(note, 1), 1)]
    with open_run(tmp_path, {}) as folder:
        before = (tmp_path / "settings.json").read_bytes()
        with monkeypatch.context() as patch:
            patch.setattr(files.os, "fsync", full)
            for write in (
                partial(files.write_atomically, tmp_path / "settings.json", "new"),
                partial(run_jobs, "", jobs, folder, Execution(1)),
            ):
                with pytest.raises(OSError, match="No space"):
                    write()
        assert (tmp_path / "settings.json").read_bytes() == before
        assert not folder.has("only") and not list(tmp_path.rglob("*.partial"))
        assert run_jobs("", jobs, folder, Execution(1))[0]["only"].notes == {"value": 1}


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_run_that_is_killed_and_resumed_equals_an_unbroken_one(tmp_path, ending):
    program = """
import signal
from brittle.cli.main import main
from brittle.runs import context
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it as ignored
context.CHECKPOINT_SECONDS = 0
main()
"""
    options = (
        "byzantine --env CartPole-v1 --rates 0.2 --recorded executed --steps 200000 --seeds 1 --episodes 5 "
        "--jobs 1 --out"
    )
    command, broken = [sys.executable, "-c", program, *options.split()], tmp_path / "broken"
    with subprocess.Popen([*command, broken], stdout=subprocess.DEVNULL) as process:
        while not list(broken.glob("checkpoints/1faulty*/state.safetensors")):
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(ending)
    finished = broken / "jobs/clean-none-run0.json"
    assert process.returncode and not (broken / "results.json").exists()
    written = finished.stat().st_mtime_ns
    for out in (broken, tmp_path / "unbroken"):
        subprocess.run([*command, out], check=True, capture_output=True)
    resumed, unbroken = (json.loads((tmp_path / name / "results.json").read_text()) for name in ("broken", "unbroken"))
    assert len(resumed.pop("reused")) == 2 and not unbroken.pop("reused")
    assert resumed == unbroken
    assert finished.stat().st_mtime_ns == written


def test_payload_carries_the_users_files_to_a_machine_without_them(tmp_path):
    (tmp_path / "model").write_text("weights")
    (tmp_path / "model.data").write_text("more")
    (tmp_path / "secret").write_text("not sent")
    payload = pack(UserFile(tmp_path / "model", ("model.data",)))
    assert pickle.loads(payload.pickled).path == tmp_path / "model"
    (tmp_path / "model.data").write_text("older")
    copy = pickle.loads(payload.pickled).path
    assert {path.name: path.read_text() for path in copy.parent.iterdir()} == {"model": "weights", "model.data": "more"}
    with pytest.raises(InputError, match="A node has jax"):
        unpack(payload._replace(versions=payload.versions | {"jax": "0.0.1"}))


def thread_count(context, needed):
    return Outcome(notes={"threads": threads()})


@pytest.mark.parametrize(("wide", "expected"), [([False], 1), ([True, False], 4), ([True, True, True], 1)])
def test_spare_cores_go_to_the_jobs_that_gain_from_them(wide, expected, tmp_path):
    jobs = [Job(str(index), thread_count, 1, wide=flag) for index, flag in enumerate(wide)]
    with open_run(tmp_path, {}) as folder:
        assert run_jobs("", jobs, folder, Execution(4))[0]["0"].notes == {"threads": expected}


def test_a_job_that_no_worker_can_import_runs_in_this_process(tmp_path, monkeypatch):
    def local(context, needed):
        return Outcome(notes={"pid": os.getpid()})

    local.__module__, local.__qualname__ = "only_here", "local"
    module = types.ModuleType("only_here")
    module.local = local
    monkeypatch.setitem(sys.modules, "only_here", module)
    with open_run(tmp_path, {}) as folder:
        assert run_jobs("", [Job("job", local, 1)], folder, Execution(2))[0]["job"].notes == {"pid": os.getpid()}


def surroundings(context, needed):
    return Outcome(notes={"ahead": "wave" in sys.modules, "folder": os.getcwd(), "mark": os.environ.get("MARK")})  # noqa: PTH109


def test_early_workers_import_ahead_follow_later_changes_and_leave_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with Execution(2).started_early("wave") as execution, open_run(tmp_path / "run", {}) as folder:
        workers = list(execution.spare_workers)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("MARK", "later")
        outcomes, _ = run_jobs("", [Job("job", surroundings, 1)], folder, execution)
    assert outcomes["job"].notes == {"ahead": True, "folder": str(tmp_path), "mark": "later"}
    assert [worker.is_alive for worker in workers] == [False, False]
    assert not list(tmp_path.glob("brittle-*"))


def process_id(context, needed):
    return Outcome(notes={"pid": os.getpid()})


def test_a_commands_later_stages_keep_its_workers(tmp_path):
    with Execution(2).started_early("wave") as execution, open_run(tmp_path, {}) as folder:
        stages = [[Job(f"{stage}{index}", process_id, 1) for index in range(2)] for stage in "ab"]
        first, second = (
            {outcome.notes["pid"] for outcome in run_jobs("", jobs, folder, execution)[0].values()} for jobs in stages
        )
        workers = list(execution.spare_workers)
    assert first == second and len(first) == 2
    assert [worker.is_alive for worker in workers] == [False, False]


def test_a_stage_with_nothing_to_do_leaves_the_early_workers(tmp_path):
    with Execution(2).started_early("wave") as execution, open_run(tmp_path, {}) as folder:
        run_jobs("", [], folder, execution)
        outcomes, _ = run_jobs("", [Job("job", surroundings, 1)], folder, execution)
    assert outcomes["job"].notes["ahead"]


@pytest.mark.parametrize(
    ("times", "shares"),
    [
        ([0, 25], [0, 1]),
        ([0, 8, 25], [0, 0.05, 1]),  # compiling
        ([0, 3, 3.1, 9, 25], [0, 0, 0.02, 0.08, 1]),
        ([0, 20, 300], [0, 0.01, 1]),
    ],
)
def test_the_time_left_is_withheld_until_it_is_about_right(times, shares):
    time_left = TimeLeft()
    total = times[-1]
    estimates = {now: time_left.update(now, np.interp(now, times, shares)) for now in np.arange(0.1, total - 1, 0.1)}
    shown = {now: seconds for now, seconds in estimates.items() if seconds is not None}
    assert min(shown) < 0.65 * total
    assert all(0.6 < seconds / (total - now) < 1.6 for now, seconds in shown.items())
