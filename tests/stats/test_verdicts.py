import numpy as np
import pandas as pd
import pytest

import probekit
from benchmarks import families
from benchmarks.simulated import as_table, simulate_study
from probekit.stats.landmarks import _gehan_scores, surely_later
from probekit.stats.one_run import _shifted_effects
from probekit.stats.readings import readings
from probekit.stats.table import Trace


def signals_of(table, **options):
    return probekit.analyze(table, "test_acc", **options).signals.set_index("name")


def test_a_lead_in_one_run_has_its_distance_and_says_that_it_is_one_run():
    result = probekit.analyze(
        families.one_run(np.random.default_rng(0), 400, 0.5, lead=3), "test_acc"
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


def verdicts_of(case, seed=0, **options):
    table = families.CASES[case][0](np.random.default_rng(seed), **options)
    return probekit.analyze(table, "test_acc")


def test_copies_are_named_and_counted_once():
    result = verdicts_of("20 runs, each present twice", count=3)
    assert result.summary["copies"] == {f"run {i} again": f"run {i}" for i in range(20)}
    assert " of 20 runs emerged" in str(result)


def test_a_copy_and_its_original_are_no_configuration():
    table = families.study(np.random.default_rng(0), precursor=0.9, count=3)
    table = table.drop(columns="config", errors="ignore")
    table["initial_norm"] = pd.factorize(table["run"])[0] + 0.5
    names = "r" + pd.Series(pd.factorize(table["run"])[0], table.index).astype(str)
    once = table.assign(run=names + "_copy0")
    twice = pd.concat([once, table.assign(run=names + "_copy1")])
    expected, found = (probekit.analyze(each, "test_acc").signals for each in (once, twice))
    assert "predictive" in set(expected["verdict"])
    pd.testing.assert_frame_equal(found, expected)


def test_runs_that_differ_only_in_signals_measured_afresh_are_copies_but_coincidences_are_not():
    random, steps = np.random.default_rng(0), np.arange(40)
    for noise, copies in (0.01, {"1": "0"}), (0, {}):
        accuracy = 0.1 + 0.8 * (steps > 20) + noise * random.normal(size=40)
        runs = [
            pd.DataFrame({"run": run, "step": steps, "acc": accuracy, "x": random.normal(size=40)})
            for run in range(2)
        ]
        assert probekit.analyze(pd.concat(runs), "acc").summary["copies"] == copies


@pytest.mark.parametrize(
    "columns",
    [
        lambda group, step: {"lr": 10.0**-group, "width": 64 * (1 + group)},
        lambda group, step: {"knob": group, "data_seed": np.arange(len(step)) // 100},
        lambda group, step: {"optimizer": np.where(group, "adam", "sgd")},
        lambda group, step: {"learning_rate": 10.0**-group * np.cos(step / 10_000)},
        lambda group, step: {"tokens": step * 512 * (1 + group)},
    ],
)
def test_a_column_that_holds_a_setting_gives_the_configurations(columns):
    table = families.study(np.random.default_rng(0), configs=2, count=7)
    named = probekit.analyze(table, "test_acc")
    group = table.pop("config").str[-1].astype(int)
    inferred = probekit.analyze(table.assign(**columns(group, table["step"])), "test_acc")
    assert (inferred.runs["config"].factorize()[0] == named.runs["config"].factorize()[0]).all()
    assert inferred.verdict == named.verdict != "predictive"


def test_what_is_known_only_from_a_runs_end_is_neither_a_signal_nor_a_setting():
    table = families.study(np.random.default_rng(0), count=1)
    ends = table[table["test_acc"] < 0.5].groupby("run")["step"].max()
    end = table["run"].map(ends) + 1000
    table = table.assign(best_step=end, host=end % 200, schedule=np.cos(table["step"] / end))
    result = probekit.analyze(table[(table["step"] <= end) & (end < 9900)], "test_acc")
    assert result.signals["name"].tolist() == ["white_0"]
    assert result.runs["config"].nunique() == 1


def test_a_rescaled_capability_is_named_as_such():
    result = verdicts_of("1 run of 200, the accuracy on other scales", count=0)
    assert result.signals.set_index("name").loc["log", "rescales"] == "test_acc"
    assert "predictive" not in set(result.signals["verdict"])


@pytest.mark.parametrize("name", ["attn_entropy_bits", "loss_sharpness", "probe_loss"])
def test_a_lead_is_found_whatever_its_name(name):
    table = families.one_run(np.random.default_rng(0), 200, 0.5, lead=3, count=0)
    assert (
        signals_of(table.rename(columns={"precursor": name})).loc[name, "verdict"] == "predictive"
    )


def test_a_run_logged_only_after_its_event_changes_no_verdict():
    table = families.study(np.random.default_rng(0), precursor=0.9, count=3)
    late = table[(table["run"] != "run 0") | (table["step"] >= 9500)]
    found, without = signals_of(late), signals_of(table[table["run"] != "run 0"])
    assert found.loc["precursor", "verdict"] == "predictive"
    pd.testing.assert_series_equal(found["effect"], without["effect"], atol=0.02)


def test_one_run_rules_out_only_a_signal_that_it_saw_stay_still():
    random, steps = np.random.default_rng(0), np.arange(200)
    noise = random.normal(0, 0.02, (6, 200))
    table = pd.DataFrame(
        {
            "step": steps,
            "test_acc": 0.1 + 0.8 * (steps >= 150) + noise[0] / 4,
            "still": noise[1],
            "bump": np.exp(-(((steps - 110) / 15) ** 2)) + noise[2],
            "restless": noise[3] * np.where(steps > 90, 4, 1),
            "lead_with_a_spike": (steps >= 147) + 5 * (steps == 30) + noise[1],
            "stopped": np.where(steps < 120, noise[4], np.nan),
            "interrupted": np.where(abs(steps - 145) < 9, np.nan, noise[5]),
        }
    )
    verdicts = signals_of(table)["verdict"]
    assert verdicts.pop("still") == "not_predictive"
    assert set(verdicts) == {"cannot_tell"}


def test_many_runs_rule_out_only_what_they_could_have_seen():
    random = np.random.default_rng(0)
    table = families.study(random, runs=240, configs=4, precursor=0.95, count=1)
    level = table.pop("precursor")
    table["one_config"] = level.where(table["config"] == "config 0", table["white_0"])
    table["stopped"] = table["white_0"].where(table["step"] < 1000)
    # Its sign is random, so only its size tells the event.
    sizes = np.exp(level / 2)
    table["extremes"] = sizes * np.repeat(random.choice([-1, 1], 240), 100)
    verdicts = signals_of(table)["verdict"]
    assert verdicts.pop("white_0") == "not_predictive"
    assert "not_predictive" not in set(verdicts)


def test_scores_carried_forward_give_the_result_of_the_evaluations_alone():
    table = families.one_run(np.random.default_rng(0), 600, 0.5, count=7)
    for is_evaluated in (
        table.index % 5 == 0,
        np.isin(table.index, np.random.default_rng(1).integers(3, 7, 200).cumsum() - 4)
        | (table.index == 0),
    ):
        sparse = table.assign(test_acc=table["test_acc"].where(is_evaluated))
        carried, expected = (
            probekit.analyze(each, "test_acc") for each in (sparse.ffill(), sparse)
        )
        pd.testing.assert_frame_equal(carried.signals, expected.signals)
        assert carried.summary["events"] == expected.summary["events"]
