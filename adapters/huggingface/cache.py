"""What the user's Hugging Face cache knows of a repository, for when the Hub is out of reach.

The Hub's own listings are kept there too, beside the files that they describe.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants
from huggingface_hub.file_download import repo_folder_name

from probekit.files import write_atomically


def _folder(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repo, repo_type="model"))


def keep_listing(repo: str, name: str, listing: dict[str, Any]) -> None:
    # A cache that is read-only costs only the use offline.
    with suppress(OSError):
        write_atomically(_folder(repo) / "probekit" / f"{name}.json", json.dumps(listing).encode())


def kept_listing(repo: str, name: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        return dict(json.loads((_folder(repo) / "probekit" / f"{name}.json").read_bytes()))
    return None


def cached_commits(repo: str) -> dict[str, str]:
    """By name, the revisions that transformers or `hf download` fetched."""
    refs = _folder(repo) / "refs"
    named = (file for file in refs.rglob("*") if file.is_file())
    return {file.relative_to(refs).as_posix(): file.read_text().strip() for file in named}


def cached_folder(repo: str, commit: str) -> Path:
    return _folder(repo) / "snapshots" / commit
