"""Reads activations from any torch module, for the adapters: one pass, ended at the last site."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from probekit.errors import ProbekitError, suggestion


class Tap(NamedTuple):
    """Where a site is: the output of a module, or else its input."""

    module: nn.Module
    reads_input: bool = False


class _AllRead(Exception):
    """Ends the forward pass early."""


def check_site(site: str, named: Collection[str], module_paths: Iterable[str]) -> None:
    """Raises, with what the model does have, unless `site` is a name or a module path of it."""
    known = [*named, *module_paths]
    if site in known:
        return
    blocks = [int(match[1]) for name in named if (match := re.match(r"blocks\.(\d+)\.", name))]
    asked = re.match(r"blocks\.(\d+)\.", site)
    if asked and blocks and int(asked[1]) > max(blocks):
        raise ProbekitError(f'no "{site}"; this model has blocks 0 to {max(blocks)}')
    example = f"sites look like {list(named or known)[-1]}"
    raise ProbekitError(
        f'no "{site}"; {suggestion(site, known, otherwise=example)} (a raw module path works too)'
    )


@torch.no_grad()
def read_sites(taps: Mapping[str, Tap], forward: Callable[[], object]) -> dict[str, Tensor]:
    """Each site's tensor, as float32 on the CPU, from one call of `forward`. Leaves no hook."""
    read: dict[str, Tensor] = {}

    def keep(site: str, value: Any) -> None:
        tensor = value[0] if isinstance(value, tuple | list) else value
        if not isinstance(tensor, Tensor):
            raise ProbekitError(f'site "{site}" gives {type(tensor).__name__}, not a tensor')
        # A copy, since later layers may work in place.
        read.setdefault(site, tensor.to("cpu", torch.float32, copy=True))
        if len(read) == len(taps):
            raise _AllRead

    def before(site: str, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        keep(site, (*args, *kwargs.values()))

    def after(site: str, _: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        keep(site, output)

    with ExitStack() as hooks, suppress(_AllRead):
        for site, (module, reads_input) in taps.items():
            hooks.enter_context(
                module.register_forward_pre_hook(partial(before, site), with_kwargs=True)
                if reads_input
                else module.register_forward_hook(partial(after, site))
            )
        forward()
    for site in taps.keys() - read.keys():
        raise ProbekitError(f'site "{site}" is never called in the forward pass')
    return read
