"""Where tensors are computed."""

import torch

from probekit.errors import ProbekitError


def choose_device(wanted: str | torch.device) -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU. A named device must be present."""
    name = str(wanted)
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *present] if present else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name != "auto" and name not in present:
        raise ProbekitError(f'device: no "{name}" here; this machine has {", ".join(present)}')
    return torch.device(present[0] if name == "auto" else name)
