import json
import shutil

import networkx as nx
import pandas as pd
import pytest

import probekit
from probekit import ProbekitError
from probekit.commands.dry_run import estimate_recipe
from probekit.config.recipe import load_recipe
from probekit.outputs import csv_bytes
from probekit.sae.model import SAE


@pytest.fixture
def folder(tiny_result, tmp_path):
    return shutil.copytree(tiny_result.folder, tmp_path / "copy")


def stored(folder):
    files = (path for path in folder.glob("store/*/[!.]*/*"))
    return {path.relative_to(folder / "store"): path.stat().st_mtime_ns for path in files}


def test_a_run_that_never_emerges_is_still_analysed(tiny_result):
    folder = tiny_result.folder
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["format"], summary["verdict"]) == (1, "no_emergence")
    events = [(e["capability"], e["rule"], e["step"]) for e in summary["events"]]
    assert events == [("test_acc", "threshold", None), ("test_acc", "jump", None)]
    signal = next(signal for signal in summary["signals"] if signal["name"] == "paper/edges")
    assert (signal["verdict"], signal["p"]) == ("no_emergence", None)
    assert signal["noise_floor"] > 0
    assert len(pd.read_csv(folder / "leadlag.csv")) == 5 * len(summary["signals"])
    names = {
        f"{probe}_{figure}.{form}"
        for probe in ("paper", "sparse", "plain")
        for figure in ("timelines", "leadlag")
        for form in ("png", "pdf")
    }
    assert {path.name for path in (folder / "figures").iterdir()} == names


def test_the_table_has_every_graph_with_its_controls(tiny_result):
    table = pd.read_csv(tiny_result.folder / "metrics.csv")
    assert list(table) == ["run", "step", "probe", "seed", "metric", "value"]
    sparse = (
        table[table["probe"] == "sparse"]
        .dropna(subset="seed")
        .pivot(index=["step", "seed"], columns="metric", values="value")
    )
    assert len(sparse) == 6 * 2
    assert (
        sparse[["edges", "shuffle_edges", "gaussian_edges", "l0", "dead_share"]]
        .notna()
        .all(axis=None)
    )
    assert (sparse["unexplained_variance"] != sparse["gaussian_unexplained_variance"]).all()


def test_graphs_and_saes_come_back_as_they_were_measured(tiny_result):
    rows = tiny_result.metrics.query("probe == 'paper' and step == 30 and seed == 1")
    measured = probekit.graph_metrics(tiny_result.graph("paper", 30, 1))
    assert measured == rows.set_index("metric")["value"][list(measured)].to_dict()
    exported = nx.read_graphml(tiny_result.folder / "graphs/sparse.graphml")
    assert exported.number_of_edges() == tiny_result.graph("sparse").edges.nnz
    listed = pd.read_csv(tiny_result.folder / "saes.csv").query(
        "probe == 'sparse' and step == 60 and seed == 0"
    )
    saved = SAE.load(tiny_result.folder / listed["folder"].item())
    assert saved.weights.decoder.equal(tiny_result.sae("sparse").weights.decoder)
    with pytest.raises(ProbekitError, match="no step 7"):
        tiny_result.sae("sparse", step=7)


def test_a_new_edge_threshold_retrains_nothing(tiny_recipe, tiny_result, folder):
    before, change = stored(folder), {"probes.paper.graph.rule.threshold": 0.6}
    ahead = estimate_recipe(load_recipe(tiny_recipe, overrides=change), folder)
    assert (ahead.checkpoints, ahead.saes, ahead.graphs) == (
        0,
        {"paper": 0, "sparse": 0},
        {"paper": 12, "sparse": 0},
    )
    result = probekit.run(tiny_recipe, out=folder, overrides=change, progress=False)
    redone = {path.parts[0] for path, _ in stored(folder).items() - before.items()}
    assert redone == {"metrics", "stories"}
    old, new = (
        r.metrics.query("probe == 'paper' and metric == 'edges'")["value"]
        for r in (tiny_result, result)
    )
    assert (new < old).all()


def test_a_new_seed_adds_only_its_own_saes_and_a_dropped_probe_loses_only_its_figures(
    tiny_recipe, folder
):
    before = stored(folder)
    (folder / "figures/mine.png").touch()
    probekit.run(
        tiny_recipe,
        out=folder,
        overrides={"probes.paper.seeds": 3, "probes.sparse": None},
        progress=False,
    )
    assert before.items() <= stored(folder).items()
    assert (
        len({path.parent for path in stored(folder).keys() - before if path.parts[0] == "saes"})
        == 6
    )
    assert {path.stem for path in (folder / "figures").iterdir()} == {
        "mine",
        "paper_timelines",
        "paper_leadlag",
        "plain_timelines",
        "plain_leadlag",
    }


def test_events_see_every_checkpoint_whatever_the_probes_choose(tiny_recipe, folder, capsys):
    change = {"probes.paper.checkpoints.at_least": 2, "probes.sparse": None}
    steps = probekit.run(tiny_recipe, out=folder, overrides=change).metrics.groupby("probe")["step"]
    assert steps.nunique().to_dict() == {"model": 6, "plain": 6, "paper": 2}
    probekit.run(
        tiny_recipe, out=folder, overrides=change | {"probes.paper.checkpoints.at_least": 9}
    )
    assert "asks for 9 checkpoints, but the run has only 6" in capsys.readouterr().err


@pytest.mark.usefixtures("no_figures")
def test_probes_that_share_their_samples_keep_their_own_checkpoints(tiny_recipe, folder):
    change = {"probes.last": tiny_recipe["probes"]["sparse"] | {"checkpoints": [60]}}
    table = probekit.run(tiny_recipe, out=folder, overrides=change, progress=False).metrics
    assert table.groupby("probe")["step"].nunique()[["sparse", "last"]].tolist() == [6, 1]


def test_empty_graphs_are_missing_values(tiny_recipe, folder):
    change = {"probes.paper.graph.rule.threshold": 1, "probes.sparse": None}
    result = probekit.run(tiny_recipe, out=folder, overrides=change, progress=False)
    values = result.metrics.set_index("metric")["value"]
    assert (values["edges"] == 0).all()
    assert values[["density", "avg_clustering", "modularity", "shuffle_share"]].isna().all()
    assert result.leadlag.query("metric == 'edges'")["mean_r"].isna().all()


def test_a_dry_run_writes_nothing_and_foresees_the_disk(tiny_recipe, tiny_result, tmp_path):
    ahead = estimate_recipe(load_recipe(tiny_recipe), tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert (ahead.training_steps, ahead.saes) == (60, {"paper": 12, "sparse": 24})
    used = sum(path.stat().st_size for path in tiny_result.folder.glob("store/**/*.safetensors"))
    assert ahead.disk_bytes == pytest.approx(used, rel=0.2)
    assert "Downloads: none" in str(ahead)


def test_the_record_runs_again_with_nothing_to_do(folder):
    record = json.loads((folder / "record.json").read_text())
    assert len(record["weights_sha256"]) == 6
    ahead = estimate_recipe(load_recipe(record["recipe"]), folder)
    assert (ahead.training_steps, ahead.checkpoints, ahead.disk_bytes) == (0, 0, 0)


def test_someone_elses_metrics_file_is_not_overwritten(tiny_recipe, tmp_path):
    (tmp_path / "metrics.csv").write_text("step,loss\n")
    with pytest.raises(ProbekitError, match=r"metrics\.csv. would be replaced"):
        probekit.run(tiny_recipe, out=tmp_path)
    assert (tmp_path / "metrics.csv").read_text() == "step,loss\n"


def test_a_runs_name_is_not_a_formula():
    assert (
        csv_bytes(pd.DataFrame({"run": ["=1+1", "a"], "value": [-1, 2]}))
        == b"run,value\n'=1+1,-1\na,2\n"
    )
