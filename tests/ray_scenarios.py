"""Run by test_ray.py, inside a network namespace."""

import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest

import brittle
from brittle.runs import cluster, context, ray_guard
from brittle.runs.folder import open_run
from brittle.runs.jobs import Job, Outcome
from brittle.runs.schedule import Execution, run_jobs

pytestmark = pytest.mark.filterwarnings("ignore")  # Ray's own
TESTS = Path(__file__).parent
LOOPBACK = {"0100007F", "0" * 24 + "01000000", "0000000000000000FFFF00000100007F"}  # as /proc writes them
SWEEP = {"rates": 1, "recorded": "executed", "steps": 8000, "seeds": 1, "episodes": 5, "progress": False}


@pytest.fixture(scope="session", autouse=True)
def only_loopback(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these through test_ray.py"
    with socket.socket() as control:
        set_flags, up = 0x8914, 0x1
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))
    os.environ["RAY_AUTH_TOKEN"] = os.urandom(32).hex()  # so that none is written to the home folder


def listening():
    rows = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    return {row[1] for row in rows if row[3] == "0A"}


def attempts_to_leave():
    """In this namespace, each connection or datagram to an address outside loopback finds no route."""
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(counts[names.index("OutNoRoutes")])


class Fragile(gym.Wrapper):
    """Outside the process `safe`, the first of these environments to take so many steps meets each fate."""

    def __init__(self, fates, folder, safe):
        super().__init__(gym.make("CartPole-v1"))
        self.fates, self.folder, self.safe, self.steps = fates, Path(folder), safe, 0

    def step(self, action):
        self.steps += 1
        if (fate := self.fates.get(self.steps)) and os.getpid() != self.safe:
            try:
                (self.folder / fate).touch(exist_ok=False)
            except FileExistsError:
                return super().step(action)
            if fate == "raise":
                raise RuntimeError("the gearbox jammed")
            time.sleep(3600) if fate == "hang" else os.kill(os.getpid(), 9)
        return super().step(action)


def count_slowly(context_, _needed):
    import ray

    context.CHECKPOINT_SECONDS = 0
    checkpoint = context.Checkpoint(context_)
    first = int((checkpoint.load() or [0])[0])
    for count in range(first, 60):
        time.sleep(0.1)
        checkpoint.save_if_due([np.array(count + 1)])
        context_.report(count / 60)
    return Outcome(notes={"first": first, "node": ray.get_runtime_context().get_node_id()})


class TestOwnCluster:
    def test_it_gives_the_rows_of_a_local_run_and_keeps_to_loopback(self, tmp_path):
        options = [f"--{name}={value}" for name, value in SWEEP.items() if name != "progress"]
        command = [sys.executable, "-m", "brittle", "byzantine", "--env=CartPole-v1", *options, "--ray=local"]
        seen = set()
        with subprocess.Popen([*command, "--out", tmp_path / "ray"]) as process:
            while process.poll() is None:
                seen |= listening()
                time.sleep(0.25)
        assert process.returncode == 0
        assert len(seen) >= 4 and {address.partition(":")[0] for address in seen} <= LOOPBACK
        assert attempts_to_leave() == 0
        local = brittle.byzantine("CartPole-v1", **SWEEP, jobs=1, out=tmp_path / "local")
        assert brittle.load_results(tmp_path / "ray").model_dump() == local.model_dump()

    def test_a_listener_beyond_loopback_is_refused(self):
        with socket.create_server(("0.0.0.0", 0)), pytest.raises(brittle.InputError, match=r"listens on 0\.0\.0\.0"):
            ray_guard.check_listeners([psutil.Process()])

    @pytest.mark.parametrize(("address", "message"), [("127.0.0.1:1", "refused"), ("cluster", "HOST:PORT")])
    def test_a_bad_address_is_refused(self, address, message, tmp_path):
        with pytest.raises(brittle.InputError, match=message):
            brittle.byzantine("CartPole-v1", **SWEEP, ray=address, out=tmp_path)


class TestTwoNodes:
    @pytest.fixture(scope="class")
    def nodes(self):
        with ray_guard.loopback_only():
            from ray.cluster_utils import Cluster

            nodes = Cluster()
            for _ in range(2):
                nodes.add_node(num_cpus=1, resources=ray_guard.NO_PROBES, include_dashboard=False)
            yield nodes
            nodes.shutdown()
        assert attempts_to_leave() == 0

    def test_an_audit_needs_no_shared_files(self, nodes, tmp_path):
        given, hidden = tmp_path / "given", tmp_path / "hidden"
        given.mkdir(), hidden.mkdir()
        shutil.copy(TESTS / "fixtures" / "agents" / "scores.onnx", given)
        shutil.copy(TESTS / "toys.py", given / "parts.py")
        (given / "plant.py").write_text("import parts\n\ndef make():\n    return parts.Noise()\n")
        audit = (
            f"{sys.executable} -m brittle audit scores.onnx --env plant.py:make --preset quick --only transfer "
            "--steps 500 --demo-counts 100 --episodes 5"
        )
        # The command sees its files on a mount of its own, where the nodes see an empty folder.
        script = (
            f"mount -t tmpfs none {hidden} && cd {hidden} && cp {given}/* . && {audit} --ray {nodes.address} --out run"
        )
        subprocess.run(["unshare", "--mount", "sh", "-c", f"{script} && cp -r run {tmp_path}"], check=True)
        subprocess.run(f"{audit} --jobs 1 --out local", shell=True, cwd=given, check=True)
        on_ray, local = (json.loads((run / "results.json").read_text()) for run in (tmp_path / "run", given / "local"))
        assert on_ray["measurements"] == local["measurements"] and not list(hidden.iterdir())
        assert attempts_to_leave() == 0
        assert list((tmp_path / "run" / "networks").glob("clone-dqfd-*"))

    def test_remote_workers_train_as_local_ones_do(self, nodes, tmp_path):
        env, options = partial(gym.make, "CartPole-v1"), SWEEP | {"faulty": 0, "steps": 2400}
        remote = brittle.byzantine(env, **options, remote_workers=True, ray=nodes.address, out=tmp_path / "remote")
        local = brittle.byzantine(env, **options, jobs=1, out=tmp_path / "local")
        weights = [
            brittle.load_agent(run.folder / "networks/clean-none-run0.safetensors").network.parameters()
            for run in (remote, local)
        ]
        np.testing.assert_allclose(*weights, atol=1e-5)
        assert remote.curves == local.curves and remote.rows(metric="missed_share")[0]["mean"] == 0

    def test_training_and_quarantine_go_on_when_a_worker_dies_and_another_hangs(self, nodes, tmp_path):
        from brittle.commands.byzantine import plan
        from brittle.studies.byzantine import train_fleet

        env = partial(Fragile, {100: "die", 400: "hang"}, str(tmp_path), os.getpid())
        fleet = plan(
            env,
            rates=1,
            recorded="executed",
            defences="quarantine",
            opposites="0:1",
            steps=80_000,
            remote_workers=True,
            worker_timeout=3,
        )
        with cluster.connected(nodes.address):
            trained, schedule = train_fleet(fleet, fleet.tried[-1], 0, context.Context())
        assert (tmp_path / "die").exists() and (tmp_path / "hang").exists()
        missed, faulty = np.asarray(trained.env_state.inner), np.asarray(schedule.faulty)
        assert 0 < missed.max() < 5000
        np.testing.assert_array_equal(trained.env_state.wrong_actions, faulty * (5000 - missed))
        np.testing.assert_array_equal(trained.learner_state.history.first_flagged >= 0, faulty)
        assert not trained.learner_state.left_out[~faulty].any()  # being away is no false alarm
        assert trained.curve(~faulty)[1][-1] > 100

    def test_an_error_in_a_remote_environment_fails_the_job(self, nodes, tmp_path):
        env, options = partial(Fragile, {3: "raise"}, str(tmp_path), os.getpid()), SWEEP | {"faulty": 0}
        results = brittle.byzantine(
            env, **options, remote_workers=True, actors=1, ray=nodes.address, out=tmp_path / "run"
        )
        assert "the gearbox jammed" in results.failures["clean-none-run0"]

    def test_a_lost_nodes_job_goes_on_from_its_checkpoint(self, nodes, tmp_path):
        (second,), jobs = nodes.worker_nodes, [Job(name, count_slowly, 1) for name in "ab"]

        def lose_the_node():
            while len(list(tmp_path.glob("checkpoints/*/state.safetensors"))) < 2:
                time.sleep(0.05)
            nodes.remove_node(second, allow_graceful=False)

        threading.Thread(target=lose_the_node, daemon=True).start()
        with open_run(tmp_path, {}) as folder:
            outcomes, failures = run_jobs("", jobs, folder, Execution(ray=nodes.address))
        unbroken, resumed = sorted(outcome.notes["first"] for outcome in outcomes.values())
        assert not failures and unbroken == 0 < resumed
        assert {outcome.notes["node"] for outcome in outcomes.values()} == {nodes.head_node.node_id}
