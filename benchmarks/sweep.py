"""A whole sweep from a cold store, against `peer_sweep.py`: 20 checkpoints, 2 sites, 4 seeds.

A pilot on three checkpoints, which isn't timed, gives each side its best rate, the peer its faster
mode, and us the fewest tenths of its steps that reach its held-out error. Both then do the same
work, so our controls and further signals are off. We also write all our figures and the page.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import pandas as pd
import torch

import probekit
from probekit.config.recipe import load_recipe
from probekit.execution.progress import Progress
from probekit.sae.quality import unexplained_variance
from probekit.stages.resolve import recipe_device, resolve_run
from probekit.store import Store

from . import peer_sweep
from .peer_sae_lens import sae_lens, unexplained
from .timing import DEVICE, Comparison, timed

# The two models are trained once, and kept here.
TRAINED = Store(Path("runs/benchmarks").absolute())
SEEDS, RATES = 4, (2e-3, 5e-3, 1e-2, 2e-2, 4e-2)
SWEEPS = {
    "grokking": {
        "training": {
            "adapter": "grokking",
            "training": {
                "decay": 2,
                "betas": [0.9, 0.98],
                "clip": 1,
                "evaluate_every": 100,
                "checkpoint_every": 100,
            },
            "stop": {"max_steps": 2000, "settled_above": None},
        },
        "model": {"adapter": "grokking"},
        "sites": ["blocks.0.hook_resid_post", "blocks.1.hook_resid_post"],
        "sampling": {"pooling": "last", "samples": 8192, "held_out": 1024},
        "sae": {"features": 512, "k": 8, "steps": 500, "batch_size": 256},
    },
    "language": {
        "training": {
            "adapter": "huggingface",
            "context": 64,
            "training": {
                "layers": 3,
                "width": 192,
                "mlp_width": 512,
                "vocabulary": 1024,
                "batch_size": 16,
                "rate": 2e-3,
                "steps": 950,
                "checkpoint_every": 50,
            },
        },
        "model": {"adapter": "huggingface"},
        "sites": ["blocks.0.hook_resid_post", "blocks.1.hook_resid_post"],
        "sampling": {"samples": 8192, "held_out": 1024},
        "sae": {"features": 768, "k": 16, "steps": 300, "batch_size": 256},
    },
}


def opened(recipe):
    loaded = load_recipe(recipe)
    return resolve_run(loaded, loaded.runs[0], TRAINED, recipe_device(loaded)).run


def plan_of(kind, sweep, folder):
    """The peer's, with the same checkpoints and the same tokens, which it gets ready made."""
    trained = opened({"model": sweep["training"]})
    steps = [each.step for each in trained.checkpoints(Progress(quiet=True))]
    if kind == "grokking":
        ref, name = trained.training.path, "step_{:06d}.safetensors"
    else:
        ref, name = trained.series.entry.path, "checkpoint-{}"
    model, sampling = sweep["model"] | {"ref": str(ref)}, sweep["sampling"]
    tokens = opened({"model": model}).inputs(None).tokens
    if kind == "language":
        tokens = tokens[: (sampling["samples"] + sampling["held_out"]) // (tokens.shape[1] - 1) + 1]
    torch.save(tokens.clone(), folder / "tokens.pt")
    return model, sampling | {
        "kind": kind,
        "checkpoints": [(step, str(ref / name.format(step))) for step in steps],
        "tokens": str(folder / "tokens.pt"),
        "sites": sweep["sites"],
        "seeds": SEEDS,
        "device": str(DEVICE),
        "out": str(folder),
    }


def pilot(plan, sae):
    """The peer's settings, and ours."""
    paths = [path for _, path in plan["checkpoints"][3::7]]
    sets = [pair for path in paths for pair in peer_sweep.read(path, plan)[0]]

    def theirs(rate, sets):
        return fmean(unexplained(sae_lens(x, **sae, rate=rate)(y), y) for x, y in sets)

    def ours(settings, sets):
        saes = ((probekit.train_sae(x, **settings), y.cpu()) for x, y in sets)
        return fmean(unexplained_variance(*each) for each in saes)

    def seconds(sparse):
        short = sae | {"steps": 30, "rate": 1e-3, "sparse": sparse}
        return timed(lambda: sae_lens(sets[0][0], **short), 3)[0]

    rate = min(RATES, key=lambda rate: theirs(rate, sets[2:4]))
    best = min((sae | {"rate": rate} for rate in RATES), key=lambda own: ours(own, sets[2:4]))
    target = theirs(rate, sets)
    tenths = (best | {"steps": sae["steps"] * n // 10} for n in range(1, 31))
    own = next(own for own in tenths if ours(own, sets) <= target)
    return sae | {"rate": rate, "sparse": min((False, True), key=seconds)}, own


def command(*arguments):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return timed(lambda: subprocess.run([sys.executable, "-m", *arguments], check=True, **quiet))[0]


def compare(kind, sweep, folder):
    model, plan = plan_of(kind, sweep, folder)
    plan["sae"], own = pilot(plan, sweep["sae"])
    probe = sweep["sampling"] | {"site": sweep["sites"], "seeds": SEEDS, "controls": []}
    probe["sae"] = own
    recipe, out = folder / "recipe.yaml", folder / "out"
    recipe.write_text(json.dumps({"model": model, "signals": [], "probes": {"sparse": probe}}))

    python, result = timed(lambda: probekit.run(recipe, out=out, progress=False))
    python_again = timed(lambda: probekit.run(recipe, out=out, progress=False))[0]
    shutil.rmtree(out)
    cli, cli_again = (command("probekit", "run", recipe, "--out", out) for _ in range(2))
    ours = result.metrics.groupby("metric")["value"].mean()
    name = f"Sweep, {kind} model"
    for workers in (1, torch.get_num_threads()) if DEVICE.type == "cpu" else (1,):
        (folder / "plan.json").write_text(json.dumps(plan | {"workers": workers}))
        seconds = command("benchmarks.peer_sweep", folder / "plan.json")
        theirs = pd.read_csv(folder / "metrics.csv").mean(numeric_only=True)
        quality = (
            f"unexplained {ours['unexplained_variance']:.4f}, {theirs['unexplained_variance']:.4f}"
            f"; steps {own['steps']}, {plan['sae']['steps']}"
            f"; rates {own['rate']}, {plan['sae']['rate']}"
        )
        peer = "the script" if workers == 1 else "the script, a process to each core"
        yield Comparison(f"{name}, by the command", peer, cli, seconds, quality)
        if workers == 1:
            yield Comparison("The same, in a running Python", peer, python, seconds, "")
    yield Comparison(
        "The finished sweep again, by the command", "its first run", cli_again, cli, ""
    )
    yield Comparison("The same, in a running Python", "its first run", python_again, python, "")


def comparisons():
    for kind, sweep in SWEEPS.items():
        with tempfile.TemporaryDirectory() as folder:
            yield from compare(kind, sweep, Path(folder))
