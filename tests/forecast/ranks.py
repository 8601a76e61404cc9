"""One of two gloo ranks. It trains under each wrapper, and prints what its watchers found."""

import json
import sys
import warnings
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

import probekit
from probekit.commands import sharded_norm

fsdp1 = partial(FullyShardedDataParallel, device_id=torch.device("cpu"))


def fsdp2(model, shape=(2,), names=("shard",)):
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


WRAPPERS = {
    "ddp": nn.parallel.DistributedDataParallel,
    "fsdp1": fsdp1,
    "fsdp1, nested": partial(
        fsdp1, use_orig_params=True, auto_wrap_policy=ModuleWrapPolicy([nn.Linear])
    ),
    "fsdp1, gradients only": partial(
        fsdp1, use_orig_params=True, sharding_strategy=ShardingStrategy.SHARD_GRAD_OP
    ),
    "fsdp1, a layer ignored": lambda model: fsdp1(model, ignored_modules=[model[0]]),
    "fsdp1, unsharded": partial(fsdp1, sharding_strategy=ShardingStrategy.NO_SHARD),
    "fsdp2": fsdp2,
    "fsdp2, replicated": partial(fsdp2, shape=(2, 1), names=("replicate", "shard")),
}


def train(wrap, ranks, unwrapped=False):
    """Every rank sees the same data, so the weights are those of a plain model."""
    torch.manual_seed(0)
    inner = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Linear(5, 1))
    model = wrap(inner)
    signals = {"output": lambda model: model(torch.ones(2, 3)).sum()}
    watcher = probekit.Watcher(signals=signals, time_share=1e9)
    optimizer, found = torch.optim.SGD(model.parameters(), 0.1), []
    for step in range(3):
        model(torch.randn(4, 3)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == 1:
            with torch.no_grad():
                model(torch.randn(4, 3))
        if wrap is nn.Sequential:
            found.append(nn.utils.parameters_to_vector(model.parameters()).norm().item())
        elif dist.get_rank() in ranks:
            found.append(watcher(inner if unwrapped else model, step))
    return found


def with_a_trainer():
    """Trainer's own FSDP needs a GPU, so its callback is driven by hand, as Trainer would."""
    from probekit.adapters.huggingface.callback import ForecastCallback

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 5))
    logged = [nn.utils.parameters_to_vector(model.parameters()).norm().item()]
    is_first = dist.get_rank() == 0
    trainer = SimpleNamespace(
        model_wrapped=fsdp2(model), log=logged.append, is_world_process_zero=lambda: is_first
    )
    state = SimpleNamespace(global_step=1, is_world_process_zero=is_first)
    ForecastCallback(trainer).on_log(None, state, None, {"loss": 1.0}, model=model)
    return logged


def main(rank, folder):
    warnings.simplefilter("ignore")
    place, timeout = f"file://{folder}/store", timedelta(seconds=60)
    dist.init_process_group("gloo", place, timeout, world_size=2, rank=rank)
    sharded_norm.PATIENCE_SECONDS = 30
    found = {"plain": train(nn.Sequential, ())}
    found["both"] = {name: train(wrap, (0, 1)) for name, wrap in WRAPPERS.items()}
    found["inner"] = train(partial(fsdp1, use_orig_params=True), (0, 1), unwrapped=True)
    sharded_norm.PATIENCE_SECONDS = 0.05
    found["first"] = {name: train(wrap, (0,)) for name, wrap in WRAPPERS.items()}
    sharded_norm.PATIENCE_SECONDS = 30
    found["trainer"] = with_a_trainer()
    dist.barrier()
    print(json.dumps(found))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
