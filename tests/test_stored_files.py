"""What release 0.3.0 wrote still opens, and a damaged entry of any store is built again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch
from click.testing import CliRunner

import probekit
from probekit.cli import main
from probekit.sae.model import SAE

RELEASE = Path(__file__).parent / "data/release-0.3.0"


def flip_a_digit(file):
    """Any JSON or safetensors file still parses afterwards."""
    content = bytearray(file.read_bytes())
    at = max(map(content.rfind, b"23456789")) if file.suffix == ".json" else -2
    content[at] ^= 1
    file.write_bytes(content)


DAMAGES = {
    "missing": Path.unlink,
    "empty": lambda file: file.write_bytes(b""),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "garbage": lambda file: file.write_bytes(b"\xff" * file.stat().st_size),
    "one digit": flip_a_digit,
}


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(RELEASE, tmp_path / "old", copy_function=shutil.copyfile)


def numbers(folder):
    table = pd.read_csv(folder / "metrics.csv", dtype={"value": object}).astype({"value": float})
    return table.set_index(["step", "probe", "seed", "metric"])["value"].sort_index()


def test_an_old_folder_is_drawn_and_analyzed(old):
    assert "addition-mod-23-seed-0" in probekit.redraw(old / "run").read_text("utf-8")
    assert (old / "run/figures/sparse_timelines.png").is_file()
    assert json.loads((old / "run/record.json").read_bytes())["format"] == 1
    table = probekit.analyze(old / "run", "test_acc").metrics
    assert sorted(table["value"].dropna()) == sorted(numbers(RELEASE / "run").dropna())


def test_an_old_folders_saes_load():
    folders = pd.read_csv(RELEASE / "run/saes.csv")["folder"]
    assert len(folders) == 20
    x = torch.randn(5, 32, generator=torch.Generator().manual_seed(0))
    for folder in folders:
        saved = safetensors.torch.load_file(RELEASE / "run" / folder / "sae_weights.safetensors")
        scores = (x - saved["b_dec"]) @ saved["W_enc"] + saved["b_enc"]
        codes = SAE.load(RELEASE / "run" / folder).encode(x)
        torch.testing.assert_close(codes.topk(4).values, scores.topk(4).values.relu())


def test_an_old_forecaster_gives_its_old_forecasts():
    found = probekit.forecast.load(RELEASE / "forecaster.json").predict(RELEASE / "log.csv")
    expected = pd.read_csv(RELEASE / "forecasts.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False)


@pytest.mark.usefixtures("no_figures")
def test_an_old_recipe_runs_again_in_place_from_its_store(old, finished_work):
    before = finished_work(old / "run")
    probekit.run(old / "recipe.yaml", out=old / "run", progress=False)
    assert finished_work(old / "run") == before
    assert numbers(old / "run").equals(numbers(RELEASE / "run"))


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("damage", ["missing", "truncated"])
def test_an_old_stores_damaged_entries_are_built_again(old, damage):
    store = old / "run/store"
    patterns = ["samples/*/remarks.json", "saes/*/*.safetensors", "metrics/*/*", "signals/*/*"]
    files = [max(store.glob(pattern), key=lambda file: file.stat().st_size) for pattern in patterns]
    for file in files:
        DAMAGES[damage](file)
    probekit.run(old / "recipe.yaml", out=old / "run", progress=False)
    for file in files[0], *files[2:]:
        assert json.loads(file.read_bytes())
    SAE.load(files[1].parent)
    assert numbers(old / "run").notna().equals(numbers(RELEASE / "run").notna())


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_in_every_stage_changes_no_number(damage, tiny_recipe, tiny_result, tmp_path):
    out = shutil.copytree(tiny_result.folder, tmp_path / "out")
    stages = [stage for stage in (out / "store").iterdir() if stage.is_dir()]
    assert len(stages) >= 8
    whole = {}
    for stage in stages:
        # One entry's first file, and another's last. In training: the progress, and a checkpoint.
        files = sorted(f for f in stage.glob("[!.]*/[!.]*") if f.stat().st_size > len("{}"))
        for file in {files[0], files[-1]}:
            whole[file] = file.read_bytes()
            DAMAGES[damage](file)
    probekit.run(tiny_recipe, out=out, progress=False)
    assert numbers(out).equals(numbers(tiny_result.folder))
    # A Gaussian twin is made only when something reads it.
    assert all(f.read_bytes() == was for f, was in whole.items() if "gaussian" not in f.parts)


@pytest.mark.usefixtures("no_figures")
def test_the_command_mends_a_receipt_a_checkpoint_and_an_sae(tiny_recipe, tiny_result, tmp_path):
    out = shutil.copytree(tiny_result.folder, tmp_path / "out")
    (tmp_path / "r.yaml").write_text(json.dumps(tiny_recipe))

    def summary():
        done = CliRunner().invoke(main, ["run", str(tmp_path / "r.yaml"), "--out", str(out)])
        assert done.exit_code == 0, done.output
        return done.stdout

    right, receipt = summary(), out / "store/receipt.json"
    receipt.write_text(receipt.read_text().replace("step 60", "step 70"))
    assert summary() == right
    files = [min(out.glob(f"store/{p}")) for p in ("saes/*/*.safetensors", "training/*/step*")]
    whole = [file.read_bytes() for file in files]
    for file in files:
        flip_a_digit(file)
    assert summary() == right
    assert [file.read_bytes() for file in files] == whole
