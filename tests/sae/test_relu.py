import numpy as np
import pytest
import torch

from benchmarks.plain import plain_relu_sae
from probekit.execution.cores import Cores
from probekit.sae import relu
from probekit.sae.relu import CpuStep
from probekit.sae.settings import Relu
from probekit.sae.training import train

CPU = torch.device("cpu")
PYTHIA_FORM = {"biases": False, "init": "torch", "clip": None, "patience": None}


@pytest.mark.parametrize("seed", range(8))
def test_the_fast_step_equals_autograds_at_any_shape_and_sparsity(seed):
    random, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    width, features, batch = (int(random.integers(1, top)) for top in (150, 1300, 200))
    form = PYTHIA_FORM if seed % 2 else {"clip": 0.01}
    settings = Relu(features=features + 1, batch_size=batch + 5, l1=1, decay=0.5, **form)
    weights = relu.initial_weights(settings, width, generator)
    # A negative bias leaves few features firing, which takes the other path.
    weights.encoder_bias.fill_(-1.5 * weights.encoder.norm(dim=1).mean() * (seed >= 4))
    fast, plain = CpuStep(weights, settings, Cores()), relu.AutogradStep(weights, settings, CPU)
    for _ in range(3):
        x = torch.randn(batch, width, generator=generator)
        assert fast(x, 1e-3) == pytest.approx(plain(x, 1e-3).item(), rel=1e-4)
    for got, expected, start in zip(fast.weights, plain.weights, weights, strict=True):
        assert (got - expected).norm() <= 0.01 * (expected - start).norm()


@pytest.mark.parametrize("form", [{}, PYTHIA_FORM, {"rate": 0.03, "patience": 1, "l1": 1}])
def test_training_equals_a_loop_on_torchs_own_optimizer_and_schedule(form):
    x = torch.randn(100, 12, generator=torch.Generator().manual_seed(0))
    settings = Relu(features=40, epochs=40, batch_size=32, **form)
    fast, (plain, last_rate) = train(x, settings, 3, CPU), plain_relu_sae(x, settings, 3)
    assert (last_rate < settings.rate) == ("rate" in form)
    torch.testing.assert_close(fast.encode(x), plain.encode(x), atol=2e-3, rtol=1e-2)
    assert fast.weights.encoder_bias.any() == settings.biases
