"""The examples in docs/extending.md run as they stand, and every name in the docs exists."""

import json
import os
import pkgutil
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from probekit.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(scope="module")
def extended(extending_examples, tmp_path_factory):
    """Runs the command from a copy of probekit with every example added, and gives its output."""
    site = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "probekit", site / "probekit")
    for folder in "adapters", "recipes":
        shutil.copytree(ROOT / folder, site / "probekit" / folder)
    for name, code in extending_examples.items():
        if (site / name).exists():
            before, added = (line[1:] + "\n" for line in code.splitlines())
            source = (site / name).read_text("utf-8")
            assert source.count(before) == 1
            (site / name).write_text(source.replace(before, before + added), "utf-8")
        elif name.endswith(".py"):
            (site / name).write_text(code)
    # What `pip install .` leaves of the adapter's pyproject.toml.
    project = tomllib.loads(extending_examples["pyproject.toml"])["project"]
    ((group, entries),) = project["entry-points"].items()
    (installed := site / "probekit_matrices-0.1.dist-info").mkdir()
    (installed / "METADATA").write_text(f"Name: {project['name']}\n")
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (installed / "entry_points.txt").write_text("\n".join(lines))

    def command(arguments, folder):
        done = subprocess.run(
            [sys.executable, "-m", "probekit", *arguments, "--out", "out"],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(site)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return folder / "out"

    return command


def test_the_adapter_and_the_signal_run(extended, extending_examples, tmp_path):
    (tmp_path / "my-matrices").mkdir()
    for step in 100, 200:
        matrix = np.random.default_rng(step).normal(size=(8, 8))
        np.save(tmp_path / f"my-matrices/step{step}.npy", matrix)
    _, *arguments = shlex.split(extending_examples["sh"].splitlines()[-1])
    # With k as large as the SAE, some feature fires on most samples.
    changes = "signals=[weight_norm, busiest_feature]", "probes.sparse.sae={features: 4, k: 4}"
    out = extended([*arguments, *(f"--set={change}" for change in changes)], tmp_path)
    last = pd.read_csv(out / "metrics.csv").query("step == 200").set_index("metric")["value"]
    assert last["weight_norm"] == pytest.approx(np.linalg.norm(matrix))
    for name in "busiest_feature", "gaussian_busiest_feature":
        assert len(last[name]) == 2
        assert (last[name] >= last[name.replace("busiest_feature", "l0")].to_numpy() / 4).all()
        assert (last[name] <= 1).all()


def test_the_log_format_and_the_panel_run(extended, tmp_path):
    (tmp_path / "logs").mkdir()
    steps = np.arange(0, 1001, 25)
    for seed, event in enumerate((400, 600)):
        log = pd.DataFrame({"step": steps, "acc": np.where(steps < event, 0.1, 0.9)})
        with closing(sqlite3.connect(tmp_path / f"logs/seed{seed}.sqlite")) as database:
            log.to_sql("log", database, index=False)
    (tmp_path / "logs/other.sqlite").write_text("no database")
    out = extended(["analyze", "logs", "--target", "acc"], tmp_path)
    events = pd.read_csv(out / "runs.csv").set_index("run")["event_step"]
    assert events.to_dict() == {"seed0": 400, "seed1": 600}
    assert "other.sqlite" in str(json.loads((out / "summary.json").read_bytes())["notes"])
    assert (out / "figures/effect_histogram.png").is_file()
    assert "Effects of all signals" in (out / "report.html").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_python_name_source_file_option_and_link_exists(page, extending_examples):
    text = page.read_text("utf-8")
    for name in re.findall(
        r"(?<![\w\"/.-])(?<!group `)probekit(?:\.\w+)+(?![\w.]*(?:json|\"))", text
    ):
        pkgutil.resolve_name(name)
    for path in re.findall(
        r"`((?:probekit|adapters|recipes|tests|benchmarks)/\w*[./][\w/.]*)`", text
    ):
        assert (ROOT / path).exists() or path in extending_examples, path
    for words in re.findall(r"(?m)(?:^|`)probekit (?=[a-z]+ [^`\n]*--)([^`\n#]+)", text):
        command = main
        for word in words.split():
            command = getattr(command, "commands", {}).get(word, command)
        known = {name for option in command.params for name in option.opts}
        assert set(re.findall(r"(?<= )--[a-z-]+", words)) <= known, words
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_architecture_names_only_files_and_functions_that_exist():
    sources = [*ROOT.glob("probekit/**/*.py"), *ROOT.glob("adapters/**/*.py")]
    code = "\n".join(source.read_text("utf-8") for source in sources)
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    for name in re.findall(r"`([\w/]+\.py)`", text):
        assert any(source.as_posix().endswith(f"/{name}") for source in sources), name
    for name in re.findall(r"`(\w+)\(\)`", text):
        assert f"def {name}(" in code, name
