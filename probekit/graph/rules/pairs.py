"""What an edge rule is shown. It answers with a weight for each pair, and 0 for no edge."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]


class Pairs(NamedTuple):
    """Counts of samples, for some pairs of features. The arrays broadcast against each other."""

    together: Numbers
    """Where both fire."""
    first: Numbers
    """Where the first fires; at least 1."""
    second: Numbers
    samples: int
    tested: int
    """How many pairs the whole graph considers."""
