"""Sequences of any lengths, in batches that waste little on padding. Padding is on the right."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from probekit.adapter import Batch, Inputs
from probekit.errors import ProbekitError

# What suits a CPU's cache, and what keeps a GPU busy.
BATCH_TOKENS, GPU_BATCH_TOKENS = 1024, 8192
# Sequences are sorted by length within a window of this many batches, padding included.
WINDOW_BATCHES = 32
MOST_PADDING = 0.1
# A pass has a fixed cost, and reads all the weights, so this share of a batch is free to pad.
FREE_PADDING = 1 / 32


def padded(sequences: Sequence[Sequence[int]]) -> Inputs:
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    if not lengths.any():
        raise ProbekitError("the texts have no tokens")
    rows = [torch.tensor(sequence, dtype=torch.long) for sequence in sequences]
    return Inputs(
        pad_sequence(rows, batch_first=True), torch.arange(int(lengths.max())) < lengths[:, None]
    )


def by_length(
    lengths: Sequence[int], may_pad: bool = True, most: int = BATCH_TOKENS
) -> Iterator[list[int]]:
    """The numbers of the sequences that aren't empty, in batches, longest first."""
    batch: list[int] = []
    share, free = (MOST_PADDING, FREE_PADDING * most) if may_pad else (0, 0)
    tokens = 0
    for number in sorted(range(len(lengths)), key=lambda number: -lengths[number]):
        if not lengths[number]:
            break
        size = (len(batch) + 1) * lengths[batch[0]] if batch else 0
        if size > most or size - tokens - lengths[number] > share * size + free:
            yield batch
            batch, tokens = [], 0
        batch.append(number)
        tokens += lengths[number]
    if batch:
        yield batch


def _windows(lengths: list[int], most: int) -> Iterator[slice]:
    """Sequences of one length need no sorting, so they come a batch at a time."""
    limit = most if min(lengths) == max(lengths) else WINDOW_BATCHES * most
    start = longest = 0
    for stop, length in enumerate(lengths):
        longest = max(longest, length)
        if stop > start and (stop + 1 - start) * longest > limit:
            yield slice(start, stop)
            start, longest = stop, length
    yield slice(start, len(lengths))


def read_in_order(
    inputs: Inputs,
    read: Callable[[Inputs], dict[str, Tensor]],
    may_pad: bool = True,
    most: int = BATCH_TOKENS,
) -> Iterator[Batch]:
    """`read` gives each site's tensor for one batch."""
    lengths = inputs.mask.sum(1).tolist()
    for window in _windows(lengths, most):
        own = lengths[window]
        tokens, mask = (part[window, : max(own)] for part in inputs)
        whole: dict[str, Tensor] = {}
        for rows in by_length(own, may_pad, most):
            batch = Inputs(tokens[rows, : own[rows[0]]], mask[rows, : own[rows[0]]])
            for site, x in read(batch).items():
                # Some models flatten the sequences before their MLP.
                x = x.view(*batch.mask.shape, -1) if x.shape[:-1] == (batch.mask.numel(),) else x
                if x.shape[:-1] != batch.mask.shape:
                    raise ProbekitError(
                        f'site "{site}" is {tuple(x.shape)}, not (sequences, positions, width)'
                    )
                if rows == list(range(len(own))):
                    whole[site] = x
                    continue
                if site not in whole:
                    whole[site] = x.new_zeros(*mask.shape, x.shape[-1])
                whole[site][rows, : x.shape[1]] = x
        if whole:
            yield Batch(whole, mask)
