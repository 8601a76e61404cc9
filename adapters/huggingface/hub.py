"""A Hub repository's revisions and files, through `huggingface_hub`.

When the Hub is out of reach, the user's cache serves. The Hub's listings are kept there too, beside
the files that they describe.
"""

import functools
import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub
from huggingface_hub import HfApi, RepoFile, constants

# `HTTPError` is that of its HTTP client, which is httpx in version 1 and httpx2 in version 2.
from huggingface_hub.errors import (  # type: ignore[attr-defined]
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    HTTPError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import tqdm

from probekit.errors import ProbekitError, cause_of, is_disk_full
from probekit.files import write_atomically
from probekit.store import Store

from .snapshot import CONFIGS, Folder, Snapshot

Answer = TypeVar("Answer")
BUSY = (429, 500, 502, 503, 504)
# The Hub counts requests in windows of 300 seconds.
TRIES, LONGEST_WAIT = 6, 301
REFS = "refs"


class Unreachable(ProbekitError):
    """The Hub can't be reached, or refuses to say."""

    def __init__(self, message: str, is_refusal: bool = False) -> None:
        super().__init__(message)
        self.is_refusal = is_refusal


class _Silent(tqdm):
    def __init__(self, *args: object, **options: object) -> None:
        super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]


def _cache_folder(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repo, repo_type="model"))


def _listing_file(repo: str, name: str) -> Path:
    return _cache_folder(repo) / "probekit" / f"{name}.json"


def _cache_listing(repo: str, name: str, listing: dict[str, Any]) -> None:
    # A cache that is read-only costs only the use offline.
    with suppress(OSError):
        write_atomically(_listing_file(repo, name), json.dumps(listing).encode())


def cached_listing(repo: str, name: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        return dict(json.loads(_listing_file(repo, name).read_bytes()))
    return None


def cached_commits(repo: str) -> dict[str, str]:
    """By name, the revisions that transformers or `hf download` fetched."""
    refs = _cache_folder(repo) / "refs"
    named = (file for file in refs.rglob("*") if file.is_file())
    return {file.relative_to(refs).as_posix(): file.read_text().strip() for file in named}


def _cached_snapshot(repo: str, commit: str) -> Path:
    return _cache_folder(repo) / "snapshots" / commit


def _wait_asked(response: Any) -> int | None:
    """In seconds. Every reply has a `RateLimit` header, but only a 429's is the cause."""
    if response.status_code == 429 and (limit := parse_ratelimit_headers(response.headers)):
        return limit.reset_in_seconds + 1
    asked = response.headers.get("Retry-After", "")
    return int(asked) if asked.isdecimal() else None


def _with_retries(request: Callable[[], Answer]) -> Answer:
    """The client waits out a busy Hub on downloads, but not when it starts a listing."""
    for attempt in range(TRIES - 1):
        try:
            return request()
        except HfHubHTTPError as error:
            if error.response.status_code not in BUSY:
                raise
            asked = _wait_asked(error.response)
            time.sleep(min(2**attempt if asked is None else asked, LONGEST_WAIT))
        except HTTPError as error:
            # Early clients of version 1 don't resume a download whose connection was dropped.
            if type(error).__name__ != "RemoteProtocolError":
                raise
    return request()


def _request(repo: str, request: Callable[[], Answer]) -> Answer:
    try:
        return _with_retries(request)
    except GatedRepoError as error:
        raise ProbekitError(
            f'"{repo}" is gated; accept its terms on the Hub, and log in'
        ) from error
    except (HFValidationError, RepositoryNotFoundError) as error:
        raise ProbekitError(
            f'"{repo}" is neither a folder nor a model on the Hub that you have access to'
        ) from error
    except RevisionNotFoundError as error:
        raise ProbekitError(f'"{repo}" has no such revision') from error
    except (OSError, HTTPError, OfflineModeIsEnabled) as error:
        if is_disk_full(error) or isinstance(error, PermissionError):
            raise
        raise Unreachable(
            f'"{repo}" is not a folder, and the Hub can\'t be reached or refuses it '
            f"({cause_of(error.__cause__ or error)}); check the name and the network",
            isinstance(error, HfHubHTTPError) and error.response.status_code not in BUSY,
        ) from error


def _listing(repo: str, commit: str) -> dict[str, tuple[int, str]]:
    """Each top-level file's size and content id."""
    tree = _request(repo, lambda: list(HfApi().list_repo_tree(repo, revision=commit)))
    files = {
        file.path: (file.size, file.lfs.sha256 if file.lfs else file.blob_id)
        for file in tree
        if isinstance(file, RepoFile) and Path(file.path).name == file.path
    }
    _cache_listing(repo, commit, files)
    return files


class Revision(Snapshot):
    """Pinned to a commit, so that its files can't change while they are read."""

    def __init__(
        self, repo: str, name: str, commit: str, files: dict[str, tuple[int, str]]
    ) -> None:
        self.repo, self.name, self.commit, self._files = repo, name, commit, files
        self.sizes = {file: size for file, (size, _) in self._files.items()}

    def content_id(self, file: str) -> str:
        return self._files[file][1]

    def download(self, file: str, into: Path | None = None) -> Path:
        """By default into the user's Hugging Face cache."""
        request = functools.partial(
            huggingface_hub.hf_hub_download,
            self.repo,
            file,
            revision=self.commit,
            local_dir=into,
            tqdm_class=_Silent,
        )
        try:
            return Path(str(_request(self.repo, request)))
        except Unreachable as error:
            raise Unreachable(
                f'{file} of "{self.repo}" at {self.name} is not on this machine, and the Hub '
                f"can't be reached or refuses it ({cause_of(error.__cause__ or error)}); "
                "check the network, or leave it out with model.checkpoints"
            ) from error.__cause__

    def folder_with(self, files: Iterable[str]) -> Path:
        (folder,) = {self.download(file).parent for file in files}
        return folder

    def is_cached(self, file: str) -> bool:
        return isinstance(
            huggingface_hub.try_to_load_from_cache(self.repo, file, revision=self.commit), str
        )


def listed_revision(repo: str, name: str, commit: str, store: Store | None = None) -> Revision:
    ask = functools.partial(_listing, repo, commit)
    files = store.entry("listings", 1, repo, commit).values(ask) if store else ask()
    return Revision(repo, name, commit, files)


def cached_revision(repo: str, name: str, commit: str) -> Snapshot:
    """The Hub is asked only if the cache has neither its listing nor its files."""
    if (files := cached_listing(repo, commit)) is not None:
        return Revision(repo, name, commit, files)
    if (folder := _cached_snapshot(repo, commit)).is_dir():
        return Folder(folder)
    try:
        return listed_revision(repo, name, commit)
    except Unreachable as error:
        raise Unreachable(
            f'{name} of "{repo}" is not on this machine, and the Hub can\'t be reached or refuses '
            "it; check the network, or leave it out with model.checkpoints"
        ) from error.__cause__


def commits_by_name(repo: str) -> dict[str, str]:
    refs = _request(repo, lambda: HfApi().list_repo_refs(repo))
    commits = {ref.name: ref.target_commit for ref in (*refs.tags, *refs.branches)}
    _cache_listing(repo, REFS, commits)
    return commits


def commit_of(repo: str, name: str) -> str:
    return str(_request(repo, lambda: HfApi().model_info(repo, revision=name)).sha)


def one_revision(repo: str, name: str) -> Snapshot:
    """If the Hub is out of reach, what the cache holds of it."""
    try:
        commit = commit_of(repo, name)
    except Unreachable:
        folder = _cached_snapshot(repo, cached_commits(repo).get(name, name))
        if not any((folder / file).is_file() for file in CONFIGS):
            raise
        return Folder(folder)
    revision = listed_revision(repo, name, commit)
    for file in revision.matching(CONFIGS)[:1]:
        # Asking by name makes the cache note which commit that is, for use offline.
        download = huggingface_hub.hf_hub_download
        _request(repo, functools.partial(download, repo, file, revision=name, tqdm_class=_Silent))
    return revision
