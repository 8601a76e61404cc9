"""Simulated runs whose truth is known: a capability, two losses, decoys and precursors."""

import numpy as np
import pandas as pd
from scipy.special import expit

DECOYS = ("white", "walk", "trend", "clock", "jumps_with", "jumps_after", "configuration")
NOISES = (0.01, 0, 0.002, 0.05, 0.02)
STEP = 100


def _decoy(kind, random, t, event, width, config, noise):
    wobble = random.normal(size=len(t))
    if kind == "white":
        return wobble
    if kind == "walk":
        return wobble.cumsum()
    if kind == "trend":
        return random.normal(1, 0.3) * (t / len(t)) ** random.uniform(0.3, 2) + 0.02 * wobble
    if kind == "clock":
        return t + noise * wobble
    if kind == "configuration":
        return config + noise * wobble
    delay = 0 if kind == "jumps_with" else random.uniform(1, 8)
    return expit((t - event - delay) / width) + noise * wobble


def simulate_run(random, checkpoints, event, width=1.0, config=0, decoys=DECOYS, count=30):
    """Curves by name. The decoys take turns, and range from noiseless to noisier than the score."""
    t = np.arange(checkpoints, dtype=float)
    rise = expit((t - event) / width)
    curves = {
        "test_acc": (0.08 + 0.87 * rise + random.normal(0, 0.01, checkpoints)).clip(0, 1),
        "test_loss": 4 * (1 - rise) + 0.3 + random.normal(0, 0.05, checkpoints),
        "train_loss": 3 * np.exp(-t / 3) + 0.05 + random.normal(0, 0.005, checkpoints),
    }
    for number in range(count):
        turn, place = divmod(number, len(decoys))
        kind, noise = decoys[place], NOISES[turn % len(NOISES)]
        curves[f"{kind}_{number}"] = _decoy(kind, random, t, event, width, config, noise)
    return curves


def simulate_study(
    random, runs=40, checkpoints=100, configs=1, precursor=None, in_loss=False, width=1.0, **decoys
):
    """Each run's curves and configuration. About a tenth of the runs are censored.

    `precursor` is the rank correlation of a signal's level with the event's step. With `in_loss`
    the training loss has that level too, so the signal adds nothing.
    """
    study = {}
    for run in range(runs):
        config, fate = run % configs, random.normal()
        event = checkpoints * 0.6 * np.exp(0.35 * fate) * (1 - 0.4 * config / configs)
        curves = simulate_run(random, checkpoints, event, width, config, **decoys)
        if precursor is not None:
            # For a normal pair, Spearman's is (6/π)·asin(r/2).
            r = 2 * np.sin(np.pi * precursor / 6)
            level = r * fate + np.sqrt(1 - r * r) * random.normal()
            curves["precursor"] = level + random.normal(0, 0.1, checkpoints)
            if in_loss:
                curves["train_loss"] += 0.3 + 0.1 * level
        study[f"run {run}"] = curves, f"config {config}"
    return study


def as_table(study):
    """As a user would log it: a column for each curve."""
    frames = [
        pd.DataFrame(np.column_stack(list(curves.values())), columns=list(curves))
        for curves, _ in study.values()
    ]
    sizes = [len(frame) for frame in frames]
    return pd.concat(frames, ignore_index=True).assign(
        step=STEP * np.concatenate([np.arange(size) for size in sizes]),
        run=np.repeat(list(study), sizes),
        config=np.repeat([config for _, config in study.values()], sizes),
    )


def one_run_table(curves):
    return as_table({"run": (curves, "")})
