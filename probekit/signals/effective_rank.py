"""How many directions the activations use: exp of the entropy of their variance's shares."""

import torch

from probekit.sae.moments import Moments


def measure(now: Moments, before: Moments | None) -> dict[str, float]:
    variances = torch.linalg.eigvalsh(now.covariance).clamp(min=0)
    return {"effective_rank": torch.special.entr(variances / variances.sum()).sum().exp().item()}
