"""`--ray` and its two companions. Where work runs is no part of a recipe."""

from pydantic import Field, PositiveInt

from probekit.config.settings import Settings, validated
from probekit.errors import ProbekitError


class ClusterSettings(Settings):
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
