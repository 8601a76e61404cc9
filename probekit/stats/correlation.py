"""Partial correlations, their intervals, and their p-values against a null."""

import numpy as np

from .table import Z_95, Values

# What is left of a column after regression is rounding if it is under this share of its size.
NOTHING_LEFT = 1e-7
LARGEST_R = 1 - 1e-12


def fisher_z(r: Values) -> Values:
    z: Values = np.arctanh(np.clip(r, -LARGEST_R, LARGEST_R))
    return z


def interval(r: Values, error: Values | float) -> tuple[Values, Values]:
    """95%, given the standard error of Fisher's z."""
    return np.tanh(fisher_z(r) - Z_95 * error), np.tanh(fisher_z(r) + Z_95 * error)


def basis_of(columns: Values) -> Values:
    """Orthonormal columns with the same span."""
    sizes = np.linalg.norm(columns, axis=0)
    vectors, values, _ = np.linalg.svd(columns[:, sizes > 0] / sizes[sizes > 0], False)
    spanning: Values = vectors[:, values > NOTHING_LEFT]
    return spanning


def unit_residuals(columns: Values, basis: Values | None = None) -> Values:
    """What `basis` leaves of each column, at length 1; or zeros, where it leaves nothing."""
    basis = columns[:, :0] if basis is None else basis
    left = columns - basis @ (basis.T @ columns)
    sizes = np.linalg.norm(left, axis=0)
    some = sizes > NOTHING_LEFT * np.linalg.norm(columns, axis=0)
    units: Values = left * some / np.where(some, sizes, 1)
    return units


def share_at_least(null: Values, observed: Values) -> Values:
    """The share of `null` that is at least each observed value, ties in rounding included."""
    share: Values = 1 - np.searchsorted(np.sort(null), observed - 1e-9) / len(null)
    return share
