import math
import os
import subprocess
import sys

import pytest
import torch

from probekit.sae.model import SAE, Weights
from probekit.sae.quality import quality, sparse_codes
from probekit.sae.settings import Relu, TopK
from probekit.sae.training import train

FORMS = [
    TopK(features=30, k=4, steps=20),
    Relu(features=30, epochs=3),
    Relu(features=30, epochs=3, biases=False),
]


@pytest.mark.parametrize("settings", FORMS)
def test_sae_lens_loads_it_and_agrees(settings, tmp_path):
    import sae_lens

    x = 3 * torch.randn(200, 10, generator=torch.Generator().manual_seed(0)) + 7
    sae = train(x, settings, 0, torch.device("cpu"))
    sae.save(tmp_path, "blocks.0.hook_resid_post")
    theirs = sae_lens.SAE.load_from_disk(tmp_path)
    torch.testing.assert_close(theirs.encode(x), sae.encode(x), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(theirs(x), sae.decode(sae.encode(x)), atol=1e-4, rtol=1e-4)
    assert theirs.cfg.metadata.hook_name == "blocks.0.hook_resid_post"
    torch.testing.assert_close(SAE.load(tmp_path).encode(x), sae.encode(x))


@pytest.mark.skipif(
    not (torch.cuda.is_available() or torch.backends.mps.is_available()), reason="no GPU"
)
@pytest.mark.parametrize("settings", FORMS)
def test_a_gpu_trains_the_same_sae(settings):
    x = torch.randn(200, 10, generator=torch.Generator().manual_seed(0))
    gpu = torch.device("cuda" if torch.cuda.is_available() else "mps")
    there, here = (train(x, settings, 0, device) for device in (gpu, torch.device("cpu")))
    # Rounding swaps the odd feature that ties for the last of the top k.
    assert (
        there.weights.decoder - here.weights.decoder
    ).norm() < 0.01 * here.weights.decoder.norm()


def test_quality_matches_a_case_worked_by_hand():
    # Feature 0 copies the first coordinate; feature 1 never fires.
    sae = SAE(Weights(torch.eye(2), torch.tensor([0.0, -99]), torch.eye(2), torch.zeros(2)))
    x = torch.tensor([[0.0, 1], [4, -1]])
    codes = sparse_codes(sae, x)
    expected = {"sparsity": 0.25, "unexplained_variance": 2 / 10, "l0": 0.5, "dead_share": 0.5}
    assert quality(sae, codes, x) == pytest.approx(expected)
    assert math.isnan(quality(sae, codes, torch.ones(2, 2))["unexplained_variance"])


WIDE_GRAPH = """
import resource, torch, probekit
from probekit.sae.model import SAE, Weights
from probekit.sae.quality import sparse_codes

rows, x = torch.randn(65536, 8), torch.randn(20_000, 8)
sae = SAE(Weights(rows / rows.norm(dim=1, keepdim=True), torch.zeros(65536), rows, x[0] * 0), 16)
assert probekit.graph_metrics(probekit.coactivation_graph(sparse_codes(sae, x)))["nodes"] > 20_000
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is counted otherwise elsewhere")
def test_a_wide_saes_graph_holds_neither_dense_codes_nor_a_dense_matrix():
    """The first would take 5 GB, and the second 4 GB at a byte for each pair."""
    # The shell's own child starts its count afresh, where ours would start from this process's.
    command = ["sh", "-c", '"$0" -c "$1"; exit', sys.executable, WIDE_GRAPH]
    assert int(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "2"})) < 1.5e6
