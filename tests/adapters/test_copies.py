"""Series in which some steps hold another step's weights, made from one real training run."""

import copy
import shutil

import pandas as pd
import pytest
import torch
import transformers

from probekit import ProbekitError

pytestmark = pytest.mark.usefixtures("no_figures")
STEPS = range(0, 81, 10)


@pytest.fixture(scope="module")
def trained(tiny_language_model, tmp_path_factory):
    """Folders by step, and under `foreign` one with another seed's first weights."""
    folder = tmp_path_factory.mktemp("trained")
    config = transformers.AutoConfig.from_pretrained(tiny_language_model, hidden_dropout=0.0)
    torch.manual_seed(0)
    model, foreign = (transformers.GPTNeoXForCausalLM(config) for _ in range(2))
    tokens = torch.tensor(list(" ".join(map(str, range(5000))).encode()))
    optimizer, models = torch.optim.AdamW(model.parameters(), 3e-3), {"foreign": foreign}
    for step in range(STEPS[-1] + 1):
        if step in STEPS:
            models[step] = copy.deepcopy(model)
        batch = tokens[torch.randint(len(tokens) - 16, (4, 1)) + torch.arange(16)]
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        optimizer.step()
    for name, each in models.items():
        # In one order, so that every version of transformers makes the same shards.
        state = sorted(each.state_dict().items(), key=lambda item: ("neox" not in item[0], item[0]))
        each.save_pretrained(folder / str(name), state_dict=dict(state), max_shard_size="70KB")
    return {name: folder / str(name) for name in models}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Shared, so that each of the weights is measured once."""
    return tmp_path_factory.mktemp("out")


@pytest.fixture
def screen(trained, tiny_language_model, run_checkpoints, store, tmp_path):
    """Runs the series in which each step of `holds` has that step's weights, or its first shard."""

    def run(holds, only_shard=False, **changes):
        for step in {*STEPS, *holds}:
            folder, source = tmp_path / f"step{step}", trained[holds.get(step, step)]
            shutil.copytree(trained[step] if only_shard else source, folder)
            shutil.copy(next(source.glob("model-00001-*")), folder)
        given = {"model__tokenizer": str(tiny_language_model), "analysis__capability": "loss"}
        result = run_checkpoints(tmp_path, store, **given | changes)
        return {fault["step"]: fault["reason"] for fault in result.summary["faults"]}, result

    return run


@pytest.mark.parametrize("only_shard", [False, True])
@pytest.mark.parametrize(
    "holds", [{0: 80, 10: 80, 20: 80}, {10: 80, 40: 80}, {40: 50}, {50: 40}, {0: 80, 70: 20}]
)
def test_the_copy_that_fits_its_neighbours_is_kept(screen, holds, only_shard):
    faults, _ = screen(holds, only_shard)
    assert list(faults) == list(holds)
    assert all(f"of step {holds[step]}," in reason for step, reason in faults.items())


@pytest.mark.parametrize("only_shard", [False, True])
def test_copies_of_a_step_that_is_not_in_the_series_are_all_left_out(screen, only_shard):
    faults, _ = screen({0: 80, 10: 80, 20: 80}, only_shard, model__checkpoints={"last": 60})
    assert list(faults) == [0, 10, 20]


def test_a_series_of_nothing_but_copies_is_refused(screen):
    with pytest.raises(ProbekitError, match="don't show which is the copy"):
        screen({0: 80, 1: 80, 10: 80, 20: 80}, model__checkpoints={"last": 20})


def test_a_sound_series_has_no_fault_and_no_note_on_its_weights(screen):
    faults, result = screen({})
    assert (faults, "step 0" in " ".join(result.summary["notes"])) == ({}, False)


def test_a_warm_ups_first_step_is_a_note_and_is_kept(screen):
    faults, result = screen({1: 0, 50: 0})
    assert list(faults) == [50]
    assert "Step 1 equals step 0" in str(result)
    assert {0, 1} <= set(result.metrics.query("probe == 'sparse'")["step"])


def test_final_weights_at_steps_0_and_1_are_no_warm_up(screen):
    assert list(screen({0: 80, 1: 80})[0]) == [0, 1]


@pytest.mark.parametrize(
    ("holds", "note"),
    [
        ({0: "foreign", 1: 0}, "Step 1 doesn't continue step 0"),
        ({0: "foreign"}, "Step 10 doesn't continue step 0"),
        ({80: "foreign"}, "Step 80 doesn't continue step 70"),
    ],
)
def test_weights_from_another_seed_get_a_note(screen, holds, note):
    faults, result = screen(holds)
    assert (faults, note in " ".join(result.summary["notes"])) == ({}, True)


def test_the_range_of_checkpoints_cuts_the_joined_log(screen, tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "log.csv"
    pd.DataFrame({"step": range(0, 100, 5), "acc": [0.1] * 12 + [0.9] * 8}).to_csv(log, index=False)
    chosen = {"first": 10, "last": 45}
    _, result = screen(
        {}, model__curve=str(log), model__checkpoints=chosen, analysis__capability="acc"
    )
    assert result.metrics.query("metric == 'acc'")["step"].tolist() == list(range(10, 46, 5))
    assert result.runs["event_step"].isna().all()
