import random
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from click.testing import CliRunner
from probekit.adapters.huggingface.callback import ForecastCallback

import probekit
from probekit.cli import main


@pytest.fixture(scope="module")
def norm_forecaster(studies):
    """It needs only what a language model's checkpoints, or a loop, give."""
    table = studies[0].query("run < 'run 13'")[["run", "step", "test_loss", "weight_norm"]]
    return probekit.forecast.fit(table.rename(columns={"test_loss": "loss"}), "loss")


def test_a_growing_log_is_followed(forecaster, studies, tmp_path):
    run, log = studies[1].query("run == 'run 0'"), tmp_path / "log.csv"
    updates = probekit.watch(forecaster, log, out=tmp_path / "out", every=0.01)
    assert next(updates).message.startswith("Waiting")
    for step, words in (
        (0, "forecasts start at step 100"),
        (700, "Step 700: "),
        (3900, "has passed"),
    ):
        run[run["step"] <= step].to_csv(log, index=False)
        assert words in next(updates).message
    expected = forecaster.predict(run)["expected_step"]
    assert pd.read_csv(tmp_path / "out/forecasts.csv")["expected_step"].tolist() == pytest.approx(
        expected.tolist()
    )


def test_checkpoints_are_followed_through_half_writes_deletions_and_a_restart(
    norm_forecaster, save_series, tmp_path
):
    saved, live = save_series(tmp_path / "all", range(0, 500, 100)), tmp_path / "live"
    options = {
        "overrides": {"model.text.characters": 3000, "model.scored_sequences": 2},
        "every": 0.01,
    }

    def arrive(step):
        return shutil.copytree(saved[step], live / saved[step].name, dirs_exist_ok=True)

    for step in 0, 100, 200:
        weights = arrive(step) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    updates = probekit.watch(norm_forecaster, live, out=tmp_path / "out", **options)
    lines = next(updates).message.splitlines()
    assert lines[0].startswith("Skipping step 200")
    assert lines[1].startswith("Step 100: ")
    arrive(200)
    assert next(updates).message.startswith("Step 200: ")
    updates.close()
    for step in 300, 400:
        arrive(step)
        shutil.rmtree(live / f"checkpoint-{step - 300}")
    restarted, undisturbed = (
        next(probekit.watch(norm_forecaster, folder, out=tmp_path / out, **options))
        for folder, out in [(live, "out"), (tmp_path / "all", "other")]
    )
    assert restarted.forecasts["step"].tolist() == [100, 200, 300, 400]
    pd.testing.assert_frame_equal(restarted.forecasts, undisturbed.forecasts)


@pytest.fixture
def look(norm_forecaster, tmp_path):
    def once(folder, out="out", **overrides):
        overrides |= {"model.text.characters": 3000, "model.scored_sequences": 2}
        options = {"out": tmp_path / out, "overrides": overrides, "once": True}
        return next(probekit.watch(norm_forecaster, folder, **options)).forecasts

    return once


def test_a_folder_that_is_trained_anew_keeps_no_history(look, save_series, tmp_path):
    live, new = tmp_path / "live", tmp_path / "new"
    save_series(live, [100, 200, 300, 400])
    look(live)
    shutil.rmtree(live / "checkpoint-100")
    assert look(live)["step"].tolist() == [100, 200, 300, 400]
    # The new training has replaced step 200, and not yet the two after it.
    save_series(new, [200])
    shutil.copytree(new, live, dirs_exist_ok=True)
    for _ in range(2):
        pd.testing.assert_frame_equal(look(live), look(new, "other"))


def test_with_no_checkpoint_in_common_the_weights_tell(look, save_series, tmp_path):
    live, saved = tmp_path / "live", save_series(tmp_path / "all", [100, 200, 300])
    model = transformers.AutoModelForCausalLM.from_pretrained(saved[300])
    type(model)(model.config).save_pretrained(saved[300])
    for step, expected in (100, [100]), (200, [100, 200]), (300, [300]):
        shutil.rmtree(live, ignore_errors=True)
        shutil.copytree(saved[step], live / saved[step].name)
        assert look(live)["step"].tolist() == expected


def test_an_edited_signal_leaves_no_old_values(look, save_series, tmp_path):
    saved, code = save_series(tmp_path / "live", [100, 200]), tmp_path / "mine.py"
    for value, expected in (1, [100, 200]), (2, [200]):
        code.write_text(f"def weight_norm(model, step):\n    return {value} * (step < 200)")
        assert look(tmp_path / "live", signals=[f"{code}:weight_norm"])["step"].tolist() == expected
        shutil.rmtree(saved[100], ignore_errors=True)


def test_watching_replaces_neither_its_log_nor_edited_forecasts(forecaster, studies, tmp_path):
    run, file = studies[1].query("run == 'run 0'"), tmp_path / "forecasts.csv"

    def watch(log):
        next(probekit.watch(forecaster, log, out=tmp_path, once=True))

    run.to_csv(tmp_path / "log.csv", index=False)
    watch(tmp_path / "log.csv")
    watch(tmp_path / "log.csv")
    with pytest.raises(probekit.ProbekitError, match="input"):
        watch(file)
    file.write_text(file.read_text() + "my notes")
    with pytest.raises(probekit.ProbekitError, match="has changed since"):
        watch(tmp_path / "log.csv")


def test_one_look_at_a_run_that_lacks_a_signal_is_a_plain_error(forecaster, tmp_path):
    forecaster.save(tmp_path / "mine.json")
    (tmp_path / "log.csv").write_text("step,test_acc\n0,0.1\n100,0.1\n")
    file, log, out = (str(tmp_path / name) for name in ("mine.json", "log.csv", "out"))
    done = CliRunner().invoke(main, ["watch", file, log, "--once", "--out", out])
    assert done.exit_code == 1
    assert "which the run lacks" in done.stderr


def train_a_loop(watcher):
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout())
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(0, 600, 100):
        loss = 4 + model(torch.randn(5, 4) * random.random() * np.random.rand()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        watcher(model, step, loss=loss)
    return torch.cat([tensor.flatten() for tensor in model.state_dict().values()])


def noisy_signal(model):
    return model(torch.randn(5, 4)).mean() + random.random() + np.random.rand()


def test_a_watcher_logs_forecasts_and_leaves_training_as_it_was(norm_forecaster):
    logged = []
    watcher = probekit.Watcher(
        norm_forecaster, log=logged.append, signals={"mine": noisy_signal}, time_share=1e9
    )
    assert train_a_loop(watcher).equal(train_a_loop(lambda *_, **__: None))
    assert len(logged) == 6
    assert (
        logged[-1]["probekit/low"]
        <= logged[-1]["probekit/expected_step"]
        <= logged[-1]["probekit/high"]
    )
    assert "probekit/mine" in logged[-1]


def test_a_watcher_that_fails_says_so_once_and_stops_nothing(forecaster):
    watcher = probekit.Watcher(
        forecaster,
        log=lambda _: 1 / 0,
        signals={"bad": lambda model: model.nothing},
        time_share=1e9,
    )
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("error")
        train_a_loop(watcher)
    for warning, words in zip(
        said, ["AttributeError", 'needs "test_acc"', "ZeroDivisionError"], strict=True
    ):
        assert words in str(warning.message)


def test_a_watcher_keeps_to_its_share_of_the_time(monkeypatch):
    clock = [1.0]
    monkeypatch.setattr("probekit.commands.watcher.time.perf_counter", lambda: clock[0])

    def slow(model):
        clock[0] += 1
        return 0

    watcher, model, measured = probekit.Watcher(signals={"slow": slow}), torch.nn.Linear(1, 1), 0
    for step in range(1000):
        clock[0] += 1
        measured += bool(watcher(model, step))
    assert measured == pytest.approx(1000 * 0.02, abs=2)


def test_the_trainers_callback_reaches_its_loggers_and_changes_no_weight(
    tiny_language_model, norm_forecaster, tmp_path
):
    early = norm_forecaster.calibration[0].model_copy(update={"step": 2})
    forecaster = norm_forecaster.model_copy(update={"calibration": (early,)})
    heard = []

    class Logger(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            heard.append(logs)

    def train(watched):
        arguments = transformers.TrainingArguments(
            tmp_path,
            max_steps=4,
            logging_steps=1,
            save_strategy="no",
            use_cpu=True,
            disable_tqdm=True,
        )
        model = transformers.AutoModelForCausalLM.from_pretrained(tiny_language_model)
        trainer = transformers.Trainer(
            model,
            arguments,
            train_dataset=[{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 4,
            callbacks=[Logger()],
        )
        if watched:
            trainer.add_callback(ForecastCallback(trainer, forecaster, time_share=1e9))
        trainer.train()
        return torch.nn.utils.parameters_to_vector(model.parameters())

    assert train(False).equal(train(True))
    assert sum("probekit/chance" in logs for logs in heard) == 3
