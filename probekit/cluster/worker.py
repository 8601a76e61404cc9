"""What runs on a worker."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, TypeVar

from filelock import FileLock, Timeout

from probekit.errors import ProbekitError, at
from probekit.store import Store

Answer = TypeVar("Answer")
DISTRIBUTION = "probekit-emergence"


class Driver(NamedTuple):
    """What a worker must have in common with the process that sent it work."""

    store: Path
    mark: Path
    """A file in the store that only this run has, and holds a lock on."""
    folder: Path
    version: str


def _enter(driver: Driver) -> None:
    host = socket.gethostname()
    if (own := version(DISTRIBUTION)) != driver.version:
        raise ProbekitError(f"the worker on {host} has probekit {own}, not {driver.version}")
    # Relative paths, in the recipe too, then mean what they do to the driver.
    with suppress(FileNotFoundError):
        os.chdir(driver.folder)
    if not driver.mark.exists():
        raise ProbekitError(
            f"the worker on {host} can't see the store, {driver.store.absolute()}; choose an --out "
            "on a file system that every node has at the same path"
        )
    Store(driver.store).refresh()


def check_node(driver: Driver) -> None:
    _enter(driver)
    with suppress(Timeout), FileLock(driver.mark).acquire(blocking=False):
        raise ProbekitError(
            f"file locks in the store don't reach {socket.gethostname()}, so two workers could "
            "spoil one entry; mount it with locks (on Lustre, `-o flock`)"
        )


def run_task(driver: Driver, cpus: int, work: Callable[..., Answer], *arguments: object) -> Answer:
    _enter(driver)
    import torch

    torch.set_num_threads(cpus)
    with at(f"the worker on {socket.gethostname()}"):
        return work(*arguments)
