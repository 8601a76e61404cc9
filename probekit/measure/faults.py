"""What any adapter's checkpoints are screened by: finite weights, and a hash to find copies."""

from collections.abc import Mapping

import torch
import xxhash

from probekit.errors import Fault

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
    # Saved buffers, such as a batch norm's means, are part of the function. A mask may be infinite.
    for buffer in module.state_dict(keep_vars=True).values():
        is_buffer = torch.is_tensor(buffer) and not isinstance(buffer, torch.nn.Parameter)
        if is_buffer and buffer.is_floating_point():
            state.update(
                buffer.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data
            )
    return state.hexdigest()
