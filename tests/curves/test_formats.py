"""Each format, as its own tools write it."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.tensorboard import SummaryWriter

import probekit
from probekit import ProbekitError
from probekit.curves.reading import read_curves

PRINTED = {
    "nanoGPT": "step {step}: acc {acc}, loss {loss}, norm {norm}\n",
    "bars": "2027-01-02 10:11:12,345 INFO iteration {step}/ 1000 | acc: {acc:.4E} | "
    "loss: {loss} | norm: {norm} |\n",
    "equals": "[rank 0] step={step:,} acc={acc} loss={loss} norm={norm} time=3.2ms\r\n",
    "spaces": "\x1b[32mStep {step} acc {acc} loss {loss} norm {norm}\x1b[0m\nsaved a checkpoint\n",
    "dicts": "{{'acc': '{acc}', 'loss': {loss}, 'norm': {norm}, 'step': {step}}}\n",
    "percent": "step {step} - acc: {acc:.2%} - loss: {loss} - norm: {norm}\n",
    "Keras": "Epoch {step}/1000\n5/5 ━━━ 0s 3ms/step - acc: {acc} - loss: {loss} - norm: {norm}\n",
}


def printed(run, how):
    lines = (PRINTED[how].format(**row) for row in run.to_dict("records"))
    return "number of parameters: 10.65M\n" + "".join(lines)


@pytest.mark.parametrize("how", PRINTED)
def test_printed_lines(tmp_path, make_run, assert_runs, how):
    (tmp_path / "train.log").write_bytes(printed(make_run(), how).encode())
    assert_runs(tmp_path / "train.log", make_run())


@pytest.mark.parametrize(
    "lines",
    [
        "Epoch {step}/1000\n-----\ntrain Loss: 1.5 Acc: 0.5\nval Loss: {loss} Acc: {acc}\n",
        "step {step} | train: loss 1.5 acc 0.5 | val: loss {loss} acc {acc}\n",
        "[val] step={step} loss={loss} acc={acc}\n[train] step={step} loss=1.5 acc=0.5\n",
    ],
)
def test_printed_splits_keep_their_curves_apart(tmp_path, make_run, runs_in, lines):
    run = make_run()
    (tmp_path / "a.log").write_text("".join(lines.format(**row) for row in run.to_dict("records")))
    (found,) = (own.rename(columns=str.lower) for own in runs_in(tmp_path / "a.log").values())
    assert found["val acc"].tolist() == run["acc"].tolist()
    assert set(found["train acc"]) == {0.5}


def test_cells_may_hold_tensors_and_arrays(make_run, assert_runs):
    run = make_run()
    wrapped = [f"tensor({value}, device='cuda:0')" for value in run["acc"]]
    assert_runs(run.assign(acc=wrapped, histogram=list(np.ones((41, 3)))), run)


def test_a_history_that_has_only_row_numbers_counts_from_0(tmp_path, make_run, assert_runs):
    make_run().drop(columns="step").to_csv(tmp_path / "a.csv")
    assert_runs(tmp_path / "a.csv", make_run().assign(step=range(41)))


def test_columns_set_apart_by_spaces(tmp_path, make_run, assert_runs):
    np.savetxt(tmp_path / "log.txt", run := make_run(), header=" ".join(run))
    assert_runs(tmp_path / "log.txt", run)


SHAPES = {
    "lists": lambda run: run.to_dict("list"),
    "records": lambda run: run.to_dict("records"),
    "lists beside settings": lambda run: {"args": {"lr": 0.1}, "history": run.to_dict("list")},
    "records beside settings": lambda run: {"name": "x", "log": run.to_dict("records")},
    "records by step": lambda run: run.set_index("step").to_dict("index"),
    "curves by step": lambda run: run.set_index("step").to_dict(),
    "pandas' split": lambda run: run.to_dict("split"),
    "pandas' default": lambda run: json.loads(run.to_json()),
}


@pytest.mark.parametrize("how", SHAPES)
def test_json_of_each_usual_shape(tmp_path, make_run, assert_runs, how):
    (tmp_path / "a.json").write_text(json.dumps(SHAPES[how](make_run())), "utf-8-sig")
    assert_runs(tmp_path / "a.json", make_run())


def test_arrays_may_have_steps_of_their_own_and_a_row_for_each_run(tmp_path, make_run, runs_in):
    a, b = make_run(0), make_run(1)
    np.savez(
        tmp_path / "a.npz", step=a["step"], loss=a["loss"], eval_steps=[0, 500], acc=[0.1, 0.9]
    )
    (found,) = runs_in(tmp_path / "a.npz").values()
    assert found.dropna()[["step", "acc"]].to_numpy().tolist() == [[0, 0.1], [500, 0.9]]
    np.savez(tmp_path / "a.npz", step=a["step"], acc=[a["acc"], b["acc"]])
    assert runs_in(tmp_path / "a.npz")["1"]["acc"].tolist() == b["acc"].tolist()
    np.savez(tmp_path / "a.npz", loss=a["loss"], acc=[0.1, 0.9])
    with pytest.raises(ProbekitError, match="no list of steps"):
        read_curves(tmp_path / "a.npz")


def test_an_archive_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", step=np.array([{}, {}]))
    with pytest.raises(ProbekitError, match="not a NumPy archive of numbers"):
        read_curves(tmp_path / "a.npz")


def test_a_workbook_has_a_run_on_each_sheet_wherever_its_table_starts(
    tmp_path, make_run, assert_runs
):
    a, b = make_run(0), make_run(1)
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        pd.DataFrame({"Notes": ["two seeds"]}).to_excel(writer, sheet_name="About", index=False)
        a.to_excel(writer, sheet_name="first", index=False, startrow=3, startcol=1)
        writer.sheets["first"]["A1"] = "Accuracy by step"
        b.astype(str).to_excel(writer, sheet_name="second", index=False)
    assert_runs(tmp_path / "a.xlsx", a, b)
    assert 'sheet "About"' in read_curves(tmp_path / "a.xlsx").notes[0]


def test_mlflows_runs_have_their_parameters_as_configurations(tmp_path, make_run, assert_runs):
    runs = [make_run(seed)[["step", "acc"]].rename(columns={"acc": "val/acc"}) for seed in range(4)]
    for seed, run in enumerate(runs):
        lines = "".join(
            f"1700000000000 {value} {step}\n" for step, value in run.itertuples(index=False)
        )
        files = {"metrics/val/acc": lines, "params/lr": str(seed % 2), "params/seed": str(seed)}
        for name, text in (files | {"meta.yaml": "status: 3"}).items():
            (path := tmp_path / f"0/{seed}abc" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    assert_runs(tmp_path, *runs)
    assert probekit.analyze(tmp_path, "val/acc").runs["config"].tolist() == ["lr=0", "lr=1"] * 2


def test_tensorboard_purges_from_a_writers_purge_step(tmp_path, runs_in):
    with SummaryWriter(tmp_path) as writer:
        for step in range(6):
            writer.add_scalar("acc", 0.25, step)
        writer.add_hparams({"lr": 0.1}, {"best": 0.25})
    with SummaryWriter(tmp_path, purge_step=2) as writer:
        writer.add_scalar("acc", 0.5, 4)
    (found,) = runs_in(tmp_path).values()
    assert found.to_numpy().tolist() == [[0, 0.25], [1, 0.25], [4, 0.5]]


def state_in(folder, history, **more):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "trainer_state.json").write_text(json.dumps({"log_history": history, **more}))
    return folder


def test_a_trainer_that_counts_tokens_has_its_runtime_in_every_entry(
    tmp_path, make_run, assert_runs
):
    timing = {"train_runtime": 3.5, "train_tokens_per_second": 9.0, "num_input_tokens_seen": 5}
    history = [row | timing for row in make_run().to_dict("records")]
    history.append(timing | {"step": 1000, "train_loss": 2.0, "total_flos": 1.0})
    assert_runs(state_in(tmp_path, history), make_run())


def test_a_trainers_best_checkpoint_is_not_its_last_step(tmp_path, runs_in):
    history = [
        {"step": 1, "eval_acc": 0.9},
        {"step": 2, "eval_acc": 0.2},
        {"step": 3, "train_runtime": 1.0, "train_loss": 2.0},
        {"step": 3, "eval_acc": 0.9},
    ]
    (found,) = runs_in(state_in(tmp_path, history, best_model_checkpoint="checkpoint-1")).values()
    assert found["eval_acc"].tolist() == [0.9, 0.2]


def test_a_trainers_folder_may_hold_other_logs(tmp_path, make_run, assert_runs):
    run = make_run()
    for rows in 20, 41:
        state_in(
            tmp_path / f"checkpoint-{25 * rows - 25}",
            run[:rows].drop(columns="norm").to_dict("records"),
        )
    with SummaryWriter(tmp_path / "runs/Jan01_10-00-00_host") as writer:
        writer.add_scalar("train/loss", 3, 0)
    run[["step", "norm"]].to_csv(tmp_path / "norms.csv", index=False)
    assert_runs(tmp_path, run)


@pytest.mark.parametrize("saved", ["nan", "inf", "a zero beside empty cells"])
def test_training_that_diverged_ends_there(tmp_path, make_run, assert_runs, saved):
    run = make_run().assign(grad_norm=1.0)
    broken = run.astype(object)
    broken.loc[30:, ["loss", "grad_norm"]] = (0, None) if "zero" in saved else saved
    broken.to_csv(tmp_path / "a.csv", index=False)
    assert_runs(tmp_path / "a.csv", run[:30])
    assert "diverged at step 750" in read_curves(tmp_path / "a.csv").notes[0]


def test_a_loss_that_drops_to_exactly_0_has_diverged_unless_the_accuracy_rises(
    make_run, assert_runs
):
    run = make_run().assign(loss=lambda run: run["loss"].where(run.index < 12, 0))
    assert_runs(run, run)
    assert_runs(run[["step", "loss"]], run[["step", "loss"]][:12])


def test_a_nan_in_one_curve_or_a_loss_of_zero_is_no_divergence(tmp_path, make_run, assert_runs):
    run = make_run().assign(train_loss=[1.0] * 20 + [0.0] * 21)
    run.loc[35:, "train_loss"] = np.nan
    run.to_csv(tmp_path / "a.csv", index=False, na_rep="nan")
    assert_runs(tmp_path / "a.csv", run)


def results_in(folder, revisions, **scores):
    folder.mkdir(exist_ok=True)
    for number, revision in enumerate(revisions):
        own = {f"{name},none": values[number] for name, values in scores.items()}
        result = {
            "results": {"t": own | {"sample_len": 100, "acc_stderr,none": "N/A"}},
            "config": {"model_args": f"pretrained=org/m,revision={revision}"},
            "date": len(list(folder.parent.rglob("*.json"))),
        }
        (folder / f"{revision}.json").write_text(json.dumps(result))
    return folder


def test_the_harnesss_sample_count_is_no_signal_and_a_nan_is_a_gap(tmp_path, runs_in):
    results_in(tmp_path, ["step1", "step2", "step3"], acc=[0.1, math.nan, 0.3])
    assert runs_in(tmp_path)["org/m"].to_dict("list") == {"step": [1, 3], "t/acc": [0.1, 0.3]}


def test_the_harnesss_stages_and_seeds_stay_apart(tmp_path, runs_in):
    names = ["step100", "step50000", "longctx-step125", "longctx-step250"]
    found = runs_in(results_in(tmp_path / "stages", names, acc=[0.1, 0.5, 0.6, 0.7]))
    assert {run: own["step"].tolist() for run, own in found.items()} == {
        "org/m": [100, 50000],
        "org/m/longctx": [125, 250],
    }
    (tmp_path / "seeds").mkdir()
    for seed in 1, 2:
        results_in(
            tmp_path / f"seeds/s{seed}", ["step1-tokens2B", "step2-tokens4B"], acc=[0, seed / 4]
        )
    assert [own["t/acc"][1] for own in runs_in(tmp_path / "seeds").values()] == [0.25, 0.5]


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_fractions_of_an_epoch_are_counted_in_thousandths(tmp_path, make_run, options):
    run = make_run()
    run.assign(epoch=run.pop("step") / 200).to_csv(tmp_path / "a.csv", index=False, **options)
    result = probekit.analyze(tmp_path / "a.csv", "acc")
    assert result.runs["event_step"].tolist() == [3000]
    assert "thousandths" in str(result)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.log", "metrics/acc"])
def test_a_last_line_cut_anywhere_gives_no_wrong_value(tmp_path, make_run, runs_in, name):
    run = make_run()
    text = {
        "a.csv": run.to_csv(index=False, float_format="%.4f"),
        "a.jsonl": run.to_json(orient="records", lines=True),
        "a.log": "".join(
            f"step {r.step}: acc {r.acc:.4f}, loss {r.loss:.4f}\n" for r in run.itertuples()
        ),
        "metrics/acc": "".join(f"1700000000000 {r.acc} {r.step}\n" for r in run.itertuples()),
    }[name]
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    for end in range(text.rfind("\n", 0, -1) + 2, len(text)):
        path.write_text(text[:end])
        (found,) = runs_in(path).values()
        assert len(found) >= 40
        assert (found - run[found.columns][: len(found)]).abs().max().max() < 1e-9, text[:end][-40:]
    assert len(found) == 41


def test_a_broken_line_before_the_last_is_an_error(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"step": 1, "a": 1}\n{"step": 2,\n{"step": 3, "a": 1}\n')
    with pytest.raises(ProbekitError, match="line 2 is not valid JSON"):
        read_curves(tmp_path / "a.jsonl")


def test_a_later_header_may_add_a_column(tmp_path, make_run, assert_runs):
    run = make_run()
    text = run[:20].drop(columns="norm").to_csv(index=False) + run[20:].iloc[:, ::-1].to_csv(
        index=False
    )
    (tmp_path / "a.csv").write_text(text)
    assert_runs(tmp_path / "a.csv", run.assign(norm=run["norm"][20:]))


@settings(derandomize=True, max_examples=80, deadline=None)
@given(
    st.lists(st.decimals(-(10**7), 10**7, places=2), min_size=1, max_size=6),
    st.sampled_from([("", "."), (",", "."), (".", ","), ("", ","), ("\u00a0", ","), ("'", ".")]),
    st.sampled_from([";", "\t"]),
)
def test_a_number_is_read_as_it_was_written_in_any_locale(
    tmp_path_factory, numbers, marks, separator
):
    marked = str.maketrans(dict(zip(",.", marks, strict=True)))
    rows = [
        f"{1000 * step:,}{separator}{number:,}".translate(marked)
        for step, number in enumerate(numbers)
    ]
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_text("\n".join([f"step{separator}x", *rows, ""]), "utf-8")
    table = read_curves(path).table
    assert table["value"].tolist() == [float(number) for number in numbers]
    assert table["step"].tolist() == [1000 * step for step in range(len(numbers))]
