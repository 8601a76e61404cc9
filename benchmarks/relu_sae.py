"""The paper's ReLU SAE, against a plain torch loop, from the same initial weights."""

import statistics

from probekit.execution.cores import cores
from probekit.sae.quality import unexplained_variance
from probekit.sae.settings import Relu
from probekit.sae.training import train

from .activations import sparse_mixture
from .plain import plain_relu_sae
from .timing import DEVICE, Comparison, timed

# The width, samples, seeds and settings. Every epoch is the same work, so a few give the ratio.
SHAPES = [(128, 1000, 8, Relu(epochs=20)), (320, 3000, 2, Relu(features=2500, epochs=10))]


def compare(width, samples, seeds, settings):
    x, held_out = sparse_mixture(2 * samples, width).split(samples)

    def ours(settings=settings):
        with cores(DEVICE) as lent:
            return lent.map(lambda seed: train(x, settings, seed, DEVICE), range(seeds))

    def theirs(fused, settings=settings):
        return [plain_relu_sae(x.to(DEVICE), settings, seed, fused)[0] for seed in range(seeds)]

    def error(saes):
        return statistics.fmean(unexplained_variance(sae, held_out) for sae in saes)

    ours(Relu(epochs=1)), theirs(False, Relu(epochs=1))
    our_seconds, our_saes = timed(ours)
    for fused, peer in (False, "plain torch"), (True, "the same, with fused AdamW"):
        seconds, saes = timed(lambda: theirs(fused))
        work = f"ReLU SAE: width {width}, {settings.features:,} features, {seeds} seeds"
        quality = f"unexplained {error(our_saes):.4f}, {error(saes):.4f}"
        yield Comparison(work, peer, our_seconds, seconds, quality)


def comparisons():
    for shape in SHAPES:
        yield from compare(*shape)
