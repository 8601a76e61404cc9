"""What each signal costs at one checkpoint, on one core, beside one of its probe's SAEs.

python -m benchmarks.signals RECIPE [--model REF] [--out DIR]

It reuses the recipe's output folder, so run the recipe first.
"""

from functools import partial

import click
import torch

from probekit.config.recipe import load_recipe
from probekit.execution.progress import Progress
from probekit.sae.moments import Moments
from probekit.sae.training import train
from probekit.signals.features import Neighbours
from probekit.stages.capture import plan_checkpoints
from probekit.stages.graphs import encode, feature_graph
from probekit.stages.probes import plan_probe
from probekit.stages.resolve import recipe_device, resolve_run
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
    device = recipe_device(loaded)
    resolved = resolve_run(loaded, loaded.runs[0], store, device)
    run, (name, probe) = resolved.run, next(iter(resolved.probes.items()))
    plans = plan_checkpoints(resolved, run.checkpoints(Progress(quiet=True)))
    jobs = [job for job in plan_probe(resolved, name, plans.values()).jobs if not job.is_gaussian]
    seeds = len(probe.settings.seeds)
    middle = len(jobs) // seeds // 3 * seeds
    job, before, beside = jobs[middle], jobs[middle + 1 - seeds], jobs[middle + 1]
    x, plan = job.samples.read().train, plans[job.step]
    loaded_model = run.load(plan.checkpoint)

    def measure(signal):
        if signal.reads == "model":
            return signal.measure(loaded_model, plan.context)
        if signal.reads == "samples":
            return signal.measure(Moments(x), Moments(before.samples.read().train))
        # Codes and graphs are rebuilt each time here, though a run's signals share them.
        read = feature_graph if signal.reads == "graph" else encode
        others = (read(each, device) if signal.compares else None for each in (before, beside))
        return signal.measure(read(job, device), Neighbours(*others))

    work = {"one SAE": lambda: train(x, job.settings.sae, 0, device)}
    work |= {s.name: partial(measure, s) for s in (*plan.signals.values(), *probe.signals)}
    if "task_graph" in work:
        site, inputs = probe.capture.site, run.inputs(probe.settings.inputs)
        rows = -(-probe.settings.needed // (inputs.mask.shape[1] - (inputs.mask.shape[1] > 1)))
        some = (
            inputs if inputs.mask.shape[1] == 1 else type(inputs)(*(part[:rows] for part in inputs))
        )
        work["task_graph's gradients"] = lambda: list(loaded_model.gradients([site], some))
    for name, each in work.items():
        click.echo(f"{name:<24} {timed(each, 3)[0]:.3f} s")


if __name__ == "__main__":
    main()
