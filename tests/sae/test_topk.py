import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import probekit
from benchmarks.activations import sparse_mixture
from benchmarks.plain import PlainTopK
from probekit import ProbekitError
from probekit.execution.cores import Cores
from probekit.kernels import topk_sae
from probekit.kernels.quantized import empty_packed, pack, scores_of
from probekit.kernels.top_k import select, top_k_by_lanes
from probekit.kernels.topk_sae import CpuSteps
from probekit.sae import topk
from probekit.sae.model import Weights
from probekit.sae.quality import quality, sparse_codes, unexplained_variance
from probekit.sae.topk import GpuSteps, Scaled


def planted(samples=6000, width=32, atoms=48):
    generator = torch.Generator().manual_seed(0)
    directions = F.normalize(torch.randn(atoms, width, generator=generator))
    chosen = torch.rand(samples, atoms, generator=generator).topk(3).indices
    sizes = 0.5 + torch.rand(samples, 3, 1, generator=generator)
    return (sizes * directions[chosen]).sum(1), directions


@pytest.mark.parametrize("seed", range(20))
def test_selection_equals_sorting_with_ties_and_few_positives(seed):
    random = np.random.default_rng(seed)
    width = int(random.integers(2, 900))
    k = int(random.integers(1, min(width, 70) + 1))
    scores = random.normal(size=(20, width)).round(seed % 4).astype(np.float32)
    scores -= np.linspace(0, 4, 20, dtype=np.float32)[:, None]
    bias = random.normal(size=width).round(seed % 4).astype(np.float32)
    features, values = np.empty((20, k), np.uint32), np.empty((20, k), np.float32)
    select(scores + bias, features, values)
    np.testing.assert_array_equal(np.sort(values), np.sort(scores + bias)[:, -k:].clip(0))
    for row, chosen, found in zip(scores + bias, features, values, strict=True):
        assert len(set(chosen[found > 0])) == (found > 0).sum()
        np.testing.assert_array_equal(row[chosen[found > 0]], found[found > 0])


def test_selection_by_lanes_equals_sorting():
    scores = torch.randn(50, 16 * 40, generator=torch.Generator().manual_seed(0))
    values, features = top_k_by_lanes(scores, 7)
    assert torch.equal(features.sort().values, scores.topk(7).indices.sort().values)
    assert torch.equal(values, scores.gather(1, features))


@pytest.mark.parametrize("seed", range(12))
def test_integer_scores_equal_float64s_at_any_shape_and_scale(seed):
    random = np.random.default_rng(seed)
    samples, width, features = (int(random.integers(2, top)) for top in (40, 3000, 70))
    x, encoder = (
        (random.standard_t(2, (rows, width)) * 10.0 ** random.integers(-6, 6, (rows, 1)))
        for rows in (samples, features)
    )
    # The largest sum that there can be, the largest entry, and no length at all.
    x[0], encoder[1], x[1] = encoder[0], np.eye(1, width), 0
    packed = empty_packed(features, width)
    pack(encoder.astype(np.float32), 0, features, packed)
    scores = scores_of(x.astype(np.float32), packed, np.zeros(features, np.float32))
    lengths = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(encoder, axis=1))
    assert (abs(scores[:, :features] - x @ encoder.T) <= 1e-4 * lengths).all()
    assert not scores[:, features:].any()


@pytest.mark.parametrize("path", ["integers", "floats", "torch"])
@pytest.mark.parametrize(
    ("width", "features", "k", "batch"),
    [(7, 9, 5, 3), (4, 2, 2, 40), (33, 500, 8, 300), (300, 1000, 40, 64)],
)
def test_each_fast_step_equals_autograds(width, features, k, batch, path, device, monkeypatch):
    monkeypatch.setattr(topk_sae, "beats_floats", lambda: path == "integers")
    in_torch = path == "torch"
    torch.manual_seed(0)
    rows = torch.randn(features, width)
    weights = Weights(
        rows * 0.1, torch.randn(features) * 0.1, F.normalize(rows), torch.randn(width)
    )
    x, plain = Scaled(torch.randn(900, width), torch.randn(width) / 9, 1.1), PlainTopK(weights, k)
    fast = GpuSteps(weights, k, x, device) if in_torch else CpuSteps(weights, k, x, batch, Cores())
    for rate in 1e-3, 2e-3, 5e-4, 3e-3, 1e-3:
        # Rounding would swap features that nearly tie for the last place, so such rows stay out.
        scores = F.linear(x.rows(torch.arange(900)), *plain.weights[:2]).relu()
        edge = F.pad(scores, (0, 1)).topk(k + 1).values
        chosen = (edge[:, -2] - edge[:, -1]).topk(batch).indices
        fast(chosen[None], [rate])
        plain(x.rows(chosen), rate)
    assert torch.equal(fast.fired.cpu(), plain.fired)
    for got, expected, start in zip(fast.weights, plain.weights, weights, strict=True):
        assert (got.cpu() - expected).norm() < 0.01 * (expected - start).norm()


def test_integer_scores_train_as_good_an_sae_as_floats(monkeypatch):
    x = sparse_mixture(6000, 48)

    def error():
        saes = (probekit.train_sae(x[:5000], 256, 8, 200, seed=s, device="cpu") for s in range(3))
        return np.mean([unexplained_variance(sae, x[5000:]) for sae in saes])

    monkeypatch.setattr(topk_sae, "beats_floats", lambda: True)
    integers = error()
    monkeypatch.setattr(topk_sae, "beats_floats", lambda: False)
    assert integers == pytest.approx(error(), rel=0.01)
    monkeypatch.setattr(
        topk, "CpuSteps", lambda w, k, x, *_: GpuSteps(w, k, x, torch.device("cpu"))
    )
    assert integers == pytest.approx(error(), rel=0.01)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86's extensions")
@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"NUMBA_CPU_FEATURES": "+avx,+avx2"}, True),
        ({"NUMBA_CPU_FEATURES": "+avx,-avx2"}, False),
        ({"NUMBA_CPU_NAME": "generic"}, False),
        ({"NUMBA_ENABLE_AVX": "0"}, False),
    ],
)
def test_integers_are_used_only_where_numba_compiles_for_avx2(environment, expected):
    code = "from probekit.kernels.quantized import beats_floats; print(beats_floats())"
    others = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    printed = subprocess.check_output([sys.executable, "-c", code], env=others | environment)
    assert printed.decode().strip() == str(expected)


def test_it_recovers_a_planted_dictionary_in_the_units_of_the_data():
    x, directions = planted()
    x = 300 * x + 5000
    sae = probekit.train_sae(x[:5000], features=64, k=3, steps=1000, batch_size=256, seed=0)
    assert unexplained_variance(sae, x[5000:]) < 0.06
    assert (directions @ sae.weights.decoder.T).max(1).values.quantile(0.1) > 0.99
    assert (sae.encode(x) > 0).sum(1).max() == 3


def test_revival_brings_dead_features_back_without_spoiling_a_low_rank_fit(monkeypatch):
    torch.manual_seed(0)
    x = torch.randn(5000, 6) @ torch.randn(6, 64) + 0.05 * torch.randn(5000, 64)

    def measured():
        sae = probekit.train_sae(x[:4000], features=256, k=8, steps=600)
        return quality(sae, sparse_codes(sae, x[:4000]), x[4000:])

    revived = measured()
    monkeypatch.setattr(topk, "REVIVE_UNTIL_SHARE", 0)
    assert revived["dead_share"] < measured()["dead_share"] / 2
    assert revived["unexplained_variance"] < 0.03


@pytest.mark.parametrize("in_integers", [True, False])
def test_the_seed_decides_the_sae_and_the_number_of_cores_does_not(in_integers, monkeypatch):
    monkeypatch.setattr(topk_sae, "beats_floats", lambda: in_integers)
    x, threads, decoders = planted()[0], torch.get_num_threads(), []
    try:
        for count, seed in (1, 0), (3, 0), (3, 1):
            torch.set_num_threads(count)
            decoders.append(
                probekit.train_sae(x, steps=50, seed=seed, device="cpu").weights.decoder
            )
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(decoders[0], decoders[1])
    assert not torch.equal(decoders[1], decoders[2])


@pytest.mark.parametrize(
    ("x", "settings", "message"),
    [
        (torch.full((9, 4), torch.nan), {}, "NaN"),
        (torch.full((9, 4), 0.1), {}, "same for every sample"),
        (torch.ones(9), {}, r"\(samples, width\)"),
        (torch.eye(4), {"features": 4, "k": 5}, "only 4 features"),
        (torch.eye(4), {"steps": 0}, "steps"),
        (torch.eye(4), {"device": "abacus"}, "this machine has"),
    ],
)
def test_bad_input_is_refused(x, settings, message):
    with pytest.raises(ProbekitError, match=message):
        probekit.train_sae(x, **settings)
