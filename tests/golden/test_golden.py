"""The store's promise: one key, one result. A stage whose results change must raise its version.

After raising one, record the new entries with `PROBEKIT_RECORD_GOLDEN=1 pytest tests/golden`.
"""

import json
import os
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import probekit
from probekit.adapter import adapter_names
from tests.golden.runs import RUNS

pytestmark = pytest.mark.usefixtures("no_figures")
# On another processor, rounding can swap a sample's last feature, and so move a few SAEs' graphs.
TOLERANCE, MOST_MOVED = 2e-4, 1 / 3


def _size(tensor):
    """Each place has its own weight, so that moving values about changes it."""
    return float(abs(tensor.ravel()) @ np.linspace(1, 2, tensor.size))


def _numbers(entry):
    found = {}
    # An optimizer's moments are too close to rounding noise to compare.
    for file in sorted(entry.rglob("[!r]*.safetensors")):
        tensors = safetensors.numpy.load_file(file)
        found[file.stem] = sum(map(_size, tensors.values()))
    for file in entry.glob("numbers.json"):
        values = json.loads(file.read_bytes())
        frames = values.get("frames", [])
        found |= {f"edges at {each['step']}": each["total_edges"] for each in frames}
        found |= {} if frames else values.get("capabilities", values)
    return {name: float(f"{value:.7g}") for name, value in found.items()}


def stored_results(name, folder, tokenizer):
    (folder / "in").mkdir()
    recipe = {"signals": "all", "device": "cpu"} | RUNS[name](folder / "in", tokenizer)
    store = probekit.run(recipe, out=folder / "out", progress=False).folder / "store"
    # Trained weights round differently on each processor, and all later keys hash them.
    entries = store.glob("training/[!.]*" if name.endswith("training") else "*/[!.]*")
    return {entry.relative_to(store).as_posix(): _numbers(entry) for entry in sorted(entries)}


def changed_under_one_key(found, golden):
    """As `stage: number`."""
    moved = defaultdict(list)
    for key in found.keys() & golden.keys():
        for name in found[key].keys() | golden[key].keys():
            now, then = found[key].get(name, np.inf), golden[key].get(name, -np.inf)
            is_same = np.isclose(now, then, TOLERANCE, 1e-6, equal_nan=True)
            moved[f"{key.partition('/')[0]}: {name}"].append(not is_same)
    return sorted(name for name, each in moved.items() if np.mean(each) > MOST_MOVED)


def _file(name):
    return Path(__file__).with_name(f"{name}.json")


def test_every_adapter_has_a_golden_run():
    assert set(adapter_names()) <= RUNS.keys()


@pytest.mark.parametrize("name", RUNS)
def test_the_same_keys_hold_the_same_results(name, tiny_language_model, tmp_path):
    pinned = (Path(__file__).parents[2] / "constraints.txt").read_text().split()
    if name == "huggingface" and f"transformers=={version('transformers')}" not in pinned:
        pytest.skip("its keys hold the configuration's defaults, which change with transformers")
    found, file = stored_results(name, tmp_path, tiny_language_model), _file(name)
    golden = json.loads(file.read_bytes()) if file.exists() else {}
    changed = changed_under_one_key(found, golden)
    assert not changed, "these changed, so old stores would give stale numbers: raise the version"
    if os.environ.get("PROBEKIT_RECORD_GOLDEN"):
        golden = {key: golden.get(key, numbers) for key, numbers in found.items()}
        lines = (f"{json.dumps(key)}: {json.dumps(numbers)}" for key, numbers in golden.items())
        file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert found.keys() == golden.keys(), "keys changed, so old stores won't be reused"


def test_a_changed_stage_is_caught_unless_its_version_is_raised(tmp_path_factory, monkeypatch):
    golden = json.loads(_file("torch").read_bytes())

    def changed():
        found = stored_results("torch", tmp_path_factory.mktemp("golden"), None)
        return changed_under_one_key(found, golden)

    monkeypatch.setattr("probekit.stages.graphs.shuffled_edge_count", lambda *_: 7)
    assert "metrics: shuffle_edges" in changed()
    monkeypatch.setattr("probekit.graph.build.VERSION", 99)
    assert changed() == []
