"""The faults that any adapter's checkpoints can have: weights that are NaN, or that repeat."""

from collections.abc import Mapping, Sequence

import torch
import xxhash

from probekit.adapter import Checkpoint
from probekit.errors import Fault

# A shard that two neighbours share was copied. One that stays for longer, at either end of the
# series, holds frozen layers.
FROZEN_CHECKPOINTS = 3
MOST_LISTED = 10


def listed_faults(run: str, faults: Mapping[int, str]) -> str:
    """The message for a run whose every checkpoint is faulty."""
    lines = [f"  step {step:,}: {faults[step]}" for step in sorted(faults)[:MOST_LISTED]]
    return "\n".join([f"{run} has no usable checkpoint:", *lines])


def fingerprint(module: torch.nn.Module) -> str:
    """A hash of the weights' values, whatever files they came in. They must be finite."""
    state = xxhash.xxh3_128()
    for name, parameter in module.named_parameters():
        values = parameter.detach().cpu().contiguous().view(-1)
        if len(values) and not all(end.isfinite() for end in values.aminmax()):
            raise Fault(f"{name} holds NaN or infinite values")
        state.update(values.view(torch.uint8).numpy().data)
    return state.hexdigest()


def _is_frozen(places: list[int], length: int) -> bool:
    unbroken = places[-1] - places[0] + 1 == len(places)
    at_an_end = places[0] == 0 or places[-1] == length - 1
    return unbroken and at_an_end and len(places) >= min(FROZEN_CHECKPOINTS, length)


def repeats(
    checkpoints: Sequence[Checkpoint], fingerprints: Mapping[int, str]
) -> tuple[dict[int, str], list[str]]:
    """By step, the checkpoints whose weights, or a shard, are an earlier step's; and notes."""
    faults, distinct = {}, dict[str, Checkpoint]()
    for checkpoint in checkpoints:
        first = distinct.setdefault(fingerprints[checkpoint.step], checkpoint)
        if first is not checkpoint:
            faults[checkpoint.step] = f"its weights repeat those of step {first.step:,}"
    sharded = [checkpoint for checkpoint in distinct.values() if checkpoint.shards]
    holders: dict[tuple[str, str], list[int]] = {}
    for place, checkpoint in enumerate(sharded):
        for shard in checkpoint.shards:
            holders.setdefault(shard, []).append(place)
    notes = []
    for (name, _), places in holders.items():
        if places[0] > 0 and _is_frozen(places, len(sharded)):
            notes.append(
                f"{name} stops changing at step {sharded[places[0]].step:,}, and is taken for "
                "frozen layers. If none were frozen, end the series there with "
                "model.checkpoints.last."
            )
        if not _is_frozen(places, len(sharded)):
            for place in places[1:]:
                faults[sharded[place].step] = (
                    f"its shard {name} repeats that of step {sharded[places[0]].step:,}, "
                    "though it changes at other steps"
                )
    return faults, notes
