"""Hugging Face models: a Hub repository's revisions, a folder of checkpoints, or one model."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probekit.adapter import Adapter, Batch, Run
from probekit.errors import ProbekitError
from probekit.execution.freshness import CannotTell, stamp_of

from ..language.settings import BUILT_IN_TEXT
from .settings import HuggingFaceSettings

if TYPE_CHECKING:
    import torch

    from probekit.store import Store


def _open(settings: HuggingFaceSettings, store: "Store", device: "torch.device") -> Run:
    from .run import HuggingFaceRun

    return HuggingFaceRun(settings, store, device)


def _capture(
    model: Any, texts: Sequence[str], site: str, tokenizer: Any, device: "torch.device"
) -> Iterator[Batch] | None:
    from .capture import capture

    return capture(model, texts, site, tokenizer, device)


def _of_ref(ref: str, revision: str | None) -> object:
    """With no `revision`, of all that a Hub model has."""
    if Path(ref).expanduser().exists():
        return stamp_of(ref)
    from .hub import commit_of, commits_by_name

    try:
        return commit_of(ref, revision) if revision else commits_by_name(ref)
    except ProbekitError as error:
        raise CannotTell from error


def _stamp(settings: HuggingFaceSettings) -> object:
    """Of all that a run reads."""
    source = settings.text.source
    return (
        settings.ref and _of_ref(settings.ref, settings.revision),
        [_of_ref(ref, "main") for ref in (settings.base, settings.tokenizer) if ref],
        sys.version if source == BUILT_IN_TEXT else stamp_of(source),
        [stamp_of(task.file) for task in settings.tasks.values()],
    )


ADAPTER = Adapter(
    HuggingFaceSettings,
    _open,
    _capture,
    claim=lambda given: bool(given.get("ref") or "training" in given),
    seed_keys=("model.training.seed",),
    stamp=_stamp,
)
