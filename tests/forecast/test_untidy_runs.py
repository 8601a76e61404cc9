"""Stray values, signals that stop and names that look alike, in `watch`, `predict` and a loop."""

from pathlib import Path

import pandas as pd
import pytest
import torch

import probekit
from probekit import ProbekitError

CASES = Path(__file__).parents[1] / "data/watch"
FIT = CASES / "fit.json"


def case(name, last=10_000):
    return pd.read_csv(CASES / f"{name}.csv").query(f"step <= {last}")


@pytest.fixture
def said(tmp_path):
    def say(table, forecaster=FIT):
        table.to_csv(tmp_path / "log.csv", index=False)
        updates = probekit.watch(forecaster, tmp_path / "log.csv", out=tmp_path, once=True)
        return next(updates).message

    return say


def in_a_loop(table, forecaster=FIT):
    watcher, model = probekit.Watcher(forecaster, time_share=1e9), torch.nn.Linear(1, 1)
    rows = table.set_index("step").iterrows()
    return {step: watcher(model, step, row.dropna().to_dict()) for step, row in rows}


def predicted(table, forecaster=FIT):
    return probekit.forecast.load(forecaster).predict(table).set_index("step")


def test_an_event_is_seen_after_a_signal_stopped(said):
    table = case("stopped_done")
    assert "It emerged between steps 6,000 and 6,100." in said(table)
    assert predicted(table).index[-1] == 6000
    assert "probekit/chance" not in in_a_loop(table)[10_000]
    table.loc[table["step"] > 8000, "acc"] = 0.05
    assert "6,100. It has since fallen back." in said(table)
    assert predicted(table).index[-1] == 6000


def test_a_signal_that_stopped_is_named_and_raises_no_alarm(said):
    table = case("stopped_done", 5000)
    line, last, logged = said(table), predicted(table).iloc[-1], in_a_loop(table)[5000]
    assert line.startswith("Step 5,000")
    assert "prog no longer logged" in line
    assert "ALARM" not in line
    assert ("prog no longer logged" in last["unlike"], last["alarm"]) == (True, False)
    assert (logged["probekit/unlike"], logged["probekit/alarm"]) == (1, 0)


@pytest.mark.parametrize("strays", [{300: 0.6}, {4300: 0.9, 4400: 0.9}, {300: 60}])
def test_stray_values_change_no_later_forecast(strays, said):
    clean = case("spike").query(f"step not in {[300, *strays]}")
    table = pd.concat([clean, case("spike").query(f"step in {list(strays)}")]).sort_values("step")
    clean = table.assign(acc=table["acc"].mask(table["step"].isin(strays)))
    table["acc"] = table["step"].map(strays).fillna(table["acc"])
    assert said(table) == said(clean)
    assert "ALARM" in said(table)
    pd.testing.assert_frame_equal(predicted(table), predicted(clean))
    assert in_a_loop(table)[4500]["probekit/chance"] == predicted(clean)["chance"][4500]


def test_a_latest_value_past_the_level_is_not_yet_an_event(said):
    assert "if it stays there for 3 evaluations" in said(case("spike", 300))


def test_a_run_in_percent_gives_the_same_forecasts():
    table = case("stopped_done", 3000)
    in_percent = predicted(table.assign(acc=100 * table["acc"]))
    pd.testing.assert_frame_equal(in_percent, predicted(table))


@pytest.mark.parametrize("name", ["σ_max", "Λ_max", "max", "λ_max-", "Δλ_max"])
def test_another_curve_never_stands_in(name, said):
    table, forecaster = case("half_gr").rename(columns={"σ_max": name}), CASES / "fit_gr.json"
    for look in said, predicted:
        with pytest.raises(ProbekitError, match='needs "λ_max"'):
            look(table, forecaster)
    with pytest.warns(UserWarning, match='needs "λ_max"'):
        assert "probekit/chance" not in in_a_loop(table, forecaster)[3000]


def test_a_respelt_name_serves_only_if_it_is_the_only_one():
    table = case("stopped_done", 3000)
    respelt = table.rename(columns={"prog": "Prog"})
    pd.testing.assert_frame_equal(predicted(respelt), predicted(table))
    with pytest.raises(ProbekitError, match="could be Prog or PROG"):
        predicted(respelt.rename(columns={"other": "PROG"}))


def test_a_loop_that_starts_again_keeps_nothing_of_the_last():
    first, second = case("stopped_done"), case("spike").drop(columns="other")
    watcher, model = probekit.Watcher(FIT, time_share=1e9), torch.nn.Linear(1, 1)
    for step, row in pd.concat([first, second]).set_index("step").iterrows():
        found = watcher(model, step, row.dropna().to_dict())
    assert found["probekit/chance"] == in_a_loop(second)[4500]["probekit/chance"]
