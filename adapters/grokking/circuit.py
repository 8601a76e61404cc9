"""Signs of a forming circuit that need no theory of the task, for the one-layer model."""

import torch
import torch.nn.functional as F
from torch import Tensor

from probekit.hooks import Tap, read_sites
from probekit.sae.moments import Moments
from probekit.signals.activations import effective_rank

from .architectures import OneLayerTransformer
from .tasks import Examples

MOST_EXAMPLES = 2048


def last_neurons(model: OneLayerTransformer, tokens: Tensor) -> Tensor:
    """(examples, neurons), where the answer is read."""
    taps = {"neurons": Tap(model.get_submodule("blocks.0.mlp.hook_post"))}
    return read_sites(taps, lambda: model(tokens.to(model.embedding.device)))["neurons"][:, -1]


def answer_share(x: Tensor, answers: Tensor) -> float:
    """The share of the rows' variance that lies between answers, less what chance gives (ε²)."""
    x = x - x.mean(0)
    _, groups, counts = answers.unique(return_inverse=True, return_counts=True)
    sums = x.new_zeros(len(counts), x.shape[1]).index_add_(0, groups, x)
    within = 1 - (sums.square().sum(1) / counts).sum() / x.square().sum()
    return float(1 - within * (len(x) - 1) / torch.tensor(len(x) - len(counts)))


@torch.enable_grad()
def _gradient(model: OneLayerTransformer, examples: Examples) -> Tensor:
    tokens, answers = (part[:MOST_EXAMPLES].to(model.embedding.device) for part in examples)
    parts = torch.autograd.grad(F.cross_entropy(model(tokens), answers), list(model.parameters()))
    return torch.cat([part.flatten() for part in parts])


def measure(model: OneLayerTransformer, examples: dict[str, Examples]) -> dict[str, float]:
    tokens, answers = (part[:MOST_EXAMPLES] for part in examples["test"])
    neurons = last_neurons(model, tokens)
    maps = {"embed": model.embedding, "neuron_logit": model.neuron_logit_map}
    ranks = {name: effective_rank(Moments(each.detach().cpu())) for name, each in maps.items()}
    train, test = (_gradient(model, examples[name]) for name in ("train", "test"))
    return {f"{name}_rank": rank["effective_rank"] for name, rank in ranks.items()} | {
        "neuron_answer_share": answer_share(neurons, answers),
        "neuron_activity": (neurons > 0).float().mean().item(),
        "gradient_agreement": float(train @ test / (train.norm() * test.norm())),
    }
