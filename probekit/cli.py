"""The `probekit` command: a thin layer over the Python calls."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import probekit
from probekit.errors import ProbekitError, is_disk_full, is_out_of_memory, printable, suggestion

RESUME = "Finished work is kept: the same command resumes."
set_option = click.option(
    "--set", "changes", metavar="KEY=VALUE", multiple=True, help="Change one setting."
)
examples_option = click.option(
    "--no-examples", is_flag=True, help="Leave out excerpts of the text that the model read."
)
target_option = click.option(
    "--target", metavar="NAME", required=True, help="The capability, such as sciq/acc."
)
level_option = click.option(
    "--level",
    type=float,
    help="The threshold rule's level; for an accuracy, 0.9 or 90.  [default: halfway]",
)
kind_option = click.option(
    "--kind",
    type=click.Choice(["accuracy", "loss", "score"]),
    help="A loss falls; a score rises on any scale.  [default: by its name and values]",
)
step_option = click.option(
    "--step", metavar="COLUMN", help="A table's step column.  [default: by its name]"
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
    from probekit.config.recipe import parse_yaml

    overrides: dict[str, object] = {}
    for change in changes:
        key, equals, value = change.partition("=")
        if not equals:
            raise ProbekitError(f'--set takes KEY=VALUE, not "{change}"')
        # A later --set applies last, even where it repeats a key.
        overrides.pop(key.strip(), None)
        overrides[key.strip()] = parse_yaml(value, f"--set {key}")
    return overrides


@click.group(
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Example: probekit run quickstart",
)
@click.version_option(package_name="probekit-emergence")
def main() -> None:
    """Test whether a model's internals show a capability coming before its accuracy does."""


@main.command(epilog="Example: probekit run checkpoints --model my-trainer-output")
@click.argument("recipe")
@click.option("--model", metavar="REF", help="Other checkpoints: a Hub id or a folder.")
@click.option("--out", metavar="DIR", help="The output folder.  [default: runs/<recipe>]")
@set_option
@examples_option
@click.option("--dry-run", is_flag=True, help="Show the work, disk and downloads ahead, and stop.")
@click.option("--ray", metavar="ADDRESS", help="Use a Ray cluster: local, auto or HOST:PORT.")
@click.option("--task-cpus", type=int, help="With --ray, each task's cores.  [default: 1]")
@click.option("--task-gpus", type=float, help="Its share of a GPU.  [default: 1, if there are any]")
def run(
    recipe: str,
    model: str | None,
    out: str | None,
    changes: tuple[str, ...],
    no_examples: bool,
    dry_run: bool,
    **cluster: Any,
) -> None:
    """Run or resume RECIPE: a YAML file, or one that `probekit recipes` lists."""
    from probekit.config.recipe import load_recipe
    from probekit.execution.freshness import receipt_in
    from probekit.execution.ray import cluster_settings

    with _plain_errors():
        overrides = _overrides(changes) | ({"examples": False} if no_examples else {})
        loaded, ray = load_recipe(recipe, model, overrides), cluster_settings(**cluster)
        receipt = receipt_in(folder := loaded.folder(out))
        if dry_run:
            from probekit.commands.dry_run import estimate_recipe

            click.echo(estimate_recipe(loaded, folder))
        elif receipt and receipt.stamp and receipt.stamp == loaded.stamp(folder):
            click.echo(receipt.summary)
        else:
            from probekit.execution.progress import Progress
            from probekit.pipeline import run_recipe

            click.echo(run_recipe(loaded, folder, Progress(), ray))


@main.command(epilog="Example: probekit analyze log.csv --target eval/accuracy")
@click.argument("path")
@target_option
@click.option("--rule", type=click.Choice(["threshold", "jump"]), help="[default: threshold]")
@level_option
@kind_option
@click.option("--hold", type=int, help="The checkpoints in a row that show a rise.  [default: 3]")
@click.option("--max-lag", type=int, help="In checkpoints.  [default: 5]")
@step_option
@click.option("--run", metavar="NAME", help="Keep only this run.")
@click.option("--out", metavar="DIR", help="The output folder.  [default: runs/analyze-<name>]")
def analyze(path: str, out: str | None, **options: Any) -> None:
    """Test the curves in PATH: a table, a spreadsheet, JSON, a printed log, the logs of W&B,
    TensorBoard, MLflow, a Trainer or lm-evaluation-harness, or a folder of any of these."""
    with _plain_errors():
        folder = out or Path("runs", f"analyze-{Path(path).resolve().stem}")
        given = {name: value for name, value in options.items() if value is not None}
        click.echo(probekit.analyze(path, out=folder, **given))


@main.command(epilog="Example: probekit sites EleutherAI/pythia-410m")
@click.argument("ref")
@set_option
def sites(ref: str, changes: tuple[str, ...]) -> None:
    """List the hook sites of REF, with their widths: a Hub id, a folder or a recipe file."""
    with _plain_errors():
        widths = probekit.sites(ref, _overrides(changes))
    longest = max(map(len, widths), default=0)
    for site, width in widths.items():
        click.echo(f"{printable(site):<{longest}}  {width}")


@main.group(epilog="Example: probekit forecast fit runs/study --target test_acc --out mine.json")
def forecast() -> None:
    """Fit a forecaster of emergence on a study, and score it on other runs."""


@forecast.command(epilog="Example: probekit forecast fit runs.csv --target acc --out mine.json")
@click.argument("study")
@target_option
@click.option("--out", metavar="FILE", required=True, help="The forecaster, as JSON.")
@click.option("--signals", metavar="NAME", multiple=True, help="Try only these; * is a wildcard.")
@level_option
@kind_option
@step_option
def fit(study: str, **options: Any) -> None:
    """Fit on STUDY: an output folder, or anything that analyze reads."""
    from probekit.forecast import commands

    with _plain_errors():
        click.echo(printable(str(commands.fit(study, **options))))


@forecast.command(epilog="Example: probekit forecast evaluate mine.json others.csv --out scores")
@click.argument("file")
@click.argument("study")
@click.option("--out", metavar="DIR", help="The output folder.  [default: runs/evaluate-<name>]")
@step_option
def evaluate(file: str, study: str, out: str | None, step: str | None) -> None:
    """Score the forecaster in FILE on the runs of STUDY that it was not fitted on."""
    from probekit.forecast import commands

    with _plain_errors():
        folder = out or Path("runs", f"evaluate-{Path(study).resolve().stem}")
        click.echo(commands.evaluate(file, study, out=folder, step=step))


@main.command(epilog="Example: probekit watch mine.json my-trainer-output")
@click.argument("file")
@click.argument("path")
@click.option("--recipe", help="What to measure on checkpoints.  [default: checkpoints]")
@set_option
@click.option("--config", default="", metavar="NAME", help="The run's configuration in the study.")
@click.option("--out", metavar="DIR", help="The output folder.  [default: runs/watch-<name>]")
@step_option
@click.option("--every", type=click.FloatRange(0.01), default=10.0, help="Seconds between looks.")
@click.option("--once", is_flag=True, help="Give the current forecast, and stop.")
def watch(file: str, path: str, changes: tuple[str, ...], **options: Any) -> None:
    """Follow PATH, a folder of checkpoints or a training log, with the forecaster in FILE."""
    with _plain_errors():
        for update in probekit.watch(file, path, overrides=_overrides(changes), **options):
            click.echo(update.message)


@main.command(epilog="Example: probekit report runs/quickstart --no-examples")
@click.argument("folder", metavar="DIR")
@examples_option
def report(folder: str, no_examples: bool) -> None:
    """Draw the figures and report.html again, from the results in DIR."""
    from probekit.commands.report import redraw

    with _plain_errors():
        click.echo(redraw(folder, examples=not no_examples))


@main.command(epilog="Example: probekit init my-trainer-output --out mine.yaml")
@click.argument("ref")
@click.option("--out", metavar="FILE", default="recipe.yaml", show_default=True)
@set_option
def init(ref: str, out: str, changes: tuple[str, ...]) -> None:
    """Look at REF, a Hub id or a folder of checkpoints, and write a commented recipe for it."""
    with _plain_errors():
        file = probekit.init(ref, out, _overrides(changes))
    click.echo(f"Wrote {file}. Next: probekit run {shlex.quote(str(file))} --dry-run")


@main.command(epilog="Example: probekit recipes grokking_study > mine.yaml")
@click.argument("name", required=False)
def recipes(name: str | None) -> None:
    """List the recipes that ship, or print the one called NAME."""
    from probekit.config.recipe import shipped_recipes

    texts = {stem: file.read_text("utf-8") for stem, file in shipped_recipes().items()}
    if name is not None and name not in texts:
        raise click.ClickException(printable(f'no recipe "{name}"; {suggestion(name, texts)}'))
    summaries = (f"{stem:<20}{text.splitlines()[0].lstrip('# ')}" for stem, text in texts.items())
    click.echo(texts[name].rstrip() if name else "\n".join(summaries))


@main.command(epilog="Example: probekit schema > probekit.schema.json")
def schema() -> None:
    """Print the JSON Schema of recipes, for completion in an editor."""
    from probekit.config.schema import recipe_schema

    click.echo(json.dumps(recipe_schema(), indent=2))
