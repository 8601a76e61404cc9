"""Each signal's change since the checkpoint before, per thousand steps."""

import pandas as pd

from probekit.stats.settings import GAUSSIAN
from probekit.stats.table import Name, names_in

PER_STEPS = 1000


def measure(table: pd.DataFrame) -> pd.DataFrame:
    renamed = {}
    for probe, metric in names_in(table):
        plain = metric.removeprefix(GAUSSIAN)
        if Name(probe, plain).is_signal:
            renamed[probe, metric] = f"{metric.removesuffix(plain)}rate_{plain}"
    if not renamed:
        return table[:0]
    names = pd.Series(renamed, name="rate", dtype="str").rename_axis(["probe", "metric"])
    rows = table.join(names, on=["probe", "metric"], how="inner").sort_values("step", kind="stable")
    changes = rows.groupby(["probe", "metric", "seed"], dropna=False)[["step", "value"]].diff()
    rates = rows.assign(metric=rows["rate"], value=PER_STEPS * changes["value"] / changes["step"])
    return rates.loc[changes["step"].notna(), list(table.columns)].sort_index()
