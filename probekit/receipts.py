"""A note in the store that lets a finished command, given again, skip what it would only repeat.

Nothing here imports torch or pandas, which would take longer than all the rest.
"""

import json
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
        write_atomically(folder / RECEIPT_FILE, json.dumps(self._asdict()).encode())


def state_of(folder: Path, files: Iterable[str]) -> str:
    """Of the results, and of the code that drew them."""
    return digest(stamp_of(Path(__file__).parent), [stamp_of(folder / name) for name in files])


def receipt_in(folder: Path) -> Receipt | None:
    """None unless it still holds."""
    with suppress(CannotTell, OSError, ValueError, TypeError):
        receipt = Receipt(**json.loads((folder / RECEIPT_FILE).read_bytes()))
        if receipt.state == state_of(folder, receipt.files):
            return receipt
    return None
