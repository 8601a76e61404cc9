"""The `probekit` command: a thin layer over the Python calls."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

import click

from probekit.errors import ProbekitError

RESUME = "Finished work is kept: the same command resumes."


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except ProbekitError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise click.ClickException(f"The disk is full; free some space. {RESUME}") from None
        raise click.ClickException(str(error)) from None
    except (MemoryError, RuntimeError) as error:
        # Torch's allocators raise RuntimeError, and only the message tells.
        if isinstance(error, RuntimeError) and not re.search(
            "(out of|allocate) memory", str(error)
        ):
            raise
        raise click.ClickException(
            f"Out of memory; use fewer features or samples. {RESUME}"
        ) from None
    except KeyboardInterrupt:
        click.echo(f"Stopped. {RESUME}", err=True)
        raise SystemExit(130) from None


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="probekit-emergence")
def main() -> None:
    """Test whether a model's internals show a capability coming before its accuracy does."""


@main.command(epilog="Example: probekit run quickstart --set probes.sparse.sae.k=16")
@click.argument("recipe")
@click.option("--model", metavar="REF", help="Other checkpoints: a Hub id or a folder.")
@click.option("--out", metavar="DIR", help="The output folder.  [default: runs/<recipe>]")
@click.option("--set", "changes", metavar="KEY=VALUE", multiple=True, help="Change one setting.")
@click.option("--dry-run", is_flag=True, help="Show the work, disk and downloads ahead, and stop.")
def run(
    recipe: str, model: str | None, out: str | None, changes: tuple[str, ...], dry_run: bool
) -> None:
    """Run or resume RECIPE: a YAML file, or quickstart, grokking or pythia_baseline."""
    from probekit.recipe import load_recipe, parse_yaml

    with _plain_errors():
        overrides: dict[str, object] = {}
        for change in changes:
            key, equals, value = change.partition("=")
            if not equals:
                raise ProbekitError(f'--set takes KEY=VALUE, not "{change}"')
            # A later --set applies last, even where it repeats a key.
            overrides.pop(key.strip(), None)
            overrides[key.strip()] = parse_yaml(value, f"--set {key}")
        loaded = load_recipe(recipe, model, overrides)

        from probekit.pipeline import estimate_recipe, run_recipe
        from probekit.progress import Progress

        folder = loaded.folder(out)
        click.echo(
            estimate_recipe(loaded, folder) if dry_run else run_recipe(loaded, folder, Progress())
        )
