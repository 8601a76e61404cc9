"""TopK SAE training to the held-out error of SAELens and of sparsify.

Each peer gets the best of several rates, and SAELens the faster of its two modes. We get our
default rate, and the fewest tenths of the peer's steps that reach its error.
"""

import functools

import probekit
from probekit.sae.quality import unexplained_variance

from .activations import real_activations, sparse_mixture
from .peer_sae_lens import sae_lens, standardised, unexplained
from .peer_sparsify import sparsify
from .timing import DEVICE, Comparison, timed

# The source, features, k, steps and batch size. A width stands for synthetic data.
CPU_SHAPES = [
    (128, 2048, 16, 300, 512),
    (320, 1200, 24, 300, 192),
    ("EleutherAI/pythia-70m", 4096, 32, 150, 512),
]
GPU_SHAPES = [(128, 512, 8, 1000, 256), (768, 6144, 32, 500, 1024), (1024, 32768, 64, 300, 4096)]
SAMPLES, HELD_OUT = (30_000 if DEVICE.type == "cpu" else 200_000), 2000
RATES = (2e-3, 6e-3, 2e-2)


def compare(source, features, k, steps, batch_size):
    make = sparse_mixture if isinstance(source, int) else real_activations
    x, held_out = standardised(*make(SAMPLES + HELD_OUT, source).split(SAMPLES))
    there, held_out_there = x.to(DEVICE), held_out.to(DEVICE)

    def by_sae_lens(steps, rate, sparse):
        seconds, sae = timed(
            lambda: sae_lens(there, features, k, steps, batch_size, rate, 0, sparse)
        )
        return unexplained(sae(held_out_there), held_out_there), seconds

    def by_sparsify(steps, rate):
        seconds, sae = timed(lambda: sparsify(there, features, k, steps, batch_size, rate))
        return unexplained(sae(held_out_there).sae_out, held_out_there), seconds

    @functools.cache
    def ours(steps):
        seconds, sae = timed(lambda: probekit.train_sae(x, features, k, steps, batch_size))
        return unexplained_variance(sae, held_out), seconds

    ours(5), by_sparsify(2, None), by_sparsify(2, 1e-3)
    by_sae_lens(2, 1e-3, False), by_sae_lens(2, 1e-3, True)
    sparse = min((False, True), key=lambda sparse: by_sae_lens(10, 1e-3, sparse)[1])
    peers = {
        "SAELens": min((*by_sae_lens(steps, rate, sparse), rate) for rate in RATES),
        "sparsify": min((*by_sparsify(steps, rate), rate or "auto") for rate in (None, *RATES)),
    }
    data = "synthetic" if isinstance(source, int) else source.partition("/")[2]
    work = f"TopK SAE: {data}, width {x.shape[1]:,}, {features:,} features, k {k}"
    for peer, (target, seconds, rate) in peers.items():
        tenths = [steps * n // 10 for n in range(1, 21)]
        fewest = next((each for each in tenths if ours(each)[0] <= target), tenths[-1])
        error, our_seconds = ours(fewest)
        quality = (
            f"unexplained {error:.3f}, {target:.3f}; {fewest} steps, {steps} at rate {rate}; "
            f"{seconds / ours(steps)[1]:.1f}x at equal steps"
        )
        yield Comparison(work, peer, our_seconds, seconds, quality)


def comparisons():
    for shape in CPU_SHAPES if DEVICE.type == "cpu" else GPU_SHAPES:
        yield from compare(*shape)
