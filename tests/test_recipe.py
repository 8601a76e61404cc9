import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from probekit.adapters.grokking.settings import Training

from probekit import ProbekitError
from probekit.cli import main
from probekit.config.recipe import load_recipe

MINIMAL = "model: {adapter: grokking, training: {rate: 1e-3}}\nprobes:\n  a: {site: x}\n"


@pytest.mark.parametrize("name", [path.stem for path in Path("recipes").glob("*.yaml")])
def test_a_resolved_recipe_loads_to_itself(name):
    resolved = load_recipe(name, "some/model" if name == "checkpoints" else None).resolved()
    assert load_recipe(resolved).resolved() == resolved


def test_the_papers_training_is_one_option_away():
    training = load_recipe("grokking", overrides={"model.training": {}}).runs[0].model.training
    assert training == Training(
        rate=1e-3, decay=0.1, betas=(0.9, 0.999), clip=None, drop_rate_above=0.8
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_reads_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "mine.yaml").write_text(MINIMAL, encoding, newline="\r\n")
    assert load_recipe(tmp_path / "mine.yaml").runs[0].model.training.rate == 0.001


def test_an_override_leaves_an_aliased_block_alone(tmp_path):
    (tmp_path / "mine.yaml").write_text(MINIMAL.replace("a: {", "a: &shared {") + "  b: *shared\n")
    probes = load_recipe(tmp_path / "mine.yaml", overrides={"probes.b.site": "y"}).settings.probes
    assert (probes["a"].site, probes["b"].site) == ("x", "y")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a block"),
        (MINIMAL + "  a: {site: y}\n", "line 4: found duplicate key"),
        (MINIMAL + "\tdevice: cpu", "line 4"),
        ("model: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("model: " + "[" * 5000, "depth"),
        ("#" * 100_001, "at most 100,000 bytes"),
    ],
    ids=range(6),
)
def test_a_bad_file_names_its_fault(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ProbekitError, match=f"mine.yaml: .*{message}"):
        load_recipe(tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            "probes.sparse.sae.featurs=9",
            'probes.sparse.sae: no setting "featurs"; did you mean features?',
        ),
        ("model.training.Rate=1", 'model.training: no setting "Rate"; did you mean rate?'),
        (
            "probes.sparse.graph.rule.kind=cosin",
            'probes.sparse.graph.rule: no kind "cosin"; did you mean cosine?',
        ),
        ("probes.sparse.sae.k=0", "probes.sparse.sae.k: Input should be greater than 0"),
        ("probes.sparse.seeds=[1, 1]", "a seed is repeated"),
        ("probes.sparse.site.x=1", "is a value, not a block"),
        ("probes.spars=null", 'no probe "spars" to drop'),
        ("probes.a/b={site: x}", "can't name a probe"),
        ("model.adapter=grok", 'model.adapter: no adapter "grok"'),
        ("model.training.rate=.nan", "finite"),
        ("nonsense", "KEY=VALUE"),
        (
            "probes.sparse.site=blocks.4.hook_resid_post",
            'probes.sparse.site: no "blocks.4.hook_resid_post"; this model has blocks 0 to 0',
        ),
        ("probes.sparse.samples=9999", "the inputs give 2,209"),
        ("probes.sparse.inputs=tset", "did you mean test?"),
        ("analysis.threshold.level=80", "runs from 0 to 1"),
        ("analysis.capability=acc", "analysis.capability"),
        ("model.ref=nowhere", 'no folder "nowhere"'),
        ("signals=[weight_nrom]", "did you mean weight_norm?"),
        ("signals=[head_scores]", "can't give head_scores"),
        ("signals=[nowhere.py:f]", 'no file "nowhere.py"'),
        ("probes.sparse.site=blocks.*.nothing", "no site matches"),
        ("model.checkpoints={every: 2, count: 3}", "only one of"),
        ("study={grid: {device: [cpu]}}", "runs differ only under"),
        ("study={grid: {model.training.rate: [1, -1]}}", 'run "rate=-1": model.training.rate'),
        ("device=abacus", "this machine has"),
    ],
)
def test_recipe_errors_are_plain_and_come_before_any_work(tmp_path, change, message):
    result = CliRunner().invoke(
        main, ["run", "quickstart", "--set", change, "--out", str(tmp_path / "out")]
    )
    assert (result.exit_code, type(result.exception)) == (1, SystemExit)
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("arguments", [["--help"], ["run", "pythia_baseline", "--set", "probs=1"]])
def test_help_and_a_misspelt_key_import_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "probekit", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported
    assert not imported & {"torch", "numba"}
