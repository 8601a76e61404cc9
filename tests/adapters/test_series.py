"""Folders of checkpoints, sound and faulty."""

import json
import shutil

import pandas as pd
import pytest
import safetensors.torch
import torch
import transformers
from click.testing import CliRunner

import probekit
from probekit import ProbekitError
from probekit.cli import main
from probekit.stages.samples import read_samples

pytestmark = pytest.mark.usefixtures("no_figures")
TENSOR = "gpt_neox.layers.0.mlp.dense_4h_to_h.weight"


def edit(file, change):
    weights = safetensors.torch.load(file.read_bytes())
    change(weights)
    safetensors.torch.save_file(weights, file, {"format": "pt"})


def steps_of(result):
    return sorted(set(result.metrics["step"]))


def faults_of(result):
    return {fault["step"]: fault["reason"] for fault in result.summary["faults"]}


def test_the_recipes_own_defaults_take_a_trainers_folder_to_a_result(save_series, tmp_path):
    folders = save_series(tmp_path / "run", [2, 10, 100])
    shutil.copytree(folders[100], tmp_path / "run", dirs_exist_ok=True)
    shutil.copytree(folders[2], tmp_path / "run/tmp-checkpoint-200")
    for folder in folders.values():
        (folder / "tokenizer.json").unlink()
    arguments = [
        "run",
        "checkpoints",
        "--model",
        str(tmp_path / "run"),
        "--out",
        str(tmp_path / "out"),
    ]
    done = CliRunner().invoke(main, [*arguments, "--set", "probes.sparse.sae.steps=5"])
    assert done.exit_code == 0, done.output
    table = pd.read_csv(tmp_path / "out/metrics.csv")
    assert table.query("metric == 'edges'")["step"].unique().tolist() == [2, 10, 100]
    assert set(table.query("probe == 'model'")["metric"]) == {
        "next_token_acc",
        "loss",
        "copying_acc",
    }
    listed = CliRunner().invoke(main, ["sites", str(tmp_path / "run")]).output.split()
    assert listed[listed.index("blocks.2.mlp.hook_post") + 1] == "64"


def test_shards_and_bin_files_give_the_same_numbers(save_series, run_checkpoints, tmp_path):
    save_series(tmp_path / "whole", [1, 2])
    assert (
        len(
            list(save_series(tmp_path / "shards", [1, 2], max_shard_size="40KB")[1].glob("model-*"))
        )
        > 2
    )
    for folder in save_series(tmp_path / "bin", [1, 2]).values():
        torch.save(
            safetensors.torch.load_file(folder / "model.safetensors"), folder / "pytorch_model.bin"
        )
        (folder / "model.safetensors").unlink()
    whole, *others = (
        run_checkpoints(tmp_path / name).metrics["value"] for name in ("whole", "shards", "bin")
    )
    for other in others:
        pd.testing.assert_series_equal(whole, other)


def test_each_faulty_checkpoint_is_named_and_the_rest_are_finished(
    save_series, run_checkpoints, tmp_path
):
    folders = save_series(tmp_path / "run", range(13))
    files = {step: folder / "model.safetensors" for step, folder in folders.items()}
    # The odd one out comes first, so that it can't be taken for the norm.
    config = transformers.AutoConfig.from_pretrained(folders[0], hidden_size=16)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folders[0])
    shutil.copy(files[1], files[3])
    files[4].write_bytes(files[4].read_bytes()[:-100])
    files[5].unlink()
    edit(files[6], lambda weights: weights["gpt_neox.final_layer_norm.bias"][:1].fill_(torch.nan))
    edit(files[7], lambda weights: weights.pop(TENSOR))
    edit(files[8], lambda weights: weights.update(other=weights.pop(TENSOR)))
    tokenizer = json.loads((folders[9] / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (folders[9] / "tokenizer.json").write_text(json.dumps(tokenizer))
    torch.save(safetensors.torch.load_file(files[2]), folders[10] / "pytorch_model.bin")
    files[10].unlink()
    (folders[11] / "config.json").write_text("{")
    expected = {
        0: "its width is 16, where the series has 32",
        3: "repeat those of step 1",
        4: "cut short",
        5: "no weights",
        6: "final_layer_norm.bias holds NaN",
        7: TENSOR,
        8: TENSOR,
        9: "tokenizer differs",
        10: "repeat those of step 2",
        11: "can't read the configuration",
    }
    for _ in "first", "resumed":
        result = run_checkpoints(tmp_path / "run", tmp_path / "out")
        assert (steps_of(result), list(faults_of(result))) == ([1, 2, 12], list(expected))
        for step, words in expected.items():
            assert words in faults_of(result)[step]
            assert f"step {step}: {faults_of(result)[step]}" in str(result)
    with pytest.raises(ProbekitError, match=r"no usable checkpoint:\n  step 4: .*\n  step 5: "):
        run_checkpoints(tmp_path / "run", model__checkpoints=[4, 5])


@pytest.mark.parametrize(("source", "stale"), [(1, 2), (1, 4), (2, 3), (4, 5)])
def test_a_stale_shard_is_a_fault_but_frozen_shards_are_not(
    save_series, run_checkpoints, tmp_path, source, stale
):
    folders = save_series(
        tmp_path,
        range(1, 6),
        moves=lambda name: "layers.1" in name or "layers.2" in name,
        max_shard_size="40KB",
    )
    names = sorted(file.name for file in folders[1].glob("model-*"))
    frozen = [
        name
        for name in names
        if (folders[1] / name).read_bytes() == (folders[2] / name).read_bytes()
    ]
    moving = next(name for name in names if name not in frozen)
    assert frozen
    shutil.copy(folders[source] / moving, folders[stale] / moving)
    faults = faults_of(run_checkpoints(tmp_path))
    assert list(faults) == [stale]
    assert f"{moving} repeats that of step {source}" in faults[stale]


def test_a_missing_shard_is_a_fault(save_series, run_checkpoints, tmp_path):
    next(save_series(tmp_path, [1, 2], max_shard_size="40KB")[2].glob("model-00002*")).unlink()
    assert "shard model-00002" in faults_of(run_checkpoints(tmp_path))[2]


def test_lora_checkpoints_are_read_over_their_base(tiny_language_model, run_checkpoints, tmp_path):
    import peft

    base = transformers.AutoModelForCausalLM.from_pretrained(tiny_language_model)
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, task_type="CAUSAL_LM")).eval()
    torch.manual_seed(0)
    for step in (1, 2, 3):
        for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
            weight.data.normal_(std=0.2)
        model.save_pretrained(tmp_path / f"checkpoint-{step}")
    edit(tmp_path / "checkpoint-2/adapter_model.safetensors", lambda weights: weights.popitem())
    result = run_checkpoints(tmp_path)
    assert steps_of(result) == [1, 3]
    assert "lora_" in faults_of(result)[2]
    ids = transformers.AutoTokenizer.from_pretrained(tiny_language_model)(
        "some text", return_tensors="pt"
    )
    expected = model(ids["input_ids"], output_hidden_states=True).hidden_states[2][0]
    for ref in tmp_path / "checkpoint-3", model:
        torch.testing.assert_close(
            probekit.capture(ref, "some text", "blocks.1.hook_resid_post"),
            expected,
            atol=1e-4,
            rtol=1e-4,
        )


def test_a_models_own_code_runs_only_when_asked(
    save_series, run_checkpoints, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules")
    )
    folder = save_series(tmp_path / "run", [1])[1]
    (folder / "mine.py").write_text(
        "import transformers\n"
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class Config(transformers.GPTNeoXConfig):\n    model_type = 'mine'\n"
        "class MineForCausalLM(transformers.GPTNeoXForCausalLM):\n    config_class = Config\n"
    )
    config = json.loads((folder / "config.json").read_text())
    auto_map = {"AutoConfig": "mine.Config", "AutoModelForCausalLM": "mine.MineForCausalLM"}
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "mine", "auto_map": auto_map})
    )
    edit(
        folder / "model.safetensors",
        lambda w: w.update(
            {"lm_head.weight": w["embed_out.weight"].clone()} if "embed_out.weight" in w else {}
        ),
    )
    with pytest.raises(ProbekitError, match="trust_remote_code"):
        run_checkpoints(tmp_path / "run")
    assert not (tmp_path / "ran").exists()
    assert steps_of(run_checkpoints(tmp_path / "run", model__trust_remote_code=True)) == [1]
    assert (tmp_path / "ran").exists()


def test_a_sweep_reads_all_layers_in_one_pass_and_equals_each_alone(
    save_series, run_checkpoints, tmp_path, monkeypatch
):
    from probekit.adapters.huggingface.model import HuggingFaceModel

    save_series(tmp_path, [1, 2])
    alone = run_checkpoints(tmp_path, probes__sparse__site="blocks.2.hook_mlp_out").metrics
    passes, plain = [], HuggingFaceModel.activations
    monkeypatch.setattr(
        HuggingFaceModel, "activations", lambda *given: passes.append(given[1]) or plain(*given)
    )
    swept = run_checkpoints(tmp_path, probes__sparse__site="blocks.*.hook_mlp_out").metrics
    assert [len(sites) for sites in passes] == [3, 3]
    values = (
        table.query(f"probe == '{name}'")["value"].tolist()
        for table, name in [(alone, "sparse"), (swept, "sparse.2")]
    )
    assert next(values) == pytest.approx(next(values), nan_ok=True)


def test_a_sink_at_one_checkpoint_is_left_out_at_all(save_series, run_checkpoints, tmp_path):
    folders = save_series(tmp_path / "run", [1, 2, 3])
    letter = transformers.AutoTokenizer.from_pretrained(folders[2]).encode("e")[0]
    edit(
        folders[2] / "model.safetensors", lambda w: w["gpt_neox.embed_in.weight"][letter].mul_(100)
    )
    result = run_checkpoints(tmp_path / "run", probes__sparse__site="blocks.0.hook_resid_pre")
    tokens = []
    for job in result._saes.jobs["run"]["sparse"]:
        table = safetensors.torch.load_file(folders[job.step] / "model.safetensors")[
            "gpt_neox.embed_in.weight"
        ]
        tokens.append(torch.cdist(read_samples(job.samples.entry).train, table).argmin(1).tolist())
    assert tokens[0] == tokens[1] == tokens[2]
    assert 150 < len(tokens[0]) < 200
    assert letter not in tokens[0]


def test_a_site_that_starts_at_zero_skips_only_that_step(save_series, run_checkpoints, tmp_path):
    folders = save_series(tmp_path, [0, 1])
    edit(folders[0] / "model.safetensors", lambda weights: weights[TENSOR].zero_())
    result = run_checkpoints(tmp_path, probes__sparse__site="blocks.0.hook_mlp_out")
    assert set(result.metrics.query("probe == 'sparse'")["step"]) == {1}
    assert "skips step 0" in str(result)


def test_a_logged_curve_is_joined_by_step(save_series, run_checkpoints, tmp_path):
    save_series(tmp_path / "run", [100, 200])
    log = pd.DataFrame({"Step": range(0, 300, 30), "eval/acc": [0.1] * 5 + [0.9] * 5, "loss": 1.0})
    log.to_csv(tmp_path / "log.csv", index=False)
    result = run_checkpoints(
        tmp_path / "run", model__curve=str(tmp_path / "log.csv"), analysis__capability="eval/acc"
    )
    assert result.runs["event_step"].item() == 150
    assert {"loss", "logged/loss"} <= set(result.metrics["metric"])
    with pytest.raises(ProbekitError, match="did you mean eval/acc"):
        run_checkpoints(
            tmp_path / "run", model__curve=str(tmp_path / "log.csv"), analysis__capability="eval/ac"
        )


def test_training_resumes_to_the_same_ordinary_checkpoints(tmp_path):
    def train(out, steps):
        small = {
            "model.training.steps": steps,
            "model.training.checkpoint_every": 2,
            "model.text.characters": 50_000,
            "probes": None,
        }
        probekit.run("induction", out=out, overrides=small, progress=False)
        return next(out.glob(f"store/training/*/checkpoint-{steps}"))

    train(tmp_path / "parts", 2)
    whole, resumed = (train(tmp_path / name, 4) for name in ("whole", "parts"))
    assert (whole / "model.safetensors").read_bytes() == (
        resumed / "model.safetensors"
    ).read_bytes()
    assert transformers.AutoModelForCausalLM.from_pretrained(whole).config.hidden_size == 64


@pytest.mark.parametrize("task", ["SEQ_CLS", "CAUSAL_LM"])
def test_a_lora_may_bring_a_new_head_or_more_tokens(
    tiny_language_model, run_checkpoints, tmp_path, task
):
    import peft

    if task == "SEQ_CLS":
        base = transformers.AutoModelForSequenceClassification.from_pretrained(
            tiny_language_model, num_labels=3
        )
    else:
        base = transformers.AutoModelForCausalLM.from_pretrained(tiny_language_model)
        base.resize_token_embeddings(260)
    peft.get_peft_model(base, peft.LoraConfig(r=2, task_type=task)).save_pretrained(
        tmp_path / "checkpoint-1"
    )
    assert steps_of(run_checkpoints(tmp_path)) == [1]


def test_what_fsdp_and_deepspeed_leave_behind_changes_nothing(
    save_series, run_checkpoints, tmp_path
):
    folder = save_series(tmp_path, [500])[500]
    before = run_checkpoints(folder).metrics
    (folder / "global_step500").mkdir()
    config = (folder / "config.json").read_text()
    (folder / "config.json").write_text(config.replace("GPTNeoXFor", "FSDPGPTNeoXFor"))
    pd.testing.assert_frame_equal(run_checkpoints(folder).metrics, before)
