"""TopK SAE training against SAELens, with the same data, size, batch, rate and schedule.

It is timed twice: for the same steps, and for the fewest tenths of them that reach the same error.
"""

import contextlib
import io

import torch
from sae_lens import TopKTrainingSAE, TopKTrainingSAEConfig
from sae_lens.config import SAETrainerConfig
from sae_lens.training.sae_trainer import SAETrainer

import probekit
from probekit.sae import topk

from .activations import sparse_mixture
from .timing import Comparison, timed

# width, features, k, batch size, steps
SHAPES = [(128, 2048, 16, 512, 300), (384, 3072, 32, 512, 150), (1024, 4096, 32, 512, 100)]
SAMPLES, HELD_OUT = 40_000, 2000


def sae_lens(x, features, k, batch_size, steps, sparse):
    torch.manual_seed(0)
    width = x.shape[1]
    sae = TopKTrainingSAE(
        TopKTrainingSAEConfig(width, features, k=k, use_sparse_activations=sparse)
    )
    config = SAETrainerConfig(
        total_training_samples=steps * batch_size,
        train_batch_size_samples=batch_size,
        lr=topk.RATE_TIMES_ROOT_WIDTH * width**-0.5,
        lr_end=0,
        lr_warm_up_steps=int(topk.WARM_UP_SHARE * steps),
        lr_decay_steps=int(topk.COOL_DOWN_SHARE * steps),
    )
    batches = (x[torch.randint(len(x), (batch_size,))] for _ in range(steps))
    with contextlib.redirect_stderr(io.StringIO()):
        return SAETrainer(config, sae, batches).fit()


@torch.no_grad()
def unexplained(sae, x):
    return ((sae.decode(sae.encode(x)) - x).square().sum() / (x - x.mean(0)).square().sum()).item()


def compare(width, features, k, batch_size, steps):
    x, held_out = sparse_mixture(SAMPLES + HELD_OUT, width).split(SAMPLES)

    def theirs(steps, sparse):
        return timed(lambda: sae_lens(x, features, k, batch_size, steps, sparse))

    def ours(steps):
        return timed(lambda: probekit.train_sae(x, features, k, steps, batch_size, device="cpu"))

    ours(2), theirs(2, False), theirs(2, True)
    # SAELens has a dense and a sparse mode; it gets whichever is faster here.
    sparse = min((False, True), key=lambda sparse: theirs(6, sparse)[0])
    peer_seconds, peer_sae = theirs(steps, sparse)
    target = unexplained(peer_sae, held_out)

    def row(work, our_steps):
        seconds, sae = ours(our_steps)
        error = unexplained(sae, held_out)
        peer = f"SAELens, {'sparse' if sparse else 'dense'}"
        quality = f"unexplained {error:.3f}, {target:.3f}"
        return Comparison(work, peer, seconds, peer_seconds, quality), error

    name = f"TopK SAE: width {width:,}, {features:,} features, k {k}"
    yield row(f"{name}, {steps} batches of {batch_size}", steps)[0]
    for fewer in (steps * tenths // 10 for tenths in range(1, 11)):
        comparison, error = row(f"The same, to the peer's error: {fewer} batches", fewer)
        if error <= target:
            yield comparison
            return


def comparisons():
    for shape in SHAPES:
        yield from compare(*shape)
