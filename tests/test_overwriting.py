"""No command replaces a file that it didn't write, one that was edited since, or its input."""

import json
import os
import shutil

import networkx as nx
import pandas as pd
import pytest
import torch

import probekit
from probekit import ProbekitError

pytestmark = pytest.mark.usefixtures("one_figure")


@pytest.fixture
def one_figure(monkeypatch, no_figures):
    drawn = {"figures/effects.png": b"drawn", "report.html": b"page"}
    monkeypatch.setattr("probekit.results.drawn_files", lambda *_: drawn)


def log(steps=20, runs=("a",)):
    rows = [(run, step, 0.1 + 0.8 * (step > 9)) for run in runs for step in range(steps)]
    return pd.DataFrame(rows, columns=["run", "step", "acc"])


def put(file, text="mine"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def contents(folder):
    return {f: f.read_bytes() for f in folder.rglob("*") if f.is_file() and f.suffix != ".lock"}


def refuses(folder, name, command):
    before = contents(folder)
    with pytest.raises(ProbekitError, match=name):
        command()
    assert contents(folder) == before


@pytest.mark.parametrize(
    "name", ["figures/effects.png", "metrics.csv", "record.json", "figures", "store/receipt.json"]
)
def test_a_users_file_is_refused_even_beside_a_store(name, tmp_path):
    put(tmp_path / "store/stock.txt")
    put(tmp_path / name, "{}")
    refuses(tmp_path, name, lambda: probekit.analyze(log(), "acc", out=tmp_path))


@pytest.mark.parametrize(
    "name", ["figures/effects.pdf", "figures/sparse_leadlag.png", "graphs/sparse.graphml"]
)
def test_a_run_refuses_before_it_trains(name, tiny_recipe, tmp_path):
    put(tmp_path / name)
    refuses(tmp_path, name, lambda: probekit.run(tiny_recipe, out=tmp_path, progress=False))


def test_other_files_may_share_the_folder(tmp_path):
    files = [put(tmp_path / name) for name in ("figures/teaser.png", "forecaster.json", "a.tex")]
    for steps in 20, 30:
        probekit.analyze(log(steps), "acc", out=tmp_path)
    assert len(pd.read_csv(tmp_path / "metrics.csv")) == 30
    assert [file.read_text() for file in files] == ["mine"] * 3


@pytest.mark.parametrize("name", ["figures/effects.png", "signals.csv", "record.json"])
def test_an_edited_result_is_the_users(name, tmp_path):
    probekit.analyze(log(), "acc", out=tmp_path)
    put(tmp_path / name, (tmp_path / name).read_text() + "\n")
    refuses(tmp_path, name, lambda: probekit.analyze(log(30), "acc", out=tmp_path))
    (tmp_path / name).unlink()
    probekit.analyze(log(30), "acc", out=tmp_path)


def test_redrawing_leaves_an_edited_page_and_adopts_no_edited_table(tmp_path):
    probekit.analyze(log(), "acc", out=tmp_path)
    put(tmp_path / "signals.csv")
    put(probekit.redraw(tmp_path))
    refuses(tmp_path, "report.html", lambda: probekit.redraw(tmp_path))
    refuses(tmp_path, "signals.csv", lambda: probekit.analyze(log(30), "acc", out=tmp_path))


def test_a_result_that_is_no_longer_made_is_removed_unless_edited(tmp_path, monkeypatch):
    probekit.analyze(log(), "acc", out=tmp_path / "a")
    shutil.rmtree(tmp_path / "a/store")
    put(shutil.copytree(tmp_path / "a", tmp_path / "b") / "figures/effects.png")
    monkeypatch.setattr("probekit.results.drawn_files", lambda *_: {})
    for folder in "ab":
        probekit.analyze(log(30), "acc", out=tmp_path / folder)
    assert [file.read_text() for file in tmp_path.glob("*/figures/*")] == ["mine"]


def test_a_failure_halfway_through_the_results_disowns_none(tmp_path, monkeypatch):
    probekit.analyze(log(), "acc", out=tmp_path)
    replace = os.replace

    def failing(source, target):
        if str(target).endswith("summary.json"):
            raise KeyboardInterrupt
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(os, "replace", failing)
        probekit.analyze(log(30), "acc", out=tmp_path)
    probekit.analyze(log(40), "acc", out=tmp_path)


def test_a_folder_with_no_hashes_is_ours_but_for_a_file_written_later(tmp_path):
    probekit.analyze(log(), "acc", out=tmp_path)
    record = json.loads((tmp_path / "record.json").read_bytes())
    del record["files_sha256"]
    put(tmp_path / "record.json", json.dumps(record))
    (tmp_path / "store/written.json").unlink()
    for second, name in enumerate([*record["files"], "record.json"]):
        os.utime(tmp_path / name, (second, second))
    put(tmp_path / "figures/effects.png")
    refuses(tmp_path, "effects.png", lambda: probekit.analyze(log(30), "acc", out=tmp_path))
    (tmp_path / "figures/effects.png").unlink()
    probekit.analyze(log(30), "acc", out=tmp_path)


def test_an_input_is_never_replaced_even_if_it_is_ours(tmp_path):
    out = tmp_path / "out"
    probekit.analyze(log(runs="ab"), "acc", out=out)
    (tmp_path / "link.csv").symlink_to(out / "metrics.csv")
    for source in out / "metrics.csv", tmp_path / "link.csv":
        refuses(out, "input", lambda s=source: probekit.analyze(s, "acc", run="a", out=out))


def test_a_log_may_grow_beside_its_results_which_are_the_input_only_once_it_is_gone(tmp_path):
    for steps, run in (20, None), (30, "a"), (40, None):
        log(steps, "ab").to_csv(tmp_path / "log.csv", index=False)
        probekit.analyze(tmp_path, "acc", run=run, out=tmp_path)
        assert pd.read_csv(tmp_path / "metrics.csv")["step"].max() == steps - 1
    (tmp_path / "log.csv").unlink()
    refuses(tmp_path, "input", lambda: probekit.analyze(tmp_path, "acc", run="a", out=tmp_path))
    assert probekit.analyze(tmp_path, "acc", level=0.3, out=tmp_path).runs["event_step"][0] == 10


def test_a_run_never_reads_its_own_results_as_its_log(tiny_recipe, tmp_path):
    log().to_csv(tmp_path / "log.csv", index=False)
    options = {"overrides": {"model.curve": str(tmp_path)}, "out": tmp_path}
    refuses(tmp_path, "output folder", lambda: probekit.run(tiny_recipe, **options))


def test_python_calls_replace_only_what_they_saved(tiny_result, tmp_path):
    for step in 10, 60:
        tiny_result.sae("sparse", step).save(tmp_path)
        tiny_result.graph("paper", step).to_graphml(tmp_path / "g.graphml")
    saved, x = tiny_result.sae("sparse"), torch.ones(1, 16)
    assert type(saved).load(tmp_path).encode(x).equal(saved.encode(x))
    graph = nx.read_graphml(tmp_path / "g.graphml")
    assert graph.size() == tiny_result.graph("paper").to_networkx().size()
    put(tmp_path / "cfg.json", "{}")
    put(tmp_path / "g.graphml", (tmp_path / "g.graphml").read_text().replace("un", ""))
    refuses(tmp_path, "cfg.json", lambda: saved.save(tmp_path))
    save = tiny_result.graph("paper").to_graphml
    refuses(tmp_path, "g.graphml", lambda: save(tmp_path / "g.graphml"))


def test_init_puts_its_schema_beside_someone_elses(torch_series, tmp_path):
    schema = put(tmp_path / "probekit.schema.json")
    changes = {f"model.{key}": torch_series[key] for key in ("factory", "data")}
    recipe = probekit.init(torch_series["ref"], tmp_path / "r.yaml", changes)
    named = recipe.read_text().splitlines()[0].partition("$schema=")[2]
    assert "properties" in json.loads((tmp_path / named).read_bytes())
    assert schema.read_text() == "mine"
