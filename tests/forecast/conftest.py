import numpy as np
import pytest

import probekit
from benchmarks.simulated import as_table, simulate_study


@pytest.fixture(scope="session")
def studies():
    """Two of one kind, in which `weight_norm` is a precursor among decoys."""

    def study(seed, runs):
        random = np.random.default_rng(seed)
        table = as_table(simulate_study(random, runs, 40, precursor=0.99, width=0.4, count=4))
        return table.rename(columns={"precursor": "weight_norm"})

    return study(0, 200), study(1, 300)


@pytest.fixture(scope="session")
def forecaster(studies):
    return probekit.forecast.fit(studies[0], "test_acc")
