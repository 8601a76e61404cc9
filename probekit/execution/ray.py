"""Ray as an executor's workers: starts or joins a cluster whose nodes share the store."""

import logging
import os
import socket
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from filelock import FileLock, Timeout
from pydantic import Field, PositiveInt

from probekit.config.settings import Settings, validated
from probekit.errors import ProbekitError, at, cause_of, is_out_of_memory
from probekit.store import Store

Answer = TypeVar("Answer")
DISTRIBUTION = "probekit-emergence"
CONNECT_SECONDS = 10
RETRIES = 3


class ClusterSettings(Settings):
    """`--ray` and its two companions. Where work runs is no part of a recipe."""

    ray: str = Field(min_length=1)
    """`local` starts a cluster on this machine; `auto` or `HOST:PORT` joins one."""
    task_cpus: PositiveInt = 1
    task_gpus: float | None = Field(default=None, ge=0, le=1)
    """By default one, if the cluster has any and the recipe's device isn't `cpu`."""


def cluster_settings(
    ray: str | None, task_cpus: int | None, task_gpus: float | None
) -> ClusterSettings | None:
    given = {"ray": ray, "task_cpus": task_cpus, "task_gpus": task_gpus}
    given = {name: value for name, value in given.items() if value is not None}
    if given and ray is None:
        raise ProbekitError("a task's CPUs and GPUs can be set only with --ray")
    return validated(ClusterSettings, given, "the cluster") if given else None


@contextmanager
def on_loopback() -> Iterator[None]:
    """A cluster that is started inside listens on loopback only, and calls nowhere.

    Ray has no public switch for the last two changes. If it renames either, this raises.
    """
    from unittest import mock  # It is slow to import, and most commands never get here.

    environment = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        mock.patch.dict(os.environ, environment),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # With no dashboard and no statistics, all that this server does is to ask the clouds'
        # metadata addresses where it is running.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _check_reachable(address: str) -> None:
    """Ray itself would try for minutes."""
    try:
        place = urlsplit(f"//{address}")
        if place.port is None or place.path:
            raise ValueError
        socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
    except ValueError:
        raise ProbekitError(f'--ray takes local, auto or HOST:PORT, not "{address}"') from None
    except OSError as error:
        raise ProbekitError(f"no Ray cluster answers at {address}: {error}") from None


@contextmanager
def _connected(address: str) -> Iterator[None]:
    if find_spec("ray") is None:
        raise ProbekitError("--ray needs Ray: pip install ray")
    import ray

    if ray.is_initialized():
        if address != "auto":
            raise ProbekitError('this process has already joined a Ray cluster; use ray="auto"')
        yield
        return
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == "local":
            with on_loopback():
                ray.init(address, include_dashboard=False, **options)
        else:
            if address != "auto":
                _check_reachable(address)
            try:
                ray.init(address, **options)
            except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
                raise ProbekitError(f"can't join the Ray cluster: {cause_of(error)}") from None
        yield
    finally:
        ray.shutdown()


class Driver(NamedTuple):
    """What a worker must have in common with the process that sent it work."""

    store: Path
    mark: Path
    """A file in the store that only this run has, and holds a lock on."""
    folder: Path
    version: str


def _enter(driver: Driver) -> None:
    host = socket.gethostname()
    if (own := version(DISTRIBUTION)) != driver.version:
        raise ProbekitError(f"the worker on {host} has probekit {own}, not {driver.version}")
    # Relative paths, in the recipe too, then mean what they do to the driver.
    with suppress(FileNotFoundError):
        os.chdir(driver.folder)
    if not driver.mark.exists():
        raise ProbekitError(
            f"the worker on {host} can't see the store, {driver.store.absolute()}; choose an --out "
            "on a file system that every node has at the same path"
        )
    Store(driver.store).refresh()


def _check_node(driver: Driver) -> None:
    _enter(driver)
    with suppress(Timeout), FileLock(driver.mark).acquire(blocking=False):
        raise ProbekitError(
            f"file locks in the store don't reach {socket.gethostname()}, so two workers could "
            "spoil one entry; mount it with locks (on Lustre, `-o flock`)"
        )


def _run_task(driver: Driver, cpus: int, work: Callable[..., Answer], *arguments: object) -> Answer:
    _enter(driver)
    import torch

    torch.set_num_threads(cpus)
    with at(f"the worker on {socket.gethostname()}"):
        return work(*arguments)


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
class RayCluster:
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

        remote = ray.remote(num_cpus=self.cpus, num_gpus=self.gpus, max_retries=RETRIES)(_run_task)
        for task in [remote.remote(self.driver, self.cpus, work, *call) for call in calls]:
            with _plain_errors():
                answer: Answer = ray.get(task)
            Store(self.driver.store).refresh()
            yield answer


def _slots(node: dict[str, float], cpus: int, gpus: float) -> int:
    by_cpus = node.get("CPU", 0) // cpus
    return int(min(by_cpus, node.get("GPU", 0) // gpus) if gpus else by_cpus)


@contextmanager
def join_cluster(settings: ClusterSettings, store: Store, device: str) -> Iterator[RayCluster]:
    """Checks every node that could take a task, before any is sent. `device` is the recipe's."""
    mark = store.root / ".locks" / f"driver-{uuid.uuid4().hex}"
    driver = Driver(store.root, mark, Path.cwd(), version(DISTRIBUTION))
    with _connected(settings.ray), ExitStack() as stack:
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
        check = ray.remote(num_cpus=0)(_check_node)
        places = (NodeAffinitySchedulingStrategy(name, soft=False) for name in slots if slots[name])
        with _plain_errors():
            ray.get([check.options(scheduling_strategy=each).remote(driver) for each in places])
        yield RayCluster(driver, cpus, gpus, sum(slots.values()))
