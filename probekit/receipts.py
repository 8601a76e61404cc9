"""A note in the store that lets a finished command, given again, skip what it would only repeat.

Nothing here imports torch or pandas, which would take longer than all the rest.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from probekit.files import write_atomically
from probekit.stamps import CannotTell, stamp_of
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
    paths = [Path(__file__).parent, *(folder / name for name in files)]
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
