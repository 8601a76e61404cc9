"""How many directions the activations use: exp of the entropy of their variance's shares."""

import torch
from torch import Tensor

from probekit.moments import covariance


def measure(x: Tensor, before: Tensor | None) -> dict[str, float]:
    variances = torch.linalg.eigvalsh(covariance(x, x)).clamp(min=0)
    return {"effective_rank": torch.special.entr(variances / variances.sum()).sum().exp().item()}
