"""Linear CKA with the checkpoint before: ‖XᵀY‖² / (‖XᵀX‖·‖YᵀY‖) (Kornblith et al., 2019)."""

from torch import Tensor

from probekit.moments import covariance


def measure(x: Tensor, before: Tensor | None) -> dict[str, float]:
    if before is None:
        return {}
    shared, own, earlier = (
        covariance(*pair).norm() for pair in [(x, before), (x, x), (before, before)]
    )
    return {"cka": (shared**2 / (own * earlier)).item()}
