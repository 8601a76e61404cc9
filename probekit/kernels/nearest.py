"""Nearest neighbours by a sparse product, which is never held whole."""

import numpy as np
from scipy import sparse

from probekit.kernels import Floats, Ints, kernel


@kernel
def _nearest(
    own: tuple[Ints, Ints, Floats], other: tuple[Ints, Ints, Floats], count: int
) -> tuple[Ints, Floats, Ints]:
    (starts, samples, codes), (other_starts, features, other_codes) = own, other
    best, size = np.zeros(len(starts) - 1, np.int64), np.zeros(len(starts) - 1, np.float32)
    back, back_size = np.zeros(count, np.int64), np.zeros(count, np.float32)
    row = np.zeros(count, np.float32)
    for feature in range(len(starts) - 1):
        row[:] = 0
        for at in range(starts[feature], starts[feature + 1]):
            for entry in range(other_starts[samples[at]], other_starts[samples[at] + 1]):
                row[features[entry]] += codes[at] * other_codes[entry]
        for candidate in range(count):
            if row[candidate] > size[feature]:
                best[feature], size[feature] = candidate, row[candidate]
            if row[candidate] > back_size[candidate]:
                back[candidate], back_size[candidate] = feature, row[candidate]
    return best, size, back


def nearest(left: sparse.csr_array, right: sparse.csr_array) -> tuple[Ints, Floats, Ints]:
    """`argmax(1)`, `max(1)` and `argmax(0)` of `left @ right`. No entry may be negative."""
    own, other = ((each.indptr, each.indices, each.data) for each in (left, right))
    return _nearest(own, other, right.shape[1])
