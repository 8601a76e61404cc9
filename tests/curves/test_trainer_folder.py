"""A Trainer folder that was used more than once gives its latest training, and only that."""

import json
import os
import shutil

import pytest
import transformers

import probekit
from probekit.curves.trainer_folder import latest_training


@pytest.fixture
def train(tiny_language_model, tmp_path):
    """Trains into the one folder, and returns the losses that the Trainer itself has."""

    def train(steps, every, rate=1e-2, resume=None, save_state=False):
        arguments = transformers.TrainingArguments(
            tmp_path / "run",
            max_steps=steps,
            save_steps=every,
            logging_steps=1,
            learning_rate=rate,
            use_cpu=True,
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            transformers.AutoModelForCausalLM.from_pretrained(tiny_language_model),
            arguments,
            train_dataset=[{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 4,
            processing_class=transformers.AutoTokenizer.from_pretrained(tiny_language_model),
            data_collator=transformers.default_data_collator,
        )
        trainer.train(resume and str(tmp_path / f"run/checkpoint-{resume}"))
        if save_state:
            trainer.save_state()
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    return train


def losses(folder):
    table = probekit.analyze(folder, "loss").metrics
    return table[table["metric"] == "loss"]["value"].tolist()


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    ("new", "steps"),
    [
        ({"steps": 4, "every": 2}, [2, 4]),
        ({"steps": 9, "every": 3}, [3, 6, 9]),
        ({"steps": 6, "every": 2, "resume": 2}, [2, 4, 6]),
        ({"steps": 10, "every": 2, "resume": 8}, [2, 4, 6, 8, 10]),
    ],
    ids=["shorter", "longer", "forked", "continued"],
)
def test_only_the_latest_training_is_read(new, steps, train, run_checkpoints, tmp_path):
    train(8, 2, save_state=True)
    expected = train(rate=3e-2, **new)
    assert losses(tmp_path / "run") == expected
    result = run_checkpoints(tmp_path / "run", probes={})
    assert sorted(set(result.metrics["step"])) == steps
    assert any("earlier training" in note for note in result.summary["notes"]) == (10 not in steps)


def set_times(folder, time_of):
    for file in folder.rglob("*.*"):
        os.utime(file, (time_of(file),) * 2)


def test_a_copy_is_read_if_its_checkpoints_show_the_order_and_else_refused(train, tmp_path):
    train(8, 2)
    expected = train(4, 2, rate=3e-2)
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy")
    order = sorted(copy.rglob("*.*"))
    set_times(copy, order.index)
    assert losses(copy) == expected
    train(3, 3, rate=5e-2)
    set_times(tmp_path / "run", lambda _: 1)
    with pytest.raises(probekit.ProbekitError, match="3 different trainings"):
        losses(tmp_path / "run")


def test_a_state_that_is_half_written_is_named_and_passed_over(tmp_path):
    state = json.dumps({"global_step": 1, "log_history": [{"step": 1, "loss": float("nan")}]})
    for step, text in (1, state), (2, state[:20]):
        (tmp_path / f"checkpoint-{step}").mkdir()
        (tmp_path / f"checkpoint-{step}/trainer_state.json").write_text(text)
    found = latest_training(tmp_path)
    assert (found.state.parent.name, found.left_out) == ("checkpoint-1", ())
    assert "checkpoint-2" in found.notes[0]
