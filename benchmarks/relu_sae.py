"""The paper's ReLU SAE over 8 seeds, against a plain torch loop, from the same initial weights."""

import statistics

from probekit.kernels import CPU, cores
from probekit.sae.quality import unexplained_variance
from probekit.sae.settings import Relu
from probekit.sae.training import train

from .activations import sparse_mixture
from .plain import plain_relu_sae
from .timing import Comparison, timed

SEEDS = range(8)
# Every epoch is the same work, so a fifth of the paper's hundred gives the ratio.
SETTINGS = Relu(epochs=20)


def comparisons():
    x, held_out = sparse_mixture(2000, 128).split(1000)

    def ours(settings=SETTINGS):
        with cores() as lent:
            return lent.map(lambda seed: train(x, settings, seed, CPU), SEEDS)

    def theirs(settings=SETTINGS):
        return [plain_relu_sae(x, settings, seed)[0] for seed in SEEDS]

    ours(Relu(epochs=1)), theirs(Relu(epochs=1))
    seconds, saes = zip(timed(ours), timed(theirs), strict=True)
    errors = [
        statistics.fmean(unexplained_variance(sae, held_out) for sae in side) for side in saes
    ]
    firing = saes[0][0].encode(x).gt(0).float().mean()
    yield Comparison(
        f"ReLU SAE: 8 seeds, 8,192 features ({firing:.0%} firing), {SETTINGS.epochs} epochs",
        "plain torch",
        *seconds,
        f"unexplained {errors[0]:.4f}, {errors[1]:.4f}",
    )
