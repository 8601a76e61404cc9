"""A full-batch step of the paper's model, against `torch.nn.TransformerEncoder`, from one start."""

import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from probekit.adapters.grokking.settings import GrokkingSettings, Training
from probekit.adapters.grokking.trainer import Trainer, gradient_of
from probekit.adapters.grokking.weights import renamed

from probekit.kernels import CPU

from .plain import PlainTransformer
from .timing import Comparison, timed

STEPS = 60


def comparisons():
    torch.manual_seed(0)
    plain = PlainTransformer()
    optimizer = torch.optim.AdamW(plain.parameters(), 1e-3, weight_decay=0.1)
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(GrokkingSettings(training=Training(clip=1)), Path(folder), CPU)
    trainer.model.load_state_dict(renamed(plain.state_dict()))
    tokens, answers = examples = trainer.examples["train"]

    def plain_step():
        optimizer.zero_grad()
        F.cross_entropy(plain(tokens), answers).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1)
        optimizer.step()

    peer_seconds, _ = timed(plain_step, STEPS)
    with gradient_of(trainer.model, examples) as backward:
        our_seconds, _ = timed(lambda: trainer.update(backward), STEPS)
    ours, theirs = (F.cross_entropy(m(tokens), answers).item() for m in (trainer.model, plain))
    quality = f"loss after {STEPS} steps {ours:.4f}, {theirs:.4f}"
    yield Comparison("A grokking step", "plain torch", our_seconds, peer_seconds, quality)
