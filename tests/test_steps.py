import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probekit import ProbekitError
from probekit.steps import find_checkpoints, has_checkpoints, names_by_step, series_of, step_in

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
STEPS = st.lists(st.integers(0, 10**7), min_size=1, max_size=8, unique=True)
# How trainers name a checkpoint. `n` rises with the step, and `score` is anything.
NAMINGS = st.sampled_from(
    [
        "step{step}",
        "checkpoint-{step}",
        "iter_{step:08d}",
        "global_step{step}",
        "step{step}-tokens{n}B",
        "epoch={n}-step={step}",
        "epoch={n}-step={step}-val_loss={score:.2f}",
        "step_{step}_acc_{score:.3f}",
        "gpt--val_mcc={score:.2f}-step={step}-consumed_samples={n}.0",
    ]
)
STAGES = st.sampled_from(["longctx-{}", "{}-anneal", "stage2-ingredient1-{}", "sft_{}", "{}-v1"])


def named(naming, steps):
    return {s: naming.format(step=s, n=s // 1000, score=s % 7 / 3) for s in sorted(steps)}


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("step1000", 1000),
        ("step1000-tokens4B", 1000),
        ("stage1-step140000-tokens294B", 140_000),
        ("checkpoint-500", 500),
        ("global_step20", 20),
        ("iter_0001000", 1000),
        ("epoch=2-step=500", 500),
        ("Step_10k", 10_000),
        ("step-1.5k", 1500),
        ("step 12,000", 12_000),
        ("00300", 300),
        ("main", None),
        ("pythia-410m", None),
        ("v1.0", None),
    ],
)
def test_a_names_step(name, step):
    assert step_in(name) == step


def test_steps_are_ordered_as_numbers_and_two_series_need_a_pattern():
    assert list(names_by_step(["step10", "step9", "tmp-checkpoint-11", "runs"], None)) == [9, 10]
    names = ["stage1-step5-tokens1B", "stage2-step5-tokens9B"]
    with pytest.raises(ProbekitError, match=r"both step 5; set model\.pattern"):
        names_by_step(names, None)
    assert names_by_step(names, "stage2-*") == {5: names[1]}
    assert names_by_step(names, "stage2-*tokens{step}B") == {9: names[1]}


@pytest.mark.parametrize(
    ("name", "series"),
    [
        ("step1000-tokens4B", ""),
        ("checkpoint-500", ""),
        ("epoch=2-step=500", ""),
        ("epoch=2-step=500-val_loss=0.25", ""),
        ("longctx-step125", "longctx"),
        ("stage1-step140000-tokens294B", "stage1"),
        ("stage2-ingredient3-step1000-tokens5B", "stage2-ingredient3"),
        ("410m_step8", "410m"),
        ("pythia-410m", "pythia-410m"),
    ],
)
def test_a_names_series(name, series):
    assert series_of(name) == series


@pytest.mark.parametrize(
    "names",
    [
        ["step50000", "longctx-step125"],
        ["stage1-step1000", "stage1-step2000", "stage2-step1500"],
        ["stage1-step500", "stage2-step100", "stage3-step50"],
        ["train_stage1-step500", "train_stage2-step100"],
        ["seed1-step100", "seed2-step200"],
        ["lr0.1-step100", "lr0.1-step300", "lr0.3-step200", "lr0.3-step400"],
        ["lr0.1-step100", "lr0.1-step300", "lr0.3-step200"],
        ["70m-step100", "160m-step200"],
    ],
)
@pytest.mark.parametrize("pattern", [None, "*step{step}"])
def test_stages_and_runs_are_never_merged(names, pattern):
    with pytest.raises(ProbekitError, match=r"stages or runs.*set model\.pattern"):
        names_by_step(names, pattern)


@pytest.mark.parametrize(
    "names",
    [
        ["stage1-step-100", "stage1-step-200", "stage2-step-300"],
        ["step1-2024-05-30_23-59", "step2-2024-05-31_00-10", "step3-2024-06-01_00-05"],
        ["step1-9f8e7d6c", "step2-0a1b2c3d", "step3-77aa88bb"],
        ["step1-mcc0.5", "step2-mcc0.4", "step3-mcc0.5", "step4-mcc0.7"],
        ["step1", "step2-best", "final_model-step3"],
    ],
)
def test_names_that_differ_as_training_goes_on_are_one_series(names):
    assert list(names_by_step(names[::-1], None).values()) == names


@seeded
@given(NAMINGS, STEPS)
def test_a_trainers_names_are_one_series_with_the_steps_it_wrote(naming, steps):
    names = named(naming, steps)
    assert names_by_step(names.values(), None) == names
    files = {step: f"{name}.ckpt" for step, name in names.items()}
    assert names_by_step(files.values(), None, (".ckpt",)) == files


@seeded
@given(NAMINGS, STAGES, STEPS, STEPS)
def test_a_second_stage_is_refused_with_a_pattern_that_works(naming, stage, first, second):
    stages = named(naming, first), named(stage.format(naming), second)
    names = [name for each in stages for name in each.values()]
    with pytest.raises(ProbekitError, match=r"set model\.pattern") as refusal:
        names_by_step(names, None)
    if advised := re.search('as in "(.*)"', str(refusal.value)):
        assert names_by_step(names, advised[1]) in stages


@seeded
@given(
    st.integers(1, 9999),
    st.sampled_from([("k", 1000), ("K", 1000), ("M", 10**6), (".0k", 1000)]),
    st.sampled_from([None, "*", "step-*", "step-{step}", "step-{step}*", "*-{step}", "*{step}X"]),
)
def test_a_multiple_counts_under_any_pattern(number, multiple, pattern):
    letters, factor = multiple
    pattern = pattern and pattern.replace("X", letters[-1])
    assert step_in(f"step-{number}{letters}", pattern) == number * factor


def made(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()


def test_files_of_weights_come_before_folders_and_the_top_before_checkpoints(tmp_path):
    made(tmp_path, "step5.pt", "optimizer_step6.pt", "step7/a", "checkpoints/step9/a")

    def steps(**options):
        return [list(each) for each in find_checkpoints(tmp_path, None, **options)]

    assert steps() == [[5], [9]]
    assert steps(with_files=False) == [[7], [9]]
    assert steps(with_files=False, left_out=lambda home: ["step7"]) == [[9]]


def test_a_folder_of_logs_has_no_checkpoints_and_one_of_two_stages_has(tmp_path):
    made(tmp_path, "log.csv", "step5.tfevents.1")
    assert not has_checkpoints(tmp_path)
    assert not has_checkpoints(tmp_path / "log.csv")
    made(tmp_path, "checkpoints/pretrain-step5.npy", "checkpoints/sft-step5.npy")
    assert has_checkpoints(tmp_path)
