"""TopK SAEs trained by SAELens's own trainer, on centred activations of unit variance."""

import contextlib
import io

import torch
from sae_lens import TopKTrainingSAE, TopKTrainingSAEConfig
from sae_lens.config import SAETrainerConfig
from sae_lens.training.sae_trainer import SAETrainer


def standardised(x, held_out):
    mean, scale = x.mean(0), x.var(0).mean().sqrt()
    return (x - mean) / scale, (held_out - mean) / scale


def unexplained(reconstruction, x):
    return ((reconstruction - x).square().sum() / (x - x.mean(0)).square().sum()).item()


def sae_lens(x, features, k, steps, batch_size, rate, seed=0, sparse=False):
    """With a warm-up and a final decay, and on a GPU with autocast, as its docs advise."""
    torch.manual_seed(seed)
    device = str(x.device)
    shape = TopKTrainingSAEConfig(
        x.shape[1], features, k=k, use_sparse_activations=sparse, device=device
    )
    config = SAETrainerConfig(
        total_training_samples=steps * batch_size,
        train_batch_size_samples=batch_size,
        lr=rate,
        lr_end=0,
        lr_warm_up_steps=int(0.03 * steps),
        lr_decay_steps=int(0.4 * steps),
        device=device,
        autocast=x.is_cuda and not sparse,
    )
    batches = (x[torch.randint(len(x), (batch_size,), device=device)] for _ in range(steps))
    with contextlib.redirect_stderr(io.StringIO()):
        return SAETrainer(config, TopKTrainingSAE(shape), batches).fit().requires_grad_(False)
