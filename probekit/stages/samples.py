"""From a model's activations to a probe's samples, streamed to disk and mapped back."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from probekit.adapter import Batch, Inputs, Model
from probekit.config.probe import Capture, Sampling
from probekit.errors import Fault, ProbekitError
from probekit.files import write_atomically
from probekit.sae.moments import CHUNK_SAMPLES
from probekit.store import Entry

VERSION = 2
SAMPLES_FILE, FLAGS_FILE = "samples.safetensors", "remarks.json"
# Sinks in Pythia-410M's layer 20 have over 30 times the median norm; other tokens, under 3 times.
SINK_NORM_RATIO = 10


class Samples(NamedTuple):
    train: Tensor
    """(samples, width)"""
    held_out: Tensor


def read_samples(entry: Entry) -> Samples:
    """Mapped from disk, not read."""
    return Samples(**safetensors.torch.load_file(entry.path / SAMPLES_FILE))


class SampleFlags(NamedTuple):
    sinks: list[int]
    """The rows that are attention sinks, counting on from `train` into `held_out`."""
    constant: bool
    """Whether all rows are the same."""


def read_flags(entry: Entry) -> SampleFlags:
    return SampleFlags(**json.loads((entry.path / FLAGS_FILE).read_bytes()))


class SampleWriter:
    """Appends rows to a safetensors file: first `train`, then `held_out`.

    The library writes only whole tensors, so the header is written here, in its documented format.
    """

    def __init__(self, folder: Path, train: int, held_out: int) -> None:
        self.path, self.train, self.held_out = folder / SAMPLES_FILE, train, held_out
        self.written = 0

    @property
    def full(self) -> bool:
        return self.written == self.train + self.held_out

    def _header(self, width: int) -> bytes:
        tensors, start = {}, 0
        for name, rows in zip(Samples._fields, (self.train, self.held_out), strict=True):
            end = start + 4 * rows * width
            tensors[name] = {"dtype": "F32", "shape": [rows, width], "data_offsets": [start, end]}
            start = end
        text = json.dumps(tensors).encode()
        text += b" " * (-len(text) % 8)
        return len(text).to_bytes(8, "little") + text

    def append(self, rows: Tensor) -> None:
        if len(rows) == 0:
            return
        with self.path.open("ab") as file:
            if self.written == 0:
                file.write(self._header(rows.shape[1]))
            file.write(rows.contiguous().numpy().data)
            self.written += len(rows)
            if self.full:
                file.flush()
                os.fsync(file.fileno())


def write_without(samples: Samples, rows: Sequence[int], folder: Path) -> None:
    kept = torch.ones(sum(map(len, samples)), dtype=torch.bool)
    kept[list(rows)] = False
    masks = kept.split([len(part) for part in samples])
    train, held_out = (int(mask.sum()) for mask in masks)
    if min(train, held_out) < 2:
        raise ProbekitError("nearly all samples are attention sinks; set drop_sinks to false")
    writer = SampleWriter(folder, train, held_out)
    for part, mask in zip(samples, masks, strict=True):
        for chunk, own in zip(part.split(CHUNK_SAMPLES), mask.split(CHUNK_SAMPLES), strict=True):
            writer.append(chunk[own])


def _sinks(x: Tensor, mask: Tensor) -> Tensor:
    """The median is each sequence's own, so that batching can't change which tokens are kept."""
    norms: Tensor = x.norm(dim=-1)
    median = norms.masked_fill(~mask, torch.nan).nanmedian(dim=1, keepdim=True).values
    return (norms > SINK_NORM_RATIO * median) & (median > 0)


def pool(
    batch: Batch, site: str, pooling: str = "token", drop_sinks: bool = False, by_norm: bool = True
) -> tuple[Tensor, Tensor]:
    """A batch's (samples, width) rows at `site`, without padding; and which of them are sinks.

    With `drop_sinks`, first positions give no row. Other sinks differ between checkpoints, so
    their rows are only marked. A sequence's mean or maximum leaves them out.
    """
    x, mask = batch.activations[site], batch.mask
    if x.ndim != 3 or len(x) != len(mask) or mask.shape[1] not in (1, x.shape[1]):
        raise ProbekitError(
            f'site "{site}" has shape {tuple(x.shape)}, not (sequences, positions, width)'
        )
    mask = mask.expand(x.shape[:2])
    if not (x.amin(-1).isfinite() & x.amax(-1).isfinite())[mask].all():
        raise Fault(f'the activations at "{site}" hold NaN or infinite values')
    sinks = _sinks(x, mask) if drop_sinks and by_norm else torch.zeros_like(mask)
    mask = mask & (mask.cumsum(1) > 1) if drop_sinks else mask
    if pooling == "last":
        mask = mask & (mask.cumsum(1) == mask.sum(1, keepdim=True))
    if pooling in ("token", "last"):
        return (x.flatten(0, 1), sinks.flatten()) if mask.all() else (x[mask], sinks[mask])
    counted = (mask & ~sinks)[..., None]
    if pooling == "max":
        rows = x.where(counted, -torch.inf).amax(1)
    else:
        rows = x.where(counted, 0).sum(1) / counted.sum(1)
    return rows[mask.any(1)], ~counted.any(1)[mask.any(1), 0]


def most_samples(inputs: Inputs, sampling: Sampling, positions: int | None) -> int:
    """How many rows `inputs` can give."""
    if sampling.pooling != "token":
        return len(inputs.mask)
    tokens = int(inputs.mask.sum()) if positions is None else positions * len(inputs.mask)
    return tokens - sampling.drop_sinks * len(inputs.mask)


def _wanted(sampling: Sampling) -> Tensor:
    """Which of the first `sampling.needed` rows to keep."""
    span = sampling.spread_over or sampling.samples
    wanted = torch.arange(sampling.needed) >= span
    wanted[torch.arange(sampling.samples) * (span - 1) // (sampling.samples - 1)] = True
    return wanted


def origins(
    inputs: Inputs, sampling: Sampling, positions: int | None, sinks: Sequence[int]
) -> np.ndarray:
    """(samples, 2): each one's sequence and position. A pooled sample has its sequence's last."""
    mask = inputs.mask if positions is None else inputs.mask.expand(-1, positions)
    places = torch.cartesian_prod(*map(torch.arange, mask.shape)).view(*mask.shape, 2)
    pooling = "token" if sampling.pooling == "token" else "last"
    batch = Batch({"": places.float()}, mask)
    rows, _ = pool(batch, "", pooling, sampling.drop_sinks, by_norm=False)
    return np.delete(rows[: sampling.needed][_wanted(sampling)].long().numpy(), list(sinks), axis=0)


class _Collector:
    """Keeps the rows that one capture asks for, as they come."""

    def __init__(self, folder: Path, capture: Capture) -> None:
        self.folder, self.capture, self.wanted = folder, capture, _wanted(capture.sampling)
        self.writer = SampleWriter(folder, capture.sampling.samples, capture.sampling.held_out)
        self.sinks: list[int] = []
        self.first: Tensor | None = None
        self.constant = True

    def take(self, batch: Batch) -> int:
        site, sampling, of_gradients = self.capture
        rows, sinks = pool(batch, site, sampling.pooling, sampling.drop_sinks, not of_gradients)
        count = min(len(rows), len(self.wanted))
        kept, self.wanted = self.wanted[:count], self.wanted[count:]
        rows, sinks = (part[:count] if kept.all() else part[:count][kept] for part in (rows, sinks))
        if len(rows):
            self.first = rows[0].clone() if self.first is None else self.first
            self.constant = self.constant and bool((rows == self.first).all())
            self.sinks += (sinks.nonzero()[:, 0] + self.writer.written).tolist()
            self.writer.append(rows)
        if self.writer.full:
            flags = SampleFlags(self.sinks, self.constant)._asdict()
            write_atomically(self.folder / FLAGS_FILE, json.dumps(flags).encode())
        return count


def capture_samples(
    model: Model, inputs: Inputs, requests: Mapping[Entry, Capture], on_rows: Callable[[int], None]
) -> None:
    """Fills the entries from one pass over `inputs`. All are of gradients, or none is."""
    with ExitStack() as stack:
        collectors = []
        # Locks are taken in one order, so that two runs can't each hold what the other needs.
        for entry in sorted(requests):
            if (scratch := stack.enter_context(entry.building())) is not None:
                collectors.append(_Collector(scratch, requests[entry]))
        if not collectors:
            return
        read = model.gradients if collectors[0].capture.of_gradients else model.activations
        for batch in read(sorted({each.capture.site for each in collectors}), inputs):
            for collector in collectors:
                on_rows(collector.take(batch))
            if not (collectors := [each for each in collectors if not each.writer.full]):
                return
        short = max(len(each.wanted) for each in collectors)
        raise ProbekitError(f"the inputs ran out {short:,} samples early")
