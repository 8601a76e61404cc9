"""The stamp of all that a Hugging Face run reads. Imports no torch."""

import sys
from pathlib import Path

from probekit.errors import ProbekitError
from probekit.execution.freshness import CannotTell, stamp_of

from ..language.settings import BUILT_IN_TEXT
from .settings import HuggingFaceSettings


def _of_ref(ref: str, revision: str | None) -> object:
    """With no `revision`, of all that a Hub model has."""
    if Path(ref).expanduser().exists():
        return stamp_of(ref)
    from .hub import commit_of, commits_by_name

    try:
        return commit_of(ref, revision) if revision else commits_by_name(ref)
    except ProbekitError as error:
        raise CannotTell from error


def stamp(settings: HuggingFaceSettings) -> object:
    source = settings.text.source
    return (
        settings.ref and _of_ref(settings.ref, settings.revision),
        [_of_ref(ref, "main") for ref in (settings.base, settings.tokenizer) if ref],
        sys.version if source == BUILT_IN_TEXT else stamp_of(source),
        [stamp_of(task.file) for task in settings.tasks.values()],
    )
