"""Sends tasks to a cluster's workers, and gives their answers and their errors back."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from probekit.errors import ProbekitError, cause_of, is_out_of_memory
from probekit.store import Store

from .connection import connected
from .settings import ClusterSettings
from .worker import DISTRIBUTION, Driver, check_node, run_task

Answer = TypeVar("Answer")
RETRIES = 3


@contextmanager
def _plain_errors() -> Iterator[None]:
    """What a worker raised, as if it had been raised here."""
    from ray import exceptions

    try:
        yield
    except exceptions.RayTaskError as error:
        cause = error.cause
        if isinstance(cause, ProbekitError | OSError) or is_out_of_memory(cause):
            raise cause from None
        if "No module named" in str(cause):
            raise ProbekitError(
                f"a worker lacks a package; install the same ones on every node: {cause}"
            ) from None
        raise
    except exceptions.RayError as error:
        raise ProbekitError(
            f"a task was lost {RETRIES + 1} times ({cause_of(error)}). If memory ran out, raise "
            "--task-cpus, so that fewer run at once. Finished work is kept"
        ) from None


@dataclass(frozen=True)
class Cluster:
    driver: Driver
    cpus: int
    gpus: float
    """Both for each task."""
    slots: int
    """How many tasks can run at once."""

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def map(
        self, work: Callable[..., Answer], calls: Sequence[tuple[object, ...]]
    ) -> Iterator[Answer]:
        """`work(*call)` for each, in order. A task whose worker dies is run again."""
        import ray

        remote = ray.remote(num_cpus=self.cpus, num_gpus=self.gpus, max_retries=RETRIES)(run_task)
        for task in [remote.remote(self.driver, self.cpus, work, *call) for call in calls]:
            with _plain_errors():
                answer: Answer = ray.get(task)
            Store(self.driver.store).refresh()
            yield answer


def _slots(node: dict[str, float], cpus: int, gpus: float) -> int:
    by_cpus = node.get("CPU", 0) // cpus
    return int(min(by_cpus, node.get("GPU", 0) // gpus) if gpus else by_cpus)


@contextmanager
def joined(settings: ClusterSettings, store: Store, device: str) -> Iterator[Cluster]:
    """Checks every node that could take a task, before any is sent. `device` is the recipe's."""
    mark = store.root / ".locks" / f"driver-{uuid.uuid4().hex}"
    driver = Driver(store.root, mark, Path.cwd(), version(DISTRIBUTION))
    with connected(settings.ray), ExitStack() as stack:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        cpus, gpus = settings.task_cpus, settings.task_gpus
        if gpus is None:
            has_gpus = any(node.get("GPU") for node in nodes.values())
            gpus = float(has_gpus if device == "auto" else device != "cpu")
        if device != "auto" and (device == "cpu") == bool(gpus):
            raise ProbekitError(f"a task on device {device} can't use {gpus:g} GPUs")
        slots = {name: _slots(node, cpus, gpus) for name, node in nodes.items()}
        if not any(slots.values()):
            raise ProbekitError(
                f"each task asks for {cpus} CPUs and {gpus:g} GPUs, and no node has that many"
            )
        stack.callback(mark.unlink, missing_ok=True)
        stack.enter_context(FileLock(mark))
        check = ray.remote(num_cpus=0)(check_node)
        places = (NodeAffinitySchedulingStrategy(name, soft=False) for name in slots if slots[name])
        with _plain_errors():
            ray.get([check.options(scheduling_strategy=each).remote(driver) for each in places])
        yield Cluster(driver, cpus, gpus, sum(slots.values()))
