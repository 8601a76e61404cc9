"""What every adapter promises. An installed adapter with no case here fails."""

import re

import pytest
import torch

from probekit import ProbekitError
from probekit.adapter import Inputs, adapter_names, find_adapter
from probekit.execution.progress import Progress
from probekit.stages.samples import pool
from probekit.store import Store


@pytest.fixture(scope="module", params=adapter_names())
def reopen(request, tiny_recipe, tiny_language_model, torch_series, lens_series, tmp_path_factory):
    cases = {
        "grokking": {k: v for k, v in tiny_recipe["model"].items() if k != "adapter"}
        | {"architecture": {"layers": 2, "width": 16, "heads": 2, "mlp_width": 32}},
        "huggingface": {
            "ref": str(tiny_language_model),
            "text": {"characters": 8000},
            "context": 24,
        },
        "torch": torch_series,
        "transformer_lens": lens_series,
    }
    adapter, store = find_adapter(request.param), Store(tmp_path_factory.mktemp("store"))
    settings = adapter.settings.model_validate(cases[request.param])
    return lambda: adapter.open(settings, store, torch.device("cpu"))


@pytest.fixture(scope="module")
def run(reopen):
    return reopen()


@pytest.fixture(scope="module")
def model(run):
    return run.load(run.checkpoints(Progress(quiet=True))[-1])


def read(model, sites, inputs):
    batches = list(model.activations(sites, inputs))
    return {site: torch.cat([pool(b, site)[0] for b in batches]) for site in sites}


def test_checkpoints_come_in_order_and_differ(run):
    checkpoints = run.checkpoints(Progress(quiet=True))
    steps = [checkpoint.step for checkpoint in checkpoints]
    assert steps
    assert steps == sorted(set(steps))
    assert len({checkpoint.weights_hash for checkpoint in checkpoints}) == len(steps)
    assert run.pending() is None


def test_opening_it_again_gives_the_same_keys_and_inputs(run, reopen):
    again, quiet = reopen(), Progress(quiet=True)
    assert again.checkpoints(quiet) == run.checkpoints(quiet)
    assert (again.identity(), again.provenance()) == (run.identity(), run.provenance())
    assert torch.equal(again.inputs(None).tokens, run.inputs(None).tokens)


def test_every_site_gives_a_float32_row_of_its_width_for_each_token(run, model):
    inputs = run.inputs(None)
    for site, rows in read(model, list(run.sites()), inputs).items():
        each = run.positions(site)
        count = inputs.mask.sum() if each is None else each * len(inputs.mask)
        assert rows.shape == (count, run.sites()[site])
        assert rows.dtype == torch.float32
        assert not rows.requires_grad


def block_ends(run):
    """The sites after the first two blocks."""
    named = [f"blocks.{index}.hook_resid_post" for index in (0, 1)]
    return named if named[0] in run.sites() else ["blocks.0", "blocks.1"]


def test_one_blocks_output_is_the_next_ones_input(run, model):
    sites = ["blocks.0.hook_resid_pre", "blocks.0.hook_resid_post", "blocks.1.hook_resid_pre"]
    if sites[0] not in run.sites():
        pytest.skip("a plain module has only its own paths")
    read_at = read(model, sites, run.inputs(None))
    assert torch.equal(read_at[sites[1]], read_at[sites[2]])
    assert not torch.allclose(read_at[sites[0]], read_at[sites[1]])


def test_other_sites_and_sequences_change_nothing(run, model):
    inputs, site = run.inputs(None), block_ends(run)[1]
    alone = read(model, [site], Inputs(inputs.tokens[:1], inputs.mask[:1]))[site]
    torch.testing.assert_close(read(model, list(run.sites()), inputs)[site][: len(alone)], alone)


def test_a_raw_module_path_is_a_site(run, model):
    path = next(
        path for path in run.module_paths() if re.search(r"(blocks|layers)\.0(\.hook_out)?$", path)
    )
    found = read(model, [path, block_ends(run)[0]], run.inputs(None))
    assert torch.equal(found[path], found[block_ends(run)[0]])


def test_the_pass_stops_after_the_last_site_and_leaves_no_hook(run, model):
    modules = model.module.named_modules()
    second = next(m for path, m in modules if path.endswith(("blocks.1", "layers.1")))

    def hooks():
        return [len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.module.modules()]

    calls, before = [], hooks()
    with second.register_forward_pre_hook(lambda *_: calls.append(1)):
        read(model, block_ends(run)[:1], run.inputs(None))
        assert not calls
        read(model, block_ends(run)[1:], run.inputs(None))
        assert calls
    assert hooks() == before


def test_gradients_have_the_activations_rows_and_patterns_sum_to_one(run, model):
    inputs, site = run.inputs(None), block_ends(run)[0]
    gradients = torch.cat([pool(batch, site)[0] for batch in model.gradients([site], inputs)])
    assert gradients.shape == read(model, [site], inputs)[site].shape
    assert gradients.any()
    if "attention" in run.offers:
        totals = next(model.attention(inputs)).sum(-1)
        torch.testing.assert_close(totals, torch.ones_like(totals))


def test_it_measures_the_capabilities_that_it_names(run, model):
    scores = model.capabilities()
    assert scores.keys() == run.capabilities.keys()
    for name, kind in run.capabilities.items():
        assert 0 <= scores[name] <= (1 if kind == "accuracy" else 20)


def test_unknown_inputs_are_refused(run):
    with pytest.raises(ProbekitError, match="nonsense"):
        run.inputs("nonsense")
