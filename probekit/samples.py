"""From a model's activations to a probe's samples, streamed to disk and mapped back."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from probekit.adapter import Batch, Inputs, Model
from probekit.errors import ProbekitError
from probekit.probe import Sampling
from probekit.store import Entry

VERSION = 1
SAMPLES_FILE = "samples.safetensors"
# Sinks in Pythia-410M's layer 20 have over 30 times the median norm; other tokens, under 3 times.
SINK_NORM_RATIO = 10


class Samples(NamedTuple):
    train: Tensor
    """(samples, width)"""
    held_out: Tensor


def read_samples(entry: Entry) -> Samples:
    """Mapped from disk, not read."""
    return Samples(**safetensors.torch.load_file(entry.path / SAMPLES_FILE))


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


def _without_sinks(x: Tensor, mask: Tensor) -> Tensor:
    """The median is each sequence's own, so that batching can't change which tokens are kept."""
    norms: Tensor = x.norm(dim=-1)
    median = norms.masked_fill(~mask, torch.nan).nanmedian(dim=1, keepdim=True).values
    return mask & (mask.cumsum(1) > 1) & (norms <= SINK_NORM_RATIO * median)


def pool(batch: Batch, site: str, pooling: str = "token", drop_sinks: bool = False) -> Tensor:
    """A batch's (samples, width) rows at `site`, with padding left out."""
    x, mask = batch.activations[site], batch.mask
    if x.ndim != 3 or x.shape[:2] != mask.shape:
        raise ProbekitError(
            f'site "{site}" has shape {tuple(x.shape)}, not (sequences, positions, width)'
        )
    if not x.isfinite().all(-1)[mask].all():
        raise ProbekitError(f'the activations at "{site}" hold NaN or infinite values')
    mask = _without_sinks(x, mask) if drop_sinks else mask
    if pooling == "token":
        return x[mask]
    if pooling == "last":
        return x[mask & (mask.cumsum(1) == mask.sum(1, keepdim=True))]
    counts = mask.sum(1, keepdim=True)
    return (x.where(mask[..., None], 0).sum(1) / counts)[counts[:, 0] > 0]


def most_samples(inputs: Inputs, sampling: Sampling) -> int:
    """How many samples `inputs` can give, before any sinks but the first position are known."""
    if sampling.pooling != "token":
        return len(inputs.mask)
    return int(inputs.mask.sum()) - sampling.drop_sinks * len(inputs.mask)


def _wanted(sampling: Sampling) -> Tensor:
    """Which of the first `sampling.needed` rows to keep."""
    span = sampling.spread_over or sampling.samples
    wanted = torch.arange(sampling.needed) >= span
    wanted[torch.arange(sampling.samples) * (span - 1) // (sampling.samples - 1)] = True
    return wanted


def capture_samples(
    model: Model, inputs: Inputs, requests: Mapping[Entry, Sampling], on_rows: Callable[[int], None]
) -> None:
    """Fills the entries from one pass over `inputs`."""
    with ExitStack() as stack:
        writers, wanted = {}, {}
        # Locks are taken in one order, so that two runs can't each hold what the other needs.
        for entry, sampling in sorted(requests.items()):
            if (scratch := stack.enter_context(entry.building())) is not None:
                writers[sampling] = SampleWriter(scratch, sampling.samples, sampling.held_out)
                wanted[sampling] = _wanted(sampling)
        if not writers:
            return
        for batch in model.activations(sorted({sampling.site for sampling in writers}), inputs):
            for sampling, writer in writers.items():
                if not writer.full:
                    rows = pool(batch, sampling.site, sampling.pooling, sampling.drop_sinks)
                    rows = rows[: len(wanted[sampling])]
                    writer.append(rows[wanted[sampling][: len(rows)]])
                    wanted[sampling] = wanted[sampling][len(rows) :]
                    on_rows(len(rows))
            if all(writer.full for writer in writers.values()):
                return
        short = max(len(rows) for rows in wanted.values())
        raise ProbekitError(f"the inputs ran out {short:,} samples early, once sinks were left out")
