import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from probekit.curves.reading import read_curves


@pytest.fixture
def make_run():
    """A run of 41 evaluations, whose accuracy passes a half between `event - 25` and `event`."""

    def make(seed=0, event=600):
        random, steps = np.random.default_rng(seed), np.arange(0, 1001, 25)
        rise = expit((steps - event + 12) / 20)
        columns = {
            "acc": 0.05 + 0.9 * rise + random.normal(0, 0.004, 41),
            "loss": 3 - 2 * rise + random.normal(0, 0.01, 41),
            "norm": 20 + 10 * random.random() + steps / 200,
        }
        return pd.DataFrame({"step": steps} | columns).round(4)

    return make


@pytest.fixture
def runs_in():
    """By run, a table with a column for each curve."""

    def read(source, **options):
        return {
            run: pd.DataFrame(
                {name.metric: pd.Series(trace.mean, trace.steps) for name, trace in traces.items()}
            )
            .rename_axis("step")
            .reset_index()
            for run, traces in read_curves(source, **options).runs.items()
        }

    return read


@pytest.fixture
def assert_runs(runs_in):
    """That the source holds just these runs, in this order, whatever they are called."""

    def check(source, *expected, **options):
        found = runs_in(source, **options)
        assert len(found) == len(expected), list(found)
        for own, table in zip(found.values(), expected, strict=True):
            table = table.reset_index(drop=True)
            pd.testing.assert_frame_equal(own, table, check_like=True, check_dtype=False)

    return check
