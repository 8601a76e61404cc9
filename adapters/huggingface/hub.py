"""A Hub repository's revisions and files, through `huggingface_hub`."""

import functools
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import httpx2
import huggingface_hub
from huggingface_hub import HfApi, RepoFile
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils.tqdm import tqdm

from probekit.errors import ProbekitError, cause_of, is_disk_full
from probekit.store import Store

from .snapshot import Folder, Snapshot

Answer = TypeVar("Answer")
BUSY = (429, 500, 502, 503, 504)
TRIES, LONGEST_WAIT = 6, 300


class Unreachable(ProbekitError):
    """The Hub can't be reached, or refuses to say."""

    def __init__(self, message: str, is_refusal: bool = False) -> None:
        super().__init__(message)
        self.is_refusal = is_refusal


class _Silent(tqdm):
    def __init__(self, *args: object, **options: object) -> None:
        super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]


def _patiently(request: Callable[[], Answer]) -> Answer:
    """The client waits out a busy Hub on some calls, but not on all."""
    for attempt in range(TRIES - 1):
        try:
            return request()
        except HfHubHTTPError as error:
            if error.response.status_code not in BUSY:
                raise
            asked = error.response.headers.get("Retry-After", "")
            time.sleep(min(int(asked) if asked.isdecimal() else 2**attempt, LONGEST_WAIT))
    return request()


def _ask(repo: str, request: Callable[[], Answer]) -> Answer:
    try:
        return _patiently(request)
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
    except (OSError, httpx2.HTTPError, OfflineModeIsEnabled) as error:
        if is_disk_full(error) or isinstance(error, PermissionError):
            raise
        raise Unreachable(
            f'"{repo}" is not a folder, and the Hub can\'t be reached or refuses it '
            f"({cause_of(error.__cause__ or error)}); check the name and the network",
            isinstance(error, HfHubHTTPError) and error.response.status_code not in BUSY,
        ) from error


def _listing(repo: str, commit: str) -> dict[str, tuple[int, str]]:
    """Each top-level file's size and content id."""
    tree = _ask(repo, lambda: list(HfApi().list_repo_tree(repo, revision=commit)))
    return {
        file.path: (file.size, file.lfs.sha256 if file.lfs else file.blob_id)
        for file in tree
        if isinstance(file, RepoFile) and Path(file.path).name == file.path
    }


class Revision(Snapshot):
    """Pinned to a commit, so that its files can't change while they are read."""

    def __init__(self, repo: str, name: str, commit: str, store: Store | None = None) -> None:
        self.repo, self.name, self.commit = repo, name, commit
        ask = functools.partial(_listing, repo, commit)
        self._files = store.entry("listings", 1, repo, commit).values(ask) if store else ask()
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
        return Path(str(_ask(self.repo, request)))

    def folder_with(self, files: Iterable[str]) -> Path:
        (folder,) = {self.download(file).parent for file in files}
        return folder

    def is_cached(self, file: str) -> bool:
        return isinstance(
            huggingface_hub.try_to_load_from_cache(self.repo, file, revision=self.commit), str
        )


def commits_by_name(repo: str) -> dict[str, str]:
    refs = _ask(repo, lambda: HfApi().list_repo_refs(repo))
    return {ref.name: ref.target_commit for ref in (*refs.tags, *refs.branches)}


def commit_of(repo: str, name: str) -> str:
    return str(_ask(repo, lambda: HfApi().model_info(repo, revision=name)).sha)


def one_revision(repo: str, name: str) -> Snapshot:
    """If the Hub is out of reach, what the cache holds of it."""
    try:
        commit = commit_of(repo, name)
    except Unreachable as error:
        try:
            config = huggingface_hub.hf_hub_download(
                repo, "config.json", revision=name, local_files_only=True
            )
        except LocalEntryNotFoundError:
            raise error from error.__cause__
        return Folder(Path(config).parent)
    revision = Revision(repo, name, commit)
    if "config.json" in revision.sizes:
        # Asking by name makes the cache note which commit that is, for use offline.
        _ask(
            repo,
            lambda: huggingface_hub.hf_hub_download(
                repo, "config.json", revision=name, tqdm_class=_Silent
            ),
        )
    return revision
