"""State dicts as trainers save them: under wrappers' names, and beside all sorts of objects."""

import collections
import datetime
import enum
import functools
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from probekit.adapters.state_dicts import load_exactly, read_state
from torch import nn

import probekit
from probekit.errors import Fault
from probekit.stages.sketches import fingerprint


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)), nn.Linear(4, 2))


def under(prefix, seed=1):
    return {prefix + name: x for name, x in network(seed).state_dict().items()}


def loaded(state, prefix=None):
    load_exactly(module := network(0), state, prefix)
    return module.state_dict()


@pytest.mark.parametrize(
    "state",
    [
        under("model."),
        under("module._orig_mod.net.backbone."),
        under("model._orig_mod.") | {"criterion.weight": torch.ones(2)},
        {name.replace("0.", "0._orig_mod.", 1): x for name, x in under("").items()},
        {name.replace("0.", "0.module.", 1): x for name, x in under("net.").items()},
    ],
)
def test_a_wrappers_names_are_removed_at_any_depth(state):
    torch.testing.assert_close(loaded(state), under(""))


@pytest.mark.parametrize("more", [under("ema.", 2), {"head.weight": torch.ones(2)}])
def test_a_file_with_more_than_the_model_needs_a_prefix(more):
    with pytest.raises(Fault, match=r"model\.prefix"):
        loaded(under("model.") | more)
    torch.testing.assert_close(loaded(under("model.") | more, "model"), under(""))


def test_what_is_saved_beside_the_weights_is_passed_over(tmp_path):
    from transformers.utils import ModelOutput, PaddingStrategy

    beside = [Path("data"), Path(), Namespace(out=Path("a")), np.arange(3), np.float32(1), range(2)]
    beside += [functools.partial(torch.optim.Adam, lr=1), PaddingStrategy.LONGEST, nn.ReLU()]
    beside += [collections.defaultdict(list, a=[1]), collections.deque([1]), enum.Enum]
    beside += [collections.UserDict(a=1), ModelOutput(a=1), datetime.date(2020, 1, 1)]
    torch.save({"state_dict": under(""), "hyper_parameters": beside}, file := tmp_path / "a.ckpt")
    torch.testing.assert_close(read_state(file), under(""))
    torch.save(
        {"model": under(""), "args": beside[2:5]}, file, _use_new_zipfile_serialization=False
    )
    torch.testing.assert_close(read_state(file), under(""))


def test_no_code_in_a_checkpoint_runs(tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": under(""), "callback": Toucher()}, tmp_path / "a.ckpt")
    torch.testing.assert_close(read_state(tmp_path / "a.ckpt"), under(""))
    assert not (tmp_path / "ran").exists()


def test_checkpoints_that_differ_only_in_a_saved_buffer_are_no_copies():
    moved = network(0)
    moved(torch.randn(5, 3))
    assert fingerprint(network(0)) == fingerprint(network(0)) != fingerprint(moved)


@pytest.mark.parametrize(
    "rename",
    [
        "_orig_mod.{}".format,
        "module.model.{}".format,
        lambda k: k.replace(".mlp", "._orig_mod.mlp"),
    ],
)
def test_a_transformers_model_saved_from_inside_a_wrapper_loads(save_series, tmp_path, rename):
    folder = save_series(tmp_path, [1])[1]
    expected = probekit.capture(folder, "some text", "blocks.2.hook_resid_post")
    state = safetensors.torch.load((file := folder / "model.safetensors").read_bytes())
    safetensors.torch.save_file({rename(k): x for k, x in state.items()}, file, {"format": "pt"})
    assert probekit.capture(folder, "some text", "blocks.2.hook_resid_post").equal(expected)
