"""From a `ref` to its checkpoints' files, by step."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from probekit.errors import ProbekitError, at, cause_of
from probekit.steps import names_by_step, step_in
from probekit.store import Store

from ..state_dicts import SUFFIXES
from .hub import Revision, Unreachable, commits_by_name, one_revision
from .settings import HuggingFaceSettings
from .snapshot import CONFIG, LORA_CONFIG, Folder, Snapshot

LISTING_THREADS = 4
CONFIGS = (CONFIG, LORA_CONFIG)


class Found(NamedTuple):
    name: str
    snapshots: dict[int, Snapshot]
    around: Snapshot | None = None
    """The folder that holds them, where a tokenizer may have been saved once for all."""
    notes: tuple[str, ...] = ()


def lone(ref: str, revision: str | None = None) -> Snapshot:
    path = Path(ref).expanduser()
    if path.is_file():
        raise ProbekitError(f'"{ref}" is a file; name the folder that save_pretrained wrote')
    return Folder(path) if path.is_dir() else one_revision(ref, revision or "main")


def _chosen(names: list[str], settings: HuggingFaceSettings) -> dict[int, str]:
    by_step = names_by_step(names, settings.pattern)
    if settings.pattern and not by_step:
        raise ProbekitError(
            f'model.pattern: nothing with a step in {settings.ref} matches "{settings.pattern}"; '
            f"it has {', '.join(sorted(names)[-3:]) or 'no folders'}"
        )
    with at("model.checkpoints"):
        return {step: by_step[step] for step in settings.checkpoints.of(by_step)} if by_step else {}


def _in_folder(folder: Path, settings: HuggingFaceSettings) -> Found:
    name, top = folder.resolve().name, Folder(folder)
    for home in folder, folder / "checkpoints":
        inner = [path.name for path in home.iterdir() if path.is_dir()] if home.is_dir() else []
        is_last_resort = home != folder or not (folder / "checkpoints").is_dir()
        if (is_last_resort or names_by_step(inner, settings.pattern)) and (
            steps := _chosen(inner, settings)
        ):
            found: dict[int, Snapshot] = {step: Folder(home / each) for step, each in steps.items()}
            # DeepSpeed keeps its own state inside a checkpoint, in a folder like `global_step500`.
            if any(each.matching(CONFIGS) for each in found.values()) or not top.matching(CONFIGS):
                return Found(name, found, top)
    if not top.matching(CONFIGS):
        hint = (
            "for state dicts, name the function that builds the model in model.factory"
            if top.matching(f"*{suffix}" for suffix in SUFFIXES)
            else "for other names, set model.pattern, with {step} for the step"
        )
        raise ProbekitError(
            f'"{folder}" has no config.json, and no folders named like checkpoint-500; {hint}'
        )
    return Found(name, {step_in(name) or 0: top})


def _on_hub(repo: str, settings: HuggingFaceSettings, store: Store | None) -> Found:
    if settings.revision is not None:
        return Found(repo, {step_in(settings.revision) or 0: one_revision(repo, settings.revision)})
    try:
        commits = commits_by_name(repo)
    except Unreachable as error:
        main = one_revision(repo, "main")
        wants_series = settings.pattern or settings.checkpoints != type(settings.checkpoints)()
        if wants_series or not (error.is_refusal or isinstance(main, Folder)):
            raise ProbekitError(
                f'the Hub would not list the revisions of "{repo}": '
                f"{cause_of(error.__cause__ or error)}"
            ) from error
        return Found(
            repo,
            {0: main},
            notes=(f"The Hub would not list the revisions of {repo}, so only main is read.",),
        )
    steps = _chosen(list(commits), settings)
    if not steps:
        return Found(repo, {0: one_revision(repo, "main")})
    with ThreadPoolExecutor(LISTING_THREADS) as pool:
        revisions = pool.map(
            lambda name: Revision(repo, name, commits[name], store), steps.values()
        )
        return Found(repo, dict(zip(steps, revisions, strict=True)))


def find_snapshots(ref: str, settings: HuggingFaceSettings, store: Store | None = None) -> Found:
    """A lone checkpoint whose name has no step is step 0. A `store` keeps the Hub's listings."""
    path = Path(ref).expanduser()
    if path.is_file():
        raise ProbekitError(
            f'"{ref}" is a file; name a folder, or for a state dict set model.factory'
        )
    return _in_folder(path, settings) if path.is_dir() else _on_hub(ref, settings, store)
