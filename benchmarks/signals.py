"""What each signal costs at one checkpoint, on one core, beside one of its probe's SAEs.

python -m benchmarks.signals RECIPE [--model REF] [--out DIR]

It reuses the recipe's output folder, so run the recipe first.
"""

import click
import torch

from probekit.config.recipe import load_recipe
from probekit.execution.progress import Progress
from probekit.measure.jobs import plan_work
from probekit.measure.opening import open_run
from probekit.measure.probing import features_of
from probekit.measure.visits import plan_visits
from probekit.sae.moments import Moments
from probekit.sae.training import train
from probekit.signals import SIGNALS, measure_of
from probekit.signals.features import Neighbours
from probekit.store import Store

from .timing import timed


@click.command()
@click.argument("recipe")
@click.option("--model")
@click.option("--out")
def main(recipe, model, out):
    torch.set_num_threads(1)
    loaded = load_recipe(recipe, model)
    store = Store(loaded.folder(out) / "store")
    opened = open_run(loaded, loaded.runs[0], store)
    run, placement, device = opened.run, opened.placement, opened.device
    visits = plan_visits(placement, run, run.checkpoints(Progress(quiet=True)), store)
    name, placed = next(iter(placement.probes.items()))
    jobs = [job for job in plan_work(name, placed, visits, store).jobs if not job.is_gaussian]
    seeds = len(placed.probe.seeds)
    middle = len(jobs) // seeds // 3 * seeds
    job, before, beside = jobs[middle], jobs[middle + 1 - seeds], jobs[middle + 1]
    x, visit = job.samples.read().train, next(v for v in visits if v.checkpoint.step == job.step)
    loaded_model = run.load(visit.checkpoint)
    work = {"one SAE": lambda: train(x, job.probe.sae, 0, device)}
    work |= {
        str(each.key[0]): lambda each=each: each.measure(loaded_model)
        for each in visit.readings.values()
    }
    for name in placed.signals:
        measure = measure_of(name)
        if SIGNALS[name].reads == "samples":
            work[name] = lambda measure=measure: measure(
                Moments(x), Moments(before.samples.read().train)
            )
        else:
            # Codes and graphs are rebuilt each time here, though a run's signals share them.
            work[name] = lambda measure=measure: measure(
                features_of(job, device),
                Neighbours(features_of(before, device), features_of(beside, device)),
            )
    if "task_graph" in work:
        site, inputs = placed.capture.site, run.inputs(placed.probe.inputs)
        rows = -(-placed.probe.needed // (inputs.mask.shape[1] - (inputs.mask.shape[1] > 1)))
        some = (
            inputs if inputs.mask.shape[1] == 1 else type(inputs)(*(part[:rows] for part in inputs))
        )
        work["task_graph's gradients"] = lambda: list(loaded_model.gradients([site], some))
    for name, each in work.items():
        click.echo(f"{name:<24} {timed(each, 3)[0]:.3f} s")


if __name__ == "__main__":
    main()
