"""Prints a Markdown table of the benchmarks named, or of all."""

import importlib

import click

NAMES = (
    "sweep",
    "grokking_step",
    "relu_sae",
    "topk_sae",
    "graph_metrics",
    "capture",
    "study_training",
    "watcher",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
def main(names):
    click.echo("| Work | Peer | probekit | Peer's time | Ratio | Quality (ours, peer's) |")
    click.echo("|---|---|---|---|---|---|")
    for name in names or NAMES:
        for comparison in importlib.import_module(f"benchmarks.{name}").comparisons():
            click.echo(comparison)


if __name__ == "__main__":
    main()
