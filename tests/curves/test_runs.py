"""One run is never read as several, nor several as one."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.tensorboard import SummaryWriter

import probekit
from probekit import ProbekitError
from probekit.curves.reading import read_curves


@pytest.fixture
def folder_of(tmp_path):
    def save(files):
        for name, table in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".jsonl":
                table.to_json(path, orient="records", lines=True)
            elif path.suffix == ".parquet":
                table.to_parquet(path)
            elif path.suffix == ".xlsx":
                table.to_excel(path, index=False)
            elif path.suffix == ".npz":
                np.savez(path, **table)
            elif path.suffix == ".csv":
                table.to_csv(path, index=False)
            else:
                with SummaryWriter(path) as writer:
                    for step, row in table.set_index("step").iterrows():
                        for tag, value in row.items():
                            writer.add_scalar(tag, value, step)
        return tmp_path

    return save


def scores(run):
    return run[["step", "acc", "loss"]]


def norms(run):
    return run[["step", "norm"]]


ONE_RUN = {
    "jobs": lambda a: {"slurm-9.csv": a[:12], "slurm-10.csv": a[12:24], "slurm-11.csv": a[24:]},
    "jobs in any order of name": lambda a: {"resumed.csv": a[24:], "zero.csv": a[:24]},
    "jobs that overlap": lambda a: {
        "a.csv": a[:20].assign(acc=a["acc"] + 0.003 * (a.index > 15)),
        "b.csv": a[16:],
    },
    "jobs in folders": lambda a: {"monday": a[:24], "tuesday": a[24:]},
    "jobs in two formats": lambda a: {"a.jsonl": a[:20], "b.parquet": a[20:]},
    "jobs in a column": lambda a: {"all.csv": a.assign(run=[f"job {i // 15}" for i in a.index])},
    "jobs with one label": lambda a: {f"{i}.csv": a[i : i + 21].assign(run="x") for i in (0, 21)},
    "curves in files": lambda a: {"scores.csv": scores(a), "probes.npz": norms(a)},
    "curves in folders": lambda a: {"logs": scores(a), "probes/norm.csv": norms(a)},
    "curves and jobs": lambda a: {
        f"job{job}/{name}.csv": part(a)[job * 21 : job * 21 + 21]
        for job in (0, 1)
        for name, part in (("scores", scores), ("norms", norms))
    },
    "two loggers": lambda a: {"metrics.csv": a, "tensorboard": scores(a)},
    "ranks of one job": lambda a: {f"rank{i}.csv": a.assign(loss=a["loss"] + i) for i in (0, 1)},
    "phases in a column": lambda a: {
        "a.csv": a.assign(phase=np.where(a.index < 9, "warm", "main"))
    },
    "a final evaluation": lambda a: {"log.csv": a, "best.csv": a[-1:].assign(acc=0.5)},
    "one log in two formats": lambda a: {"log.csv": a, "log.jsonl": a},
    "a file for each checkpoint": lambda a: {
        f"eval_step{step}.csv": a[a["step"] == step] for step in a["step"]
    },
}
TWO_RUNS = {
    "formats": lambda a, b: {"a.xlsx": a, "b": b},
    "a table beside folders": lambda a, b: {"metrics.csv": a, "other/metrics.csv": b},
    "one label in two files": lambda a, b: {"x.csv": a.assign(run=0), "y.csv": b.assign(run=0)},
    "columns": lambda a, b: {"all.csv": a.merge(b, on="step", suffixes=("_seed0", "_seed1"))},
    "curves in files": lambda a, b: {
        f"{name}_{kind}.csv": part(run)
        for name, run in (("big", a), ("small", b))
        for kind, part in (("scores", scores), ("probes", norms))
    },
    "curves in folders": lambda a, b: {
        f"{kind}/seed{seed}.csv": part(run)
        for seed, run in enumerate((a, b))
        for kind, part in (("scores", scores), ("probes", norms))
    },
    "merged cells": lambda a, b: {
        "a.xlsx": pd.concat([t.assign(run=[name] + [""] * 40) for name, t in (("a", a), ("b", b))])
    },
    "named jobs": lambda a, b: {
        f"seed{seed}_part{job}.csv": run[job * 21 : job * 21 + 21]
        for seed, run in enumerate((a, b))
        for job in (0, 1)
    },
    "unnamed jobs": lambda a, b: {
        "ant.csv": a[:15],
        "bee.csv": b[:15],
        "cat.csv": b[15:],
        "dog.csv": a[15:],
    },
}


@pytest.mark.parametrize("how", ONE_RUN)
def test_one_run_is_joined(folder_of, make_run, assert_runs, how):
    assert_runs(folder_of(ONE_RUN[how](make_run())), make_run())


@pytest.mark.parametrize("how", TWO_RUNS)
def test_two_runs_stay_apart(folder_of, make_run, runs_in, how):
    runs = make_run(0, 500), make_run(1, 700)
    found = sorted(runs_in(folder_of(TWO_RUNS[how](*runs))).values(), key=lambda t: -t["acc"].sum())
    for own, run in zip(found, runs, strict=True):
        pd.testing.assert_frame_equal(own, run, check_like=True)


def test_runs_that_start_late_stop_early_or_log_other_curves_are_not_joined(
    folder_of, make_run, assert_runs
):
    runs = make_run(0)[:30], make_run(1), make_run(2)[30:], scores(make_run(3))
    assert_runs(folder_of({f"r{i}.csv": run for i, run in enumerate(runs)}), *runs)


@pytest.mark.parametrize("names", [("lr0.1", "lr0.01"), ("seed0", "seed1")])
def test_runs_with_other_settings_are_not_joined_though_their_steps_follow_on(
    folder_of, make_run, runs_in, names
):
    run = make_run()
    assert set(runs_in(folder_of({f"{names[0]}.csv": run[:9], f"{names[1]}.csv": run[9:]}))) == {
        *names
    }
    assert len(runs_in(run.assign(run=run.index < 9, width=np.where(run.index < 9, 64, 128)))) == 2


def test_a_restart_that_would_lose_most_of_a_run_is_an_error(folder_of, make_run):
    first, second = make_run(0), make_run(0)[5:7]
    for source in (
        pd.concat([first, second.assign(loss=9)]),
        folder_of({"job1.csv": first, "job2.csv": second}),
    ):
        with pytest.raises(ProbekitError, match="goes back to 125 and stops at 150"):
            read_curves(source)


def test_splits_in_files_keep_their_curves_apart(folder_of, make_run, runs_in):
    train, val = make_run(0), scores(make_run(1))
    (found,) = runs_in(folder_of({"train.csv": train, "val.csv": val})).values()
    assert set(found) == {"step", "norm", "train/acc", "train/loss", "val/acc", "val/loss"}
    assert found["val/acc"].tolist() == val["acc"].tolist()


def test_a_job_that_could_resume_either_of_two_runs_is_an_error(folder_of, make_run):
    runs = [make_run(seed)[["step", "acc"]] for seed in (0, 1)]
    folder = folder_of({"ant.csv": runs[0][:12], "bee.csv": runs[1][:12], "cat.csv": runs[0][12:]})
    with pytest.raises(ProbekitError, match='"cat" starts at step 300, and could resume'):
        read_curves(folder)


def test_a_log_that_starts_again_from_scratch(make_run, assert_runs):
    first, second = make_run(0), make_run(1)
    assert_runs(pd.concat([first[:10], second]), second)
    with pytest.raises(ProbekitError, match="reaches step 1,000 and then starts again from 0"):
        read_curves(pd.concat([first, second[:10]]))
    with pytest.raises(ProbekitError, match="reaches step 475 and then starts again"):
        read_curves(pd.concat([make_run(2, 200)[:20], second]))
    with pytest.raises(ProbekitError, match="starts again from 10"):
        read_curves(pd.concat([first, second.assign(step=second["step"] + 10)]))


def test_a_counter_that_starts_again_while_the_model_goes_on(make_run, assert_runs):
    run = make_run()
    assert_runs(run.assign(step=run["step"] % 750), run)
    in_epochs = run.assign(epoch=run["step"] // 200, step=run["step"] % 200)
    assert_runs(in_epochs, run)
    assert_runs(in_epochs.rename(columns={"step": "batch"}), run)
    with pytest.raises(ProbekitError, match="reaches step 9 and then starts again from 0"):
        read_curves(run.assign(step=[*range(10), *range(31)])[["step", "acc"]])


@pytest.mark.parametrize("steps", [[1000], [0], [600], [1000, 1000], [600, 600]])
def test_an_evaluation_after_the_end_overwrites_nothing(make_run, assert_runs, steps):
    run = make_run()
    assert_runs(pd.concat([run, pd.DataFrame({"step": steps, "acc": 0.5})]), run)


def test_scoring_some_checkpoints_again_is_no_restart(make_run, assert_runs):
    run = make_run()
    assert_runs(pd.concat([run, run[::8].iloc[1:4].assign(acc=0.5)]), run)
    run["acc"] = run["acc"].where(run.index % 2 == 0)
    assert_runs(pd.concat([run, pd.DataFrame({"step": [100, 150, 200], "acc": 0.5})]), run)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(2, 30), st.floats(0, 0.9)), min_size=1, max_size=3))
def test_after_any_restarts_the_log_is_that_of_the_last_try(tries):
    """Each try logs some steps, and the next resumes from one of them."""
    rows, kept = [], [(1, 0.0), (2, 0.0)]
    rows += kept
    for number, (length, lost) in enumerate([*tries, (2, 0)], start=1):
        new = [(len(kept) + 1 + each, float(number)) for each in range(length + 8)]
        rows, kept = rows + new, kept + new[: len(new) - int(lost * length)]
    table = read_curves(pd.DataFrame(rows, columns=["step", "x"])).table
    assert list(zip(table["step"], table["value"], strict=True)) == kept


def test_nothing_in_a_folder_is_left_out_without_a_word(folder_of, make_run):
    run = make_run().assign(remark="fine", nothing=np.nan, step_time=0.3)
    folder = folder_of({"a.csv": run, "b.csv": norms(make_run(1)), "c.csv": run[["acc"]]})
    (folder / "empty.csv").touch()
    (folder / "plot.png").write_bytes(b"\x89PNG")
    (folder / "notes.json").write_text(json.dumps({"lr": 0.1}))
    text = str(probekit.analyze(folder, "acc"))
    for name in "remark", "nothing", "step_time", "c.csv", "empty.csv", "plot.png", "notes.json":
        assert name in text
    assert "have no acc are left out: b." in text


@pytest.mark.parametrize("name", ["wd{wd}/seed{seed}/log.csv", "job{job}/log.csv"])
def test_configurations_come_from_names_or_from_saved_settings(folder_of, make_run, name):
    paths = {job: name.format(wd=job // 2, seed=job % 2, job=job) for job in range(4)}
    folder = folder_of({path: make_run(job) for job, path in paths.items()})
    for job, path in paths.items() if "job" in name else ():
        settings = f"optimizer: {{decay: {job // 2}}}\nseed: {job % 2}\nhost: h{job % 2}"
        (folder / path).with_name("hparams.yaml").write_text(settings)
    configs = probekit.analyze(folder, "acc").runs["config"]
    assert configs.factorize()[0].tolist() == [0, 0, 1, 1]


def test_a_column_of_one_seed_may_be_the_target(make_run):
    table = make_run(0, 500).merge(make_run(1, 700), on="step", suffixes=("_seed0", "_seed1"))
    assert probekit.analyze(table, "acc_seed1").runs["event_step"].tolist() == [700]


def test_results_beside_a_log_never_stand_in_for_it(folder_of, make_run):
    folder = folder_of({"log.csv": make_run()[:15]})
    assert probekit.analyze(folder, "acc", out=folder).verdict == "no_emergence"
    probekit.analyze(folder, "acc", out=folder / "runs/inner")
    folder_of({"log.csv": make_run()})
    assert probekit.analyze(folder, "acc", out=folder).runs["event_step"].tolist() == [600]
