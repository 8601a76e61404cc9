"""The `probekit` command: a thin layer over the Python calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from probekit.errors import ProbekitError, is_disk_full, is_out_of_memory, printable

RESUME = "Finished work is kept: the same command resumes."
set_option = click.option(
    "--set", "changes", metavar="KEY=VALUE", multiple=True, help="Change one setting."
)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        click.echo(f"Stopped. {RESUME}", err=True)
        raise SystemExit(130) from None
    except Exception as error:
        if is_disk_full(error):
            message = f"The disk is full; free some space. {RESUME}"
        elif is_out_of_memory(error):
            message = f"Out of memory; use fewer features or samples. {RESUME}"
        elif isinstance(error, ProbekitError | OSError):
            message = printable(str(error))
        else:
            raise
        raise click.ClickException(message) from None


def _overrides(changes: tuple[str, ...]) -> dict[str, object]:
    from probekit.recipe import parse_yaml

    overrides: dict[str, object] = {}
    for change in changes:
        key, equals, value = change.partition("=")
        if not equals:
            raise ProbekitError(f'--set takes KEY=VALUE, not "{change}"')
        # A later --set applies last, even where it repeats a key.
        overrides.pop(key.strip(), None)
        overrides[key.strip()] = parse_yaml(value, f"--set {key}")
    return overrides


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="probekit-emergence")
def main() -> None:
    """Test whether a model's internals show a capability coming before its accuracy does."""


@main.command(epilog="Example: probekit run checkpoints --model my-trainer-output")
@click.argument("recipe")
@click.option("--model", metavar="REF", help="Other checkpoints: a Hub id or a folder.")
@click.option("--out", metavar="DIR", help="The output folder.  [default: runs/<recipe>]")
@set_option
@click.option("--dry-run", is_flag=True, help="Show the work, disk and downloads ahead, and stop.")
def run(
    recipe: str, model: str | None, out: str | None, changes: tuple[str, ...], dry_run: bool
) -> None:
    """Run or resume RECIPE: a YAML file, or one that ships, such as quickstart or checkpoints."""
    from probekit.recipe import load_recipe

    with _plain_errors():
        loaded = load_recipe(recipe, model, _overrides(changes))

        from probekit.estimate import estimate_recipe
        from probekit.pipeline import run_recipe
        from probekit.progress import Progress

        folder = loaded.folder(out)
        click.echo(
            estimate_recipe(loaded, folder) if dry_run else run_recipe(loaded, folder, Progress())
        )


@main.command(epilog="Example: probekit analyze log.csv --target eval/accuracy")
@click.argument("path")
@click.option("--target", metavar="NAME", required=True, help="The capability, such as sciq/acc.")
@click.option("--rule", type=click.Choice(["threshold", "jump"]), help="[default: threshold]")
@click.option("--level", type=float, help="The threshold rule's level.  [default: halfway]")
@click.option(
    "--kind",
    type=click.Choice(["accuracy", "loss", "score"]),
    help="A loss falls; a score rises on any scale.  [default: by the target's name]",
)
@click.option("--max-lag", type=int, help="In checkpoints.  [default: 5]")
@click.option("--step", metavar="COLUMN", help="A table's step column.  [default: by its name]")
@click.option("--run", metavar="NAME", help="Keep only this run.")
@click.option("--out", metavar="DIR", help="The output folder.  [default: runs/analyze-<name>]")
def analyze(path: str, out: str | None, **options: Any) -> None:
    """Test the curves in PATH: a CSV or TSV table, a W&B export, TensorBoard events,
    trainer_state.json, lm-evaluation-harness results, or an output folder."""
    from probekit import analysis

    with _plain_errors():
        folder = out or Path("runs", f"analyze-{Path(path).resolve().stem}")
        given = {name: value for name, value in options.items() if value is not None}
        click.echo(analysis.analyze(path, out=folder, **given))


@main.command(epilog="Example: probekit sites EleutherAI/pythia-410m")
@click.argument("ref")
@set_option
def sites(ref: str, changes: tuple[str, ...]) -> None:
    """List the hook sites of REF, with their widths: a Hub id, a folder or a recipe file."""
    with _plain_errors():
        from probekit import listing

        widths = listing.sites(ref, _overrides(changes))
    longest = max(map(len, widths), default=0)
    for site, width in widths.items():
        click.echo(f"{printable(site):<{longest}}  {width}")
