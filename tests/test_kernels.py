"""The kernels that several parts share, against their plain forms."""

import numpy as np
import pytest
import torch
from scipy import sparse

from probekit.kernels.adamw import adamw, terms_at
from probekit.kernels.nearest import nearest


@pytest.mark.parametrize("betas", [(0.9, 0.999), (0.5, 0.98)])
def test_adamw_equals_torchs(betas):
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.AdamW([weight], 0.1, betas, weight_decay=0.3)
    state = np.float32([1, 0, 0])
    for step, grad in enumerate([0.5, -2.0, 0.0, 1e-4], start=1):
        weight.grad = torch.tensor([grad])
        optimizer.step()
        terms = terms_at(step, 0.1, 0.3, betas=betas)
        state = np.float32(adamw(*state, np.float32(grad), terms, betas))
        assert state[0] == pytest.approx(weight.item(), rel=1e-5)


def test_nearest_equals_the_dense_products_maxima():
    random = np.random.default_rng(0)
    left, right = (random.normal(-1, 1, shape).clip(0).astype("f") for shape in ((9, 20), (20, 7)))
    left[3] = 0
    columns, sizes, rows = nearest(sparse.csr_array(left), sparse.csr_array(right))
    product = left @ right
    np.testing.assert_array_equal(columns, product.argmax(1))
    np.testing.assert_allclose(sizes, product.max(1), rtol=1e-5)
    np.testing.assert_array_equal(rows, product.argmax(0))
