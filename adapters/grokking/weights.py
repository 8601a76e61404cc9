"""Reads checkpoint files: this trainer's, Kumar and Herlitz's, and Nanda et al.'s."""

import json
import re
from pathlib import Path

import safetensors

from probekit.errors import ProbekitError

from ..state_dicts import State, load_exactly, read_state
from .model import Transformer
from .settings import GrokkingSettings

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
# Nanda et al. save their causal mask, which is a constant.
CONSTANTS = ("blocks.0.attn.mask",)


def renamed(state: State) -> State:
    for old, new in RENAMES.items():
        state = {re.sub(old, new, name): tensor for name, tensor in state.items()}
    return {name: tensor for name, tensor in state.items() if name not in CONSTANTS}


def load_weights(model: Transformer, path: Path, settings: GrokkingSettings) -> None:
    """This trainer's files record their task and architecture, which must be the recipe's."""
    state = read_state(path)
    if path.suffix.lower() == ".safetensors":
        with safetensors.safe_open(path, "pt") as file:
            trained = (file.metadata() or {}).get(DESIGN_KEY, settings.design)
        if (
            trained != settings.design
            and GrokkingSettings(**json.loads(trained)).design != settings.design
        ):
            raise ProbekitError(f"{path} was trained with {trained}; set the same under model")
    load_exactly(model, renamed(state))
