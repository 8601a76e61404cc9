import shutil

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from probekit.adapters.grokking.architectures import GrokkingTransformer
from probekit.adapters.grokking.model import renamed
from probekit.adapters.grokking.run import GrokkingRun
from probekit.adapters.grokking.settings import Architecture, GrokkingSettings, Stop, Task, Training
from probekit.adapters.grokking.tasks import split
from probekit.adapters.grokking.trainer import Trainer, gradient_of, last_step

from benchmarks.plain import PlainTransformer
from probekit import ProbekitError
from probekit.execution.progress import Progress
from probekit.store import Store

CPU = torch.device("cpu")
SMALL = {
    "task": {"modulus": 29, "train_share": 0.7},
    "architecture": {"width": 24, "mlp_width": 40},
}


def open_folder(folder, **settings):
    run = GrokkingRun(GrokkingSettings(ref=str(folder), **settings), Store(folder / "unused"), CPU)
    run.load(run.checkpoints(Progress(quiet=True))[0])
    return run


def test_the_papers_split_has_its_sizes_and_right_answers():
    parts = split(Task())
    assert (len(parts["train"].answers), len(parts["test"].answers)) == (1881, 7528)
    tokens, answers = parts["all"]
    assert len(tokens.unique(dim=0)) == 97**2
    assert torch.equal(answers, tokens.sum(1) % 97)


def test_the_authors_checkpoints_give_their_logged_accuracies(real_data):
    run = open_folder(real_data / "grokking-run")
    logged = pd.read_csv(real_data / "grokking-run/metrics.csv", index_col="step")
    checkpoints = run.checkpoints(Progress(quiet=True))
    assert [checkpoint.step for checkpoint in checkpoints] == list(range(1000, 30001, 1000))
    for checkpoint in checkpoints:
        accuracy = run.load(checkpoint).capabilities()["test_acc"]
        assert accuracy == pytest.approx(logged["test_acc"][checkpoint.step], abs=0.001)


def test_the_model_is_torchs_encoder_with_transformer_lens_hooks():
    torch.manual_seed(0)
    plain, model = PlainTransformer(), GrokkingTransformer(97, Architecture())
    model.load_state_dict(renamed(plain.state_dict()))
    tokens = split(Task())["test"].tokens[:50]
    logits, cache = model.run_with_cache(tokens)
    torch.testing.assert_close(logits, plain(tokens), atol=1e-5, rtol=1e-4)
    assert cache["blocks.1.attn.hook_pattern"].shape == (50, 4, 3, 3)
    silenced = model.run_with_hooks(
        tokens, fwd_hooks=[("blocks.1.hook_resid_post", lambda x, hook: x * 0)]
    )
    assert torch.equal(silenced, model.unembed.bias.expand(50, -1))


@pytest.mark.parametrize("scale", [0.05, 1.0])
@pytest.mark.parametrize(
    ("layers", "width", "heads"), [(1, 24, 3), (2, 24, 3), (2, 64, 4), (2, 10, 1)]
)
def test_the_fast_gradient_equals_autograds(layers, width, heads, scale):
    model = GrokkingTransformer(
        29, Architecture(layers=layers, width=width, heads=heads, mlp_width=37)
    )
    generator = torch.Generator().manual_seed(layers)
    for weight in model.parameters():
        weight.data += (
            scale * torch.randn(weight.shape, generator=generator) / weight.shape[-1] ** 0.5
        )
    examples = split(Task(**SMALL["task"]))["train"]
    with gradient_of(model, examples) as backward:
        backward()
    fast = [weight.grad.double() for weight in model.parameters()]
    model.double().zero_grad()
    F.cross_entropy(model(examples.tokens), examples.answers).backward()
    for got, (name, weight) in zip(fast, model.named_parameters(), strict=True):
        assert (got - weight.grad).norm() < 1e-4 * weight.grad.norm(), name


def train(folder, max_steps, layers=2, **training):
    settings = GrokkingSettings(
        task=SMALL["task"],
        architecture=SMALL["architecture"] | {"layers": layers},
        training={"evaluate_every": 10, "checkpoint_every": 5, "clip": 1} | training,
        stop={"max_steps": max_steps},
    )
    trainer = Trainer(settings, folder, CPU)
    trainer.train(lambda steps: None)
    return trainer


@pytest.mark.parametrize("layers", [2, 3])
def test_training_resumes_to_the_same_weights(tmp_path, layers):
    dropping = {"drop_rate_above": 0.001}
    whole = train(tmp_path / "whole", 30, layers, **dropping)
    train(tmp_path / "parts", 15, layers, **dropping)
    resumed = train(tmp_path / "parts", 30, layers, **dropping)
    assert resumed.optimizer.param_groups[0]["lr"] == 1e-4
    assert resumed.accuracies == whole.accuracies
    assert all(map(torch.equal, whole.parameters, resumed.parameters))


def test_the_number_of_cores_does_not_change_training(tmp_path):
    threads, weights = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            weights.append(train(tmp_path / str(count), 10).parameters)
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *weights))


def test_training_works_where_gradients_are_turned_off(tmp_path):
    with torch.no_grad():
        assert train(tmp_path, 5).step == 5


def test_its_own_checkpoints_refuse_another_split(tmp_path):
    train(tmp_path, 5)
    assert len(open_folder(tmp_path, **SMALL).checkpoints(Progress(quiet=True))) == 1
    with pytest.raises(ProbekitError, match=r'trained with.*"split_seed":42'):
        open_folder(tmp_path, **SMALL | {"task": SMALL["task"] | {"split_seed": 1}})


def test_divergence_is_an_error(tmp_path):
    with pytest.raises(ProbekitError, match="diverged"):
        train(tmp_path, 30, rate=1e12, decay=10)


@pytest.mark.parametrize(
    ("accuracies", "stop", "end"),
    [
        ([0.1] * 8 + [0.9] * 9, {}, 11_000),
        ([0.1] * 8 + [0.9, 0.2] + [0.9] * 9, {}, 13_000),
        ([0.1] * 8 + [0.9] * 9, {"checkpoints_multiple_of": 3}, 12_000),
        ([0.1] * 8 + [0.9] + [0.7] * 9, {}, 11_000),
        ([0.7] * 20, {}, 120_000),
    ],
)
def test_training_stops_once_the_event_has_settled(accuracies, stop, end):
    assert last_step(accuracies, Training(), Stop(**stop)) == end


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_checkpoint_cannot_run_code(tmp_path):
    torch.save({"model_state_dict": Trap(tmp_path / "ran")}, tmp_path / "step_1.pt")
    with pytest.raises(ProbekitError, match="could run code"):
        open_folder(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_bad_folders_name_their_fault(tmp_path):
    with pytest.raises(ProbekitError, match="no file named like"):
        open_folder(tmp_path)
    file = tmp_path / "step_1.pt"
    torch.save(PlainTransformer().state_dict(), file)
    with pytest.raises(
        ProbekitError, match=r"embed.weight is \(97, 128\) in the file and \(53, 128\)"
    ):
        open_folder(tmp_path, task={"modulus": 53})
    twin = shutil.copy(file, tmp_path / "Step-001.PT")
    with pytest.raises(ProbekitError, match="both step 1"):
        open_folder(tmp_path)
    twin.unlink()
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(ProbekitError, match="damaged"):
        open_folder(tmp_path)
