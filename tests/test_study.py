import json

import pandas as pd
import pytest

import probekit
from probekit import ProbekitError
from probekit.commands.dry_run import estimate_recipe
from probekit.config.recipe import load_recipe


def test_a_grid_meets_in_one_table_equals_its_runs_alone_and_resumes(tiny_recipe, tmp_path):
    one = tiny_recipe | {"probes": {"sparse": tiny_recipe["probes"]["sparse"]}, "signals": "all"}
    study = one | {"study": {"grid": {"model.training.decay": [0, 1]}, "seeds": 2}}
    result = probekit.run(study, out=tmp_path / "study", progress=False)
    names = [f"decay={decay} seed {seed}" for decay in (0, 1) for seed in (0, 1)]
    assert result.runs[["run", "config"]].to_numpy().tolist() == [
        [name, name[:7]] for name in names
    ]
    changes = {"model.training.decay": 1, "model.training.seed": 1}
    alone = probekit.run(one, out=tmp_path / "alone", overrides=changes, progress=False).metrics
    within = result.metrics.query("run == 'decay=1 seed 1'").reset_index(drop=True)
    pd.testing.assert_frame_equal(alone.drop(columns="run"), within.drop(columns="run"), rtol=1e-4)
    assert {"births", "floor_births", "rate_cka", "task_features", "embed_gini"} <= set(
        alone["metric"]
    )
    assert (
        result.graph("sparse", run=names[-1]).edges.nnz
        == alone.query("metric == 'edges' and seed == 0")["value"].iloc[-1]
    )
    assert probekit.analyze(tmp_path / "study", "test_acc").runs.equals(result.runs)
    recorded = json.loads((tmp_path / "study/record.json").read_text())["recipe"]
    ahead = estimate_recipe(load_recipe(recorded, overrides={"study.seeds": 3}), tmp_path / "study")
    assert (ahead.training_steps, ahead.checkpoints) == (2 * 60, 2 * 6)


@pytest.mark.usefixtures("no_figures")
def test_the_users_own_series_go_on_past_one_that_is_unusable(
    save_series, run_checkpoints, tmp_path
):
    folders = {
        name: save_series(tmp_path / name, steps)
        for name, steps in [("a", [1, 2, 3]), ("b", [1, 4]), ("c", [1])]
    }
    (folders["c"][1] / "model.safetensors").write_bytes(b"cut")
    runs = [
        str(tmp_path / "a"),
        {"ref": str(tmp_path / "b"), "name": "second"},
        str(tmp_path / "c"),
    ]
    result = run_checkpoints(None, study__runs=runs)
    assert result.runs["run"].tolist() == ["a", "second"]
    assert "c has no usable checkpoint" in str(result)
    with pytest.raises(ProbekitError, match="by how long each lasts"):
        run_checkpoints(None, study__runs=runs, model__checkpoints={"count": 2})
