"""A real Ray cluster of two nodes on loopback, against one process's numbers."""

import ipaddress
import json
import os
import socket
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest
import ray
from click.testing import CliRunner
from ray.cluster_utils import Cluster

import probekit
from probekit import ProbekitError
from probekit.cli import main
from probekit.execution.ray import ClusterSettings, join_cluster, on_loopback
from probekit.store import Store

pytestmark = pytest.mark.usefixtures("no_figures")
# A signal that says where it ran, and that holds one step up for as long as a file exists.
WITNESS = """
import os, pathlib, time, ray

def witness(model, step):
    node = ray.get_runtime_context().get_node_id()
    pathlib.Path(f"visit-{step}-{node}-{os.getpid()}").touch()
    while step == 30 and os.path.exists("gate"):
        time.sleep(0.02)
    return 0
"""


def is_loopback(address):
    found = ipaddress.ip_address(address)
    return (getattr(found, "ipv4_mapped", None) or found).is_loopback


def test_a_cluster_that_we_start_stays_on_loopback_and_ends_with_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    before = set(psutil.Process().children(recursive=True))
    with join_cluster(ClusterSettings(ray="local"), Store(tmp_path), "cpu") as cluster:
        answers = cluster.map(lambda: os.environ["RAY_USAGE_STATS_ENABLED"], [()])
        assert list(answers) == ["0"]
        started = set(psutil.Process().children(recursive=True)) - before
        sockets = [each for p in (*started, psutil.Process()) for each in p.net_connections()]
        listening = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
        assert len(listening) > 3
        assert all(map(is_loopback, listening))
        # That server is the part of Ray that reports usage.
        assert not any("dashboard.py" in " ".join(process.cmdline()) for process in started)
    alive = psutil.wait_procs(started, 20)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--ray", "127.0.0.1:{port}"], "no Ray cluster answers at 127.0.0.1"),
        (["--ray", "yes"], "local, auto or HOST:PORT"),
        (["--task-cpus", "2"], "only with --ray"),
        (["--ray", "local", "--task-gpus", "2"], "task_gpus"),
    ],
)
def test_a_wrong_option_is_named(options, message, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        options = [each.format(port=closed.getsockname()[1]) for each in options]
        done = CliRunner().invoke(main, ["run", "quickstart", "--out", str(tmp_path), *options])
    assert (done.exit_code, message in done.stderr) == (1, True), done.output


class TestOnTwoNodes:
    @pytest.fixture(scope="class")
    @staticmethod
    def address():
        """Each node has one core, and says that it has a GPU."""
        with on_loopback():
            cluster = Cluster()
            try:
                for _ in range(2):
                    cluster.add_node(num_cpus=1, num_gpus=1, include_dashboard=False)
                ray.init(cluster.address, log_to_driver=False)
                yield cluster.address
            finally:
                ray.shutdown()
                cluster.shutdown()

    def test_killing_a_worker_and_then_the_driver_loses_no_finished_work(
        self, address, tiny_recipe, tiny_result, tmp_path, monkeypatch, finished_work
    ):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "mine.py").write_text(WITNESS)
        (tmp_path / "gate").touch()
        signals = ["weight_norm", "effective_rank", "cka", "mine.py:witness"]
        (tmp_path / "tiny.yaml").write_text(json.dumps(tiny_recipe | {"signals": signals}))

        def visitors(step):
            return {tuple(file.name.split("-")[2:]) for file in tmp_path.glob(f"visit-{step}-*")}

        def wait_for(step, count):
            deadline = time.monotonic() + 180
            while len(visitors(step)) < count:
                assert driver.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.05)

        command = [sys.executable, "-m", "probekit", "run", "tiny.yaml", "--out", "out"]
        with subprocess.Popen([*command, "--ray", address], stderr=subprocess.DEVNULL) as driver:
            try:
                wait_for(30, 1)
                wait_for(60, 1)
                ((_, worker),) = visitors(30)
                psutil.Process(int(worker)).kill()
                wait_for(30, 2)
            finally:
                driver.kill()
        assert len({node for node, _ in visitors("*")}) == 2
        kept, first_visitors = finished_work(tmp_path / "out"), visitors(10)
        (tmp_path / "gate").unlink()

        result = probekit.run("tiny.yaml", out="out", ray="auto", progress=False)
        assert any("samples" in path.parts for path, _ in kept)
        assert kept <= finished_work(tmp_path / "out")
        assert visitors(10) == first_visitors
        ours = result.metrics.query("metric != 'witness'").reset_index(drop=True)
        pd.testing.assert_frame_equal(ours, tiny_result.metrics, check_exact=True)

    def test_a_language_models_series_with_a_fault_equals_one_processs(
        self, address, save_series, run_checkpoints, tmp_path
    ):
        folders = save_series(tmp_path / "series", range(5))
        (folders[2] / "model.safetensors").write_bytes(b"cut short")
        changes = {"signals": "all", "probes__sparse__site": "blocks.*.hook_resid_post"}
        changes |= {"device": "cpu", "probes__sparse__seeds": 2}
        alone = run_checkpoints(tmp_path / "series", **changes)
        spread = run_checkpoints(tmp_path / "series", ray="auto", **changes)
        assert [fault["step"] for fault in spread.summary["faults"]] == [2]
        for name in "metrics.csv", "summary.json", "saes.csv":
            assert (spread.folder / name).read_bytes() == (alone.folder / name).read_bytes()

    def test_a_study_equals_one_processs(self, address, tiny_recipe, tmp_path):
        recipe = tiny_recipe | {"study": {"seeds": 1, "grid": {"model.training.decay": [1]}}}
        alone = probekit.run(recipe, out=tmp_path / "alone", progress=False)
        spread = probekit.run(recipe, out=tmp_path / "spread", ray="auto", progress=False)
        pd.testing.assert_frame_equal(spread.metrics, alone.metrics, check_exact=True)

    def test_workers_that_cannot_see_the_store_say_so(self, address, tiny_recipe, tmp_path):
        if sys.platform != "linux":
            pytest.skip("only Linux has a path that leads nowhere from another process")
        descriptor = os.open(tmp_path, os.O_RDONLY)
        out = f"/proc/self/fd/{descriptor}/out"
        with pytest.raises(ProbekitError, match=f"can't see the store, {out}/store"):
            probekit.run(tiny_recipe, out=out, ray="auto", progress=False)
        os.close(descriptor)

    def test_each_task_asks_for_what_it_needs(self, address, tmp_path):
        def asking(device, **settings):
            return join_cluster(ClusterSettings(ray="auto", **settings), Store(tmp_path), device)

        def assigned():
            return ray.get_runtime_context().get_assigned_resources()

        for device, expected in ("cpu", {"CPU": 1}), ("auto", {"CPU": 1, "GPU": 1}):
            with asking(device) as cluster:
                assert (cluster.slots, *cluster.map(assigned, [()])) == (2, expected)
        with (
            pytest.raises(ProbekitError, match="no node has that many"),
            asking("cpu", task_cpus=2),
        ):
            pass
