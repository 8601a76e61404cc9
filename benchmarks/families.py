"""The kinds of study whose error rates are measured. Each function makes one, as a user's table.

All take `count`, the number of decoys.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from .simulated import STEP, as_table, one_run_table, simulate_run, simulate_study

UNRELATED = ("white", "walk", "trend")


def one_run(random, checkpoints, width=1.0, lead=None, **decoys):
    event = random.uniform(0.3, 0.8) * checkpoints
    curves = simulate_run(random, checkpoints, event, width, **decoys)
    if lead is not None:
        early = expit((np.arange(checkpoints) - event + lead) / width)
        curves["precursor"] = early + random.normal(0, 0.01, checkpoints)
    return one_run_table(curves)


def study(random, **options):
    return as_table(simulate_study(random, **options))


def study_with_late_sign(random, **decoys):
    """The precursor is flat until five checkpoints before each run's own event."""
    runs = simulate_study(random, width=0.5, **decoys)
    for curves, _ in runs.values():
        risen = (curves["test_acc"] > 0.5).astype(float)
        early = np.append(risen[5:], [risen[-1]] * 5)
        curves["precursor"] = early + random.normal(0, 0.1, len(risen))
    return as_table(runs)


def study_on_two_grids(random, **decoys):
    """Every second run is evaluated a tenth as often."""
    table = study(random, **decoys)
    is_coarse = table["run"].str.split().str[-1].astype(int) % 2 == 1
    return table[~is_coarse | (table["step"] % (10 * STEP) == 0)]


def study_on_uneven_grids(random, **decoys):
    """Each run is evaluated at its own random steps, and at its own rate."""
    table = study(random, **decoys)
    rates = np.repeat(random.uniform(0.15, 0.6, table["run"].nunique()), 100)
    return table[(random.random(len(table)) < rates) | (table["step"] == 0)]


def study_with_copies(random, **decoys):
    """Each run is there twice, the second time rounded and cut short."""
    table = study(random, runs=20, **decoys)
    copies = table[table["step"] < 95 * STEP].round(4)
    return pd.concat([table, copies.assign(run=copies["run"] + " again")])


def study_with_settings(random, **decoys):
    """Only a constant column says which configuration a run has."""
    table = study(random, configs=4, **decoys)
    return table.assign(lr=10.0 ** -table.pop("config").str[-1].astype(int))


def with_rescalings(make, random, **options):
    """The accuracy's plateau is near 0, where its logarithm moves well before it does."""
    table = make(random, **options)
    scatter = np.exp(random.normal(0, 0.04, len(table)))
    true = table.pop("true_acc")
    table["test_acc"] = (0.01 * scatter + 0.97 * true).round(4)
    accuracy, noise = table["test_acc"], random.normal(size=(2, len(table)))
    return table.assign(
        log=np.log(accuracy),
        noisy_log=np.log(accuracy) + 0.1 * noise[0],
        noisy_root=np.sqrt(accuracy) + 0.01 * noise[1],
        logit=np.log(accuracy / (1 - accuracy)).round(2),
    )


def with_rise(random, runs, checkpoints, width, **decoys):
    """With the noiseless rise of each run as `true_acc`."""
    study = {}
    for run in range(runs):
        event = checkpoints * random.uniform(0.35, 0.8)
        curves = simulate_run(random, checkpoints, event, width, **decoys)
        curves["true_acc"] = expit((np.arange(checkpoints) - event) / width)
        study[f"run {run}"] = curves, ""
    return as_table(study)


def with_carried_scores(make, random, every, **options):
    """The scores are measured at every so many checkpoints, and repeated in the rows between."""
    table, scores = make(random, **options), ["test_acc", "test_loss"]
    table.loc[table["step"] % (every * STEP) > 0, scores] = np.nan
    return table.assign(**table[scores].ffill())


def one_run_with_a_lead_named_like_a_loss(random, **decoys):
    table = one_run(random, 200, width=0.5, lead=3, **decoys)
    return table.rename(columns={"precursor": "precursor_entropy_bits"})


def one_run_with_a_ramp(random, **decoys):
    """The precursor climbs for the 20 to 60 checkpoints before the event."""
    event = random.uniform(80, 160)
    curves = simulate_run(random, 200, event, 0.5, **decoys)
    ramp = (1 + (np.arange(200) - event) / random.uniform(20, 60)).clip(0, 1)
    return one_run_table(curves | {"precursor": ramp + random.normal(0, 0.02, 200)})


def study_with_opposite_signs(random, **decoys):
    table = study(random, runs=120, configs=2, precursor=0.9, **decoys)
    return table.assign(
        precursor=table["precursor"].mask(table["config"] == "config 1", lambda x: -x)
    )


def study_with_late_starts(random, **decoys):
    """Two more runs are logged only from step 9,000, and two from step 2,000."""
    table = study(random, runs=42, precursor=0.7, **decoys)
    starts = table["run"].map({"run 0": 90, "run 1": 90, "run 2": 20, "run 3": 20}).fillna(0)
    return table[table["step"] >= starts * STEP]


# By name: how a table is made, and whether its `precursor` truly adds something.
CASES = {
    "1 run of 30, unrelated decoys": (
        partial(one_run, checkpoints=30, width=0.2, decoys=UNRELATED),
        False,
    ),
    "1 run of 120, unrelated decoys": (
        partial(one_run, checkpoints=120, width=0.2, decoys=UNRELATED),
        False,
    ),
    "1 run of 120": (partial(one_run, checkpoints=120, width=0.2), False),
    "1 run of 400, slow rise": (partial(one_run, checkpoints=400, width=4), False),
    "1 run of 400, a lead of 3": (partial(one_run, checkpoints=400, width=0.5, lead=3), True),
    "1 run of 400, slow rise, a lead of 3": (
        partial(one_run, checkpoints=400, width=4, lead=3),
        True,
    ),
    "12 runs": (partial(study, runs=12), False),
    "40 runs": (study, False),
    "40 runs, slow rise": (partial(study, width=5), False),
    "40 runs, 4 configurations": (partial(study, configs=4), False),
    "40 runs, a precursor that the loss shows too": (
        partial(study, precursor=0.7, in_loss=True),
        False,
    ),
    "40 runs, a precursor of 0.7": (partial(study, precursor=0.7), True),
    "40 runs, a sign 5 checkpoints ahead": (study_with_late_sign, True),
    "40 runs, evaluated at two intervals": (study_on_two_grids, False),
    "40 runs, evaluated at random steps": (study_on_uneven_grids, False),
    "20 runs, each present twice": (study_with_copies, False),
    "40 runs, 4 configurations that only a column tells": (study_with_settings, False),
    "1 run of 200, the accuracy on other scales": (
        partial(with_rescalings, with_rise, runs=1, checkpoints=200, width=1.5),
        False,
    ),
    "40 runs, the accuracy on other scales": (
        partial(with_rescalings, with_rise, runs=40, checkpoints=100, width=1.5),
        False,
    ),
    "1 run of 600, scores carried forward": (
        partial(with_carried_scores, one_run, every=5, checkpoints=600, width=0.5),
        False,
    ),
    "40 runs, scores carried forward": (partial(with_carried_scores, study, every=10), False),
    "1 run of 200, a lead named like a loss": (one_run_with_a_lead_named_like_a_loss, True),
    "1 run of 200, a slow ramp ahead": (one_run_with_a_ramp, True),
    "120 runs, a precursor with opposite signs": (study_with_opposite_signs, True),
    "42 runs, a precursor of 0.7, 4 logged late": (study_with_late_starts, True),
}
