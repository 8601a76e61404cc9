"""Each metric over SAE seeds. The spread on one checkpoint is that metric's noise floor."""

import pandas as pd

Z_95 = 1.96


def aggregate(table: pd.DataFrame) -> pd.DataFrame:
    """`mean`, `noise_floor` (the sample deviation) and `ci95` (1.96σ/√n).

    `seeds` counts those with a value. With one, the floor and the interval are missing.
    """
    values = table.groupby(["run", "probe", "metric", "step"], sort=False, observed=True)["value"]
    result = values.agg(mean="mean", noise_floor="std", seeds="count").reset_index()
    result["ci95"] = Z_95 * result["noise_floor"] / result["seeds"] ** 0.5
    return result
