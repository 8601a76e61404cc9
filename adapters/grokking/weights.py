"""Finds and reads checkpoint files: this trainer's, and those of Kumar and Herlitz's run."""

import json
import pickle
import re
from pathlib import Path

import safetensors.torch
import torch

from probekit.errors import ProbekitError

from .model import GrokkingTransformer

FILE_NAME = re.compile(r"[^.]*step[_-]?(\d+)\.(?:safetensors|pt)", re.IGNORECASE)
DESIGN_KEY = "design"
# From the names in a model built on `torch.nn.TransformerEncoder`.
RENAMES = {
    r"^embedding\.": "embed.",
    r"^pos_embedding\.": "pos_embed.",
    r"^output\.": "unembed.",
    r"^transformer\.layers\.": "blocks.",
    r"self_attn\.in_proj_": "attn.qkv.",
    r"self_attn\.out_proj": "attn.out",
    "linear1": "mlp.up",
    "linear2": "mlp.down",
    r"norm(?=\d)": "ln",
}


def files_by_step(folder: Path) -> dict[int, Path]:
    """The checkpoints in `folder` or its `checkpoints/`, in order."""
    if not folder.is_dir():
        raise ProbekitError(
            f'no folder "{folder}"; the grokking adapter reads a folder of its own checkpoints'
        )
    found: dict[int, Path] = {}
    for path in (*folder.iterdir(), *folder.glob("checkpoints/*")):
        match = FILE_NAME.fullmatch(path.name)
        if match and (twin := found.setdefault(int(match[1]), path)) != path:
            raise ProbekitError(f"{twin} and {path} are both step {int(match[1])}; remove one")
    if not found:
        raise ProbekitError(
            f"{folder} has no file named like step_1000.safetensors or step_1000.pt"
        )
    return dict(sorted(found.items()))


def renamed(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    for old, new in RENAMES.items():
        state = {re.sub(old, new, name): tensor for name, tensor in state.items()}
    return state


def _read(path: Path, design: str) -> dict[str, torch.Tensor]:
    try:
        if path.suffix.lower() == ".safetensors":
            with safetensors.safe_open(path, "pt") as file:
                trained = (file.metadata() or {}).get(DESIGN_KEY, design)
            if json.loads(trained) != json.loads(design):
                raise ProbekitError(f"{path} was trained with {trained}; set the same under model")
            return safetensors.torch.load_file(path)
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ProbekitError(
            f"{path} is damaged, or holds objects whose loading could run code"
        ) from error
    except (safetensors.SafetensorError, RuntimeError, OSError, EOFError, LookupError) as error:
        raise ProbekitError(f"{path} is damaged, or is not a checkpoint: {error}") from error
    state = saved.get("model_state_dict", saved) if isinstance(saved, dict) else saved
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise ProbekitError(f"{path} holds no state dict, alone or under model_state_dict")
    return state


def load_weights(model: GrokkingTransformer, path: Path, design: str) -> None:
    """`design` is the recipe's task and architecture, which this trainer's files must match."""
    state = renamed(_read(path, design))
    shapes = {name: tuple(tensor.shape) for name, tensor in state.items()}
    expected = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    for name in expected | shapes:
        if shapes.get(name) != expected.get(name):
            raise ProbekitError(
                f"{path} doesn't fit the recipe's model.task and model.architecture: {name} is "
                f"{shapes.get(name, 'absent')} in the file "
                f"and {expected.get(name, 'absent')} in the model"
            )
    model.load_state_dict(state)
