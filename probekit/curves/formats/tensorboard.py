"""The scalars in TensorBoard event files.

TensorBoard's own reader checks each record's CRC in pure Python, which takes minutes on a long
run. So the TFRecord framing is read here, and its events are parsed with TensorBoard's classes.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google_crc32c import value as crc32c

from probekit.curves.log import LogFile, Logged, Part, ReadNotes, gathered
from probekit.errors import ProbekitError
from probekit.stats.kinds import SPLIT_WORDS

from .format import Format

LENGTH, CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
HPARAMS_TAG = "_hparams_/session_end_info"


def _masked(data: bytes) -> int:
    crc = int(crc32c(data))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _events(path: Path, notes: ReadNotes) -> Iterator[Any]:
    from tensorboard.compat.proto.event_pb2 import Event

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
        notes.add(f"{path.name} ends in an unfinished record, which is left out.")


def _scalars(event: Any) -> Iterator[tuple[str, int, float]]:
    for value in event.summary.value:
        kind = value.WhichOneof("value")
        if kind == "simple_value":
            yield value.tag, event.step, value.simple_value
        elif kind == "tensor" and not value.tensor.tensor_shape.dim and value.tensor.dtype:
            from tensorboard.util.tensor_util import make_ndarray

            if (number := make_ndarray(value.tensor)).dtype.kind in "iuf":
                yield value.tag, event.step, float(number)


def _started(file: LogFile) -> float:
    return float(next((event.wall_time for event in _events(file.path, ReadNotes())), 0))


def _folder(files: list[LogFile]) -> list[Logged]:
    """One folder's curves, from its files in order of time."""
    points: list[tuple[str, int, float]] = []
    notes, has_hparams = files[0].notes, False
    for event in (event for file in files for event in _events(file.path, notes)):
        # A writer's `purge_step` disowns what was logged from that step on.
        if event.HasField("session_log") and event.session_log.status == event.session_log.START:
            count, points = len(points), [point for point in points if point[1] < event.step]
            if len(points) < count:
                notes.add(f"Values from step {event.step:,} on were purged by a restart.")
        has_hparams = has_hparams or any(v.tag == HPARAMS_TAG for v in event.summary.value[:1])
        points += _scalars(event)
    curves = gathered(points)
    # `add_hparams` writes a run's final scores to a folder inside it.
    if has_hparams and files[0].folder and all(len(curve.steps) == 1 for curve in curves):
        notes.unread[files[0].folder] = "it has only a run's final scores"
        return []
    return curves


def _read(files: list[LogFile]) -> list[Part]:
    """Each folder is a run, unless it holds a split of one or a line of one of its charts."""
    folders = defaultdict(list)
    for file in sorted(files, key=_started):
        folders[file.folder].append(file)
    runs: dict[str, list[Logged]] = {}
    for place, own in folders.items():
        curves, (parent, _, name) = _folder(own), place.rpartition("/")
        # `add_scalars("acc", {"test": x})` writes the tag `acc` to the folder `acc_test`.
        chart = curves[0].metric.replace("/", "_") + "_" if len(curves) == 1 else "/"
        if name.startswith(chart) and not re.match(r"(seed|run)[-_]?\d", name[len(chart) :]):
            place, curves = (
                parent,
                [curves[0]._replace(metric=f"{curves[0].metric}/{name[len(chart) :]}")],
            )
        elif name.lower() in SPLIT_WORDS:
            place, curves = parent, [c._replace(metric=f"{name}/{c.metric}") for c in curves]
        if curves or own[0].folder not in own[0].notes.unread:
            runs.setdefault(place, []).extend(curves)
    return [Part(curves, place=place) for place, curves in runs.items()]


FORMAT = Format("TensorBoard events", lambda file: "tfevents" in file.path.name, _read)
