"""Either kind of grokking model, with its data, its score, and reading its checkpoints."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import safetensors
import torch
import torch.nn.functional as F
from torch import Tensor

from probekit.errors import ProbekitError

from ..state_dicts import State, load_exactly, read_state
from .architectures import GrokkingTransformer, OneLayerTransformer
from .settings import GrokkingSettings
from .tasks import Examples, split

Transformer = GrokkingTransformer | OneLayerTransformer
EVALUATION_BATCH = 512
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


class Score(NamedTuple):
    accuracy: float
    loss: float


def build(settings: GrokkingSettings) -> Transformer:
    shape, seed = settings.architecture, settings.training.seed
    if shape.kind == "one_layer":
        return OneLayerTransformer(settings.task, shape, seed)
    return GrokkingTransformer(settings.task.symbols, shape, seed)


def examples_of(settings: GrokkingSettings) -> dict[str, Examples]:
    """The encoder reads its answer at a constant 0, and the one-layer model at `=`."""
    is_encoder = settings.architecture.kind == "encoder"
    return split(settings.task, 0 if is_encoder else settings.task.symbols)


@torch.no_grad()
def logits_of(model: Transformer, tokens: Tensor) -> Tensor:
    """In float64, from batches small enough to stay in the CPU's cache."""
    batches = tokens.to(model.embedding.device).split(EVALUATION_BATCH)
    return torch.cat([model(batch).cpu() for batch in batches]).double()


def score(model: Transformer, examples: Examples) -> Score:
    logits = logits_of(model, examples.tokens)
    correct = logits.argmax(-1) == examples.answers
    return Score(correct.double().mean().item(), F.cross_entropy(logits, examples.answers).item())


def renamed(state: State) -> State:
    for old, new in RENAMES.items():
        state = {re.sub(old, new, name): tensor for name, tensor in state.items()}
    return {name: tensor for name, tensor in state.items() if name not in CONSTANTS}


def load_weights(model: Transformer, path: Path, settings: GrokkingSettings) -> None:
    """Reads this trainer's files, Kumar and Herlitz's, and Nanda et al.'s.

    This trainer's record their task and architecture, which must be the recipe's.
    """
    state = read_state(path)
    if path.suffix.lower() == ".safetensors":
        with safetensors.safe_open(path, "pt") as file:
            trained = (file.metadata() or {}).get(DESIGN_KEY, settings.design)
        if settings.design not in (trained, GrokkingSettings(**json.loads(trained)).design):
            raise ProbekitError(f"{path} was trained with {trained}; set the same under model")
    load_exactly(model, renamed(state))
