"""The weight norm of a model that is spread over ranks, with no collective.

A collective would hang a job in which only one rank calls the watcher. So ranks meet in the process
group's store, where one that waits in vain can give up.
"""

import json
import math
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor, nn

from probekit.errors import ProbekitError
from probekit.signals.weight_norm import norm_of_tensors

PATIENCE_SECONDS, POLL_SECONDS = 5.0, 0.001
REST_STEPS = 100
ADVICE = "call the watcher on every rank, or pass it weight_norm= yourself"


class Shares(NamedTuple):
    whole: list[Tensor]
    """The weights that this rank has in full."""
    shards: list[tuple[Tensor, float]]
    """Its part of each other weight, with the number of ranks that have that same part."""


def is_sharded(model: nn.Module) -> bool:
    if not (dist.is_available() and dist.is_initialized()):
        return False
    from torch.distributed.fsdp import FSDPModule

    # After a forward pass, FSDP2 may hold whole weights, and still needs every rank for the next.
    return any(isinstance(each, FSDPModule) for each in model.modules()) or any(
        map(_is_part, model.parameters())
    )


def _is_part(weight: Tensor) -> bool:
    """The marks are FSDP1's and DeepSpeed's. They show even without the model's wrapper."""
    from torch.distributed.tensor import DTensor

    marks = ("_fsdp_flattened", "ds_id")
    return isinstance(weight, DTensor) or any(hasattr(weight, mark) for mark in marks)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def shares_of(model: nn.Module) -> Shares:
    from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy
    from torch.distributed.tensor import DTensor

    ranks, shares = dist.get_world_size(), Shares([], [])
    # By a flat parameter's memory. It has padding, so the model's own views of it are read.
    flat: dict[int, float | None] = {}
    for wrapper in FullyShardedDataParallel.fsdp_modules(model):
        if wrapper.training_state.name == "SUMMON_FULL_PARAMS":
            raise ProbekitError("call the watcher outside summon_full_params, on every rank")
        is_whole = wrapper.sharding_strategy == ShardingStrategy.NO_SHARD
        for each in wrapper.params:
            flat[_storage(each)] = None if is_whole else ranks / wrapper.world_size
    for weight in model.parameters():
        if isinstance(weight, DTensor):
            mesh, places = weight.device_mesh, weight.placements
            # Other ranks may hold other layers, as in a pipeline.
            if mesh.size() != ranks or any(place.is_partial() for place in places):
                raise ProbekitError("can't tell how the weights are spread; pass weight_norm=")
            copies = (mesh.size(axis) for axis, place in enumerate(places) if place.is_replicate())
            shares.shards.append((weight.to_local(), math.prod(copies)))
        elif not _is_part(weight):
            shares.whole.append(weight)
        elif _storage(weight) in flat:
            if (count := flat[_storage(weight)]) is None:
                shares.whole.append(weight)
            else:
                shares.shards.append((weight, count))
        elif flat and not weight.numel():
            # All of it is on other ranks.
            shares.shards.append((weight, 1))
        else:
            raise ProbekitError(
                "this rank has only a shard of the weights; give the watcher the model that FSDP "
                "returned, or pass weight_norm="
            )
    return shares


def _squares(tensors: Iterable[Tensor]) -> float:
    return norm_of_tensors(tensors) ** 2


class Meeting:
    """Where a watcher meets its twins on the other ranks.

    Whoever leaves a round ends it, so shards are joined only if their ranks were there together.
    """

    def __init__(self) -> None:
        assert dist.group.WORLD is not None
        self.store: Any = dist.group.WORLD.get_group_store()
        self._wishes: list[str] = []
        self._resting = range(0)

    def _value(self, key: str, default: str) -> str:
        """Sets it if it is new. Unlike `get`, this never waits."""
        return str(self.store.compare_set(f"probekit/{key}", "", default).decode())

    def agrees(self, step: int, wish: bool) -> bool:
        """The first rank to reach `step` decides for all."""
        if (key := f"wish/{self._value('round', '0')}/{step}") not in self._wishes:
            self._wishes.append(key)
        # Ranks train in step, so all are done with the calls before the last.
        while len(self._wishes) > 2:
            self.store.delete_key(f"probekit/{self._wishes.pop(0)}")
        return self._value(key, str(wish)) == "True"

    def _gathered(self, own: float, mark: list[int]) -> list[float]:
        """Of each rank that comes in time, with the same `mark`."""
        turn, end = int(self._value("round", "0")), time.monotonic() + PATIENCE_SECONDS
        line = json.dumps([dist.get_rank(), mark, own])
        self.store.append(f"probekit/shares/{turn}", f"{line}\n")
        while True:
            lines = map(json.loads, self._value(f"shares/{turn}", "").splitlines())
            parts = {rank: part for rank, other, part in lines if other == mark}
            if len(parts) == dist.get_world_size() or time.monotonic() > end:
                break
            time.sleep(POLL_SECONDS)
        self.store.compare_set("probekit/round", str(turn), str(turn + 1))
        self.store.delete_key(f"probekit/shares/{turn - 2}")
        return list(parts.values())

    def norm(self, model: nn.Module, step: int) -> float:
        whole, shards = shares_of(model)
        if not shards:
            return norm_of_tensors(whole)
        if step not in self._resting:
            own = sum(
                _squares(part for part, copies in shards if copies == count) / count
                for count in {copies for _, copies in shards}
            )
            if len(parts := self._gathered(own, [step, len(shards)])) == dist.get_world_size():
                return math.sqrt(_squares(whole) + math.fsum(parts))
            # Each wait in vain holds the training up, so they get rarer.
            self._resting = range(step, 4 * step + REST_STEPS)
        raise ProbekitError(f"the weight norm needs every rank's shard; {ADVICE}")
