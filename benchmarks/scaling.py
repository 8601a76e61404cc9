"""Time and peak memory of whole commands, at a usual size and at ten times that.

python -m benchmarks.scaling [checkpoints] [features] [tables] [verdicts]

Memory is the process's own peak, on Linux. It leaves out mapped files, which the system reclaims.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy import sparse

import probekit

from .simulated import as_table, simulate_study
from .timing import timed


def measured(*arguments, folder):
    return of_python("-m", "probekit", *arguments, "--out", tempfile.mkdtemp(dir=folder))


def of_python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max(
                [peak, *(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))]
            )
            time.sleep(0.02)
    if process.returncode:
        raise click.ClickException(f"this failed: {' '.join(command)}")
    return f"{time.perf_counter() - start:.1f} s | {peak / 2**20:.2f} GB"


def save_series(folder, count, width):
    """Of a two-layer model that reads bytes."""
    import tokenizers
    import torch
    import transformers

    config = transformers.GPTNeoXConfig(
        vocab_size=384,
        hidden_size=width,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=4 * width,
    )
    vocabulary = {
        c: i for i, c in enumerate(sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()))
    }
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder / "run")
    transformers.logging.disable_progress_bar()
    for step in range(count):
        torch.manual_seed(step)
        transformers.GPTNeoXForCausalLM(config).save_pretrained(folder / f"run/checkpoint-{step}")


def run_checkpoints(folder, *changes):
    options = [part for change in changes for part in ("--set", change)]
    return measured("run", "checkpoints", "--model", folder / "run", *options, folder=folder)


def checkpoints(folder):
    save_series(folder, 30, 256)
    for count, tokens in (3, 16_384), (3, 163_840), (30, 16_384):
        changes = [
            f"model.checkpoints={{count: {count}}}",
            f"probes.sparse.samples={tokens}",
            "probes.sparse.seeds=1",
            "probes.sparse.sae.steps=100",
        ]
        work = f"`run checkpoints`: {count} checkpoints, {tokens:,} tokens"
        yield work, run_checkpoints(folder, *changes)


def busy_codes(file):
    """Every feature fires, some far more than others, and half of them with their topic."""
    random, shape = np.random.default_rng(0), (1_000_000, 16)
    topics = 32 * random.integers(2048, size=(shape[0], 1)) + random.integers(32, size=shape)
    columns = np.hstack([topics, 65536 * random.random(shape) ** 3]).astype(np.int32).ravel()
    starts = np.arange(0, len(columns) + 1, 32, dtype=np.int32)
    codes = sparse.csr_array(
        (np.ones(len(columns), np.float32), columns, starts), (shape[0], 65536)
    )
    codes.sum_duplicates()
    sparse.save_npz(file, codes, compressed=False)


def features(folder):
    busy_codes(folder / "codes.npz")
    script = (
        "import probekit, sys, scipy.sparse; codes = scipy.sparse.load_npz(sys.argv[1]); "
        "assert probekit.graph_metrics(probekit.coactivation_graph(codes))['nodes'] > 60_000"
    )
    work = "`coactivation_graph` and metrics: a million samples, 65,536 features that all fire"
    yield work, of_python("-c", script, folder / "codes.npz")
    save_series(folder, 1, 64)
    sae = "{features: 65536, k: 32, steps: 200, batch_size: 1024}"
    probe = f"probes.sparse={{samples: 1000000, seeds: 1, controls: [shuffle], sae: {sae}}}"
    figures = run_checkpoints(folder, probe)
    table = pd.read_csv(next(folder.glob("*/metrics.csv"))).set_index("metric")["value"]
    size = f"{table['nodes']:,.0f} nodes and {table['edges']:,.0f} edges"
    yield f"`run checkpoints`: 65,536 features, k 32, a million tokens; {size}", figures


def tables(folder):
    random = np.random.default_rng(0)
    for rows in 100_000, 1_000_000:
        steps = np.arange(rows)
        columns = {f"signal_{n}": random.normal(size=rows).cumsum() for n in range(5)}
        pd.DataFrame({"step": steps, "acc": 0.1 + 0.8 * (steps > rows / 2), **columns}).to_csv(
            folder / "log.csv", index=False
        )
        yield (
            f"`analyze`: one run, {rows:,} rows of 7 columns",
            measured("analyze", folder / "log.csv", "--target", "acc", folder=folder),
        )


def verdicts(folder):
    for runs in 40, 400:
        table = as_table(simulate_study(np.random.default_rng(0), runs))
        table.to_csv(folder / "study.csv", index=False)
        size = f"{runs} runs of 100 checkpoints and 30 signals"
        yield (
            f"`probekit.analyze`: {size}",
            f"{timed(lambda: probekit.analyze(table, 'test_acc').signals, 3)[0]:.1f} s | ",
        )
        yield (
            f"`analyze`, with figures: {size}",
            measured("analyze", folder / "study.csv", "--target", "test_acc", folder=folder),
        )


PARTS = {part.__name__: part for part in (checkpoints, features, tables, verdicts)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts):
    click.echo("| Work | Time | Peak memory |\n|---|---|---|")
    for part in parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            for work, figures in PARTS[part](Path(folder)):
                click.echo(f"| {work} | {figures} |")


if __name__ == "__main__":
    main()
