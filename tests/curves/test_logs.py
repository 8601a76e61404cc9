"""Logs written by the tools themselves, and the `analyze` command."""

import json
import shlex
import subprocess
import sys

import pandas as pd
import pytest
from click.testing import CliRunner
from torch.utils.tensorboard import SummaryWriter

import probekit
from probekit import ProbekitError
from probekit.cli import main
from probekit.curves.reading import read_curves


def values_in(path):
    table = read_curves(path).table
    return {(row.run, row.metric, row.step): row.value for row in table.itertuples()}


def log_scalars(folder, values, tag="acc", **options):
    with SummaryWriter(folder) as writer:
        writer.add_text("notes", "not a scalar")
        for step, value in values.items():
            writer.add_scalar(tag, value, step, **options)


def test_tensorboard_runs_splits_and_restarts(tmp_path):
    log_scalars(tmp_path / "a", {1: 0.25, 2: 0.5, 3: 0.5, 4: 0.5})
    log_scalars(tmp_path / "a", {2: 0.75, 3: 1.0}, new_style=True)
    log_scalars(tmp_path / "b/train", {1: 0.5})
    log_scalars(tmp_path / "b/validation", {1: 0.25})
    log_scalars(tmp_path / "c/Jan01_10-00-00_host", {10: 0.25, 20: 0.25})
    log_scalars(tmp_path / "c/Jan01_11-00-00_host", {30: 0.5, 40: 0.5})
    log_scalars(tmp_path / "c/Jan01_12-00-00_host", {10: 1.0})
    first, fresh = "c/Jan01_10-00-00_host", "c/Jan01_12-00-00_host"
    assert values_in(tmp_path) == {
        ("a", "acc", 1): 0.25,
        ("a", "acc", 2): 0.75,
        ("a", "acc", 3): 1.0,
        ("b", "train/acc", 1): 0.5,
        ("b", "validation/acc", 1): 0.25,
        (fresh, "acc", 10): 1.0,
    } | {(first, "acc", step): 0.25 * (1 + (step > 20)) for step in (10, 20, 30, 40)}


def test_an_event_file_may_be_unfinished_but_not_damaged(tmp_path):
    log_scalars(tmp_path, {1: 0.25, 2: 0.5})
    (file,) = tmp_path.iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[:-3])
    assert list(values_in(file).values()) == [0.25]
    assert "unfinished" in read_curves(file).notes[0]
    file.write_bytes(whole[:-6] + bytes([whole[-6] ^ 1]) + whole[-5:])
    with pytest.raises(ProbekitError, match="damaged at byte"):
        read_curves(file)


def test_a_real_trainers_folder(tiny_language_model, tmp_path):
    import transformers

    rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 4
    arguments = transformers.TrainingArguments(
        tmp_path / "mine",
        max_steps=4,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=2,
        use_cpu=True,
        disable_tqdm=True,
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_language_model)
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
    trainer.train()
    expected = {
        ("mine", name, entry["step"]): entry[name]
        for entry in trainer.state.log_history
        for name in entry.keys() & {"loss", "eval_loss", "grad_norm", "learning_rate"}
    }
    assert len(expected) == 14
    assert values_in(tmp_path / "mine") == expected
    trainer.save_state()
    assert values_in(tmp_path / "mine/trainer_state.json") == expected


def test_pythias_results_rise_on_sciq_and_lambada_and_not_at_chance(real_data):
    folder = real_data / "pythia-410m-evals"
    steps = {
        task: probekit.analyze(folder, f"{task}/acc").runs["event_step"].item()
        for task in (
            "SciQ",
            "lambada_openai",
            "winogrande",
            "logiqa",
            "wsc",
            "hendrycksTest-anatomy",
        )
    }
    assert steps.pop("SciQ") == 3000
    assert steps.pop("lambada_openai") in (3000, 13_000)
    assert all(map(pd.isna, steps.values()))
    assert probekit.analyze(folder, "sciq/acc", rule="jump").verdict == "no_emergence"
    with pytest.raises(ProbekitError, match="did you mean sciq/acc"):
        probekit.analyze(folder, "sciq/accuracy")


def test_the_harnesss_current_format(real_data, tmp_path):
    (file,) = (real_data / "lm-eval").iterdir()
    assert values_in(file) == {
        ("sshleifer/tiny-gpt2", f"hellaswag/{m}", 0): v
        for m, v in [("acc", 0.2), ("acc_norm", 0.3)]
    }
    result = json.loads(file.read_text())

    def save(name, model, accuracy, date=1):
        result["config"]["model_args"], result["date"] = f"pretrained={model}", date
        result["results"]["hellaswag"]["acc,none"] = accuracy
        (tmp_path / name).write_text(json.dumps(result))

    save("a.json", "out/checkpoint-20", 0.5)
    save("b.json", "out/checkpoint-3", 0.1)
    save("c.json", "out/checkpoint-20", 0.4, date=2)
    assert {k: v for k, v in values_in(tmp_path).items() if k[1].endswith("acc")} == {
        ("out", "hellaswag/acc", 3): 0.1,
        ("out", "hellaswag/acc", 20): 0.4,
    }
    result["n-shot"]["hellaswag"] = 5
    save("d.json", "out/checkpoint-30", 0.6)
    with pytest.raises(ProbekitError, match="5-shot"):
        read_curves(tmp_path)


def test_our_own_folder_gives_the_runs_own_result_and_is_not_overwritten(tiny_result):
    again = probekit.analyze(tiny_result.folder, "test_acc")
    pd.testing.assert_frame_equal(again.leadlag, tiny_result.leadlag)
    assert again.summary == tiny_result.summary
    with pytest.raises(ProbekitError, match="another command's results"):
        probekit.analyze(tiny_result.folder, "test_acc", out=tiny_result.folder)


def test_the_command_writes_its_files_with_no_torch_and_keeps_names_as_text(tmp_path):
    name = "=cmd|$\\frac{$ \x1b[2J"
    pd.DataFrame(
        {"step": range(20), "acc": [0.1] * 10 + [0.9] * 10, name: [n**0.5 for n in range(20)]}
    ).to_csv(tmp_path / "log.csv")
    command = [
        sys.executable,
        *shlex.split("-X importtime -m probekit analyze log.csv --target ACC"),
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"torch", "numba", "scipy.stats", "sklearn"}
    out = tmp_path / "runs/analyze-log"
    assert json.loads((out / "summary.json").read_text())["events"][0]["step"] == 10
    assert set(pd.read_csv(out / "metrics.csv")["metric"]) == {"acc", f"'{name}"}
    assert "\x1b" not in done.stdout
    assert (out / "figures/plain_timelines.pdf").exists()
    assert probekit.analyze(out, "acc").signals["name"].tolist() == [name]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.csv", None, "no such file"),
        ("a.json", "{", "not valid JSON"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.json", '{"a": 1}', "this JSON is not"),
        ("a.json", '{"log_history": [{"loss": 1}]}', "has no step"),
        ("a.xlsx", "PK", "not a spreadsheet"),
        ("a.csv", "step,eval/accuracy\n1,0.5", "did you mean eval/accuracy?"),
    ],
    ids=range(7),
)
def test_bad_input_is_a_plain_error_and_writes_nothing(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_text(content)
    done = CliRunner().invoke(
        main, ["analyze", str(tmp_path / name), "--target", "acc", "--out", str(tmp_path / "out")]
    )
    assert (done.exit_code, type(done.exception)) == (1, SystemExit)
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


def test_results_of_two_sizes_stay_apart_and_a_job_number_is_no_step(tmp_path):
    for number, model in enumerate(
        ["/runs/160m/checkpoint-5", "/runs/410m/checkpoint-5", "/jobs/8812/export"]
    ):
        result = {
            "results": {"t": {"acc": number}},
            "config": {"model_args": f"pretrained={model}"},
        }
        (tmp_path / f"step{number}.json").write_text(json.dumps(result))
    assert set(values_in(tmp_path)) == {
        ("runs/160m", "t/acc", 5),
        ("runs/410m", "t/acc", 5),
        ("jobs/8812/export", "t/acc", 2),
    }


def test_lightnings_versions_of_one_run_are_joined(tmp_path):
    for version, text in [(9, "step,acc\n9,0\n19,0\n"), (10, "step,acc\n29,1\n39,1\n"), (11, "")]:
        (tmp_path / f"version_{version}").mkdir()
        (tmp_path / f"version_{version}/metrics.csv").write_text(text)
    assert list(values_in(tmp_path)) == [
        ("version_9/metrics", "acc", step) for step in (9, 19, 29, 39)
    ]
