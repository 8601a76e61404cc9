"""Each GPU path against the CPU's."""

import numpy as np
import pytest
import safetensors.torch
import torch
from probekit.adapters.grokking.settings import GrokkingSettings
from probekit.adapters.grokking.trainer import Trainer, checkpoint_path

import probekit
from benchmarks.activations import sparse_mixture
from benchmarks.plain import plain_relu_sae
from probekit.sae.quality import sparse_codes, unexplained_variance
from probekit.sae.settings import Relu
from probekit.sae.training import train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.mark.parametrize(("width", "features", "k"), [(50, 300, 8), (128, 16384, 16)])
def test_a_topk_sae_is_as_good_as_the_cpus_and_the_same_each_time(width, features, k, monkeypatch):
    x, held_out = sparse_mixture(24_000, width).split(20_000)
    here, there, again = (
        probekit.train_sae(x, features, k, 200, 512, device=device) for device in (CPU, GPU, GPU)
    )
    assert all(map(torch.equal, there.weights, again.weights))
    monkeypatch.setattr("probekit.execution.device.FREE_MEMORY_SHARE", 0)
    streamed = probekit.train_sae(x, features, k, 200, 512, device=GPU)
    for sae in there, streamed:
        error = unexplained_variance(sae.to(GPU), held_out)
        assert error == pytest.approx(unexplained_variance(here, held_out), rel=0.02)
    codes = sparse_codes(there.to(GPU), held_out).toarray()
    assert np.isclose(codes, there.encode(held_out), atol=1e-3).all(1).mean() > 0.999


def test_training_leaves_the_users_precision_as_it_was():
    for precision in "high", "highest":
        torch.set_float32_matmul_precision(precision)
        probekit.train_sae(torch.randn(100, 8), 16, 2, 5)
        assert torch.get_float32_matmul_precision() == precision


def test_a_relu_sae_equals_a_plain_loop_with_a_short_last_batch_and_a_falling_rate():
    x = torch.randn(100, 12, generator=torch.Generator().manual_seed(0))
    settings = Relu(features=40, epochs=40, batch_size=32, rate=0.03, patience=1, l1=1)
    fast, (plain, last_rate) = train(x, settings, 3, GPU), plain_relu_sae(x, settings, 3)
    assert last_rate < settings.rate
    torch.testing.assert_close(fast.encode(x), plain.encode(x), atol=2e-3, rtol=1e-2)


@pytest.mark.parametrize("kind", ["encoder", "one_layer"])
def test_grokking_follows_the_cpu_through_a_warm_up_a_change_and_a_stop(kind, tmp_path):
    def trained(device, ends):
        training = {"warm_up": 8, "change": {"at": 15, "rate": 3e-3, "decay": 5}}
        for end in ends:
            settings = GrokkingSettings(
                task={"modulus": 23},
                architecture={"kind": kind, "layers": 1, "width": 32},
                training=training | {"evaluate_every": 10, "checkpoint_every": 10},
                stop={"max_steps": end},
            )
            Trainer(settings, tmp_path / str(device), device).train(lambda _: None)
        return safetensors.torch.load_file(checkpoint_path(tmp_path / str(device), end))

    here, there = trained(CPU, [30]), trained(GPU, [10, 30])
    # The keys' bias has no gradient but rounding, which Adam makes into whole steps.
    for name in (name for name in here if not name.endswith("qkv.bias")):
        assert (here[name] - there[name]).norm() < 0.01 * here[name].norm(), name


def test_capture_equals_the_cpus(tiny_language_model):
    texts = ["word " * length for length in np.random.default_rng(0).integers(1, 50, 300)]
    here, there = (
        probekit.capture(tiny_language_model, texts, "blocks.1.hook_resid_post", device=device)
        for device in (CPU, GPU)
    )
    torch.testing.assert_close(there, here, atol=1e-4, rtol=1e-4)
    assert not there.is_pinned()


def test_a_recipe_gives_the_cpus_numbers(tiny_recipe, tiny_result, tmp_path):
    result = probekit.run(tiny_recipe | {"device": "cuda"}, out=tmp_path, progress=False)
    there, here = (
        each.metrics.groupby(["probe", "metric"])["value"].mean() for each in (result, tiny_result)
    )
    names = ["train_loss", "weight_norm", "effective_rank", "unexplained_variance", "l0"]
    np.testing.assert_allclose(there.loc[:, names], here.loc[:, names], rtol=0.02)
