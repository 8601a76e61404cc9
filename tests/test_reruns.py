"""A finished run returns at once, but never when anything that it reads has changed."""

import json
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

import probekit
from probekit.cli import main

RUN_AND_LIST_IMPORTS = """
import sys
from probekit.cli import main
main(sys.argv[1:], standalone_mode=False)
assert not {"torch", "pandas"} & sys.modules.keys()
"""


def test_a_finished_run_gives_its_summary_again_without_torch(tiny_recipe, tmp_path):
    (tmp_path / "tiny.yaml").write_text(json.dumps(tiny_recipe | {"probes": {}}))
    result = probekit.run(tmp_path / "tiny.yaml", out=tmp_path / "out", progress=False)
    arguments = ["run", tmp_path / "tiny.yaml", "--out", tmp_path / "out"]
    command = [sys.executable, "-c", RUN_AND_LIST_IMPORTS, *arguments]
    assert subprocess.check_output(command, text=True) == f"{result}\n"

    page, figure = tmp_path / "out/report.html", next(tmp_path.glob("out/figures/*.png"))
    drawn = page.stat().st_mtime_ns
    probekit.run(tmp_path / "tiny.yaml", out=tmp_path / "out", progress=False)
    assert page.stat().st_mtime_ns == drawn
    figure.unlink()
    assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0
    assert figure.exists()


@pytest.mark.usefixtures("no_figures")
def test_a_change_to_anything_that_the_recipe_names_is_noticed(save_series, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_series(tmp_path / "series", [1, 2])
    spare = save_series(tmp_path / "spare", [3, 4])
    model = {"ref": "series", "text": "text.txt", "curve": "log.csv", "context": 16}
    model |= {"tasks": {"quiz": "quiz.csv"}, "scored_sequences": 2}

    def versions(n):
        return {
            "text.txt": f"some words, {n} of them. " * 9,
            "log.csv": f"step,score\n1,0.{n}\n2,0.5\n",
            "quiz.csv": f"prompt,answer\nWhat is it?,{n}\n",
            "mine.py": f"def mine(model):\n    return {n}\n",
            "r.yaml": json.dumps(
                {"model": model | {"context": 16 + n}, "signals": ["mine.py:mine"]}
            ),
        }

    def table():
        done = CliRunner().invoke(main, ["run", "r.yaml", "--out", "out"])
        assert done.exit_code == 0, done.output
        with monkeypatch.context() as patch:
            patch.delattr("probekit.pipeline.run_recipe")
            assert CliRunner().invoke(main, ["run", "r.yaml", "--out", "out"]).stdout == done.stdout
        return (tmp_path / "out/metrics.csv").read_text()

    for name, text in versions(1).items():
        (tmp_path / name).write_text(text)
    tables = [table()]
    for name, text in versions(2).items():
        (tmp_path / name).write_text(text)
        tables.append(table())
    (tmp_path / "series/checkpoint-3").symlink_to(spare[3])
    tables.append(table())
    # The same size, and behind a link.
    shutil.copy2(spare[4] / "model.safetensors", spare[3])
    tables.append(table())
    assert len(set(tables)) == len(tables)
