"""A full-batch step of the paper's model, against `torch.nn.TransformerEncoder`, from one start."""

import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from probekit.adapters.grokking.model import renamed
from probekit.adapters.grokking.settings import GrokkingSettings
from probekit.adapters.grokking.trainer import Trainer

from .plain import PlainTransformer
from .timing import DEVICE, Comparison, timed

STEPS, REPEATS = 10, 5


def compare(modulus, width):
    torch.manual_seed(0)
    plain = PlainTransformer(modulus, width).to(DEVICE)
    optimizer = torch.optim.AdamW(plain.parameters(), 1e-3, weight_decay=0.1, fused=True)
    settings = GrokkingSettings(
        task={"modulus": modulus},
        architecture={"width": width, "mlp_width": 2 * width},
        training={"clip": 1},
    )
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(settings, Path(folder), DEVICE)
    trainer.model.load_state_dict(renamed(plain.state_dict()))
    tokens, answers = (part.to(DEVICE) for part in trainer.examples["train"])

    def plain_steps():
        for _ in range(STEPS):
            optimizer.zero_grad()
            F.cross_entropy(plain(tokens), answers).backward()
            torch.nn.utils.clip_grad_norm_(plain.parameters(), 1)
            optimizer.step()

    peer_seconds, _ = timed(plain_steps, REPEATS)
    with trainer.stepping() as advance:
        our_seconds, _ = timed(lambda: advance(STEPS), REPEATS)
    ours, theirs = (F.cross_entropy(m(tokens), answers).item() for m in (trainer.model, plain))
    return Comparison(
        f"A grokking step: mod {modulus}, width {width}",
        "plain torch",
        our_seconds / STEPS,
        peer_seconds / STEPS,
        f"loss after {STEPS * REPEATS} steps {ours:.4f}, {theirs:.4f}",
    )


def comparisons():
    yield from (compare(*shape) for shape in [(97, 128), (41, 48), (131, 192)])
