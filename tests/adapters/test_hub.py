"""The real Hub client, against a server on loopback that follows the Hub's API.

The routes and headers are those of huggingface.co/docs/hub/api, as `huggingface_hub` calls them.
"""

import hashlib
import json
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse

import huggingface_hub
import pandas as pd
import pytest
from probekit.adapters.huggingface.checkpoints import find_snapshots
from probekit.adapters.huggingface.downloads import Downloads
from probekit.adapters.huggingface.hub import one_revision
from probekit.adapters.huggingface.settings import HuggingFaceSettings
from probekit.adapters.huggingface.snapshot import WeightFiles

import probekit
from probekit import ProbekitError
from probekit.commands.dry_run import estimate_recipe
from probekit.config.recipe import load_recipe
from probekit.store import Store

pytestmark = pytest.mark.usefixtures("no_figures")
REPO, PAGE = "lab/tiny", 2


def git_hash(content):
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


def described(name, content):
    entry = {"type": "file", "path": name, "size": len(content), "oid": git_hash(content)}
    large = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    return entry | ({"lfs": large} if name.endswith(".safetensors") else {})


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=(), cut=False):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if cut else body)

    def do_GET(self):
        hub, url = self.server, urlparse(self.path)
        if hub.mishap("busy", url.path):
            return self.reply(429, headers={"Retry-After": 0})
        if hub.mishap("limited", url.path):
            return self.reply(429, headers={"RateLimit": '"api";r=0;t=55'})
        route = re.fullmatch(
            rf"(?:/api/models|/api/datasets|/datasets)?/{REPO}(?:/(\w+)(?:/([^/]+)/?(.*))?)?",
            url.path,
        )
        if not route:
            return self.reply(404, headers={"X-Error-Code": "RepoNotFound"})
        commits = {name: git_hash(name.encode()) for name in hub.revisions}
        if route[1] == "refs":
            branches = [
                {"name": n, "ref": f"refs/heads/{n}", "targetCommit": c} for n, c in commits.items()
            ]
            return self.reply(hub.refs_status, {"branches": branches, "tags": [], "converts": []})
        name = next((n for n, c in commits.items() if unquote(route[2] or "main") in (n, c)), None)
        if name is None:
            return self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = {file.name: file.read_bytes() for file in sorted(hub.revisions[name].iterdir())}
        if route[1] in (None, "revision"):
            return self.reply(
                200,
                {"id": REPO, "sha": commits[name], "siblings": [{"rfilename": f} for f in files]},
            )
        if route[1] == "paths":
            return self.reply(404)
        if route[1] == "tree" and not route[3]:
            start = int(parse_qs(url.query).get("cursor", [0])[0])
            more = {"Link": f'<{hub.url}{url.path}?cursor={start + PAGE}>; rel="next"'}
            page = [described(*file) for file in files.items()][start : start + PAGE]
            return self.reply(200, page, more if start + PAGE < len(files) else {})
        if (content := files.get(route[3])) is None:
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        entry = described(route[3], content)
        headers = {"X-Repo-Commit": commits[name], "ETag": f'"{entry.get("lfs", entry)["oid"]}"'}
        if self.command == "GET" and "lfs" in entry:
            hub.on_weights(name)
        if asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, end = int(asked[1]), min(int(asked[2] or len(content)), len(content) - 1)
            headers["Content-Range"] = f"bytes {start}-{end}/{len(content)}"
            return self.reply(206, content[start : end + 1], headers)
        return self.reply(
            200, content, headers, cut=self.command == "GET" and hub.mishap("drop", url.path)
        )

    do_HEAD = do_GET

    def do_POST(self):
        """`paths-info`, which `datasets` asks."""
        paths = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        files = (self.server.revisions["main"] / path for path in paths)
        self.reply(
            200, [described(file.name, file.read_bytes()) for file in files if file.is_file()]
        )


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions, self.mishaps, self.fetched, self.refs_status = {}, [], [], 200
        self.on_weights = self.fetched.append

    def mishap(self, kind, path):
        """Each happens once, at the first path with its words in it."""
        found = next((each for each in self.mishaps if each[0] == kind and each[1] in path), None)
        return found and not self.mishaps.remove(found)


@pytest.fixture
def hub(monkeypatch, tmp_path, save_series):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        folders = save_series(tmp_path / "served", [2, 10, 100, 1000], "step{}-tokens4B")
        server.revisions = {folder.name: folder for folder in folders.values()} | {
            "main": folders[1000]
        }
        server.size = (folders[2] / "model.safetensors").stat().st_size
        yield server
        server.shutdown()


def test_revisions_equal_the_same_folders_despite_a_busy_hub_and_a_dropped_download(
    hub, run_checkpoints, tmp_path
):
    hub.mishaps += [
        ("busy", "/refs"),
        ("busy", "/tree/"),
        ("busy", "model.safetensors"),
        ("drop", "model.safetensors"),
    ]
    remote, local = run_checkpoints(REPO, tmp_path / "out"), run_checkpoints(tmp_path / "served")
    assert not hub.mishaps
    assert remote.metrics["step"].unique().tolist() == [2, 10, 100, 1000]
    pd.testing.assert_frame_equal(
        remote.metrics.drop(columns="run"), local.metrics.drop(columns="run")
    )
    hub.fetched.clear()
    shutil.rmtree(tmp_path / "out/store/downloads")
    run_checkpoints(REPO, tmp_path / "out")
    assert not hub.fetched


def test_only_what_is_chosen_is_downloaded_and_a_dry_run_foresees_it(
    hub, run_checkpoints, tmp_path
):
    recipe = load_recipe(
        "checkpoints",
        REPO,
        {"model.checkpoints": {"first": 10, "every": 2}, "model.text.characters": 9000},
    )
    assert estimate_recipe(recipe, tmp_path / "out").download_bytes == 2 * hub.size
    assert probekit.sites(REPO)["blocks.0.hook_resid_post"] == 32
    assert not hub.fetched
    assert not (tmp_path / "out").exists()
    run_checkpoints(REPO, model__pattern="step1*0-*", model__checkpoints={"count": 2})
    assert hub.fetched == ["step10-tokens4B", "step1000-tokens4B"]


def test_the_next_checkpoint_is_fetched_while_this_one_is_read(hub, run_checkpoints, monkeypatch):
    from probekit.adapters.huggingface.model import HuggingFaceModel

    ahead = []

    def wait_for_the_next(_):
        deadline = time.monotonic() + 20
        while len(hub.fetched) < min(len(ahead) + 2, 4) and time.monotonic() < deadline:
            time.sleep(0.01)
        ahead.append(len(hub.fetched))
        return {"next_token_acc": 0.0}

    monkeypatch.setattr(HuggingFaceModel, "capabilities", wait_for_the_next)
    run_checkpoints(REPO)
    assert ahead == [2, 3, 4, 4]


@pytest.mark.parametrize("room", [1, 2])
def test_the_disk_stays_in_budget_and_the_users_cache_is_used_and_kept(
    hub, run_checkpoints, tmp_path, room
):
    own = huggingface_hub.hf_hub_download(REPO, "model.safetensors", revision="step10-tokens4B")
    held = {}
    hub.on_weights = lambda name: held.update(
        {name: len(list(tmp_path.glob("out/store/downloads/[!.]*")))}
    )
    run_checkpoints(REPO, tmp_path / "out", model__disk_budget=int((room + 0.5) * hub.size))
    assert (len(held), max(held.values())) == (3, room)
    assert "step10-tokens4B" not in held
    assert list(map(str, tmp_path.glob("cache/*/snapshots/*/*.safetensors"))) == [own]
    with pytest.raises(ProbekitError, match=r"model\.disk_budget is 1\.0 kB"):
        run_checkpoints(REPO, model__disk_budget="1KB")


def test_workers_that_share_a_budget_wait_their_turn(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("probekit.adapters.huggingface.downloads.WAIT_SECONDS", 0.01)
    series = [WeightFiles(one_revision(REPO, name)) for name in hub.revisions if name != "main"]
    held = []

    def work(weights):
        downloads = Downloads(tmp_path / "downloads", int(2.5 * hub.size))
        with downloads.expecting([weights]):
            folder = downloads.folder_of(weights)
            time.sleep(0.1)
            held.append(len(list(tmp_path.glob("downloads/[!.]*"))))
            return hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()

    with ThreadPoolExecutor(len(series)) as pool:
        assert list(pool.map(work, series)) == [weights.hash for weights in series]
    assert max(held) == 2


def test_a_clusters_tasks_share_one_listing_of_each_revision(hub, tmp_path):
    settings, store = HuggingFaceSettings(ref=REPO), Store(tmp_path / "store")

    def hashes(store):
        found = find_snapshots(REPO, settings, store).by_step
        return {step: WeightFiles(snapshot).hash for step, snapshot in found.items()}

    expected = hashes(None)
    assert hashes(store) == expected
    hub.mishaps.append(("busy", "/tree/"))
    assert (hashes(store), len(hub.mishaps)) == (expected, 1)


def test_a_new_revision_changes_the_recipes_stamp(hub, tmp_path):
    recipe = load_recipe("checkpoints", REPO)
    first, again = recipe.stamp(tmp_path), recipe.stamp(tmp_path)
    hub.revisions["step2000"] = hub.revisions["main"]
    assert first == again != recipe.stamp(tmp_path)
    hub.refs_status = 403
    assert recipe.stamp(tmp_path) is None


def test_repeated_and_empty_revisions_are_named_without_a_download(hub, run_checkpoints):
    revisions = hub.revisions
    shutil.copy(revisions["step2-tokens4B"] / "model.safetensors", revisions["step100-tokens4B"])
    (revisions["step10-tokens4B"] / "model.safetensors").unlink()
    faults = {fault["step"]: fault["reason"] for fault in run_checkpoints(REPO).summary["faults"]}
    assert ("no weights" in faults[10], "repeat those of step 2" in faults[100]) == (True, True)
    assert hub.fetched == ["step2-tokens4B", "step1000-tokens4B"]


def test_a_mirror_that_lists_no_revisions_gives_main_and_says_so(hub, run_checkpoints):
    hub.refs_status = 403
    assert "only main is read" in str(run_checkpoints(REPO))
    with pytest.raises(ProbekitError, match="would not list"):
        run_checkpoints(REPO, model__checkpoints={"count": 2})


def test_a_model_that_was_read_once_is_read_offline(hub, monkeypatch):
    online = probekit.capture(REPO, "text", "blocks.0.hook_resid_post")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert probekit.capture(REPO, "text", "blocks.0.hook_resid_post").equal(online)


@pytest.mark.parametrize("status", [None, 403, 503])
def test_a_series_that_was_read_once_runs_when_the_hub_cant_list_it(
    hub, run_checkpoints, tmp_path, monkeypatch, status
):
    monkeypatch.setattr("probekit.adapters.huggingface.hub.TRIES", 1)
    probekit.capture(REPO, "text", "blocks.0.hook_resid_post")
    online = run_checkpoints(REPO, tmp_path / "out").metrics
    hub.refs_status = status
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", status is None)
    pd.testing.assert_frame_equal(run_checkpoints(REPO, tmp_path / "out").metrics, online)
    other = run_checkpoints(REPO, tmp_path / "out", probes__sparse__site="blocks.0.hook_mlp_out")
    assert other.metrics["step"].unique().tolist() == [2, 10, 100, 1000]
    if status is None:
        with pytest.raises(ProbekitError, match="step2-tokens4B is not on this machine"):
            run_checkpoints(REPO, tmp_path / "elsewhere")


def test_revisions_in_the_users_cache_run_offline(hub, run_checkpoints, monkeypatch):
    for name in "step10-tokens4B", "step100-tokens4B", "main":
        huggingface_hub.snapshot_download(REPO, revision=name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    result = run_checkpoints(REPO)
    assert result.metrics["step"].unique().tolist() == [10, 100]
    assert "those in your Hugging Face cache" in str(result)


def test_main_alone_never_replaces_a_finished_series(hub, run_checkpoints, tmp_path):
    run_checkpoints(REPO, tmp_path / "out")
    finished = (tmp_path / "out/metrics.csv").read_bytes()
    shutil.rmtree(tmp_path / "cache")
    hub.refs_status = 403
    with pytest.raises(ProbekitError, match="can't be listed now, such as 2,"):
        run_checkpoints(REPO, tmp_path / "out")
    assert (tmp_path / "out/metrics.csv").read_bytes() == finished


@pytest.mark.parametrize("path", ["/refs", "/tree/", "/revision/", "config.json"])
def test_a_rate_limit_is_waited_out(hub, monkeypatch, path):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    hub.mishaps += [("limited", path)] * 2
    find_snapshots(REPO, HuggingFaceSettings(ref=REPO, checkpoints=[2]))
    one_revision(REPO, "main")
    assert (waits[-1:], hub.mishaps) == ([56], [])


def test_wrong_names_are_clear_errors(hub, run_checkpoints):
    with pytest.raises(ProbekitError, match="neither a folder nor a model"):
        run_checkpoints("lab/other")
    with pytest.raises(ProbekitError, match="no such revision"):
        run_checkpoints(REPO, model__revision="step3")
    with pytest.raises(ProbekitError, match=r"it has .*step2-tokens4B"):
        run_checkpoints(REPO, model__pattern="ckpt_{step}")


def test_a_hub_dataset_is_streamed(hub, tmp_path, monkeypatch):
    import datasets
    from probekit.adapters.language.settings import Text
    from probekit.adapters.language.text import read_text

    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", hub.url)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    (folder := tmp_path / "dataset").mkdir()
    (folder / "train.jsonl").write_text("".join(f'{{"body": "row {n}"}}\n' for n in range(9)))
    hub.revisions = {"main": folder}
    assert read_text(Text(source=REPO, column="body", characters=11)) == "row 0\nrow 1"
