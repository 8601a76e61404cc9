"""Training many small models: ours with a run to each core, against plain torch."""

from pathlib import Path

import joblib
import torch
import torch.nn.functional as F
from probekit.adapters.grokking.model import build, examples_of
from probekit.adapters.grokking.trainer import Trainer

from probekit.config.recipe import load_recipe
from probekit.execution.cores import CPU

from .timing import Comparison, timed

RUNS, STEPS = 8, 100


def optimizer_of(parameters, training):
    return torch.optim.AdamW(
        parameters, training.rate, training.betas, weight_decay=training.decay, fused=True
    )


def ours(settings):
    trainer = Trainer(settings, Path("unused"), CPU)
    with trainer.stepping() as advance:
        advance(STEPS)
    tokens, answers = trainer.examples["train"]
    return F.cross_entropy(trainer.model(tokens), answers).item()


def plain(settings):
    model, (tokens, answers) = build(settings), examples_of(settings)["train"]
    optimizer = optimizer_of(model.parameters(), settings.training)
    for _ in range(STEPS):
        optimizer.zero_grad()
        F.cross_entropy(model(tokens).double(), answers).backward()
        optimizer.step()
    return F.cross_entropy(model(tokens), answers).item()


def batched(every):
    models = [build(settings) for settings in every]
    tokens, answers = map(torch.stack, zip(*(examples_of(s)["train"] for s in every), strict=True))
    weights, _ = torch.func.stack_module_state(models)
    forward = torch.vmap(lambda own, x: torch.func.functional_call(models[0], own, x))
    optimizer = optimizer_of(weights.values(), every[0].training)

    def losses():
        return F.cross_entropy(
            forward(weights, tokens).double().mT, answers, reduction="none"
        ).mean(1)

    for _ in range(STEPS):
        optimizer.zero_grad()
        losses().sum().backward()
        optimizer.step()
    return losses().tolist()


def comparisons():
    recipe = load_recipe(
        "grokking_study", overrides={"study.seeds": RUNS, "model.training.warm_up": 0}
    )
    every = [spec.model for spec in recipe.runs]
    with joblib.parallel_config("loky", inner_max_num_threads=1), joblib.Parallel(-1) as parallel:

        def side_by_side(train):
            return parallel(map(joblib.delayed(train), every))

        side_by_side(ours)
        seconds, losses = timed(lambda: side_by_side(ours), 3)
        peers = {
            "plain torch, a run to each core": lambda: side_by_side(plain),
            "plain torch, batched by vmap": lambda: batched(every),
        }
        for peer, train in peers.items():
            peer_seconds, theirs = timed(train)
            quality = f"mean loss {sum(losses) / RUNS:.3f}, {sum(theirs) / RUNS:.3f}"
            yield Comparison(
                f"{RUNS} one-layer runs of {STEPS} steps", peer, seconds, peer_seconds, quality
            )
