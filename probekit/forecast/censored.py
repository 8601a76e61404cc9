"""Fits a `Regression` to times that may be censored: a log-normal accelerated failure time model.

A run that has not emerged says only that its time is later. So each round replaces such a time by
its expectation under the current fit (Schmee and Hahn, 1979), and scikit-learn fits the rest: a
ridge regression, and then trees boosted on the same likelihood (Sigrist and Hirnschall, 2019).
Scikit-learn takes a second to import, which a fitted forecaster is spared: it is imported on use.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr

from probekit.stats.table import Steps, Values

from .inputs import READINGS, Rows
from .regression import (
    DEPTH,
    QUANTILES,
    Aim,
    DesignSpec,
    Regression,
    Tree,
    raw_columns,
    through_trees,
)

ROUNDS = 12
TREES, TREE_RATE, TREE_ROWS = 150, 0.08, 0.5
# Rows of one run are far from independent, so both guards are counted in runs.
PENALTY_RUNS, LEAF_RUNS = 0.5, 3
LEAST_SPREAD = 0.01
FOLDS = 5
# A signal joins only if it lowers the held-out runs' errors by this many standard errors.
CLEAR_GAIN = 2.0
MOST_SIGNALS = 12


class Sample(NamedTuple):
    """Rows of runs that are still waiting, with what became of them."""

    rows: Rows
    runs: Steps
    times: Values
    emerged: np.ndarray

    def at(self, chosen: np.ndarray) -> "Sample":
        return Sample(
            self.rows.at(chosen), self.runs[chosen], self.times[chosen], self.emerged[chosen]
        )

    @property
    def rows_per_run(self) -> float:
        return len(self.runs) / len(np.unique(self.runs))


class Options(NamedTuple):
    with_configs: bool = True
    aim: Aim = "step"
    with_trees: bool = False


def _design(sample: Sample, curves: tuple[int, ...], with_configs: bool) -> DesignSpec:
    columns = (column[np.isfinite(column)] for column in raw_columns(sample.rows, curves).T)
    quantiles = [
        np.quantile(column if len(column) else [0.0], QUANTILES).tolist() for column in columns
    ]
    names, counts = np.unique(sample.rows.configs, return_counts=True)
    shares = {}
    if with_configs and len(names) > 1:
        shares = dict(zip(names, counts / counts.sum(), strict=True))
    return DesignSpec(curves=curves, quantiles=tuple(quantiles), configs=shares)


def _aimed(sample: Sample, aim: Aim, spacing: float) -> Values:
    return np.log(sample.times if aim == "step" else sample.times - sample.rows.steps + spacing)


def _residuals(
    y: Values, emerged: np.ndarray, fitted: Values, spread: float
) -> tuple[Values, float]:
    """Their expectations given what is known, and the spread that they then have."""
    z = (y - fitted) / spread
    tail = np.exp(-(z**2) / 2 - np.log(2 * np.pi) / 2 - log_ndtr(-z))
    squares = np.where(emerged, z**2, 1 + z * tail)
    new_spread = max(spread * float(np.sqrt(squares.mean())), LEAST_SPREAD)
    return spread * np.where(emerged, z, tail), new_spread


def _linear(inputs: Values, y: Values, sample: Sample) -> tuple[float, Values, float]:
    from sklearn.linear_model import ridge_regression

    means = inputs.mean(0)
    centred = inputs - means
    filled, spread = y, max(float(y.std()), LEAST_SPREAD)
    for _ in range(1 if sample.emerged.all() else ROUNDS):
        weights = ridge_regression(
            centred,
            filled - filled.mean(),
            PENALTY_RUNS * sample.rows_per_run,
            solver="cholesky",
            check_input=False,
        )
        intercept = filled.mean() - means @ weights
        fitted = intercept + inputs @ weights
        residuals, spread = _residuals(y, sample.emerged, fitted, spread)
        filled = fitted + residuals
    return float(intercept), weights, spread


def _as_tree(grown: Any) -> Tree:
    """A branch that ends early is repeated down to full depth."""
    nodes = [0]
    for node in range(2**DEPTH - 1):
        children = grown.children_left[nodes[node]], grown.children_right[nodes[node]]
        nodes += [nodes[node] if child < 0 else child for child in children]
    inner, leaves = nodes[: 2**DEPTH - 1], nodes[2**DEPTH - 1 :]
    return Tree(
        inputs=grown.feature[inner].clip(0).tolist(),
        bars=grown.threshold[inner].round(6).tolist(),
        leaves=(TREE_RATE * grown.value[leaves, 0, 0]).round(6).tolist(),
    )


def _boosted(
    inputs: Values, y: Values, sample: Sample, fitted: Values, spread: float
) -> tuple[Tree, ...]:
    from sklearn import config_context
    from sklearn.tree import DecisionTreeRegressor

    generator = np.random.RandomState(0)
    single = inputs.astype(np.float32)
    trees = []
    smallest = max(1, round(LEAF_RUNS * TREE_ROWS * sample.rows_per_run))
    grower = DecisionTreeRegressor(
        max_depth=DEPTH, min_samples_leaf=smallest, max_features=0.3, random_state=generator
    )
    with config_context(skip_parameter_validation=True):
        for _ in range(TREES):
            residuals, spread = _residuals(y, sample.emerged, fitted, spread)
            drawn = generator.random(len(y)) < TREE_ROWS
            drawn[0] = True
            grower.fit(single[drawn], residuals[drawn], check_input=False)
            trees.append(_as_tree(grower.tree_))
            fitted = fitted + through_trees((trees[-1],), inputs)
    return tuple(trees)


def fit_regression(
    sample: Sample, curves: tuple[int, ...], options: Options, spacing: float
) -> Regression:
    with_configs, aim, with_trees = options
    design, y = _design(sample, curves, with_configs), _aimed(sample, aim, spacing)
    inputs = design.inputs(sample.rows)
    intercept, weights, spread = _linear(inputs, y, sample)
    trees = _boosted(inputs, y, sample, intercept + inputs @ weights, spread) if with_trees else ()
    return Regression(
        design=design,
        aim=aim,
        spacing=spacing,
        intercept=intercept,
        weights=tuple(weights),
        trees=trees,
    )


def gain_of(before: Values, after: Values, runs: Steps) -> float:
    """How far the rows' errors fell, in standard errors over runs."""
    gains = np.bincount(runs, before - after)[np.unique(runs)]
    return float(gains.mean() / (gains.std(ddof=1) / np.sqrt(len(gains)) + 1e-12))


def select_signals(
    sample: Sample, scores: tuple[int, ...], signals: tuple[int, ...], spacing: float
) -> tuple[int, ...]:
    """`scores`, and then signals one at a time, while one clearly helps runs that are held out."""
    y, chosen = _aimed(sample, "step", spacing), scores
    inputs = _design(sample, (*scores, *signals), True).inputs(sample.rows)
    inputs = np.column_stack([inputs, np.full(len(y), 100.0)])
    place = {curve: i for i, curve in enumerate((*scores, *signals))}
    always = list(range(len(place) * len(READINGS), inputs.shape[1]))
    run_numbers = np.unique(sample.runs, return_inverse=True)[1]
    folds = [run_numbers % FOLDS == fold for fold in range(FOLDS)]
    grams = [
        inputs[~held].T @ inputs[~held]
        + PENALTY_RUNS * sample.rows_per_run * np.eye(inputs.shape[1])
        for held in folds
    ]

    def columns(curves: tuple[int, ...]) -> list[int]:
        return [place[c] * len(READINGS) + r for c in curves for r in range(len(READINGS))] + always

    def errors(curves: tuple[int, ...], pulls: list[Values]) -> Values:
        own, fitted = columns(curves), np.empty(len(y))
        for held, gram, pull in zip(folds, grams, pulls, strict=True):
            weights = np.linalg.solve(gram[np.ix_(own, own)], pull[own])
            fitted[held] = inputs[np.ix_(held, own)] @ weights
        return np.where(sample.emerged, abs(y - fitted), (y - fitted).clip(0))

    for _ in range(min(len(signals), MOST_SIGNALS)):
        own = inputs[:, columns(chosen)[:-1]]
        intercept, weights, spread = _linear(own, y, sample)
        fitted = intercept + own @ weights
        filled = fitted + _residuals(y, sample.emerged, fitted, spread)[0]
        pulls = [inputs[~held].T @ filled[~held] for held in folds]
        before = errors(chosen, pulls)
        after = {s: errors((*chosen, s), pulls) for s in signals if s not in chosen}
        best = min(after, key=lambda signal: after[signal].sum())
        if gain_of(before, after[best], sample.runs) < CLEAR_GAIN:
            break
        chosen = (*chosen, best)
    return chosen
