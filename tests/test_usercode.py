"""An edit to any of the user's code that a function reaches gives the new numbers."""

import hashlib
import importlib
import json
import os
import sys
import types

import pandas as pd
import pytest
from click.testing import CliRunner

import probekit
from probekit.cli import main
from probekit.usercode import hash_unrun, load_function, reloading

VALUE = "VALUE = {}\n"
TOP = "import helper\ndef f():\n    return helper.VALUE\n"
# Each has the function's file, and the others. The last is the one that is edited.
LAYOUTS = {
    "sibling": (TOP, {"helper.py": VALUE}),
    "through another": (TOP, {"helper.py": "from deep import VALUE", "deep.py": VALUE}),
    "in a cycle": (
        TOP,
        {"helper.py": "import deep\nVALUE = deep.VALUE", "deep.py": "import helper\n" + VALUE},
    ),
    "inside the function": (
        "def f():\n    from helper import VALUE\n    return VALUE",
        {"helper.py": VALUE},
    ),
    "relative, in a package": (
        TOP,
        {
            "helper/__init__.py": "from .outer import *",
            "helper/outer.py": "from . import inner\nVALUE = inner.VALUE",
            "helper/inner.py": VALUE,
        },
    ),
    "in a folder with no __init__": (
        "def f():\n    from parts.inner import deep\n    return deep.VALUE",
        {"parts/inner/deep.py": VALUE},
    ),
    "elsewhere on the path": (TOP, {"../on_path/helper.py": VALUE}),
    "on a path that it adds": (
        "import os, sys\nsys.path.append(os.path.join(os.path.dirname(__file__), '..', 'lib'))\n"
        + TOP,
        {"../lib/helper.py": VALUE},
    ),
    "on a path that the function adds": (
        "import pathlib, sys\ndef f():\n"
        "    sys.path.append(str(pathlib.Path(__file__).parent / 'lib'))\n"
        "    import helper\n    return helper.VALUE",
        {"lib/helper.py": VALUE},
    ),
    "by name": (
        "import importlib\ndef f():\n    return importlib.import_module('helper').VALUE",
        {"helper.py": VALUE},
    ),
    "by a computed name": (
        "import importlib\ndef f(n='er'):\n    return importlib.import_module('help' + n).VALUE",
        {"helper.py": VALUE},
    ),
    "a data file": (
        "from pathlib import Path\nFILE = Path(__file__).parent / 'data' / 'n.txt'\n"
        "N = int(FILE.read_text())\ndef f():\n    return N",
        {"data/n.txt": "{}"},
    ),
    "an import's data file": (
        TOP,
        {"helper.py": "import json\nVALUE = json.load(open('n.json'))", "n.json": "{}"},
    ),
    "by its path": (
        "import runpy\ndef f():\n    return runpy.run_path('../far/a-b.py')['VALUE']",
        {"../far/a-b.py": VALUE},
    ),
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes code as a new process would find it. Edits keep a file's size and time."""
    (tmp_path / "code").mkdir()
    (tmp_path / "on_path").mkdir()
    monkeypatch.chdir(tmp_path / "code")
    monkeypatch.syspath_prepend(tmp_path / "on_path")
    monkeypatch.setattr(reloading, "_current", {})

    def write(name, text):
        file = tmp_path / "code" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        os.utime(file, (1e9, 1e9))

    yield write
    for name in reloading._current:
        sys.modules.pop(name, None)


@pytest.mark.parametrize("named", ["mine.py:f", "mine:f"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_to_an_import_changes_the_value_and_the_hash(layout, named, write):
    own, others = LAYOUTS[layout]
    for name, text in ({"mine.py": own} | others).items():
        write(name, text)
    edited, text = others.copy().popitem()
    hashes, stamps = [], []
    for value in 1, 2, 1:
        write(edited, text.format(value))
        stamps.append(hash_unrun(named))
        function = load_function(named)
        assert function() == value
        hashes.append(function.source_hash)
    assert hashes[0] == hashes[2] != hashes[1]
    assert stamps[1] is None or stamps[0] != stamps[1]


def test_a_file_that_imports_only_libraries_is_keyed_by_its_own_hash(write):
    text = "import json, numpy, probekit\nfrom torch import nn\ndef f():\n    open('log', 'a')"
    write("log", "It writes this, and doesn't read it.")
    write("mine.py", text)
    write("unrelated.py", "")
    assert load_function("mine.py:f").source_hash == hashlib.sha256(text.encode()).hexdigest()


def test_a_module_that_the_user_imported_before_the_edit_is_run_again_in_place(write):
    write("mine.py", TOP)
    write("../on_path/helper.py", VALUE.format(1))
    helper = importlib.import_module("helper")
    write("../on_path/helper.py", VALUE.format(2))
    assert load_function("mine.py:f")() == helper.VALUE == 2
    write("../on_path/helper.py", VALUE.format(3))
    assert importlib.reload(helper).VALUE == 3
    write("../on_path/helper.py", VALUE.format(2))
    assert load_function("mine.py:f")() == 2


def test_an_edited_package_keeps_its_unedited_modules(write):
    write("mine.py", "import kit.part\ndef f():\n    return kit.VALUE + kit.part.VALUE")
    write("kit/part.py", VALUE.format(10))
    for value in 1, 2:
        write("kit/__init__.py", VALUE.format(value))
        assert load_function("mine.py:f")() == 10 + value


def test_a_broken_edit_is_an_error_and_its_repair_is_used(write):
    write("mine.py", TOP)
    write("helper.py", VALUE.format(1))
    load_function("mine.py:f")
    write("helper.py", "VALUE = (")
    for _ in range(2):
        with pytest.raises(probekit.ProbekitError, match=r"can't import mine\.py"):
            load_function("mine.py:f")
    write("helper.py", VALUE.format(3))
    assert load_function("mine.py:f")() == 3


@pytest.mark.parametrize("layout", ["sibling", "inside the function"])
def test_two_folders_each_get_their_own_helper(layout, write):
    for value in 1, 2:
        write(f"{value}/mine.py", LAYOUTS[layout][0])
        write(f"{value}/helper.py", VALUE.format(value))
    first, second = load_function("1/mine.py:f"), load_function("2/mine.py:f")
    assert [first(), second(), first(), load_function("1/mine.py:f")()] == [1, 2, 1, 1]


def test_a_notebooks_function_follows_its_other_cells_and_its_imports(write, monkeypatch):
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    hashes = set()

    def after(cell):
        exec(cell, vars(notebook))
        function = load_function("__main__:f")
        assert function.source_hash not in hashes
        hashes.add(function.source_hash)
        return function()

    write("../on_path/helper.py", "def h():\n    return 1")
    cell = (
        "from helper import h\nN = 10\ndef g():\n    return 100\ndef f():\n    return g() + N + h()"
    )
    assert after(cell) == 111
    assert after("N = 20") == 121
    assert after("def g():\n    return 200") == 221
    write("../on_path/helper.py", "def h():\n    return 2")
    assert after("") == 222


@pytest.mark.usefixtures("no_figures")
def test_neither_the_store_nor_the_receipt_gives_an_imports_old_numbers(write, tiny_recipe):
    write("r.yaml", json.dumps(tiny_recipe | {"probes": {}, "signals": ["mine.py:f"]}))
    write("mine.py", "def f(model):\n    import helper\n    return helper.VALUE")
    for value in 1, 2:
        write("helper.py", VALUE.format(value))
        assert CliRunner().invoke(main, ["run", "r.yaml", "--out", "out"]).exit_code == 0
        assert set(pd.read_csv("out/metrics.csv").query("metric == 'f'")["value"]) == {value}


@pytest.mark.usefixtures("no_figures")
def test_a_factorys_import_is_followed_even_from_inside_forward(write, tmp_path):
    import torch

    write(
        "mine.py",
        "import torch\nclass Net(torch.nn.Linear):\n    def forward(self, x):\n"
        "        import helper\n        return self.act(super().forward(x)) * helper.VALUE\n"
        "def build():\n    net = Net(2, 2, bias=False)\n    net.act = torch.nn.Identity()\n"
        "    return net\ndef data():\n    return torch.eye(2), torch.arange(2)",
    )
    torch.save({"weight": torch.eye(2)}, tmp_path / "step1.pt")
    model = {"ref": str(tmp_path), "factory": "mine.py:build", "data": "mine.py:data"}
    for sign, accuracy in (+1, 1), (-1, 0):
        write("helper.py", VALUE.format(sign))
        table = probekit.run({"model": model}, out="out", progress=False).metrics
        assert table.query("metric == 'accuracy'")["value"].tolist() == [accuracy]
