"""How often the verdicts are wrong, by simulation, beside the paper's rule (any |r| above 0.5).

python -m benchmarks.error_rates [--studies N] [--seed S]
"""

from collections import Counter
from functools import partial

import click
import joblib
import numpy as np
from scipy.special import expit
from scipy.stats import binomtest

import probekit
from probekit.stats.leadlag import PAPERS_BAR

from .simulated import as_table, one_run_table, simulate_run, simulate_study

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


def study_with_late_sign(random):
    """The precursor is flat until five checkpoints before each run's own event."""
    runs = simulate_study(random, width=0.5)
    for curves, _ in runs.values():
        risen = (curves["test_acc"] > 0.5).astype(float)
        early = np.append(risen[5:], [risen[-1]] * 5)
        curves["precursor"] = early + random.normal(0, 0.1, len(risen))
    return as_table(runs)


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
}


def trial(case, seed):
    """What each method got right and wrong in one simulated study."""
    make, is_real = CASES[case]
    result = probekit.analyze(make(np.random.default_rng(seed)), "test_acc")
    verdicts = result.signals.set_index("name")["verdict"]
    papers = set(result.leadlag.loc[result.leadlag["mean_r"].abs() > PAPERS_BAR, "metric"])
    real = {"precursor"} if is_real else set()
    ours = set(verdicts.index[verdicts == "predictive"])
    return Counter(
        false=bool(ours - real),
        found=bool(ours & real),
        denied=is_real and verdicts["precursor"] == "not_predictive",
        ruled_out=(verdicts.drop(list(real)) == "not_predictive").mean(),
        papers_false=bool(papers - real),
        papers_found=bool(papers & real),
    )


def rates(case, studies, seed=0, workers=1):
    number = list(CASES).index(case)
    trials = joblib.Parallel(workers)(
        joblib.delayed(trial)(case, [seed, number, each]) for each in range(studies)
    )
    return {key: sum(each[key] for each in trials) / studies for key in trials[0]}


@click.command()
@click.argument("only", default="")
@click.option("--studies", default=200, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--workers", default=-1)
def main(only, studies, seed, workers):
    click.echo(
        "| Case | Any false finding | Precursor found | Precursor denied | Decoys ruled out "
        "| Paper: false | Paper: found |"
    )
    click.echo("|---|---|---|---|---|---|---|")
    for case in (name for name in CASES if only in name):
        found, is_real = rates(case, studies, seed, workers), CASES[case][1]
        low, high = binomtest(round(found["false"] * studies), studies).proportion_ci()
        cells = {
            key: f"{share:.1%}" if is_real or key.endswith(("false", "out")) else ""
            for key, share in found.items()
        }
        cells["false"] += f" ({low:.1%} to {high:.1%})"
        click.echo(f"| {' | '.join([case, *cells.values()])} |")


if __name__ == "__main__":
    # By its importable name, which is how the worker processes find `trial`.
    from benchmarks import error_rates

    error_rates.main()
