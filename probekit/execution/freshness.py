"""Whether a finished command's results are still fresh, so that it need not run again.

A stamp is the sizes and times of some files, which tells that they changed without reading them.
A receipt is the note that a finished command leaves: the stamps of its inputs and of its results.
Nothing here imports torch or pandas, which would take longer than all the rest.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from probekit.files import PathLike, write_atomically
from probekit.store import digest

RECEIPT_FILE = "store/receipt.json"


class Receipt(NamedTuple):
    files: list[str]
    state: str
    """Their `state_of`, when they were written. The receipt holds for as long as that does."""
    content: str = ""
    """A hash of all that they were drawn from."""
    stamp: str | None = None
    """Of the recipe that gave them, if running it again can't give others."""
    summary: str = ""

    def leave(self, folder: Path) -> None:
        content = self._asdict() | {"sha256": digest(self._asdict())}
        write_atomically(folder / RECEIPT_FILE, json.dumps(content).encode())


def _stamp_of_saes(stage: Path) -> list[int]:
    """A study has thousands, for which `stamp_of` is too slow."""
    times: list[int] = []
    with suppress(FileNotFoundError, NotADirectoryError):
        # A name with a dot is that of the locks, or of an SAE that another run is still training.
        for entry in [each for each in os.scandir(stage) if "." not in each.name]:
            times += [max(s.st_ctime_ns, s.st_mtime_ns) for s in map(os.stat, os.scandir(entry))]
    return [len(times), sum(times)]


def state_of(folder: Path, files: Iterable[str]) -> str:
    """Of the results, the SAEs that they point to, and the code that drew them."""
    paths = [Path(__file__).parents[1], *(folder / name for name in files)]
    return digest(list(map(stamp_of, paths)), _stamp_of_saes(folder / "store" / "saes"))


def receipt_in(folder: Path) -> Receipt | None:
    """None unless it still holds."""
    with suppress(CannotTell, OSError, ValueError, TypeError):
        content = dict(json.loads((folder / RECEIPT_FILE).read_bytes()))
        is_whole = content.pop("sha256", None) == digest(content)
        receipt = Receipt(**content)
        if is_whole and receipt.state == state_of(folder, receipt.files):
            return receipt
    return None


MOST_FILES = 200_000


class CannotTell(Exception):
    """Only doing the work would show whether its inputs have changed."""


def stamp_of(path: PathLike) -> list[object]:
    """Of a file, or of all the files in a folder. Writing to any of them changes it."""
    found: list[object] = []
    waiting, folders = [Path(path).expanduser().absolute()], set()
    while waiting:
        each = waiting.pop()
        try:
            stat = each.stat()
            if not each.is_dir():
                found.append([str(each), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
            elif (place := (stat.st_dev, stat.st_ino)) not in folders:
                folders.add(place)
                found.append(str(each))
                waiting += sorted(path for path in each.iterdir() if path.name != "__pycache__")
        except OSError as error:
            raise CannotTell from error
        if len(found) + len(waiting) > MOST_FILES:
            raise CannotTell
    return found
