"""What a probe's activations show with no SAE."""

import torch

from probekit.sae.moments import Moments

from . import Signal


def effective_rank(now: Moments, before: Moments | None = None) -> dict[str, float]:
    """How many directions they use: exp of the entropy of their variance's shares."""
    variances = torch.linalg.eigvalsh(now.covariance).clamp(min=0)
    return {"effective_rank": torch.special.entr(variances / variances.sum()).sum().exp().item()}


def cka(now: Moments, before: Moments | None) -> dict[str, float]:
    """Linear CKA with the checkpoint before: ‖XᵀY‖² / (‖XᵀX‖·‖YᵀY‖) (Kornblith et al., 2019)."""
    if before is None:
        return {}
    shared = now.covariance_with(before).norm()
    return {"cka": (shared**2 / (now.covariance.norm() * before.covariance.norm())).item()}


SIGNALS = [
    Signal("effective_rank", effective_rank, reads="samples"),
    Signal("cka", cka, reads="samples", compares=True),
]
