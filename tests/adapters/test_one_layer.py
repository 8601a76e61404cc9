"""Nanda et al.'s model, its fast trainer, its tasks and its progress measures."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from probekit.adapters.grokking import fourier
from probekit.adapters.grokking.circuit import answer_share
from probekit.adapters.grokking.kernels.one_layer_steps import as_weights, gradient, slots_of
from probekit.adapters.grokking.model import build, examples_of
from probekit.adapters.grokking.settings import GrokkingSettings, Task
from probekit.adapters.grokking.tasks import split
from probekit.adapters.grokking.trainer import Trainer
from scipy import stats

import probekit
from probekit.execution.cores import CPU

SHAPE = {"kind": "one_layer", "width": 24, "heads": 3, "mlp_width": 37}
TASKS = [
    {"modulus": 23, "train_share": 0.6},
    {"operation": "parity", "bits": 7, "train_share": 0.5},
]


@pytest.mark.parametrize("task", TASKS)
def test_the_compiled_gradient_equals_autograds(task):
    settings = GrokkingSettings(task=task, architecture=SHAPE)
    model, examples = build(settings), examples_of(settings)["train"]
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    fast = gradient(as_weights(list(model.parameters())), slots_of(examples), 3)
    F.cross_entropy(model.double()(examples.tokens), examples.answers).backward()
    for got, (name, weight) in zip(fast, model.named_parameters(), strict=True):
        assert (
            torch.tensor(got).view(weight.shape) - weight.grad
        ).norm() < 1e-4 * weight.grad.norm(), name


def train(folder, steps, **training):
    schedule = {
        "decay": 1,
        "warm_up": 4,
        "change": {"at": 12, "decay": 3},
        "evaluate_every": 5,
        "checkpoint_every": 5,
    }
    settings = GrokkingSettings(
        task=TASKS[0], architecture=SHAPE, training=schedule | training, stop={"max_steps": steps}
    )
    trainer = Trainer(settings, folder, CPU)
    trainer.train(lambda steps: None)
    return torch.nn.utils.parameters_to_vector(trainer.parameters)


def test_compiled_training_equals_torchs_adamw_and_resumes_exactly(tmp_path):
    whole = train(tmp_path / "whole", 20)
    # A clip that never binds takes the plain path.
    torch.testing.assert_close(whole, train(tmp_path / "plain", 20, clip=1e9), atol=2e-5, rtol=0)
    before_the_fork = train(tmp_path / "parts", 10)
    assert whole.equal(train(tmp_path / "parts", 20))
    assert before_the_fork.equal(train(tmp_path / "unforked", 10, change=None))
    assert not whole.equal(train(tmp_path / "unforked", 20, change=None))


def test_each_task_has_the_right_answers():
    def table(**task):
        tokens, answers = split(Task(modulus=11, size=4, bits=5, **task))["all"]
        assert len(tokens.unique(dim=0)) == len(tokens)
        return *tokens.T[:-1], answers

    a, b, c = table(operation="subtraction")
    assert ((c + b) % 11).equal(a)
    a, b, c = table(operation="multiplication")
    assert (a * b % 11).equal(c)
    a, b, c = table(operation="division")
    assert ((c * b % 11).equal(a), len(c)) == (True, 110)
    matrices = torch.eye(4)[torch.tensor(list(itertools.permutations(range(4))))].mT
    a, b, c = table(operation="permutation")
    assert (matrices[a] @ matrices[b]).equal(matrices[c])
    *bits, c = table(operation="parity")
    assert (bits[0] ^ bits[1] ^ bits[2]).equal(c)
    a, b, c = table(random_labels=True)
    assert ((a + b) % 11 == c).float().mean() < 0.25


def test_the_authors_model_has_its_known_values(real_data, tmp_path):
    result = probekit.run(
        "progress_measures",
        model=real_data / "nanda-model/model.safetensors",
        out=tmp_path,
        overrides={"model.task.split_seed": 1},
        progress=False,
    )
    values = result.metrics.set_index("metric")["value"]
    keys = values.filter(like="key_frequency").tolist()
    assert keys == [6, 23, 37, 39, 41]
    known = {
        "train_loss": 9.2e-9,
        "test_loss": 5.0e-7,
        "restricted_loss": 2.2e-9,
        "excluded_loss": 8.4,
    }
    assert values[list(known)].to_dict() == pytest.approx(known, rel=0.01)
    ablated = values.filter(like="ablated_loss").to_numpy()
    assert sorted(np.argsort(-ablated)[:5] + 1) == keys
    assert values["trig_variance_explained"] > 0.9
    assert not any("hindsight" in name or "spectrum" in name for name in result.signals["name"])
    assert (tmp_path / "figures/fourier_spectra.png").exists()


@pytest.mark.parametrize("modulus", [12, 17])
def test_the_measures_equal_plain_fourier_transforms_for_any_modulus(modulus):
    settings = GrokkingSettings(task={"modulus": modulus}, architecture=SHAPE)
    model, pairs, keys = build(settings), examples_of(settings)["all"], [2, modulus // 2]
    angles = 2 * math.pi / modulus * torch.arange(modulus + 1)
    model.unembed["W_U"].data[:2] += 50 * torch.stack([(k * angles).cos() for k in keys])
    model.embed["W_E"].data[:2] += 3 * torch.stack([(3 * angles).cos(), (3 * angles).sin()])
    assert fourier.key_frequencies(model, modulus) == keys
    circuit, (a, b, _) = fourier.Circuit(model, settings.task, pairs, keys), pairs.tokens.T

    def transform(x):
        grid = torch.zeros(modulus, modulus, x.shape[1], dtype=x.dtype).index_put_((a, b), x)
        return torch.fft.fft2(grid, dim=(0, 1))

    kept, diagonal = torch.zeros(modulus, modulus, 1), [0, *keys, *(-k for k in keys)]
    kept[diagonal, diagonal] = 1
    restricted = torch.fft.ifft2(transform(circuit.logits) * kept, dim=(0, 1)).real[a, b]
    assert circuit.restricted_loss() == pytest.approx(
        F.cross_entropy(restricted, pairs.answers).item()
    )
    rows = slice(settings.task.train_examples)
    excluded = circuit.logits - restricted + circuit.logits.mean(0)
    assert circuit.excluded_loss() == pytest.approx(
        F.cross_entropy(excluded[rows], pairs.answers[rows]).item()
    )
    power = transform(circuit.neurons).abs() ** 2
    own = (sorted({0, k, modulus - k}) for k in range(1, modulus // 2 + 1))
    best = torch.stack([power[rows][:, rows].sum((0, 1)) for rows in own]).amax(0)
    assert (
        0 < circuit.single_frequency_neurons() == (best > 0.85 * power.sum((0, 1))).double().mean()
    )


def test_gini_and_the_answers_share_equal_their_definitions():
    torch.manual_seed(0)
    x, groups = torch.rand(40).double(), torch.arange(40) % 4
    assert fourier.gini(x) == pytest.approx(
        ((x[:, None] - x).abs().sum() / (2 * 40 * x.sum())).item()
    )
    x += groups
    f = stats.f_oneway(*(x[groups == g] for g in range(4))).statistic
    assert answer_share(x[:, None], groups) == pytest.approx((f - 1) / (f + 36 / 3))


def test_products_become_sums_in_the_cyclic_order():
    order = fourier.cyclic_order(Task(operation="multiplication", modulus=13))
    assert all(
        order[i] * order[j] % 13 == order[(i + j) % 12] for i in range(12) for j in range(12)
    )
    assert fourier.cyclic_order(Task(operation="multiplication", modulus=12)) is None
