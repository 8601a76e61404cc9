"""The scalars in TensorBoard event files.

TensorBoard's own reader checks each record's CRC in pure Python, which takes minutes on a long
run. So the TFRecord framing is read here, and its events are parsed with TensorBoard's classes.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google_crc32c import value as crc32c
from tensorboard.compat.proto.event_pb2 import Event

from probekit.errors import ProbekitError

from .log import Log, gathered

LENGTH, CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
# Keras writes each of these to a folder of its own.
SPLITS = ("train", "training", "validation", "val", "valid", "eval", "test")


def _masked(data: bytes) -> int:
    crc = int(crc32c(data))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _events(path: Path, notes: list[str]) -> Iterator[Any]:
    data, start = path.read_bytes(), 0
    while start + LENGTH.size <= len(data):
        length, length_crc = LENGTH.unpack_from(data, start)
        end = start + LENGTH.size + length
        if end + CHECKSUM.size > len(data) and _masked(data[start : start + 8]) == length_crc:
            break
        record = data[start + LENGTH.size : end]
        if data[end : end + CHECKSUM.size] != CHECKSUM.pack(_masked(record)):
            raise ProbekitError(f"{path.name} is damaged at byte {start:,}")
        yield Event.FromString(record)
        start = end + CHECKSUM.size
    if start < len(data):
        notes.append(f"{path.name} ends in an unfinished record, which is left out.")


def _scalars(path: Path, notes: list[str]) -> Iterator[tuple[str, int, float]]:
    for event in _events(path, notes):
        for value in event.summary.value:
            kind = value.WhichOneof("value")
            if kind == "simple_value":
                yield value.tag, event.step, value.simple_value
            elif kind == "tensor" and not value.tensor.tensor_shape.dim:
                from tensorboard.util.tensor_util import make_ndarray

                if (number := make_ndarray(value.tensor)).dtype.kind in "iuf":
                    yield value.tag, event.step, float(number)


def _started(path: Path) -> float:
    return float(next((event.wall_time for event in _events(path, [])), 0))


def read_tensorboard(files: list[Path], root: Path) -> Log:
    """Each folder is a run, unless it holds a split of one."""
    log = Log()

    def points() -> Iterator[tuple[str, str, int, float]]:
        for file in sorted(files, key=lambda file: (_started(file), file)):
            is_split = file.parent != root and file.parent.name.lower() in SPLITS
            folder = file.parent.parent if is_split else file.parent
            run = folder.relative_to(root).as_posix() if folder != root else root.resolve().name
            prefix = f"{file.parent.name}/" if is_split else ""
            for tag, step, value in _scalars(file, log.notes):
                yield run, prefix + tag, step, value

    log.curves += gathered(points())
    return log
