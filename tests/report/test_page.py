"""The page, in a real browser."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import transformers

import probekit
from benchmarks.simulated import as_table, simulate_study
from probekit import ProbekitError
from probekit.report.privacy import scrubbed

HOSTILE = '</script><img src=x onerror="window.hacked=1"><a href="https://example.invalid">$x^$</a>'
TOKEN = "hf_" + "a1B2" * 9


def click_at(page, chart, x, y):
    page.locator(f"#{chart}").scroll_into_view_if_needed()
    where = page.locator(f"#{chart}").evaluate(
        """(chart, [x, y]) => {
            const {xaxis, yaxis} = chart._fullLayout, box = chart.getBoundingClientRect();
            return [box.x + xaxis._offset + xaxis.d2p(x), box.y + yaxis._offset + yaxis.d2p(y)];
        }""",
        [x, y],
    )
    page.mouse.move(*where)
    page.wait_for_selector(f"#{chart} .hovertext")
    page.mouse.click(*where)


def panels(page):
    return page.locator("#timelines .annotation-text").all_text_contents()


def downloaded(page, chart):
    with page.expect_download() as pending:
        page.click(f"[data-chart={chart}]")
    return pd.read_csv(pending.value.path())


def story_of(folder, probe="sparse"):
    return json.loads((folder / f"graphs/{probe}.story.json").read_text())


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    table = as_table(
        simulate_study(np.random.default_rng(0), precursor=0.95, count=4, checkpoints=40)
    )
    table = table.rename(columns={"white_0": HOSTILE, "walk_1": "=1+1"}).replace(
        {"run": {"run 0": HOSTILE, "run 1": "/home/me/run"}}
    )
    return probekit.analyze(table, "test_acc", out=tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def language(save_series, run_checkpoints, tmp_path_factory):
    folder = tmp_path_factory.mktemp("my secret folder")
    (save_series(folder / "run", [1, 2, 3])[2] / "model.safetensors").write_bytes(b"cut")
    (folder / "text.txt").write_text(f"{'zebra <b>bold</b> ' * 5}{TOKEN} ".ljust(192, "x") * 20)
    sae = {"features": 24, "k": 3, "steps": 60}
    return run_checkpoints(
        folder / "run",
        folder / "out",
        model__text=str(folder / "text.txt"),
        model__context=192,
        probes__sparse__site="blocks.*.hook_resid_pre",
        probes__sparse__sae=sae,
    )


def test_the_answer_comes_first_and_the_table_sorts_and_opens_timelines(opened, study):
    page = opened(study.folder)
    assert page.inner_text("h1") == "test_acc emerged, and 1 signal led it"
    assert "precursor: a higher level means a later event" in page.inner_text(".answer")
    for order in sorted, lambda values: sorted(values, reverse=True):
        page.get_by_role("button", name="Steps ahead").press("Enter")
        values = [
            float(cell.get_attribute("data-value"))
            for cell in page.locator("#verdicts td:nth-child(6)").all()
        ]
        assert values == order(study.signals["lead_steps"])
    for name in "clock_3", HOSTILE, "=1+1":
        page.locator("#verdicts").get_by_role("button", name=name, exact=True).press("Enter")
        assert panels(page)[1].endswith(name[-20:])
    assert "'=1+1" in set(downloaded(page, "timelines")["curve"])
    assert page.evaluate(
        "[window.hacked, document.querySelectorAll('main img, main a').length]"
    ) == [None, 0]
    assert (
        downloaded(page, "runs")["event_step"].dropna().tolist()
        == study.runs["event_step"].dropna().tolist()
    )
    assert "/home/me" not in (study.folder / "report.html").read_text()


def test_a_click_on_the_heatmap_opens_that_timeline_and_steps_can_be_logarithmic(
    opened, tiny_result
):
    page = opened(tiny_result.folder)
    page.select_option("#leadlag-probe", "paper")
    name = f"paper/{page.locator('#leadlag').evaluate('chart => chart.layout.yaxis.ticktext[3]')}"
    click_at(page, "leadlag", 1, 3)
    assert panels(page)[:2] == ["test_acc", name]
    shown = downloaded(page, "timelines").query(
        "curve == @name and series.str.startswith('addition')"
    )
    expected = tiny_result.aggregate.query(f"probe == 'paper' and metric == '{name[6:]}'")
    assert shown[["value", "noise_floor"]].to_numpy() == pytest.approx(
        expected[["mean", "noise_floor"]].to_numpy(), rel=1e-3
    )
    page.check("#log-steps")
    assert page.locator("#timelines").evaluate("chart => chart.layout.xaxis.type") == "log"


def test_the_slider_moves_through_training_and_a_feature_shows_its_grid(opened, tiny_result):
    page, frames = opened(tiny_result.folder), story_of(tiny_result.folder, "paper")["frames"]
    page.select_option("#graph-probe", "paper")
    assert page.inner_text("#graph-step") == "step 60"
    page.press("#graph-frame", "ArrowLeft")
    assert page.inner_text("#graph-step") == "step 50"
    graph = tiny_result.graph("paper", 50).to_networkx()
    assert f"{len(graph)} features and {graph.number_of_edges():,} edges" in page.inner_text(
        "#graph-caption"
    )
    edges = downloaded(page, "graph")
    assert all(map(graph.has_edge, edges["feature"], edges["other_feature"]))
    click_at(page, "graph", *frames[-2]["places"][5])
    assert page.input_value("#graph-feature") == "5"

    # The strongest cell is where the model itself, run on that pair, excites the feature most.
    from probekit.adapters.grokking.settings import Task
    from probekit.adapters.grokking.tasks import split

    from probekit.stages.samples import read_samples

    job = tiny_result._saes._job("paper", 50, None, None)
    codes = tiny_result.sae("paper", 50).encode(read_samples(job.samples.entry).train)[
        :, frames[-2]["features"][5]
    ]
    cells = downloaded(page, "grid")
    assert (
        cells[["a", "b"]].iloc[-1].tolist()
        == split(Task(modulus=13))["all"].tokens[codes.argmax(), :2].tolist()
    )
    assert len(cells) == (codes > 0).sum()


def test_matched_features_keep_their_places(tiny_result):
    earlier, later = story_of(tiny_result.folder, "paper")["frames"][-2:]
    first, second = (dict(zip(f["identities"], f["places"], strict=True)) for f in (earlier, later))
    shared = first.keys() & second.keys()
    assert len(shared) > 10
    assert all(first[identity] == second[identity] for identity in shared)


def test_a_language_models_page_has_text_layers_and_faults_but_no_secrets(opened, language):
    page = opened(language.folder)
    assert "step 2: can't read the weights" in page.inner_text(".warnings")
    assert "has excerpts" in page.inner_text("#text-notice")
    assert page.locator("#examples mark").count() == 5
    assert page.locator("#examples b").count() == 0
    assert set(downloaded(page, "layers")["layer"]) == {0, 1, 2}
    text = (language.folder / "report.html").read_text()
    assert "bold</" in text.replace(r"\u003c", "<")
    assert TOKEN[3:11] not in text
    assert "secret folder" not in text


def test_the_marked_token_is_the_one_that_fired(language):
    story = story_of(language.folder, "sparse.0")
    folder = language.folder.parent / "run/checkpoint-3"
    table = transformers.AutoModel.from_pretrained(folder).get_input_embeddings().weight.detach()
    tokenizer, frame = transformers.AutoTokenizer.from_pretrained(folder), story["frames"][-1]
    codes = language.sae("sparse.0").encode(table)
    assert frame["features"]
    for feature, ((row, code), *_) in zip(frame["features"], frame["examples"], strict=True):
        token = tokenizer.encode(marked := story["texts"][str(row)][1])[0]
        assert marked == "·" or codes[token, feature].item() == pytest.approx(code, rel=0.01)


def test_report_draws_the_same_page_again_and_can_leave_the_text_out(opened, language, tmp_path):
    folder = shutil.copytree(
        language.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("samples", "saes")
    )
    before = (folder / "report.html").read_bytes()
    shutil.rmtree(folder / "figures")
    assert probekit.redraw(folder).read_bytes() == before
    assert {f.name for f in folder.glob("figures/*")} == {
        f.name for f in language.folder.glob("figures/*")
    }
    assert "bold\\u003c/" not in probekit.redraw(folder, examples=False).read_text()
    assert "left out" in opened(folder).inner_text("#text-notice")
    (folder / "summary.json").write_text("{")
    with pytest.raises(ProbekitError, match="damaged"):
        probekit.redraw(folder)


def test_a_redrawn_analysis_warns_of_the_logs_columns_and_not_of_our_own(tmp_path):
    log = pd.DataFrame({"step": range(20), "acc": [0.1] * 10 + [0.9] * 10, "unused": np.nan})
    probekit.analyze(log, "acc", out=tmp_path)
    before = (tmp_path / "report.html").read_bytes()
    assert b"(it is empty): unused." in before
    assert probekit.redraw(tmp_path).read_bytes() == before


def test_forecasts_are_drawn_against_what_happened_and_fit_a_phone(opened, tmp_path):
    first, second = (
        as_table(simulate_study(np.random.default_rng(s), 20, 30, precursor=0.99, count=0))
        for s in (0, 1)
    )
    evaluation = probekit.forecast.evaluate(
        probekit.forecast.fit(first, "test_acc"), second, out=tmp_path
    )
    page = opened(tmp_path, width=380)
    page.select_option("#forecast-share", "0.25")
    expected = evaluation.scored.query("share == 0.25")["expected_step"].tolist()
    assert downloaded(page, "forecasts")["expected_step"].tolist() == pytest.approx(
        expected, rel=1e-3
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_runs_page_fits_a_phone(opened, tiny_result, study):
    for result in tiny_result, study:
        assert (
            opened(result.folder, width=380).evaluate("document.documentElement.scrollWidth") <= 380
        )


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ({"ref": "/home/me/my runs/one"}, {"ref": "…/one"}),
        ({"ref": r"C:\Users\me\one"}, {"ref": "…/one"}),
        ('can\'t read "/data/a b/c.txt", nor /data/d.txt', 'can\'t read "…/c.txt", nor …/d.txt'),
        ("/Users/Jane Doe/run", "…/run"),
        ("see file:///home/me/a.yaml or x_" + TOKEN, "see …/a.yaml or x_…"),
        ({"api_key": "abc", "k": 8}, {"api_key": "…", "k": 8}),
        ("https://me:pw@example.invalid/a/b?token=abc", "https://…@example.invalid/a/b?token=…"),
        ("EleutherAI/pythia-410m, sciq/acc and a / b",) * 2,
    ],
)
def test_paths_and_tokens_are_cut_and_names_are_not(given, shown):
    assert scrubbed(given) == shown


def test_one_checkpoint_has_its_values_instead_of_timelines(opened, tmp_path):
    probekit.analyze(
        pd.DataFrame({"step": [5], "acc": [0.25], "norm": [1200.0]}), "acc", out=tmp_path
    )
    page = opened(tmp_path)
    assert page.inner_text("#values tbody").split() == ["acc", "0.25", "norm", "1,200"]
    assert page.locator("#timelines").count() == 0
