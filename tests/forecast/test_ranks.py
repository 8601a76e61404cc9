"""A watcher on two real ranks, against the norm of the same training on one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

NORM = "probekit/weight_norm"


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    script, folder = Path(__file__).with_name("ranks.py"), tmp_path_factory.mktemp("ranks")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    options = {"env": os.environ | {"GLOO_SOCKET_IFNAME": loopback}, "stdout": subprocess.PIPE}
    jobs = [subprocess.Popen([sys.executable, script, rank, folder], **options) for rank in "01"]
    said = [job.communicate()[0] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0]
    return [json.loads(text.splitlines()[-1]) for text in said]


def test_a_call_on_every_rank_gives_the_whole_models_norm(ranks):
    for found in ranks:
        for wrapper, calls in found["both"].items():
            assert [call[NORM] for call in calls] == pytest.approx(found["plain"]), wrapper


def test_a_call_on_one_rank_stops_nothing_and_never_gives_a_shards_norm(ranks):
    found = ranks[0]
    for wrapper, calls in (found["first"] | {"without its wrapper": found["inner"]}).items():
        if wrapper in ("ddp", "fsdp1, unsharded"):
            assert [call[NORM] for call in calls] == pytest.approx(found["plain"]), wrapper
        else:
            assert calls == [{}] * 3, wrapper
    assert "probekit/output" in found["first"]["ddp"][-1]


def test_the_trainers_callback_logs_the_whole_norm_on_the_first_rank(ranks):
    (norm, logged), (_,) = (found["trainer"] for found in ranks)
    assert logged == {NORM: pytest.approx(norm)}
