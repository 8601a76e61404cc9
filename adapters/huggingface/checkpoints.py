"""From a `ref` to its checkpoints' files, by step."""

import functools
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from probekit.config.selection import Selection
from probekit.curves.trainer_folder import latest_training
from probekit.errors import ProbekitError, cause_of
from probekit.steps import (
    WEIGHT_SUFFIXES,
    checkpoint_homes,
    find_checkpoints,
    names_by_step,
    step_in,
)
from probekit.store import Store

from ..state_dicts import chosen
from . import hub
from .settings import HuggingFaceSettings
from .snapshot import CONFIGS, Folder, Snapshot

LISTING_THREADS = 4


class Snapshots(NamedTuple):
    """A run's checkpoints, as they were found."""

    name: str
    by_step: Mapping[int, Snapshot]
    around: Snapshot | None = None
    """The folder that holds them, where a tokenizer may have been saved once for all."""
    notes: tuple[str, ...] = ()
    is_whole: bool = True
    """False if there may be more, which could not be listed."""


def single_snapshot(ref: str, revision: str | None = None) -> Snapshot:
    path = Path(ref).expanduser()
    if path.is_file():
        raise ProbekitError(f'"{ref}" is a file; name the folder that save_pretrained wrote')
    return Folder(path) if path.is_dir() else hub.one_revision(ref, revision or "main")


def _no_match(names: Iterable[str], settings: HuggingFaceSettings) -> ProbekitError:
    return ProbekitError(
        f'model.pattern: nothing with a step in {settings.ref} matches "{settings.pattern}"; '
        f"it has {', '.join(sorted(names)[-3:]) or 'no folders'}"
    )


def _chosen_revisions(names: Collection[str], settings: HuggingFaceSettings) -> dict[int, str]:
    by_step = names_by_step(names, settings.pattern)
    if settings.pattern and not by_step:
        raise _no_match(names, settings)
    return by_step and chosen(by_step, settings)


def _in_folder(folder: Path, settings: HuggingFaceSettings) -> Snapshots:
    name, top, latest = folder.resolve().name, Folder(folder), functools.cache(latest_training)
    for paths in find_checkpoints(
        folder, settings.pattern, with_files=False, left_out=lambda home: latest(home).left_out
    ):
        found = {step: Folder(path) for step, path in chosen(paths, settings).items()}
        # DeepSpeed keeps its own state inside a checkpoint, in a folder like `global_step500`.
        if any(each.matching(CONFIGS) for each in found.values()) or not top.matching(CONFIGS):
            return Snapshots(name, found, top, latest(paths[min(paths)].parent).notes)
    if settings.pattern:
        inner = checkpoint_homes(folder)[-1].iterdir()
        raise _no_match((path.name for path in inner if path.is_dir()), settings)
    if not top.matching(CONFIGS):
        hint = (
            "for state dicts, name the function that builds the model in model.factory"
            if top.matching(f"*{suffix}" for suffix in WEIGHT_SUFFIXES)
            else "for other names, set model.pattern, with {step} for the step"
        )
        raise ProbekitError(
            f'"{folder}" has no config.json, and no folders named like checkpoint-500; {hint}'
        )
    return Snapshots(name, {step_in(name) or 0: top}, notes=latest(folder).notes)


def _unlisted(repo: str, settings: HuggingFaceSettings, error: hub.Unreachable) -> Snapshots:
    """As the Hub last listed it, or else as far as the user's cache has it."""
    why = f"The Hub would not list the revisions of {repo}"
    listed = hub.cached_listing(repo, hub.REFS)
    commits = hub.cached_commits(repo) if listed is None else listed
    if (listed is not None or names_by_step(commits, settings.pattern)) and (
        steps := _chosen_revisions(commits, settings)
    ):
        found = {n: hub.cached_revision(repo, name, commits[name]) for n, name in steps.items()}
        which = "in your Hugging Face cache" if listed is None else "that it last listed"
        note = f"{why}, so those {which} are read."
        return Snapshots(repo, found, notes=(note,), is_whole=listed is not None)
    refusal = ProbekitError(
        f'the Hub would not list the revisions of "{repo}", and none is cached: '
        f"{cause_of(error.__cause__ or error)}"
    )
    if listed is None and (settings.pattern or settings.checkpoints != Selection()):
        raise refusal from error
    main = hub.one_revision(repo, "main")
    if listed is not None:
        return Snapshots(repo, {0: main})
    if not (error.is_refusal or isinstance(main, Folder)):
        raise refusal from error
    return Snapshots(repo, {0: main}, notes=(f"{why}, so only main is read.",), is_whole=False)


def _on_hub(repo: str, settings: HuggingFaceSettings, store: Store | None) -> Snapshots:
    if settings.revision is not None:
        step = step_in(settings.revision) or 0
        return Snapshots(repo, {step: hub.one_revision(repo, settings.revision)})
    try:
        commits = hub.commits_by_name(repo)
        if not (steps := _chosen_revisions(commits, settings)):
            return Snapshots(repo, {0: hub.one_revision(repo, "main")})
        with ThreadPoolExecutor(LISTING_THREADS) as pool:
            revisions = pool.map(
                lambda name: hub.listed_revision(repo, name, commits[name], store), steps.values()
            )
            return Snapshots(repo, dict(zip(steps, revisions, strict=True)))
    except hub.Unreachable as error:
        return _unlisted(repo, settings, error)


def find_snapshots(
    ref: str, settings: HuggingFaceSettings, store: Store | None = None
) -> Snapshots:
    """A lone checkpoint whose name has no step is step 0. A `store` keeps the Hub's listings."""
    path = Path(ref).expanduser()
    if path.is_file():
        raise ProbekitError(
            f'"{ref}" is a file; name a folder, or for a state dict set model.factory'
        )
    return _in_folder(path, settings) if path.is_dir() else _on_hub(ref, settings, store)
