"""Small logs that are easily misread, each with its right value."""

from pathlib import Path

import pytest

import probekit

LOGS = Path(__file__).parents[1] / "cases/logs"


@pytest.mark.parametrize(
    ("name", "target", "event", "points"),
    [
        ("csv-second-header.csv", "accuracy", 600, 41),
        ("tb-add-scalars/exp", "acc/test", 600, 41),
        ("wandb-resumed-jobs.csv", "eval/acc", 525, 41),
        ("wandb-custom-x.csv", "eval/acc", 600, 41),
        ("keras-fit-twice.csv", "val_accuracy", 16, 40),
        ("trainer-named-eval-sets", "eval_sums_accuracy", 600, 41),
        ("bits.csv", "parity_8bits_acc", 400, 12),
        ("total.csv", "acc", 400, 12),
        ("collapse.csv", "acc", 400, 15),
        ("chance.csv", "acc", 800, 12),
        ("history-of-lists.json", "val_accuracy", 24, 41),
        ("mlflow-run", "val_acc", 600, 41),
        ("curves.npz", "test_acc", 600, 41),
        ("text.log", "val loss", 600, 41),
    ],
)
def test_each_log_is_one_run_with_its_event(name, target, event, points):
    result = probekit.analyze(LOGS / name, target)
    assert result.runs["event_step"].tolist() == [event]
    assert (result.metrics["metric"] == target).sum() == points


def test_a_second_header_may_reorder_the_columns():
    table = probekit.analyze(LOGS / "csv-second-header.csv", "accuracy").metrics
    assert table.groupby("metric", observed=True)["value"].last().to_dict() == {
        "accuracy": 0.98,
        "loss": 1.04,
    }


def test_the_lines_of_one_chart_are_curves_of_one_run():
    table = probekit.analyze(LOGS / "tb-add-scalars/exp", "acc/test").metrics
    assert set(table["metric"]) == {"acc/train", "acc/test", "weight_norm"}


@pytest.mark.parametrize(
    ("name", "target", "untested"),
    [
        ("wandb-custom-x.csv", "eval/acc", {"_step"}),
        (
            "trainer-named-eval-sets",
            "eval_sums_accuracy",
            {"eval_sums_runtime", "eval_sums_steps_per_second"},
        ),
    ],
)
def test_counters_and_timings_are_listed_and_not_tested(name, target, untested):
    result = probekit.analyze(LOGS / name, target)
    assert result.signals.empty
    assert set(result.summary["untested"]) == untested
    assert all(each in str(result) for each in untested)


def test_a_divergence_is_no_event():
    result = probekit.analyze(LOGS / "trainer-diverged", "loss")
    assert result.verdict == "no_emergence"
    assert "diverged at step 600" in str(result)


@pytest.mark.parametrize("level", [90, 0.9])
def test_a_level_may_be_in_percent_or_a_share(level):
    assert probekit.analyze(LOGS / "percent.csv", "acc", level=level).runs["event_step"][0] == 400


def test_a_collapse_is_reported():
    result = probekit.analyze(LOGS / "collapse.csv", "acc")
    assert result.summary["events"][0]["collapse_step"] == 1200
    assert "collapsed at step 1,200" in str(result)
