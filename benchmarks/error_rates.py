"""How often the verdicts are wrong, by simulation, beside the paper's rule (any |r| above 0.5).

python -m benchmarks.error_rates [--studies N] [--seed S]
"""

from collections import Counter

import click
import joblib
import numpy as np
from scipy.stats import binomtest

import probekit
from probekit.stats.leadlag import PAPERS_BAR

from .families import CASES


def trial(case, seed, **decoys):
    """What each method got right and wrong in one simulated study."""
    make, is_real = CASES[case]
    table = make(np.random.default_rng(seed), **decoys)
    result = probekit.analyze(table, "test_acc")
    verdicts = result.signals.set_index("name")["verdict"]
    papers = set(result.leadlag.loc[result.leadlag["mean_r"].abs() > PAPERS_BAR, "metric"])
    real = {name for name in table if is_real and name.startswith("precursor")}
    ours = set(verdicts.index[verdicts == "predictive"])
    return Counter(
        false=bool(ours - real),
        found=bool(ours & real),
        denied=any(verdicts.get(name) == "not_predictive" for name in real),
        ruled_out=(verdicts.drop(list(real), errors="ignore") == "not_predictive").mean(),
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
