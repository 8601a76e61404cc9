"""Reads activations from any torch module, for the adapters: one pass, ended at the last site."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from probekit.errors import ProbekitError


class Tap(NamedTuple):
    """Where a site is: the output of a module, or else its input."""

    module: nn.Module
    reads_input: bool = False
    unless_after: nn.Module | None = None
    """If this module runs first, it is read instead."""


class _AllRead(BaseException):
    """Ends the forward pass early, past any `except Exception` in the model."""


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turns dropout off, and puts each module's own mode back afterwards."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def _tapped(taps: Mapping[str, Tap], keep: Callable[[str, Tensor], None]) -> Iterator[None]:
    def hand_over(site: str, value: Any) -> None:
        tensor = value[0] if isinstance(value, tuple | list) else value
        if not isinstance(tensor, Tensor):
            raise ProbekitError(f'site "{site}" gives {type(tensor).__name__}, not a tensor')
        keep(site, tensor)

    def before(site: str, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        hand_over(site, (*args, *kwargs.values()))

    def after(site: str, _: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        hand_over(site, output)

    with ExitStack() as hooks:
        for site, tap in taps.items():
            for module in [tap.module] + ([] if tap.unless_after is None else [tap.unless_after]):
                hooks.enter_context(
                    module.register_forward_pre_hook(partial(before, site), with_kwargs=True)
                    if tap.reads_input
                    else module.register_forward_hook(partial(after, site))
                )
        yield


def _check_called(taps: Mapping[str, Tap], read: Mapping[str, Tensor]) -> None:
    for site in taps.keys() - read.keys():
        raise ProbekitError(f'site "{site}" is never called in the forward pass')


@torch.no_grad()
def read_sites(taps: Mapping[str, Tap], forward: Callable[[], object]) -> dict[str, Tensor]:
    """Each site's tensor, as float32 on the CPU, from one call of `forward`. Leaves no hook."""
    read: dict[str, Tensor] = {}
    gpus: set[torch.device] = set()

    def keep(site: str, tensor: Tensor) -> None:
        if site not in read:
            # A copy, since later layers may work in place; after the last site, none runs.
            copy = len(read) + 1 < len(taps)
            # A copy from a GPU that doesn't block goes to pinned memory, which is far quicker.
            read[site] = tensor.to("cpu", torch.float32, non_blocking=tensor.is_cuda, copy=copy)
            gpus.update([tensor.device] if tensor.is_cuda else [])
        if len(read) == len(taps):
            raise _AllRead

    with _tapped(taps, keep), suppress(_AllRead):
        forward()
    for gpu in gpus:
        torch.cuda.synchronize(gpu)
    _check_called(taps, read)
    return read


def log_odds(logits: Tensor, answers: Tensor) -> Tensor:
    """Summed over (..., classes) logits. Unlike a loss, it has a gradient when it is large."""
    right = answers[..., None]
    return (
        logits.gather(-1, right)[..., 0] - logits.scatter(-1, right, -torch.inf).logsumexp(-1)
    ).sum()


@torch.enable_grad()
def read_gradients(taps: Mapping[str, Tap], objective: Callable[[], Tensor]) -> dict[str, Tensor]:
    """The gradient of `objective` at each site, as float32 on the CPU."""
    read: dict[str, Tensor] = {}

    def keep(site: str, tensor: Tensor) -> None:
        read.setdefault(site, tensor if tensor.requires_grad else tensor.requires_grad_())

    with _tapped(taps, keep):
        total = objective()
    _check_called(taps, read)
    gradients = torch.autograd.grad(total, list(read.values()), materialize_grads=True)
    return {site: each.to("cpu", torch.float32) for site, each in zip(read, gradients, strict=True)}
