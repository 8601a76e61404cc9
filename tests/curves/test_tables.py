import numpy as np
import pandas as pd
import pytest

from probekit import ProbekitError
from probekit.curves.reading import read_curves

CLEAN = pd.DataFrame(
    {
        "step": np.arange(0, 8000, 1000),
        "acc": [0.1, 0.125, 0.1, 0.125, 0.5, 0.875, 0.9, 0.925],
        "loss": [4.125, 4.0, 3.875, 3.5, 2.25, 0.5, 0.25, 0.125],
        "norm": [1234.5, 1200.25, 1100.0, 1000.5, 900.0, 850.5, 800.0, 799.5],
    }
)


def text_of(table, **options):
    return table.to_csv(index=False, **options)


def german(table):
    swap = str.maketrans(",.", ".,")
    return table.map(lambda value: f"{value:,}".translate(swap))


ABANDONED = CLEAN[:6].assign(acc=[*CLEAN["acc"][:3], 0.7, 0.7, 0.7])
SAVED = {
    "tabs": text_of(CLEAN, sep="\t"),
    "semicolons and decimal commas": text_of(CLEAN, sep=";", decimal=","),
    "grouped thousands, German": text_of(german(CLEAN), sep=";"),
    "grouped thousands, English": text_of(CLEAN.map("{:,}".format)),
    "quoted decimal commas": text_of(CLEAN, decimal=","),
    "a BOM and CRLF": "\ufeff" + text_of(CLEAN, lineterminator="\r\n"),
    "a title": 'Loss per step, run "3"\nsteps,8000\n\n' + text_of(CLEAN),
    "Excel's separator hint": "sep=;\n" + text_of(CLEAN, sep=";"),
    "other letter case": text_of(CLEAN.rename(columns=str.upper)),
    "blank rows": text_of(CLEAN).replace("\n", "\n\n,,,\n"),
    "spaces and trailing separators": text_of(CLEAN).replace(",", " , ").replace("\n", ",\n"),
    "percentages": text_of(CLEAN.assign(acc=[f"{100 * a:g} %" for a in CLEAN["acc"]])),
    "a percent column": text_of(
        CLEAN.assign(acc=100 * CLEAN["acc"]).rename(columns={"acc": "acc (%)"})
    ),
    "newest first": text_of(CLEAN[::-1]),
    "shuffled": text_of(CLEAN.sample(frac=1, random_state=0)),
    "a restart": text_of(pd.concat([ABANDONED, CLEAN[3:]])),
    "a restart, newest first": text_of(pd.concat([ABANDONED, CLEAN[3:]])[::-1]),
    "a restart that repeats the header": text_of(ABANDONED) + text_of(CLEAN[3:]),
    "a row for each logger": text_of(
        pd.concat([CLEAN[["step", "acc"]], CLEAN.drop(columns="acc")])
    ),
    "an index, an epoch and a date": CLEAN.assign(epoch=CLEAN["step"] / 7, date="1 May").to_csv(),
    "steps as names": text_of(CLEAN.assign(step=[f"{s // 1000}k" for s in CLEAN["step"]])),
    "steps as floats": text_of(CLEAN.astype(float), float_format="%.3f"),
    "a final score at step 0": text_of(CLEAN) + "0,0.99,0.1,700\n",
    "a total": text_of(CLEAN) + "Mean,0.5,2,1000\n",
    "a row for each value, the epoch first": text_of(
        CLEAN.assign(epoch=0)[["step", "epoch", "acc", "loss", "norm"]].melt("step")
    ),
    "a row for each value": text_of(CLEAN.melt("step", var_name="tag")),
    "W&B's history": text_of(
        CLEAN.rename(columns={"step": "train/global_step"}).assign(_step=range(8), _runtime=5)
    ),
}


def curves_in(source, **options):
    return {
        (run, name.metric.lower()): dict(
            zip(trace.steps.tolist(), trace.mean.tolist(), strict=True)
        )
        for run, traces in read_curves(source, **options).runs.items()
        for name, trace in traces.items()
    }


@pytest.fixture
def saved(tmp_path):
    def save(text, name="run.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


EXPECTED = {("run", name): values for name, values in CLEAN.set_index("step").to_dict().items()}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_curves(saved, how):
    assert curves_in(saved(SAVED[how])) == EXPECTED


def test_a_data_frame_may_have_its_step_as_the_index():
    assert (
        curves_in(CLEAN)
        == curves_in(CLEAN.set_index("step"))
        == curves_in(CLEAN.astype(str))
        == EXPECTED
    )


def test_a_restart_drops_the_abandoned_steps_that_were_not_logged_again(saved):
    found = curves_in(saved("step,a\n1,1\n2,1\n3,9\n4,9\n5,9\n3,2\n4,2\n"))
    assert found == {("run", "a"): {1: 1, 2: 1, 3: 2, 4: 2}}


def test_a_wandb_chart_is_read_by_the_trainers_step_for_each_run(saved):
    columns = {"Step": range(8)}
    for run in "red - fox", "blue":
        for metric, values in ("train/global_step", CLEAN["step"]), ("acc", CLEAN["acc"]):
            columns |= {f"{run} - {metric}{end}": values for end in ("", "__MIN", "__MAX")}
    chart = pd.DataFrame(columns)
    file = saved(text_of(chart, quoting=1))
    assert curves_in(file) == {
        (run, "acc"): EXPECTED["run", "acc"] for run in ("red - fox", "blue")
    }
    assert not read_curves(file).notes
    assert (
        "W&B's own counter" in read_curves(saved(text_of(chart.filter(regex="Step|acc")))).notes[0]
    )


def test_runs_with_one_name_in_two_configurations_stay_apart():
    table = pd.concat([CLEAN.assign(config=config, run=run) for config in "ab" for run in (0, 1)])
    assert read_curves(table).configs == {"a 0": "a", "a 1": "a", "b 0": "b", "b 1": "b"}
    seeded = pd.concat([CLEAN.assign(seed=seed) for seed in (3, 4)])
    assert list(read_curves(seeded).runs) == ["seed 3", "seed 4"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("step,acc\n", "no rows"),
        ("t,acc\n1,0.5\n", "name it with --step"),
        ("step,acc\n1,0.5\n2,0.6\n3,oops\n", 'line 4, column "acc": "oops" is not a number'),
        ("step,acc\n1,0.5\n2,0,6\n", "line 3 has more cells"),
        ("step,acc\n1,0.5\n,0.6\n", "line 3.*values with no step"),
        ("step,acc\n0.5,0.5\n", "a step is a whole number"),
        ("step,acc,acc\n1,0.5,0.6\n", '2 columns are named "acc"'),
        ("step;acc\n1;1,234\n2;2,345\n", "decimal comma or a thousands separator"),
        ("step;acc\n1;0,5\n2;0.6\n", "some a decimal comma"),
        ("step,acc\n1,50%\n2,60\n", "% sign"),
        ("step,eval/step,acc\n1,5,0.5\n", "differ; choose one with --step"),
        (text_of(pd.concat([CLEAN, CLEAN.assign(acc=0.3)])), "add a run column"),
        (
            text_of(pd.concat([CLEAN[:6].assign(model="a"), CLEAN.assign(model="b", acc=0.3)])),
            'repeat for each "model"',
        ),
        (
            text_of(pd.concat([CLEAN.assign(decay=1), CLEAN[:4].assign(decay=2, acc=0.3)])),
            'each "decay"',
        ),
        ("step,run,acc\n1,big,0.5\n2,Big,0.6\n", 'both "big" and "Big"'),
        ("step,acc\n1,0.5\n".encode("utf-16"), "not UTF-8"),
        (
            "step," + ",".join(f"m{n}" for n in range(5001)) + "\n" + "1," * 5001 + "1",
            "limit is 5,000",
        ),
    ],
    ids=range(18),
)
def test_an_ambiguous_or_broken_file_names_the_cause(saved, text, message):
    with pytest.raises(ProbekitError, match=message):
        read_curves(saved(text))


def test_another_step_column_can_be_named(saved):
    assert curves_in(saved("tokens,acc\n10,0.5\n"), step="Tokens") == {("run", "acc"): {10: 0.5}}


def test_a_huge_file_is_refused_unread(saved):
    with (path := saved("step,acc\n")).open("r+") as file:
        file.truncate(3 * 10**9)
    with pytest.raises(ProbekitError, match="the limit is 2,000,000,000"):
        read_curves(path)


def test_a_split_column_keeps_its_series_apart(saved):
    found = curves_in(saved("step,split,acc,lr\n1,train,0.5,3\n2,train,0.6,2\n2,val,0.1,\n"))
    assert found == {
        ("run", "train/acc"): {1: 0.5, 2: 0.6},
        ("run", "lr"): {1: 3, 2: 2},
        ("run", "val/acc"): {2: 0.1},
    }
