"""The script that a careful researcher would write: TransformerLens, SAELens, SciPy and igraph.

    python -m benchmarks.peer_sweep PLAN.json

It reads both sites in one pass that stops early, trains from memory, and keeps no files but its
table and figure. `workers` above 1 gives each core its own checkpoints.
"""

import json
import sys
from pathlib import Path

import igraph
import joblib
import numpy as np
import pandas as pd
import safetensors.torch
import torch
from matplotlib.figure import Figure
from scipy import stats

from .peer_graphs import by_igraph
from .peer_sae_lens import sae_lens, standardised, unexplained


def grokking(path, plan):
    from probekit.adapters.grokking.architectures import GrokkingTransformer
    from probekit.adapters.grokking.settings import Architecture

    model = GrokkingTransformer(97, Architecture()).to(plan["device"])
    model.load_state_dict(safetensors.torch.load_file(path))
    tokens, rows, hits = torch.load(plan["tokens"]).to(plan["device"]), [], []
    for batch in tokens.split(512 if tokens.is_cpu else len(tokens)):
        logits, cache = model.run_with_cache(batch, names_filter=plan["sites"])
        rows.append([cache[site][:, -1] for site in plan["sites"]])
        hits.append(logits.argmax(-1) == batch[:, :2].sum(1) % 97)
    return rows, torch.cat(hits).float().mean().item()


def language(path, plan):
    from transformer_lens.model_bridge import TransformerBridge

    model = TransformerBridge.boot_transformers(path, device=plan["device"])
    tokens, rows = torch.load(plan["tokens"]).to(plan["device"]), []
    depth = 1 + max(int(site.split(".")[1]) for site in plan["sites"])
    for batch in tokens.split(16 if tokens.is_cpu else 128):
        _, cache = model.run_with_cache(batch, names_filter=plan["sites"], stop_at_layer=depth)
        rows.append([cache[site][:, 1:].flatten(0, 1) for site in plan["sites"]])
    hits = model(tokens[:16]).argmax(-1)[:, :-1] == tokens[:16, 1:]
    return rows, hits.float().mean().item()


@torch.no_grad()
def read(path, plan):
    """Each site's training and held-out samples, and the accuracy."""
    rows, accuracy = {"grokking": grokking, "language": language}[plan["kind"]](path, plan)
    sizes = plan["samples"], plan["held_out"]
    sites = (torch.cat(site)[: sum(sizes)].split(sizes) for site in zip(*rows, strict=True))
    return [standardised(*site) for site in sites], accuracy


def graph_of(codes):
    """Pairs whose firings correlate by 0.1, and overlap past a Bonferroni-corrected 5% level."""
    fires, n = (codes > 0).float(), len(codes)
    together = (fires.T @ fires).cpu().double().numpy()
    counts = together.diagonal()
    spread = np.sqrt(counts * (n - counts)).clip(1)
    phi = (n * together - np.outer(counts, counts)) / np.outer(spread, spread)
    a, b = np.nonzero(np.triu(phi >= 0.1, 1))
    tails = stats.hypergeom.sf(together[a, b] - 1, n, counts[a], counts[b])
    alive = np.count_nonzero(counts)
    kept = tails <= 0.05 / (alive * (alive - 1) / 2)
    graph = igraph.Graph(len(counts), np.column_stack([a[kept], b[kept]]))
    return graph.subgraph(graph.vs.select(_degree_gt=0))


def measure(step, path, plan):
    (sites, accuracy), rows = read(path, plan), []
    for site, (x, held_out) in zip(plan["sites"], sites, strict=True):
        for seed in range(plan["seeds"]):
            sae = sae_lens(x, **plan["sae"], seed=seed)
            codes = sae.encode(x)
            metrics = by_igraph(graph_of(codes.to_dense()))
            metrics["unexplained_variance"] = unexplained(sae(held_out), held_out)
            rows.append({"step": step, "site": site, "seed": seed, "accuracy": accuracy} | metrics)
    return rows


def main(plan):
    calls = (joblib.delayed(measure)(step, path, plan) for step, path in plan["checkpoints"])
    table = pd.DataFrame([row for rows in joblib.Parallel(plan["workers"])(calls) for row in rows])
    table.to_csv(Path(plan["out"], "metrics.csv"), index=False)
    means = table.drop(columns="seed").groupby(["site", "step"]).mean()
    changes = means.groupby("site").diff()
    lags = {lag: changes.groupby("site").shift(lag).corrwith(changes["accuracy"]) for lag in (1, 5)}
    pd.DataFrame(lags).to_csv(Path(plan["out"], "leadlag.csv"))
    figure = Figure(figsize=(14, 8))
    for axes, metric in zip(figure.subplots(3, 4).flat, means, strict=False):
        axes.plot(means[metric].unstack("site"))
        axes.set_title(metric)
    figure.savefig(Path(plan["out"], "timelines.png"))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
