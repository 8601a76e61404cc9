import json
from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_its_result_as_a_table_and_a_figure(path, tmp_path):
    notebook = nbformat.read(path, 4)
    nbclient.NotebookClient(
        notebook, timeout=600, resources={"metadata": {"path": tmp_path}}
    ).execute()
    shown = json.dumps([cell.get("outputs") for cell in notebook.cells])
    for part in "What to run next", "<table", "data:image/png":
        assert part in shown
