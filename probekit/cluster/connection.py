"""Starts a cluster on this machine, or joins one."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from probekit.errors import ProbekitError, cause_of

CONNECT_SECONDS = 10


@contextmanager
def on_loopback() -> Iterator[None]:
    """A cluster that is started inside listens on loopback only, and calls nowhere.

    Ray has no public switch for the last two changes. If it renames either, this raises.
    """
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
def connected(address: str) -> Iterator[None]:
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
