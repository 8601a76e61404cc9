"""The model behind a forecast, as plain data: a linear part, and maybe shallow trees on top.

Each input is first mapped to a normal score through its quantiles, so that no unit or outlier
matters. The output is the log of the event's step, or of the steps left until it.
"""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator
from scipy.special import ndtri

from probekit.config.settings import Settings
from probekit.stats.table import Values

from .inputs import READINGS, Rows

QUANTILES = (np.arange(21) + 0.5) / 21
DEPTH = 3
# Nothing is forecast further out than this, in log steps, so that no number overflows.
FARTHEST = 60
Knots = Annotated[tuple[float, ...], Field(min_length=len(QUANTILES), max_length=len(QUANTILES))]
Aim = Literal["step", "wait"]


class Tree(Settings):
    """A complete binary tree: node i leads to 2i + 2 if its input is over its bar, else 2i + 1."""

    inputs: Annotated[tuple[int, ...], Field(min_length=2**DEPTH - 1, max_length=2**DEPTH - 1)]
    bars: Annotated[tuple[float, ...], Field(min_length=2**DEPTH - 1, max_length=2**DEPTH - 1)]
    leaves: Annotated[tuple[float, ...], Field(min_length=2**DEPTH, max_length=2**DEPTH)]


class DesignSpec(Settings):
    """How rows become inputs: each curve's readings, then the step, then the configurations."""

    curves: tuple[int, ...]
    """Places in the forecaster's list of curves."""
    quantiles: tuple[Knots, ...]
    configs: dict[str, float]
    """Each one's share of the rows. A configuration that isn't here counts as their mixture."""

    @property
    def width(self) -> int:
        return len(self.quantiles) + len(self.configs)

    @model_validator(mode="after")
    def _has_quantiles_for_each(self) -> Self:
        if len(self.quantiles) != len(READINGS) * len(self.curves) + 1:
            raise ValueError("quantiles don't match curves")
        return self

    def inputs(self, rows: Rows) -> Values:
        """(rows, width). What is unknown counts as typical."""
        scores, columns = ndtri(QUANTILES), []
        for column, knots in zip(raw_columns(rows, self.curves).T, self.quantiles, strict=True):
            # Tied quantiles share their mean score.
            distinct, group = np.unique(knots, return_inverse=True)
            columns.append(
                np.interp(column, distinct, np.bincount(group, scores) / np.bincount(group))
            )
        known = np.isin(rows.configs, list(self.configs))
        columns += [
            known * ((rows.configs == name) - share) for name, share in self.configs.items()
        ]
        inputs: Values = np.nan_to_num(np.column_stack(columns))
        return inputs


def raw_columns(rows: Rows, curves: tuple[int, ...]) -> Values:
    own = rows.values[:, list(curves)].reshape(len(rows.steps), len(curves) * len(READINGS))
    return np.column_stack([own, rows.steps])


def through_trees(trees: tuple[Tree, ...], inputs: Values) -> Values:
    if not trees:
        return np.zeros(len(inputs))
    columns, bars, leaves = (
        np.array([getattr(t, part) for t in trees]) for part in Tree.model_fields
    )
    each, rows = np.arange(len(trees)), np.arange(len(inputs))[:, None]
    node = np.zeros((len(inputs), len(trees)), int)
    for _ in range(DEPTH):
        node = 2 * node + 1 + (inputs[rows, columns[each, node]] > bars[each, node])
    total: Values = leaves[each, node - (2**DEPTH - 1)].sum(1)
    return total


class Regression(Settings):
    design: DesignSpec
    aim: Aim
    spacing: PositiveFloat
    """The usual steps between checkpoints."""
    intercept: float
    weights: tuple[float, ...]
    trees: tuple[Tree, ...] = ()

    @model_validator(mode="after")
    def _fits_its_design(self) -> Self:
        used = [place for tree in self.trees for place in tree.inputs]
        width = self.design.width
        if len(self.weights) != width or not all(0 <= place < width for place in used):
            raise ValueError("weights or trees don't match the design")
        return self

    def forecast(self, rows: Rows) -> Values:
        """The median step of the event, for a run that is still waiting at each row's step."""
        inputs = self.design.inputs(rows)
        y = self.intercept + (inputs * self.weights).sum(1) + through_trees(self.trees, inputs)
        steps = np.exp(y.clip(max=FARTHEST))
        if self.aim == "wait":
            steps += rows.steps - self.spacing
        found: Values = np.maximum(steps, rows.steps + self.spacing / 2)
        return found
