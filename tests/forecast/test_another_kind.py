"""Scoring, watching and saving need nothing of a forecaster but its interface."""

import numpy as np
import pandas as pd
import pytest

import probekit
from probekit.forecast import forecaster as interface
from probekit.stats.schema import Name


class Doubling(interface.Forecaster):
    """It expects the event at twice the step."""

    @property
    def needs(self):
        return [Name("plain", "test_acc")]

    @property
    def first_step(self):
        return 100

    @property
    def spacing(self):
        return 100

    def aligned(self, traces):
        return traces

    def forecasts(self, traces, config="", steps=None):
        steps = traces[self.target].steps[1:] if steps is None else steps.astype(np.int64)
        columns = steps, 0.5, 2.0 * steps, steps, 4.0 * steps, False, ""
        return pd.DataFrame(dict(zip(interface.COLUMNS, columns, strict=True)))

    def was_fitted_on(self, aligned):
        return False

    def comparisons_on(self, present):
        return list(interface.BASELINES)

    def compared(self, names, aligned, config, steps):
        return dict.fromkeys(names, 3 * steps)


@pytest.fixture
def doubling():
    return Doubling(
        format=2,
        kind="accuracy",
        level=0.5,
        unit=1,
        rising={},
        budget=3900,
        usual_steps={"config 0": 2000},
        configs=("config 0",),
        rests_on=(),
        cross_validated_error={},
    )


def test_it_is_scored(doubling, studies):
    scored = probekit.forecast.evaluate(doubling, studies[1].query("run < 'run 11'")).scored
    assert set(scored.query("share == 0.5")["expected_step"]) == {2000}


def test_it_is_saved_loaded_and_watched_with(doubling, studies, tmp_path, monkeypatch):
    kinds = interface._kinds() | {2: Doubling}
    monkeypatch.setattr(interface, "_kinds", lambda: kinds)
    doubling.save(file := tmp_path / "doubling.json")
    assert probekit.forecast.load(file) == doubling
    studies[1].query("run == 'run 0' and step <= 300").to_csv(log := tmp_path / "log.csv")
    (update,) = probekit.watch(file, log, out=tmp_path / "out", once=True)
    assert "Expected at 600" in update.message
