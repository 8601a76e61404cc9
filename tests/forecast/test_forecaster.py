import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import optimize, stats
from sklearn.tree import DecisionTreeRegressor

import probekit
from benchmarks.simulated import as_table, simulate_study
from probekit import ProbekitError
from probekit.cli import main
from probekit.curves.reading import read_curves
from probekit.forecast import censored
from probekit.forecast.fitting import conformal_quantile
from probekit.forecast.held_out import fit_and_score
from probekit.forecast.inputs import Rows
from probekit.forecast.regression import through_trees
from probekit.stats.settings import Analysis, Forecast


def test_a_planted_precursor_beats_the_baseline_with_honest_intervals_and_alarms(
    forecaster, studies
):
    scores = probekit.forecast.evaluate(forecaster, studies[1]).summary
    assert "weight_norm" in forecaster.rests_on
    assert scores["median_error"] < 0.06 < 0.15 < scores["baseline_error"]
    assert scores["coverage"] == pytest.approx(0.9, abs=0.06)
    assert (
        scores["false_alarm_rate"]
        <= stats.binom.ppf(0.99, scores["controls"], 0.05) / scores["controls"]
    )
    assert scores["detection_rate"] > 0.8


def test_decoys_alone_gain_nothing():
    first, second = (
        as_table(simulate_study(np.random.default_rng(s), 60, 40, width=0.4, count=14))
        for s in (2, 3)
    )
    fitted = probekit.forecast.fit(first, "test_acc")
    scores = probekit.forecast.evaluate(fitted, second).summary
    assert fitted.rests_on == ()
    assert scores["median_error"] >= scores["baseline_error"] > 0.1


def test_nothing_after_a_step_changes_the_forecast_at_it(forecaster, studies):
    table, random = studies[1].query("run < 'run 11'"), np.random.default_rng(0)
    whole = forecaster.predict(table)
    for step in 300, 1100, 2000:
        changed, later = table.copy(), table["step"] > step
        curves = table.columns.drop(["step", "run", "config"])
        changed.loc[later, curves] = random.normal(0, 1e6, (later.sum(), len(curves)))
        for other in changed, table[~later]:
            before, after = (
                f[f["step"] <= step].reset_index(drop=True)
                for f in (whole, forecaster.predict(other))
            )
            assert len(before)
            pd.testing.assert_frame_equal(before, after, check_exact=True)


def test_the_scores_are_what_the_scored_rows_give(forecaster, studies):
    evaluation = probekit.forecast.evaluate(forecaster, studies[1])
    rows, half = evaluation.scored.query("share == 0.5"), forecaster.usual_steps["config 0"] // 2
    assert set(rows["step"]) == {half}
    waiting = studies[1].query("step <= @half").groupby("run")["test_acc"].max() < forecaster.level
    assert len(set(rows["run"]) ^ set(waiting.index[waiting])) <= 3
    errors = (rows["expected_step"].clip(upper=3900) - rows["true_step"]).abs() / rows["true_step"]
    assert evaluation.summary["median_error"] == pytest.approx(errors.median())
    assert not rows["emerged"].all()


def test_it_says_when_a_run_is_unlike_those_that_it_knows(forecaster, studies):
    run = studies[1].query("run == 'run 0' and step <= 800")
    assert set(forecaster.predict(run)["unlike"]) == {""}
    assert set(forecaster.predict(run.assign(weight_norm=50.0))["unlike"]) == {
        "weight_norm outside the range seen"
    }
    assert set(forecaster.predict(run.assign(config="other"))["unlike"]) == {"a new configuration"}


def test_the_censored_fit_is_the_maximum_likelihood_one(monkeypatch):
    monkeypatch.setattr(censored, "PENALTY_RUNS", 1e-6)
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 1))
    true = 2 + 0.7 * x[:, 0] + random.normal(0, 0.5, 500)
    y, seen = true.clip(max=2.4), true < 2.4

    def cost(p):
        model = stats.norm(p[0] + p[1] * x[:, 0], p[2])
        return -np.where(seen, model.logpdf(y), model.logsf(y)).sum()

    sample = censored.Sample(Rows(x, y, y), np.arange(500), y, seen)
    intercept, (weight,), spread = censored._linear(x, y, sample)
    assert [intercept, weight, spread] == pytest.approx(
        optimize.minimize(cost, [2, 1, 1], method="Nelder-Mead").x, rel=0.01
    )


def test_a_stored_tree_predicts_as_scikit_learns():
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 4))
    grown = DecisionTreeRegressor(max_depth=3, min_samples_leaf=35).fit(
        x, np.exp(x[:, 0] + x[:, 1])
    )
    assert grown.get_n_leaves() < 8
    assert through_trees((censored._as_tree(grown.tree_),), x) == pytest.approx(
        censored.TREE_RATE * grown.predict(x), abs=1e-6
    )


def test_a_bound_of_5_percent_takes_19_scores():
    assert conformal_quantile(np.arange(18), 0.95) is None
    assert conformal_quantile(np.arange(19), 0.95) == 18


def test_the_commands_fit_and_score_through_a_plain_file(studies, tmp_path):
    for name, table in zip("ab", studies, strict=True):
        table.query("run < 'run 13'").to_csv(
            tmp_path / f"{name}.csv", index=False, sep=";", decimal=","
        )
    file, out = str(tmp_path / "mine.json"), str(tmp_path / "out")
    first, second = str(tmp_path / "a.csv"), str(tmp_path / "b.csv")
    for arguments in (
        ["fit", first, "--target", "Test Acc", "--out", file, "--signals", "weight*"],
        ["evaluate", file, second, "--out", out],
    ):
        done = CliRunner().invoke(main, ["forecast", *arguments])
        assert done.exit_code == 0, done.output
    scores = json.loads((tmp_path / "out/forecast.json").read_text())
    assert {
        "median_error",
        "baseline_error",
        "coverage",
        "false_alarm_rate",
        "detection_rate",
    } <= scores.keys()
    assert json.loads((tmp_path / "mine.json").read_text())["rests_on"] == ["weight_norm"]
    with pytest.raises(ProbekitError, match="fitted on all of these runs"):
        probekit.forecast.evaluate(file, tmp_path / "a.csv")
    with pytest.raises(ProbekitError, match="probekit didn't write it"):
        probekit.forecast.fit(tmp_path / "a.csv", "test_acc", out=tmp_path / "b.csv")


def test_too_little_to_go_on_says_what_is_needed(forecaster, studies):
    with pytest.raises(
        ProbekitError, match=r"at least 10 runs, 5 of them with an event; this study has 2"
    ):
        probekit.forecast.fit(studies[0].query("run < 'run 10'"), "test_acc")
    with pytest.raises(ProbekitError, match="and 0 with an event"):
        probekit.forecast.fit(studies[0].assign(test_acc=0.1), "test_acc")
    with pytest.raises(ProbekitError, match='needs "weight_norm", which the run lacks'):
        probekit.forecast.evaluate(forecaster, studies[1].drop(columns="weight_norm"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-50], "damaged"),
        (lambda text: "[1]", "damaged"),
        (lambda text: text.replace('"budget": 3', '"budget": 4'), "checksum"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "newer probekit"),
    ],
)
def test_a_saved_forecaster_comes_back_whole_or_not_at_all(forecaster, tmp_path, damage, message):
    forecaster.save(file := tmp_path / "mine.json")
    assert probekit.forecast.load(file) == forecaster
    file.write_text(damage(file.read_text()))
    with pytest.raises(ProbekitError, match=message):
        probekit.forecast.load(file)


def test_a_recipes_test_runs_change_nothing_that_is_fitted(studies):
    table = studies[0].query("run < 'run 13'")
    is_test = table["run"].isin(table["run"].unique()[-14:])
    other = table.assign(
        weight_norm=table["weight_norm"].mask(is_test, 0),
        test_acc=table["test_acc"].mask(is_test, table["test_acc"] * 0.8),
    )
    (first, scores), (second, _) = (
        fit_and_score(read_curves(each), Analysis(capability="test_acc"), Forecast(test_share=0.4))
        for each in (table, other)
    )
    assert first == second
    assert scores.summary["all_runs"] == 14


def test_runs_that_stop_on_emerging_score_as_whole_ones_do(forecaster, studies):
    table = studies[1].query("run < 'run 13'")
    passed = (table["test_acc"] > 0.6).groupby(table["run"]).cumsum()
    whole, stopped = (
        probekit.forecast.evaluate(forecaster, t).summary for t in (table, table[passed <= 1])
    )
    for key in "events", "median_error":
        assert stopped[key] == whole[key]
    assert whole["baseline_error_emerged"] <= whole["comparisons_emerged"]["usual_step"]


def test_a_plateau_under_one_percent_or_above_the_start_still_gets_its_forecasts(studies):
    def changed(table, plateau):
        risen = (table["test_acc"] > 0.5) * 95.0
        return table.assign(test_acc=risen.clip(lower=plateau) * (table["step"] > 0)).query(
            "run < 'run 15'"
        )

    for plateau in 0.8, 35:
        fitted = probekit.forecast.fit(
            changed(studies[0], plateau), "test_acc", signals="weight_norm"
        )
        scores = probekit.forecast.evaluate(fitted, changed(studies[1], plateau)).summary
        assert scores["all_runs"] == 57
        assert scores["runs"] > 50
        assert scores["detection_rate"] > 0.5


def test_fitted_runs_are_known_under_other_names_and_lengths(forecaster, studies):
    with pytest.raises(ProbekitError, match="fitted on all"):
        probekit.forecast.evaluate(
            forecaster, studies[0].query("step < 3000").rename(columns=str.upper)
        )


def test_a_signal_that_stops_is_flagged(forecaster, studies):
    run = studies[1].query("run == 'run 0' and step <= 1000")
    stopped = run.assign(weight_norm=run["weight_norm"].where(run["step"] <= 300))
    assert forecaster.predict(stopped)["unlike"].iloc[-1] == "weight_norm no longer logged"


def test_a_column_whose_name_starts_with_rate_is_a_signal_like_any_other(studies):
    table = studies[0].query("run < 'run 13'")[["run", "step", "test_acc", "weight_norm"]]
    table = table.rename(columns={"weight_norm": "rate_limit_hits"})
    fitted = probekit.forecast.fit(table.assign(rate_rate_limit_hits=1.0), "test_acc")
    assert fitted.rests_on == ("rate_limit_hits",)
    assert [curve.metric for curve in fitted.curves] == ["test_acc", "rate_limit_hits"]
