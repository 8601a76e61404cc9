"""Reads what `torch.save` wrote, and runs none of its code.

Trainers save all sorts beside the weights: paths, arguments, configurations, schedulers. Torch's
restricted reader does the reading, and each class or function that it refuses gets a stand-in.
"""

import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

# Files from before torch 1.6 can't be asked what they hold, so these are always provided for.
USUAL = (
    "argparse.Namespace",
    "pathlib.PosixPath",
    "numpy.dtype",
    "numpy.ndarray",
    *(
        f"numpy.{core}.multiarray.{f}"
        for core in ("core", "_core")
        for f in ("scalar", "_reconstruct")
    ),
)


class _StandIn:
    """Takes any arguments and any state, and does nothing with them."""

    def __new__(cls, *arguments: object) -> Any:
        # What starts empty may be given items, which torch allows only for its own dicts.
        return super().__new__(cls) if arguments else OrderedDict()

    def __setstate__(self, state: object) -> None:
        pass


CONTAINERS: dict[str, Callable[..., object]] = {
    "collections.defaultdict": lambda *_: {},
    "collections.deque": lambda *_: [],
}


def unpickle(path: Path) -> Any:
    """Only its tensors and plain values are real. Raises `UnpicklingError` if torch refuses it."""
    serialization = torch.serialization
    names = (
        serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else USUAL
    )
    with serialization.safe_globals([(CONTAINERS.get(name, _StandIn), name) for name in names]):
        return torch.load(path, map_location="cpu", weights_only=True)
