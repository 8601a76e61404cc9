"""Linear CKA with the checkpoint before: ‖XᵀY‖² / (‖XᵀX‖·‖YᵀY‖) (Kornblith et al., 2019)."""

from probekit.sae.moments import Moments


def measure(now: Moments, before: Moments | None) -> dict[str, float]:
    if before is None:
        return {}
    shared = now.covariance_with(before).norm()
    return {"cka": (shared**2 / (now.covariance.norm() * before.covariance.norm())).item()}
