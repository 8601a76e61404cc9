"""One SAE's features on a probe's samples, and matching them with another SAE's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from probekit.graph.model import Graph
from probekit.kernels import Floats, Ints
from probekit.kernels.nearest import nearest
from probekit.sae.model import Autoencoder
from probekit.stats.schema import FLOOR

LEAST_SIMILARITY = 0.5


class Matching(NamedTuple):
    partners: Ints
    """For each feature, the other SAE's that it is, or −1."""
    similarities: Floats
    """Of the matched ones."""


def _at_unit_length(codes: sparse.csr_array) -> sparse.csr_array:
    sizes = np.sqrt(np.bincount(codes.indices, codes.data.astype(np.float64) ** 2))
    data = (codes.data / sizes[codes.indices]).astype(np.float32)
    return sparse.csr_array((data, codes.indices, codes.indptr), codes.shape)


def match(codes: sparse.csr_array, others: sparse.csr_array) -> Matching:
    """Two features are one if each is the other's nearest by the cosine of their codes.

    Codes on the same samples can be compared though the model has rotated its activations.
    """
    best, size, back = nearest(_at_unit_length(codes).T.tocsr(), _at_unit_length(others))
    kept = (back[best] == np.arange(len(best))) & (size >= LEAST_SIMILARITY)
    return Matching(np.where(kept, best, -1), size[kept])


@dataclass(frozen=True, eq=False)
class Features:
    sae: Autoencoder
    codes: sparse.csr_array
    """(samples, features)"""
    gradients: Callable[[], Tensor] | None
    """Reads those of the log-odds of the right answer, at the same samples."""
    _matchings: "WeakKeyDictionary[Features, Matching]" = field(
        default_factory=WeakKeyDictionary, init=False
    )

    @cached_property
    def alive(self) -> NDArray[np.bool_]:
        return np.bincount(self.codes.indices, minlength=self.sae.features) > 0

    def matched_with(self, other: "Features") -> Matching:
        if other not in self._matchings:
            self._matchings[other] = match(self.codes, other.codes)
        return self._matchings[other]


@dataclass(frozen=True, eq=False)
class FeatureGraph(Features):
    graph: Graph


Kind = TypeVar("Kind", bound=Features)


class Neighbours(NamedTuple, Generic[Kind]):
    """Both are of the next seed, so that a shared start can't make `before` look closer."""

    before: Kind | None
    """At the checkpoint before."""
    beside: Kind | None
    """At the same checkpoint, which gives the noise floor. None if there is one seed."""

    def compared(self, compare: Callable[[Kind], dict[str, float]]) -> dict[str, float]:
        """`compare` with `before`; and with `beside`, as the floor."""
        found = compare(self.before) if self.before else {}
        floors = compare(self.beside) if self.beside else {}
        return found | {f"{FLOOR}{name}": value for name, value in floors.items()}
