"""Each signal's change since the checkpoint before, per thousand steps."""

import pandas as pd

from probekit.stats.table import names_in

from . import Signal

PER_STEPS = 1000


def rates(table: pd.DataFrame) -> pd.DataFrame:
    renamed = {(*name,): rate.metric for name in names_in(table) if (rate := name.rate)}
    if not renamed:
        return table[:0]
    names = pd.Series(renamed, name="rate", dtype="str").rename_axis(["probe", "metric"])
    rows = table.join(names, on=["probe", "metric"], how="inner").sort_values("step", kind="stable")
    changes = rows.groupby(["probe", "metric", "seed"], dropna=False)[["step", "value"]].diff()
    rates = rows.assign(metric=rows["rate"], value=PER_STEPS * changes["value"] / changes["step"])
    return rates.loc[changes["step"].notna(), list(table.columns)].sort_index()


SIGNALS = [Signal("rates", rates, reads="table")]
