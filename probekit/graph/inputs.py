"""Turns what users pass from Python into the package's own types."""

from typing import Any

import networkx as nx
import numpy as np
import torch
from scipy import sparse

from probekit.errors import ProbekitError

from .model import Graph


def _from_torch(tensor: torch.Tensor) -> Any:
    if tensor.layout == torch.strided or tensor.ndim != 2:
        return tensor.to_dense().numpy()
    entries = tensor.to_sparse_coo().coalesce()
    return sparse.coo_array(
        (entries.values().numpy(), tuple(entries.indices().numpy())), tuple(tensor.shape)
    )


def _as_matrix(given: Any, what: str) -> Any:
    """A 2-D NumPy or SciPy array of finite numbers, from a tensor or anything array-like."""
    if isinstance(given, torch.Tensor):
        given = _from_torch(given.detach().to("cpu", torch.float32))
    is_sparse = sparse.issparse(given)
    matrix: Any = sparse.csr_array(given) if is_sparse else np.asarray(given)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ProbekitError(
            f"{what} must be a 2-D array of numbers, not {matrix.ndim}-D {matrix.dtype}"
        )
    if not np.isfinite(matrix.data if is_sparse else matrix).all():
        raise ProbekitError(f"{what} must not hold NaN or infinite values")
    return matrix


def as_codes(given: Any) -> sparse.csr_array:
    matrix = _as_matrix(given, "codes")
    if matrix.shape[0] == 0:
        raise ProbekitError("codes must have at least one sample")
    return sparse.csr_array(matrix.astype(np.promote_types(matrix.dtype, np.float32), copy=False))


def _upper_triangle(matrix: Any) -> sparse.csr_array:
    if isinstance(matrix, sparse.csr_array):
        return sparse.triu(matrix, k=1, format="csr")
    upper = np.triu(matrix, k=1)
    starts = np.append(0, np.count_nonzero(upper, axis=1).cumsum())
    columns = np.broadcast_to(np.arange(len(upper), dtype=np.int32), upper.shape)[upper]
    return sparse.csr_array((np.ones(len(columns), bool), columns, starts), upper.shape)


def as_graph(given: Any) -> Graph:
    if isinstance(given, Graph):
        return given
    if isinstance(given, nx.Graph):
        if given.is_directed():
            raise ProbekitError("the graph must be undirected; call its to_undirected() first")
        number = {node: index for index, node in enumerate(given)}
        lists = [neighbours for _, neighbours in given.adjacency()]
        columns = np.fromiter((number[node] for row in lists for node in row), np.int32)
        arrays = np.ones(len(columns), bool), columns, np.cumsum([0, *map(len, lists)])
        return Graph(
            np.arange(len(lists)), _upper_triangle(sparse.csr_array(arrays, (len(lists),) * 2))
        )
    matrix = _as_matrix(given, "an adjacency array")
    linked = matrix if isinstance(matrix, np.ndarray) and matrix.dtype == bool else matrix != 0
    if matrix.dtype != bool and (linked != matrix).sum():
        raise ProbekitError("an adjacency array must be boolean; apply your threshold first")
    if matrix.shape[0] != matrix.shape[1] or (linked != linked.T).sum():
        raise ProbekitError("an adjacency array must be square and symmetric")
    return Graph(np.arange(matrix.shape[0]), _upper_triangle(linked)).without_isolated()
