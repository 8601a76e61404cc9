"""Does a forecast move as the truth does, when a run is forked on its plateau?

python -m benchmarks.interventions FORECASTER [--out DIR]

FORECASTER is the one that `forecast.yaml` fits. Fresh seeds of one of its configurations are forked
to another decay or rate. Each fork is compared with the same seed unforked, a little later.
"""

import click
import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import probekit
from probekit.config.recipe import load_recipe

CONFIG, SEEDS = "div-31-55", range(1000, 1016)
FORK, LOOK = 600, 1000
FORKS = {
    "unforked": None,
    "decay 2 to 3": {"decay": 3},
    "decay 2 to 1.3": {"decay": 1.3},
    "rate up by half": {"rate": 4.5e-3},
    "rate halved": {"rate": 1.5e-3},
}


def forked_runs(out):
    shared = load_recipe("forecast").settings.study.configs[CONFIG].set
    configs = {
        name: {"set": shared | {"model.training.change": change and change | {"at": FORK}}}
        for name, change in FORKS.items()
    }
    changes = {"study.configs": configs, "study.seeds": list(SEEDS), "forecast": None}
    return probekit.run("forecast", out=out, overrides=changes)


@click.command()
@click.argument("forecaster")
@click.option("--out", default="runs/interventions", show_default=True)
def main(forecaster, out):
    fitted, result = probekit.forecast.load(forecaster), forked_runs(out)
    runs = result.runs.set_index("run").assign(
        seed=lambda t: t.index.str.rpartition(" ").get_level_values(2)
    )
    runs["true"] = runs["event_step"].fillna(fitted.budget).astype(float)
    looks = fitted.predict(result.metrics, config=CONFIG).query("step == @LOOK").set_index("run")
    runs["forecast"] = looks["expected_step"].clip(upper=fitted.budget)
    # The first signal that the forecaster selects, and one that every modular task has.
    signal = "neuron_logit_gini"
    seen = result.metrics.query("metric == @signal and step == @LOOK")
    runs[signal] = seen.set_index("run")["value"]
    logs = np.log(runs.set_index(["config", "seed"])[["true", "forecast", signal]])
    moves = {name: (logs.loc[name] - logs.loc["unforked"]).dropna() for name in list(FORKS)[1:]}
    click.echo(f"| Fork | Pairs | True step | Forecast | `{signal}` |\n|---|---|---|---|---|")
    for name, own in moves.items():
        cells = (f"{np.expm1(mean):+.0%}" for mean in own.mean())
        click.echo(f"| {name} | {len(own)} | {' | '.join(cells)} |")
    moved = pd.concat(moves.values()).query("true != 0")
    for column in "forecast", signal:
        click.echo(
            f"Rank correlation of the move in {column} with the true one: "
            f"{spearmanr(moved[column], moved['true']).statistic:+.2f}, over {len(moved)} pairs"
        )


if __name__ == "__main__":
    main()
