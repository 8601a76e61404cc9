"""What trainers keep beside their checkpoints, so that a killed run resumes exactly."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
import torch
from filelock import Timeout

from probekit.files import write_atomically
from probekit.progress import Progress
from probekit.store import Entry

RESUME_FILE = "resume.safetensors"
ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


@contextmanager
def training_lock(entry: Entry, progress: Progress) -> Iterator[None]:
    lock = entry.lock()
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        progress.say("Another run is training this model; waiting for it.")
        held = lock.acquire()
    with held:
        yield


def read_progress(folder: Path) -> tuple[int, list[float]]:
    """The last step saved in `folder`, and any test accuracies up to it."""
    if not (folder / RESUME_FILE).exists():
        return 0, []
    saved = safetensors.torch.load((folder / RESUME_FILE).read_bytes())
    return int(saved["step"]), saved["accuracies"].tolist()


def save_progress(
    folder: Path, optimizer: torch.optim.AdamW, step: int, accuracies: Sequence[float] = ()
) -> None:
    """Save the weights first: this must never name a step whose weights are missing."""
    state = {
        f"{index}.{name}": optimizer.state[parameter][name]
        for index, parameter in enumerate(optimizer.param_groups[0]["params"])
        for name in ADAM_STATE
    }
    state |= {
        "step": torch.tensor(step),
        "accuracies": torch.tensor(accuracies, dtype=torch.float64),
    }
    write_atomically(folder / RESUME_FILE, safetensors.torch.save(state))


def restore_moments(folder: Path, optimizer: torch.optim.AdamW) -> None:
    saved = safetensors.torch.load((folder / RESUME_FILE).read_bytes())
    state = {
        index: {name: saved[f"{index}.{name}"] for name in ADAM_STATE}
        for index in range(len(optimizer.param_groups[0]["params"]))
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
