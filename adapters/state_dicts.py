"""Checkpoints that are one state dict each: finding them, and reading them without running code."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from probekit.adapter import Checkpoint, SeriesSettings
from probekit.errors import Fault, ProbekitError, at, blaming
from probekit.steps import names_by_step
from probekit.store import file_digest

State = dict[str, torch.Tensor]
SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
# Where training loops keep the weights, beside the optimizer's state.
KEYS = ("model_state_dict", "state_dict", "model")
# What `torch.compile` and `DistributedDataParallel` put before every name.
WRAPPERS = ("_orig_mod.", "module.", "_orig_mod.")
NOT_WEIGHTS = ("optim", "sched", "rng", "training_args", "scaler")


def _weight_files(folder: Path) -> list[str]:
    names = (path.name for path in folder.iterdir() if path.is_file())
    return sorted(
        n for n in names if n.lower().endswith(SUFFIXES) and not n.lower().startswith(NOT_WEIGHTS)
    )


def _in_folder(folder: Path, pattern: str | None) -> dict[int, Path]:
    found = names_by_step(_weight_files(folder), pattern, SUFFIXES)
    if found:
        return {step: folder / name for step, name in found.items()}
    inner = names_by_step((path.name for path in folder.iterdir() if path.is_dir()), pattern)
    paths = {}
    for step, name in inner.items():
        if len(files := _weight_files(folder / name)) > 1:
            raise ProbekitError(f"{folder / name} has both {files[0]} and {files[1]}; keep one")
        paths[step] = folder.joinpath(name, *files)
    return paths


def files_by_step(settings: SeriesSettings) -> dict[int, Path]:
    """The chosen checkpoints of `ref`: one file, or those in a folder or its `checkpoints/`."""
    ref = Path(settings.ref or "").expanduser()
    if ref.is_file():
        return {next(iter(names_by_step([ref.name], None, SUFFIXES)), 0): ref}
    if not ref.is_dir():
        raise ProbekitError(f'no folder "{ref}"; this adapter reads a folder of state dicts')
    found = _in_folder(ref, settings.pattern)
    if not found and (ref / "checkpoints").is_dir():
        found = _in_folder(ref / "checkpoints", settings.pattern)
    if not found:
        raise ProbekitError(
            f"{ref} has no file named like {settings.pattern or 'step_1000.pt'}; "
            "for other names, set model.pattern, with {step} for the step"
        )
    with at("model.checkpoints"):
        return {step: found[step] for step in settings.checkpoints.of(found)}


def checkpoints_of(files: Mapping[int, Path]) -> list[Checkpoint]:
    return [
        Checkpoint(step, file_digest(path))
        if path.is_file()
        else Checkpoint(step, "", fault=f"{path.name} holds no weights")
        for step, path in files.items()
    ]


def _plain_data() -> list[Any]:
    """What training loops save beside the weights, and that runs no code: arguments and numbers."""
    builders = np.float64().__reduce__()[0], np.zeros(0).__reduce__()[0]
    kinds = {type(np.dtype(code)) for code in "?bBhHiIlLefd"}
    older = [(each, f"numpy.core.multiarray.{each.__name__}") for each in builders]  # type: ignore[union-attr]
    return [argparse.Namespace, np.ndarray, np.dtype, *builders, *kinds, *older]


def read_state(path: Path) -> State:
    with blaming(f"{path.name} is damaged, or is not a checkpoint", Fault):
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        try:
            with torch.serialization.safe_globals(_plain_data()):
                saved = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise Fault(
                f"{path.name} is damaged, or holds objects whose loading could run code"
            ) from error
    inner = (saved.get(key) for key in KEYS) if isinstance(saved, dict) else ()
    state = next((each for each in inner if isinstance(each, dict)), saved)
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise Fault(f"{path.name} holds no state dict, alone or under {' or '.join(KEYS)}")
    return state


def load_exactly(module: torch.nn.Module, state: State) -> None:
    """Every tensor comes from `state`: none stays random, and none of `state` is passed over."""
    expected = module.state_dict(keep_vars=True)
    for prefix in WRAPPERS:
        if all(name.startswith(prefix) for name in state) and not state.keys() & expected.keys():
            state = {name.removeprefix(prefix): tensor for name, tensor in state.items()}
    # Of tensors that are tied, safetensors keeps one.
    given = {id(expected[name]): tensor for name, tensor in state.items() if name in expected}
    state = {name: given[id(own)] for name, own in expected.items() if id(own) in given} | state
    for name in expected | state:
        found, wanted = (
            tuple(each[name].shape) if name in each else "absent" for each in (state, expected)
        )
        if found != wanted:
            raise Fault(
                f"it doesn't fit the model: {name} is {found} in the file and {wanted} in the model"
            )
    module.load_state_dict(state)
