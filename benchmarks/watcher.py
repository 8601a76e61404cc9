"""What a `Watcher` costs a training loop at its defaults, when it is called at every step."""

import time

import numpy as np
import torch

import probekit

from .simulated import as_table, simulate_study
from .timing import Comparison

SECONDS = 10


def comparisons():
    table = as_table(simulate_study(np.random.default_rng(0), 30, 30, precursor=0.99, count=0))
    forecaster = probekit.forecast.fit(
        table.rename(columns={"precursor": "weight_norm"}), "test_acc"
    )
    for width in 64, 1024:
        model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(4)))
        optimizer, x = torch.optim.AdamW(model.parameters()), torch.randn(256, width)
        watcher, training, watching, step = probekit.Watcher(forecaster, log=len), 0, 0, 100
        while training < SECONDS:
            start, step = time.perf_counter(), step + 1
            optimizer.zero_grad()
            (loss := model(x).square().mean()).backward()
            optimizer.step()
            middle = time.perf_counter()
            watcher(model, step, test_acc=0.1, test_loss=4.0, train_loss=loss)
            training, watching = training + middle - start, watching + time.perf_counter() - middle
        work = f"A loop of {1000 * training / (step - 100):.2g} ms steps, watched at each"
        yield Comparison(
            work,
            "its own steps",
            training + watching,
            training,
            f"the watcher adds {watching / training:.1%}",
        )
