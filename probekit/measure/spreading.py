"""One run's stages as tasks for a cluster. Each task takes a few whole checkpoints.

There are three rounds, since each needs all of the one before: a sink at any checkpoint is left out
at every one, and some signals compare a checkpoint with its neighbour.
"""

from collections.abc import Iterator, Mapping, Sequence

from probekit.adapter import Checkpoint
from probekit.cluster.pool import Cluster
from probekit.config.recipe import Recipe, RunSpec
from probekit.execution.cores import spans
from probekit.execution.device import choose_device
from probekit.execution.progress import Progress
from probekit.store import Store

from .jobs import Work
from .opening import Opened, open_run, visit_all
from .probe_signals import signal_rows
from .probing import Row, graph_rows
from .visits import Seen, Visit, plan_visits

# A task on a GPU starts a new process, which a few checkpoints together pay for.
MOST_CHECKPOINTS = 8
TASKS_PER_SLOT = 2


def _shares(steps: Sequence[int], cluster: Cluster) -> list[Sequence[int]]:
    size = max(1, min(MOST_CHECKPOINTS, len(steps) // (TASKS_PER_SLOT * cluster.slots)))
    return [steps[span] for span in spans(len(steps), size)]


def _train(recipe: Recipe, member: RunSpec, store: Store) -> None:
    open_run(recipe, member, store).run.checkpoints(Progress(quiet=True))


def train_on(cluster: Cluster, opened: Opened, progress: Progress) -> None:
    progress.say("Training, on a worker.")
    list(cluster.map(_train, [(opened.recipe.on(cluster.device), opened.member, opened.store)]))


def _visit(
    recipe: Recipe, member: RunSpec, store: Store, listed: list[Checkpoint], steps: Sequence[int]
) -> list[tuple[int, Seen | str]]:
    opened = open_run(recipe, member, store)
    visits = plan_visits(opened.placement, opened.run, listed, store)
    own = [visit for visit in visits if visit.checkpoint.step in steps]
    return list(visit_all(opened, own, Progress(quiet=True)))


def visit_on(
    cluster: Cluster, opened: Opened, visits: Sequence[Visit], progress: Progress
) -> Iterator[tuple[int, Seen | str]]:
    """As `visit_all`."""
    todo = [visit.checkpoint.step for visit in visits if not visit.done]
    yield from visit_all(opened, [v for v in visits if v.checkpoint.step not in todo], progress)
    listed = [visit.checkpoint for visit in visits]
    run = opened.recipe.on(cluster.device), opened.member, opened.store, listed
    with progress.bar("Reading checkpoints", len(todo)) as bar:
        for found in cluster.map(_visit, [(*run, steps) for steps in _shares(todo, cluster)]):
            bar.advance(len(found))
            yield from found


def _probe(works: list[Work], device: str) -> None:
    for work in works:
        graph_rows(work, choose_device(device), Progress(quiet=True))


def _signals(
    works: list[Work], steps: Sequence[int], store: Store, device: str
) -> dict[str, list[Row]]:
    chosen, quiet = choose_device(device), Progress(quiet=True)
    return {work.name: signal_rows(work, store, chosen, quiet, steps) for work in works}


def probe_on(
    cluster: Cluster, works: list[Work], store: Store, progress: Progress
) -> Mapping[str, list[Row]]:
    """By probe, its `graph_rows` and then its `signal_rows`."""
    todo = sorted({job.step for work in works for job in work.jobs if not job.metrics.done})
    shares = _shares(todo, cluster)
    calls = [([work.at(steps) for work in works], cluster.device) for steps in shares]
    with progress.bar("Probing", len(shares)) as bar:
        for _ in cluster.map(_probe, calls):
            bar.advance()
    cpu, quiet = choose_device("cpu"), Progress(quiet=True)
    rows = {work.name: graph_rows(work, cpu, quiet) for work in works}
    works = [work for work in works if work.placed.signals]
    shares = _shares(sorted({step for work in works for step in work.steps}), cluster)
    with progress.bar("Signals", len(shares)) as bar:
        for found in cluster.map(_signals, [(works, s, store, cluster.device) for s in shares]):
            bar.advance()
            for name, own in found.items():
                rows[name] += own
    return rows
