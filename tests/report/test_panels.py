"""A panel takes one file and one line, in the core or in another package."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import probekit
from probekit import ProbekitError
from probekit.adapter import adapter_names
from probekit.report import panels


@pytest.fixture
def example(extending_examples, tmp_path, monkeypatch):
    code = extending_examples["probekit/report/panels/effect_histogram.py"]
    (tmp_path / "effect_histogram.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    yield "effect_histogram:PANEL"
    sys.modules.pop("effect_histogram", None)


@pytest.fixture(scope="module")
def grokked(tmp_path_factory):
    """The table of a run that groks at step 12,000, with its progress measures."""
    steps = np.arange(0, 20_001, 400)
    rise = 1 / (1 + np.exp((12_000 - steps) / 600))
    curves = {
        ("model", "test_acc"): 0.01 + 0.99 * rise,
        ("model", "test_loss"): 20 * (1 - rise) + 1e-5,
        ("plain", "weight_norm"): np.random.default_rng(0).normal(60 - steps / 800),
        ("hindsight", "excluded_loss"): 1e-3 + ((steps - 2000) / 6000) ** 2,
        ("hindsight", "restricted_loss"): 5 * np.exp(-steps / 1500),
    } | {("spectrum", f"embed_norm_{k}"): 0.1 + rise * (k == 2) for k in (1, 2, 3)}
    rows = (
        {"run": "a", "step": steps, "probe": probe, "seed": None, "metric": metric, "value": values}
        for (probe, metric), values in curves.items()
    )
    file = tmp_path_factory.mktemp("grokked") / "metrics.csv"
    pd.concat(map(pd.DataFrame, rows)).to_csv(file, index=False)
    return file


def test_one_file_and_one_line_add_a_figure_and_a_section(
    example, grokked, opened, tmp_path, monkeypatch
):
    monkeypatch.setattr(panels, "PANELS", [*panels.PANELS, example])
    result = probekit.analyze(grokked, "test_acc", out=tmp_path / "out")
    assert "effect_histogram" in result.figures
    assert (result.folder / "figures/effect_histogram.png").is_file()
    page = opened(result.folder)
    assert "Effects of all signals" in page.locator("h2").all_text_contents()
    assert page.locator("#histogram .point").count() == 1
    rows = page.locator("#histogram").evaluate("chart => chart.rows()")
    assert rows == [["effect"], [result.signals["effect"].item()]]


@pytest.fixture
def install(tmp_path, monkeypatch):
    def add(group, target):
        (folder := tmp_path / "site/mine-1.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text("Name: mine\n")
        (folder / "entry_points.txt").write_text(f"[{group}]\nmine = {target}\n")
        monkeypatch.syspath_prepend(folder.parent)
        adapter_names.cache_clear()

    yield add
    adapter_names.cache_clear()


def test_a_package_offers_a_panel(example, install):
    install("probekit.panels", example)
    assert panels.all_panels()[-1] is sys.modules["effect_histogram"].PANEL


def test_a_broken_panel_is_named_before_any_work(install, tiny_recipe, tmp_path):
    install("probekit.panels", "absent:PANEL")
    with pytest.raises(ProbekitError, match=r"panel absent:PANEL .* No module named 'absent'"):
        probekit.run(tiny_recipe, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_broken_adapter_is_named_and_stops_no_analysis(install, grokked):
    install("probekit.adapters", "absent:ADAPTER")
    assert "phases" in probekit.analyze(grokked, "test_acc").summary
    with pytest.raises(ProbekitError, match=r'adapter "mine" .* No module named'):
        probekit.run("checkpoints", model=grokked.parent)


def test_grokkings_panels_reach_the_summary_the_figures_and_the_page(grokked, opened, tmp_path):
    result = probekit.analyze(grokked, "test_acc", out=tmp_path)
    ends = {"memorisation": 2000, "circuit_formation": 11_200, "cleanup": 19_200}
    assert result.summary["phases"] == {"a": ends}
    assert "  phases: memorisation until 2,000, circuit formation until 11,200" in repr(result)
    assert {"progress_measures", "fourier_spectra"} <= result.figures.keys()
    page = opened(tmp_path)
    assert "Phases: memorisation until 2,000" in page.inner_text(".answer")
    shapes = page.locator("#timelines").evaluate("chart => chart.layout.shapes")
    assert [shape["x1"] for shape in shapes[:3]] == list(ends.values())
    assert page.locator("#timelines .annotation-text").all_text_contents()[1:3] == [
        "hindsight/restricted_loss",
        "hindsight/excluded_loss",
    ]
    assert len(page.locator("#spectrum").evaluate("chart => chart.data[0].z")) == 3


def test_panels_import_no_torch_and_no_matplotlib_until_they_draw(grokked, tmp_path):
    code = f"""
import sys, probekit
assert "phases" in probekit.analyze({str(grokked)!r}, "test_acc").summary
assert "matplotlib" not in sys.modules
probekit.redraw(probekit.analyze({str(grokked)!r}, "test_acc", out={str(tmp_path)!r}).folder)
assert not {{"torch", "numba", "transformers"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
