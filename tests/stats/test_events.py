import json
import math
import re

import numpy as np
import pandas as pd
import pytest

from probekit.stats.events import jump_event, threshold_event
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
        ([0.1] * 5 + [0.9] * 4 + [0.1] * 5, None, True),
        ([0.1] * 4 + [0.9] * 3 + [0.1] * 4 + [0.9] * 4, 110, True),
        ([0.1] * 5 + [0.25] * 5, None, True),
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


def test_the_event_is_the_first_start_that_a_plain_search_finds():
    def lasts(past):
        dips = [(m.start(), len(m[0])) for m in re.finditer("0+", past)]
        return past.startswith("111") and all(n < 3 or n <= start / 4 for start, n in dips)

    random = np.random.default_rng(0)
    for _ in range(500):
        values = np.repeat(np.arange(8) % 2, random.integers(1, 9, 8) ** random.integers(1, 3, 8))
        past = "".join(map(str, values))
        starts = [10 * i for i in range(1, len(past)) if past[i - 1] == "0" and lasts(past[i:])]
        if np.median(abs(np.diff(values))) == 0:
            assert threshold_event(curve(values), Threshold(level=0.5)).step == min(
                starts, default=None
            )
