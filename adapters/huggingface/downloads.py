"""A series' weights, fetched one checkpoint ahead, within a budget of disk.

They go to a folder of their own in the store, and nothing outside it is ever deleted. Weights that
the user's Hugging Face cache already has are read from there.
"""

import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Thread

from filelock import BaseFileLock, FileLock, Timeout
from rich.filesize import decimal

from probekit.errors import ProbekitError

from .hub import Revision
from .snapshot import WeightFiles

WAIT_SECONDS = 1


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _to_fetch(weights: WeightFiles) -> Revision | None:
    snapshot = weights.snapshot
    if isinstance(snapshot, Revision) and not all(map(snapshot.is_cached, weights.shards)):
        return snapshot
    return None


def _size(weights: WeightFiles) -> int:
    return sum(weights.snapshot.sizes[file] for file in weights.files)


def _release_after(fetch: Future[None], lock: BaseFileLock) -> None:
    fetch.add_done_callback(lambda _: lock.release())


class Downloads:
    def __init__(self, root: Path | None, budget: int) -> None:
        """With no `root`, weights go to the user's cache and stay there, as for a lone model."""
        self.root, self.budget = root, budget
        self._expected: list[WeightFiles] = []
        self._fetches: dict[Path, Future[None]] = {}
        self._held: dict[Path, BaseFileLock] = {}

    def _folder(self, weights: WeightFiles) -> Path | None:
        revision = _to_fetch(weights)
        return self.root / revision.commit if self.root and revision else None

    def _lock(self, folder: Path) -> BaseFileLock:
        """Held while a folder is filled or read, so that another run can't evict it."""
        return FileLock(folder.parent / ".locks" / folder.name, thread_local=False)

    def bytes_ahead(self, weights: WeightFiles) -> int:
        if _to_fetch(weights) is None:
            return 0
        folder = self._folder(weights)
        sizes = weights.snapshot.sizes
        return sum(
            sizes[shard] for shard in weights.shards if not (folder and (folder / shard).exists())
        )

    def _make_room(self, folder: Path, size: int) -> bool:
        """Evicts the oldest downloads that no run is using, if that makes `size` fit."""
        with FileLock(folder.parent / ".locks" / "room"), ExitStack() as idle:
            sizes, taken = {}, size
            for each in folder.parent.glob("[!.]*"):
                try:
                    if each != folder:
                        idle.enter_context(self._lock(each).acquire(blocking=False))
                        sizes[each] = _bytes_in(each)
                except Timeout:
                    # It may still be growing, to about the size of any other of the series.
                    taken += size
            # What is still to be read is the last to go.
            wanted = {self._folder(weights) for weights in self._expected}
            for each in sorted(sizes, key=lambda each: (each in wanted, each.stat().st_mtime)):
                if taken <= self.budget < taken + sum(sizes.values()):
                    shutil.rmtree(each)
                    del sizes[each]
            if taken <= self.budget:
                folder.mkdir(exist_ok=True)
            return taken <= self.budget

    def _start(self, weights: WeightFiles, folder: Path, is_needed: bool) -> None:
        revision, lock = _to_fetch(weights), self._lock(folder)
        if folder in self._fetches or revision is None:
            return
        try:
            lock.acquire(blocking=is_needed)
        except Timeout:
            return
        while not self._make_room(folder, _size(weights)):
            lock.release()
            if not is_needed:
                return
            # Other workers' downloads fill the budget, until they have been read.
            time.sleep(WAIT_SECONDS)
            lock.acquire()
        self._held[folder] = lock
        fetched = self._fetches[folder] = Future()

        def fetch() -> None:
            try:
                for file in weights.files:
                    revision.download(file, folder)
                fetched.set_result(None)
            except Exception as error:
                fetched.set_exception(error)

        # A daemon, so that stopping the run doesn't wait for gigabytes.
        Thread(target=fetch, daemon=True).start()

    def _release(self, keep: Path | None = None) -> None:
        for folder in [each for each in self._held if each != keep]:
            _release_after(self._fetches.pop(folder), self._held.pop(folder))

    @contextmanager
    def expecting(self, series: Sequence[WeightFiles]) -> Iterator[None]:
        self._expected = [weights for weights in series if self._folder(weights)]
        if (largest := max(map(_size, self._expected), default=0)) > self.budget:
            raise ProbekitError(
                f"one checkpoint takes {decimal(largest)}, "
                f"and model.disk_budget is {decimal(self.budget)}; raise it"
            )
        try:
            yield
        finally:
            self._release()

    def folder_of(self, weights: WeightFiles) -> Path:
        """It stays until the next call. The next checkpoint's download starts, if it fits."""
        folder = self._folder(weights)
        if folder is None:
            return weights.snapshot.folder_with(weights.files)
        if weights in self._expected:
            del self._expected[: self._expected.index(weights) + 1]
        self._release(keep=folder)
        self._start(weights, folder, is_needed=True)
        self._fetches[folder].result()
        for following in self._expected[:1]:
            if ahead := self._folder(following):
                self._start(following, ahead, is_needed=False)
        return folder
