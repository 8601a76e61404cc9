"""TopK SAE training against SAELens: the same data, size, steps, batch, rate and schedule."""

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
    (our_seconds, our_sae), (peer_seconds, peer_sae) = ours(steps), theirs(steps, sparse)
    return Comparison(
        f"TopK SAE: width {width:,}, {features:,} features, k {k}, {steps} batches of {batch_size}",
        f"SAELens, {'sparse' if sparse else 'dense'}",
        our_seconds,
        peer_seconds,
        f"unexplained {unexplained(our_sae, held_out):.3f}, {unexplained(peer_sae, held_out):.3f}",
    )


def comparisons():
    return (compare(*shape) for shape in SHAPES)
