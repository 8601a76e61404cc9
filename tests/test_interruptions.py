"""Kills, full disks and rival runs, against an undisturbed run's numbers."""

import errno
import json
import os
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

import probekit
from probekit.cli import main


@pytest.fixture
def arguments(tiny_recipe, tmp_path):
    (tmp_path / "tiny.yaml").write_text(json.dumps(tiny_recipe))
    return ["run", str(tmp_path / "tiny.yaml"), "--out", str(tmp_path / "out")]


def start(arguments):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, "-m", "probekit", *arguments], **quiet)


def same_numbers(out, result):
    return (out / "metrics.csv").read_bytes() == (result.folder / "metrics.csv").read_bytes()


def test_a_run_killed_in_each_stage_resumes_to_the_same_numbers(
    arguments, tiny_recipe, tiny_result, tmp_path, finished_work
):
    out, kept = tmp_path / "out", set()
    for sign in ("training/*/resume.safetensors", "capabilities/[!.]*", "gaussian/[!.]*"):
        with start(arguments) as process:
            while not any(out.glob(f"store/{sign}")):
                assert process.poll() is None
                time.sleep(0.002)
            process.kill()
        assert not (out / "metrics.csv").exists()
        assert kept <= finished_work(out)
        kept = {(path, time) for path, time in finished_work(out) if "training" not in path.parts}
    probekit.run(tiny_recipe, out=out, progress=False)
    assert kept <= finished_work(out)
    assert same_numbers(out, tiny_result)
    assert not list(out.glob("store/*/*.partial"))


def test_two_runs_share_one_folder(arguments, tiny_result, tmp_path):
    processes = [start(arguments), start(arguments)]
    assert [process.wait() for process in processes] == [0, 0]
    assert same_numbers(tmp_path / "out", tiny_result)


def test_a_disk_that_keeps_filling_loses_nothing(
    arguments, tiny_result, tmp_path, monkeypatch, finished_work
):
    out, real_fsync, room = tmp_path / "out", os.fsync, []

    def fsync(descriptor):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        room.pop()
        real_fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        for files in (4, 12, 30, 50):
            kept, room[:] = finished_work(out), range(files)
            result = CliRunner().invoke(main, arguments)
            assert (result.exit_code, "The disk is full" in result.stderr) == (1, True)
            assert kept < finished_work(out)
            assert not list(out.rglob("*.partial"))
    result = CliRunner().invoke(main, arguments)
    assert str(out / "summary.json") in result.stdout
    assert same_numbers(out, tiny_result)
