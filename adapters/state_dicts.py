"""Checkpoints that are one state dict each: finding them, and reading them without running code."""

import pickle
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch

from probekit.adapter import Checkpoint, SeriesSettings
from probekit.errors import Fault, ProbekitError, at, blaming
from probekit.steps import WEIGHT_SUFFIXES, find_checkpoints, names_by_step, weight_files
from probekit.store import file_digest

from .safe_pickle import unpickle

Item = TypeVar("Item")
State = dict[str, torch.Tensor]
# Where training loops keep the weights, beside the optimizer's state.
KEYS = ("model_state_dict", "state_dict", "model")
# What `torch.compile`, FSDP, activation checkpointing and Lightning put into names, at any depth.
WRAPPERS = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module")
# What a Lightning module keeps beside its model, and that is no part of the function.
SCORING = re.compile(r"loss|criteri|metric|acc(uracy)?$", re.IGNORECASE)


def chosen(by_step: Mapping[int, Item], settings: SeriesSettings) -> dict[int, Item]:
    """Those that `model.checkpoints` selects."""
    with at("model.checkpoints"):
        return {step: by_step[step] for step in settings.checkpoints.of(by_step)}


def _weights_at(path: Path) -> Path:
    """The file itself, or the one in a checkpoint's folder. A folder with none stays a folder."""
    files = weight_files(path) if path.is_dir() else []
    if len(files) > 1:
        raise ProbekitError(f"{path} has both {files[0]} and {files[1]}; keep one")
    return path.joinpath(*files)


def files_by_step(settings: SeriesSettings) -> dict[int, Path]:
    """The chosen checkpoints of `ref`: one file, or those in a folder or its `checkpoints/`."""
    ref = Path(settings.ref or "").expanduser()
    if ref.is_file():
        return {next(iter(names_by_step([ref.name], None, WEIGHT_SUFFIXES)), 0): ref}
    if not ref.is_dir():
        raise ProbekitError(f'no folder "{ref}"; this adapter reads a folder of state dicts')
    if not (found := next(find_checkpoints(ref, settings.pattern), None)):
        raise ProbekitError(
            f"{ref} has no file named like {settings.pattern or 'step_1000.pt'}; "
            "for other names, set model.pattern, with {step} for the step"
        )
    return chosen({step: _weights_at(path) for step, path in found.items()}, settings)


def checkpoints_of(files: Mapping[int, Path]) -> list[Checkpoint]:
    return [
        Checkpoint(step, file_digest(path))
        if path.is_file()
        else Checkpoint(step, "", fault=f"{path.name} holds no weights")
        for step, path in files.items()
    ]


def read_state(path: Path) -> State:
    with blaming(f"{path.name} is damaged, or is not a checkpoint", Fault):
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        try:
            saved = unpickle(path)
        except pickle.UnpicklingError as error:
            raise Fault(
                f"{path.name} is damaged, or holds objects whose loading could run code"
            ) from error
    while isinstance(saved, dict) and (
        key := next((k for k in KEYS if isinstance(saved.get(k), dict)), None)
    ):
        saved = saved[key]
    if not (isinstance(saved, dict) and saved and all(map(torch.is_tensor, saved.values()))):
        raise Fault(f"{path.name} holds no state dict, alone or under {' or '.join(KEYS)}")
    return saved


def without(name: str, parts: Collection[str]) -> str:
    return ".".join(part for part in name.split(".") if part not in parts)


def _prefix_of(names: Iterable[str], expected: Collection[str]) -> str:
    """What comes before most of the model's names, such as Lightning's `model.`."""
    counts = Counter(
        name[:start]
        for name in names
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
        if name[start:] in expected
    )
    best = [prefix for prefix, count in counts.items() if count == max(counts.values())]
    if len(best) > 1 and "" not in best:
        raise Fault(
            f'it has weights that fit the model under both "{best[0]}" and "{best[1]}"; '
            "choose with model.prefix"
        )
    return min(best, default="")


def renamed_for(expected: Collection[str], state: State, prefix: str | None = None) -> State:
    """`state` by the model's names, without what a trainer and its wrappers added to them.

    Given a `prefix`, only the tensors under it are read.
    """
    if prefix is None and all(name in expected for name in state):
        return state
    # `module` is what `DistributedDataParallel` adds, but may be the model's own word too.
    added = {*WRAPPERS, "module"}
    own = {without(name, added): name for name in expected}
    given = {without(name, added): tensor for name, tensor in state.items()}
    if len(given) < len(state):
        return state
    start = _prefix_of(given, own) if prefix is None else f"{without(prefix.strip('.'), added)}."
    for name in given:
        if prefix is None and not name.startswith(start) and not SCORING.search(name.split(".")[0]):
            raise Fault(
                f'it has {name} besides the model under "{start}"; build that too in '
                f"model.factory, or leave it out with model.prefix={start[:-1]}"
            )
    inner = {name.removeprefix(start): x for name, x in given.items() if name.startswith(start)}
    return {own.get(name, name): tensor for name, tensor in inner.items()}


def load_exactly(module: torch.nn.Module, state: State, prefix: str | None = None) -> None:
    """Every tensor comes from `state`: none stays random, and none of `state` is passed over."""
    expected = module.state_dict(keep_vars=True)
    state = renamed_for(expected, state, prefix)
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
