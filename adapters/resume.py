"""What trainers keep beside their checkpoints, so that a killed run resumes exactly."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from filelock import Timeout
from safetensors import SafetensorError, safe_open

from probekit.execution.progress import Progress
from probekit.files import remove, write_atomically
from probekit.steps import UNFINISHED, step_in
from probekit.store import Entry, tensor_digest
from probekit.store.integrity import checksums, parses

RESUME_FILE = "resume.safetensors"
# In its metadata: the checksums of its tensors, and of each checkpoint so far.
CHECKSUMS_KEY = "checksums"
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


def _saved_checksums(opened: Any) -> dict[str, Any]:
    return dict(json.loads((opened.metadata() or {}).get(CHECKSUMS_KEY, "{}")))


def _checkpoints(folder: Path, last: int, known: Collection[str] = ()) -> dict[int, Path]:
    names = (n for n in os.listdir(folder) if n not in known and not n.startswith(UNFINISHED))  # noqa: PTH208
    steps = {step_in(Path(name).stem): folder / name for name in sorted(names)}
    return {step: path for step, path in steps.items() if step is not None and step <= last}


def _digest(state: dict[str, torch.Tensor]) -> str:
    return tensor_digest(*(state[name].cpu() for name in sorted(state)))


def _is_whole(folder: Path, saved: dict[str, torch.Tensor], sums: Any, steps: range) -> bool:
    if sums:
        own = sums.pop(RESUME_FILE)
        return own == _digest(saved) and all(checksums(folder / n) == sums[n] for n in sums)
    # Release 0.3.0 kept no checksums.
    found = _checkpoints(folder, steps.stop)
    files = [list(path.iterdir()) if path.is_dir() else [path] for path in found.values()]
    is_complete = found.keys() >= set(steps) and len(set(map(len, files))) == 1
    return is_complete and all(parses(file) for each in files for file in each)


def read_progress(folder: Path, first: int, every: int) -> tuple[int, list[float]]:
    """The last step saved in `folder`, and any test accuracies up to it.

    Checkpoints come `every` so many steps from `first`. If one is damaged, training starts again,
    since only the last has its optimizer's state.
    """
    with suppress(FileNotFoundError, NotADirectoryError, SafetensorError, ValueError, KeyError):
        # Opened once, since another run may be saving.
        with safe_open(folder / RESUME_FILE, "numpy") as opened:
            saved = {n: torch.tensor(opened.get_tensor(n)) for n in opened.keys()}  # noqa: SIM118
            sums = _saved_checksums(opened)
        step = int(saved["step"])
        if _is_whole(folder, saved, sums, range(first, step + 1, every)):
            return step, saved["accuracies"].tolist()
    return 0, []


def start_afresh(folder: Path) -> None:
    """Under the training lock: forgets any progress that `read_progress` found damaged."""
    remove(folder / RESUME_FILE if folder.is_dir() else folder)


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
    sums = {}
    if (folder / RESUME_FILE).exists():
        with safe_open(folder / RESUME_FILE, "numpy") as opened:
            sums = _saved_checksums(opened)
    sums |= {path.name: checksums(path) for path in _checkpoints(folder, step, sums).values()}
    metadata = {CHECKSUMS_KEY: json.dumps(sums | {RESUME_FILE: _digest(state)}, sort_keys=True)}
    write_atomically(folder / RESUME_FILE, safetensors.torch.save(state, metadata))


def restore_moments(folder: Path, optimizer: torch.optim.AdamW) -> None:
    saved = safetensors.torch.load((folder / RESUME_FILE).read_bytes())
    state = {
        index: {name: saved[f"{index}.{name}"] for name in ADAM_STATE}
        for index in range(len(optimizer.param_groups[0]["params"]))
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
