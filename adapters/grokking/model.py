"""Either kind of grokking model, its data, and its score."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .encoder import GrokkingTransformer
from .one_layer import OneLayerTransformer
from .settings import GrokkingSettings
from .tasks import Examples, split

Transformer = GrokkingTransformer | OneLayerTransformer
EVALUATION_BATCH = 512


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
