import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probekit
from benchmarks import error_rates
from benchmarks.simulated import as_table, simulate_study
from probekit.stats.history import readings
from probekit.stats.landmarks import _gehan_scores, surely_later
from probekit.stats.one_run import _shifted_effects
from probekit.stats.table import Trace


def signals_of(table, **options):
    return probekit.analyze(table, "test_acc", **options).signals.set_index("name")


def at_most(share, studies):
    """A count that a true rate of `share` passes once in a hundred tries."""
    return stats.binom.ppf(0.99, studies, share) / studies


@pytest.mark.parametrize(
    "case", ["1 run of 120", "1 run of 120, unrelated decoys", "1 run of 400, slow rise"]
)
def test_one_run_of_decoys_rarely_has_a_finding(case):
    assert error_rates.rates(case, 40)["false"] <= at_most(0.05, 40)


def test_a_precursor_is_found_among_decoys_and_they_are_not():
    found = error_rates.rates("40 runs, a precursor of 0.7", 25)
    assert found["false"] <= at_most(0.05, 25)
    assert 1 - found["found"] <= at_most(0.2, 25)
    assert found["denied"] == 0
    assert found["papers_false"] > 0.5


@pytest.mark.parametrize(
    "case", ["40 runs, 4 configurations", "40 runs, a precursor that the loss shows too"]
)
def test_what_the_configuration_or_the_loss_already_tells_is_no_finding(case):
    assert error_rates.rates(case, 12)["false"] <= at_most(0.05, 12)


def test_a_lead_in_one_run_has_its_distance_and_says_that_it_is_one_run():
    result = probekit.analyze(
        error_rates.one_run(np.random.default_rng(0), 400, 0.5, lead=3), "test_acc"
    )
    lead = result.signals.set_index("name").loc["precursor"]
    assert result.verdict == lead["verdict"] == "predictive"
    assert lead["lead_steps"] == 300
    assert lead["ci_low"] < lead["effect"] < lead["ci_high"]
    assert (
        result.leadlag.query("metric == 'precursor' and lag == 3")["p_corrected"].item()
        == lead["p"]
    )
    assert "this run alone" in result.summary["reason"]


@pytest.mark.parametrize(
    ("checkpoints", "verdict", "p"), [(31, "cannot_tell", 5 / 30), (101, "predictive", 0.05)]
)
def test_a_perfect_lead_has_a_p_of_lags_over_changes(checkpoints, verdict, p):
    steps = np.arange(checkpoints)
    lead = signals_of(
        pd.DataFrame({"step": steps, "test_acc": (steps >= 20) * 0.9, "lead": steps >= 18})
    ).loc["lead"]
    assert (lead["verdict"], lead["p"]) == (verdict, pytest.approx(p))
    assert (
        pd.isna(lead["enough_checkpoints"])
        if verdict == "predictive"
        else lead["enough_checkpoints"] == 101
    )


def test_a_signal_logged_more_often_than_the_capability_does_not_seem_to_lead_it():
    steps = np.arange(4000)
    risen = (steps >= 2003) * 0.9
    table = pd.DataFrame(
        {
            "step": steps,
            "test_acc": np.where(steps % 10, np.nan, risen),
            "same": risen,
            "early": np.roll(risen, -30)[:3970].tolist() + [0.9] * 30,
        }
    )
    assert signals_of(table)["verdict"].to_dict() == {
        "same": "not_predictive",
        "early": "predictive",
    }


def test_many_runs_give_the_planted_effect_and_rule_the_rest_out():
    study = simulate_study(np.random.default_rng(0), runs=400, precursor=0.7, count=4)
    result = probekit.analyze(as_table(study), "test_acc")
    signals = result.signals.set_index("name")
    assert (
        signals.loc["precursor", "ci_low"]
        < 2 * np.sin(np.pi * 0.7 / 6)
        < signals.loc["precursor", "ci_high"]
    )
    assert signals.loc["precursor", "concordance"] == pytest.approx(
        0.5 + np.arcsin(0.717) / np.pi, abs=0.04
    )
    assert signals.loc["precursor", "lead_steps"] > 1000
    assert set(signals.drop("precursor")["verdict"]) == {"not_predictive"}
    assert 0 < result.runs["event_step"].isna().sum() < 60


def test_censored_runs_are_evidence():
    steps = np.arange(30)
    runs = [
        pd.DataFrame(
            {
                "run": run,
                "step": steps,
                "test_acc": 0.9 * (steps >= 20) * (run % 2),
                "fate": run % 2 + run / 1000,
            }
        )
        for run in range(30)
    ]
    assert signals_of(pd.concat(runs)).loc["fate", "verdict"] == "predictive"


def test_nothing_after_a_runs_event_changes_a_landmarks_effect():
    table = as_table(simulate_study(np.random.default_rng(1), precursor=0.7, count=3))
    changed = table.copy()
    changed.loc[table.groupby("run")["test_acc"].cummax() > 0.5, ["precursor", "walk_1"]] = 99
    before, after = (
        probekit.analyze(each, "test_acc").landmarks["effect"] for each in (table, changed)
    )
    pd.testing.assert_series_equal(before, after)


@pytest.mark.parametrize("options", [{"runs": 5}, {"runs": 30, "configs": 30}])
def test_too_few_comparable_runs_say_how_many_would_do(options):
    result = probekit.analyze(
        as_table(simulate_study(np.random.default_rng(0), precursor=0.99, **options)), "test_acc"
    )
    assert set(result.signals["verdict"]) == {"cannot_tell"}
    assert f"about {result.signals['enough_runs'].min()} runs" in result.summary["reason"]


def test_a_graph_signal_is_held_against_the_rank_and_its_control():
    random, tables = np.random.default_rng(0), []
    for run, (curves, _) in simulate_study(random, runs=80, precursor=0.9, count=0).items():
        level = curves.pop("precursor")
        noise = {name: random.normal(size=100) for name in ("effective_rank", "gaussian_edges")}
        probes = {
            "model": curves,
            "a": noise | {"edges": level, "effective_rank": level},
            "b": noise | {"edges": level, "gaussian_edges": level},
        }
        tables += [
            pd.DataFrame(own)
            .assign(step=range(100))
            .melt("step", var_name="metric")
            .assign(run=run, probe=probe)
            for probe, own in probes.items()
        ]
    found = signals_of(pd.concat(tables))[["adds_to_rank", "adds_to_gaussian"]]
    assert found.loc["a/edges"].tolist() == [False, True]
    assert found.loc["b/edges"].tolist() == [True, False]
    assert "b/gaussian_edges" not in found.index


def test_shifted_effects_equal_plain_partial_correlations():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(50, 3)), random.normal(size=(50, 1))
    known = np.column_stack([np.ones(50), random.normal(size=(50, 2))])

    def residual(values):
        return values - known @ np.linalg.lstsq(known, values)[0]

    for lag, effects in enumerate(_shifted_effects(x, y, known, 3), start=1):
        later = residual(np.roll(y[:, 0], -lag))
        for shift in 0, 7:
            assert effects[shift, 1] == pytest.approx(
                np.corrcoef(np.roll(residual(x[:, 1]), shift), later)[0, 1]
            )


def test_gehans_scores_count_the_pairs_that_censoring_lets_be_ordered():
    random = np.random.default_rng(0)
    times, emerged = random.integers(0, 12, 60).astype(float), random.random(60) < 0.7
    later = surely_later(times, emerged)
    assert _gehan_scores(times, emerged) * 60 == pytest.approx(later.sum(1) - later.sum(0))


def test_readings_equal_a_plain_mean_and_fit_of_the_past():
    random = np.random.default_rng(0)
    steps = np.append(0, np.sort(random.choice(np.arange(1, 1000), 80, replace=False)))
    values = random.normal(size=81)
    for now, (level, slope) in zip(
        [400, 777], readings(Trace(steps, values[:, None], values), [400, 777]), strict=True
    ):
        recent, half = ((steps > share * now) & (steps <= now) for share in (0.8, 0.5))
        assert (level, slope) == pytest.approx(
            (values[recent].mean(), np.polyfit(steps[half], values[half], 1)[0])
        )


def test_a_lead_that_noise_hides_is_not_denied():
    assert error_rates.rates("1 run of 400, slow rise, a lead of 3", 20)["denied"] <= at_most(
        0.05, 20
    )


def test_a_lead_past_the_lags_tested_is_not_denied():
    steps = np.arange(300)
    table = pd.DataFrame({"step": steps, "test_acc": (steps >= 200) * 0.9, "lead": steps >= 170})
    lead = signals_of(table).loc["lead"]
    assert lead["verdict"] == "cannot_tell"
    assert lead["enough_runs"] > 40


def test_a_climb_onto_the_plateau_and_a_wild_value_hide_no_precursor():
    study = simulate_study(np.random.default_rng(0), precursor=0.95, count=0)
    for curves, _ in study.values():
        curves["test_acc"] = np.append(0, curves["test_acc"][1:].clip(0.33))
        curves["precursor"][0] = 1e20
    study["run 0"][0]["precursor"] *= 1e50
    assert signals_of(as_table(study)).loc["precursor", "verdict"] == "predictive"


def test_late_and_smoothed_copies_of_a_telling_loss_are_no_finding():
    found = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        study = simulate_study(random, precursor=0.9, count=0)
        for curves, _ in study.values():
            telling = curves.pop("precursor") * (np.arange(100) < 20)
            loss = pd.Series(curves["test_loss"] + 0.3 * telling + random.normal(0, 0.1, 100))
            curves |= {
                "test_loss": loss,
                "late": loss.shift(8).bfill(),
                "smooth": loss.ewm(alpha=0.1).mean(),
            }
        found += signals_of(as_table(study))["verdict"].tolist()
    assert "predictive" not in found


def test_a_signal_that_one_run_has_says_nothing():
    table = as_table(simulate_study(np.random.default_rng(0), count=1))
    table.loc[table["run"] != "run 0", "white_0"] = np.nan
    assert signals_of(table).loc["white_0", "verdict"] == "cannot_tell"
