import json
import math

import numpy as np
import pandas as pd
import pytest

import probekit
from probekit import ProbekitError
from probekit.curves.reading import read_curves
from probekit.stats.events import jump_event, threshold_event
from probekit.stats.findings import emergence_of
from probekit.stats.outcomes import curves_of, events_of
from probekit.stats.settings import Analysis, Jump, Threshold
from probekit.stats.table import Trace


def curve(values, kind="accuracy", steps=None):
    values = np.asarray(values, float)
    steps = np.arange(len(values)) * 10 if steps is None else np.asarray(steps)
    return curves_of({"run": Trace(steps, values[:, None], values)}, kind)["run"]


def test_both_rules_find_the_authors_emergence_at_22000(real_data):
    log = pd.read_csv(real_data / "grokking-run/metrics.csv")
    for scale in (1, 100):
        accuracy = curve(log["test_acc"] * scale, steps=log["step"])
        for event in jump_event(accuracy, Jump()), threshold_event(accuracy, Threshold()):
            assert (event.previous_step, event.step) == (21_000, 22_000)
    assert threshold_event(curve(log["test_loss"], "loss", log["step"]), Threshold()).step == 22_000


def test_only_the_threshold_rule_finds_pythias_rises(real_data):
    files = (real_data / "pythia-410m-evals").glob("*.json")
    results = {int(f.stem.split("step")[1]): json.loads(f.read_text())["results"] for f in files}
    steps = sorted(results)
    curves = {
        task: curve([results[step][task]["acc"] for step in steps], steps=steps)
        for task, scores in results[0].items()
        if "acc" in scores
    }
    assert not any(jump_event(each, Jump()).step for each in curves.values())
    found = {task: threshold_event(each, Threshold()).step for task, each in curves.items()}
    assert found["sciq"] == 3000
    assert found["lambada_openai"] in (3000, 13_000)
    assert found["winogrande"] is found["logiqa"] is None


@pytest.mark.parametrize(
    ("values", "step", "judged"),
    [
        ([0.1, 0.1, 0.3, 0.32, 0.28, 0.3], 20, True),
        ([0.1, 0.1, 0.29, 0.29, 0.29, 0.29], None, True),
        ([0.1, 0.5, 0.53, 0.9, 0.9, 0.9, 0.9], 30, True),
        ([0.1, 0.1, 0.1, 0.1, 0.9, 0.9], None, False),
        ([0.1], None, False),
    ],
)
def test_the_jump_rule_is_the_papers(values, step, judged):
    event = jump_event(curve(values), Jump())
    assert (event.step, event.judged) == (step, judged)


@pytest.mark.parametrize(
    ("values", "step", "judged"),
    [
        ([0.1] * 5 + [0.9] * 5, 50, True),
        ([0.1] * 5 + [0.9] * 5 + [0.1] + [0.9] * 3, 50, True),
        ([0.1] * 5 + [0.9] + [0.1] * 5, None, True),
        ([0.1] * 5 + [0.9] * 4 + [0.1] * 5, 50, True),
        ([0.1] * 4 + [0.9] * 3 + [0.1] * 4 + [0.9] * 4, 40, True),
        ([0.1] * 5 + [0.25] * 5, 50, True),
        ([0.1] * 5 + [0.15] * 5, None, True),
        ([0] + [0.5] * 7 + [0.7] * 4, 80, True),
        ([0] + [0.5] * 9, None, True),
        ([0] + [0.9] * 9, 10, True),
        ([1] + [0.1] * 6 + [0.9] * 4, 70, True),
        ([0.9] * 4 + [0.1] * 4 + [0.9] * 4, None, True),
        ([0.01] * 4 + [1.002, 0.999, 1.001, 1], 40, True),
        ([0.5] * 9, None, True),
        ([0.85] + [1] * 8, None, False),
        ([0.1] * 5 + [0.9] * 30 + [0.1] * 4, 50, True),
        ([0.1] * 5 + [0.9] * 30 + [0.1] * 4 + [0.9] * 9, 50, True),
        ([0.1] * 8 + [0.9], None, False),
        ([0.1, 0.9, 0.9], None, False),
    ],
)
def test_the_threshold_rule_needs_a_rise_that_lasts(values, step, judged):
    event = threshold_event(curve(values), Threshold())
    assert (event.step, event.judged) == (step, judged)


def test_a_set_level_replaces_the_default_and_the_least_gain():
    ramp = curve([0.1] * 5 + [0.15, 0.2] + [0.25] * 5)
    assert threshold_event(ramp, Threshold(level=0.22)).step == 70
    assert threshold_event(ramp, Threshold(level=0.5)).step is None
    assert not threshold_event(ramp, Threshold(level=0.05)).judged


def test_a_logistic_rise_has_its_closed_form_middle_and_width_at_uneven_steps():
    steps = np.unique(np.random.default_rng(0).integers(0, 10_000, 600))
    event = threshold_event(curve(1 / (1 + np.exp((5000 - steps) / 200)), steps=steps), Threshold())
    assert event.previous_step < 5000 <= event.step
    assert event.width == pytest.approx(2 * 200 * math.log(9), rel=0.01)


@pytest.mark.parametrize("length", [8, 30, 120])
def test_noise_is_rarely_an_event_and_a_clear_fall_always_is(length):
    noise = np.random.default_rng(length).normal(3, 0.1, (300, length))
    assert (
        np.mean([threshold_event(curve(v, "loss"), Threshold()).step is not None for v in noise])
        < 0.02
    )
    falling = noise - 2.5 * (np.arange(length) >= length // 2)
    assert {threshold_event(curve(v, "loss"), Threshold()).step for v in falling} == {
        length // 2 * 10
    }


def test_a_study_has_one_level_so_a_run_that_stalls_low_is_censored():
    runs = {"high": curve([0.1] * 5 + [0.9] * 9), "low": curve([0.1] * 5 + [0.4] * 9)}
    events = {run: by_rule["threshold"] for run, by_rule in events_of(runs, Analysis()).items()}
    assert (events["high"].level, events["high"].crossing) == pytest.approx((0.5, 45))
    assert (events["low"].step, events["low"].judged) == (None, True)
    assert threshold_event(runs["low"], Threshold()).step == 50


def test_the_event_and_the_collapse_are_those_that_a_plain_search_finds():
    random = np.random.default_rng(0)
    for _ in range(500):
        values = np.repeat(np.arange(8) % 2, random.integers(1, 9, 8) ** random.integers(1, 3, 8))
        past = "".join(map(str, values))
        if np.median(abs(np.diff(values))) == 0 and (start := past.find("111")) > 0:
            event, collapse = (
                threshold_event(curve(values), Threshold(level=0.5)),
                past.find("000", start),
            )
            assert (event.step, event.collapse_step) == (
                10 * start,
                10 * collapse if collapse > 0 else None,
            )


def test_a_noisy_rise_from_any_plateau_is_dated_at_its_middle():
    random, steps = np.random.default_rng(0), np.arange(100)
    for _ in range(200):
        low, middle, width = random.uniform(0, 0.6), random.uniform(30, 70), random.uniform(0.3, 4)
        values = low + 0.35 / (1 + np.exp((middle - steps) / width)) + random.normal(0, 0.01, 100)
        values[0] *= random.integers(2) or low < 0.1
        event = threshold_event(curve(values, steps=steps), Threshold())
        assert event.crossing == pytest.approx(middle, abs=0.7 + width / 2)
        assert event.plateau == pytest.approx(low, abs=0.015)
        assert event.collapse_step is None


def test_a_stray_value_is_no_event_even_with_a_hold_of_one():
    assert threshold_event(curve([0.1, 0.1, 0.9] + [0.1] * 5 + [0.9]), Threshold(hold=1)).step == 80


@pytest.mark.parametrize(
    ("values", "why"),
    [
        ([0.5, 0.56, 0.49, 0.55, 0.52, 0.6, 0.55, 0.61, 0.57], "within its noise"),
        ([0.1] * 5 + [0.13] * 5, "would have to reach 0.19"),
        ([0.6] * 5 + [0.3] * 5, "never stays above its start of 0.6"),
        ([0] + [0.5] * 9, "may only be chance"),
        ([0.99] * 9, "already at 0.99"),
        ([0.1] * 8 + [0.9], "only at the very end"),
    ],
)
def test_a_no_says_why(values, why):
    result = probekit.analyze(pd.DataFrame({"step": range(len(values)), "acc": values}), "acc")
    assert why in result.summary["reason"]


RISE = np.array([0.0] * 6 + [1.0] * 6)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("ce_head_acc", 0.1 + 0.8 * RISE, "accuracy"),
        ("loss_recovered", 0.1 + 0.8 * RISE, "accuracy"),
        ("acc", 10 + 90.2 * RISE, "accuracy"),
        ("error_detection_f1", 0.1 + 0.8 * RISE, "accuracy"),
        ("top1_error", 0.9 - 0.8 * RISE, "loss"),
        ("objective", 3 - 2 * RISE, "loss"),
        ("neg_loss", 2 * RISE - 3, "score"),
        ("bleu", 3 + 30 * RISE, "score"),
    ],
)
def test_a_curves_kind_comes_from_its_values_as_well_as_its_name(name, values, kind):
    result = probekit.analyze(pd.DataFrame({"step": range(12), name: values}), name)
    assert (result.summary["kind"], result.runs["event_step"][0]) == (kind, 6)


@pytest.mark.parametrize("name", ["ppl", "objective"])
def test_a_perplexity_has_the_event_of_its_loss(name):
    loss = 12 - 9 / (1 + np.exp((40 - np.arange(80)) / 4.1))
    table = pd.DataFrame({"step": range(80), "loss": loss, name: np.exp(loss)})
    ours, theirs = (probekit.analyze(table, each).summary["events"][0] for each in (name, "loss"))
    assert (ours["step"], ours["level"]) == (theirs["step"], pytest.approx(np.exp(theirs["level"])))


def test_a_score_that_falls_does_not_emerge():
    table = pd.DataFrame({"step": range(12), "reward": 100 - 90 * RISE})
    assert probekit.analyze(table, "reward").verdict == "no_emergence"


@pytest.mark.parametrize("filler", [0, -1])
def test_a_placeholder_between_evaluations_is_no_score(filler):
    values = np.full(48, float(filler))
    values[::4] = 0.1 + 0.8 * RISE
    assert (
        probekit.analyze(pd.DataFrame({"step": range(48), "acc": values}), "acc").runs[
            "event_step"
        ][0]
        == 24
    )


def test_olmos_lettered_questions_emerge_well_after_the_same_in_cloze_form(real_data):
    metrics = read_curves(real_data / "olmo/olmo2-7b.csv")

    def step_of(name):
        emergence = emergence_of(metrics, Analysis(capability=f"eval/downstream/{name}"))
        return next(iter(emergence.events.values()))["threshold"].step

    assert step_of("arc_easy_val_rc_5shot_len_norm") == 5000
    assert 60_000 <= step_of("arc_easy_val_mc_5shot_acc") <= 75_000
    assert step_of("mmlu_stem_val_rc_5shot_len_norm") is not None


def test_a_study_in_two_units_is_an_error():
    runs = [
        pd.DataFrame({"run": unit, "step": range(12), "acc": unit * (0.1 + 0.8 * RISE)})
        for unit in (1, 100)
    ]
    with pytest.raises(
        ProbekitError, match='from 0 to 1 in run "1", but is in percent in run "100"'
    ):
        probekit.analyze(pd.concat(runs), "acc")


def test_a_studys_level_is_above_a_run_that_never_leaves_a_high_plateau():
    runs = {f"r{i}": curve([0.01] * (9 + i) + [0.99] * 9) for i in range(4)}
    runs["guesses"] = curve([0.01] + [0.55] * 20)
    events = events_of(runs, Analysis())
    assert [each["threshold"].step for each in events.values()] == [90, 100, 110, 120, None]


def test_pythias_clear_rises_are_events_and_its_scores_at_chance_are_not(real_data):
    metrics = read_curves(real_data / "pythia-410m-evals")

    def event(name):
        (by_rule,) = emergence_of(metrics, Analysis(capability=name)).events.values()
        return by_rule["threshold"]

    assert event("piqa/acc").step in (3000, 13_000)
    # The geometric mean of 3.6 million and 11.
    assert event("lambada_openai/ppl").level == pytest.approx(6300, rel=0.05)
    assert event("lambada_openai/ppl").step == 1000
    subjects = [
        n.metric for n in metrics.names if n.metric.startswith("hend") and n.metric.endswith("/acc")
    ]
    assert len(subjects) == 57
    assert not any(event(subject).step for subject in subjects)


def test_no_public_transformer_is_dated_at_its_plateau(real_data):
    table = pd.read_parquet(real_data / "grokking-curves/transformer.parquet")
    table = table[["run", "config", "step", "test_acc"]]
    passes = table[table["test_acc"] >= 0.75].groupby("run")["step"].min()
    together = probekit.analyze(table, "test_acc").runs.set_index("run")["event_step"].dropna()
    assert set(together.index) == set(passes.index)
    assert (together / passes).between(0.8, 3).all()
    for run, own in table[table["run"].isin(passes.index)].groupby("run"):
        alone = threshold_event(curve(own["test_acc"], steps=own["step"]), Threshold())
        assert 0.8 < alone.step / passes[run] < 1.5
