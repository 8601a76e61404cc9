"""Where tensors are computed, and what the GPU paths share."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from probekit.errors import ProbekitError

Output = TypeVar("Output", bound=Tensor | None)
# Optimizers and libraries set themselves up in their first calls, which can't be recorded.
UNRECORDED_CALLS = 2
FREE_MEMORY_SHARE = 0.25


def choose_device(wanted: str | torch.device) -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU. A named device must be present."""
    name = str(wanted)
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *present] if present else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name != "auto" and name not in present:
        raise ProbekitError(f'device: no "{name}" here; this machine has {", ".join(present)}')
    return torch.device(present[0] if name == "auto" else name)


def resident(x: Tensor, device: torch.device) -> Tensor:
    """`x` on the GPU if there is ample room. Otherwise it stays, and is sent batch by batch."""
    if device.type != "cuda":
        return x
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + cached
    return x.to(device) if x.nbytes < FREE_MEMORY_SHARE * free else x


@contextmanager
def tensor_cores() -> Iterator[None]:
    """Matrix products take TF32 inside, where the GPU has it."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for good, since cuBLAS keeps a workspace for each stream that it has met."""
    return torch.cuda.Stream(device)


class _Recording(NamedTuple, Generic[Output]):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Output


class Replay(Generic[Output]):
    """Takes one training step again and again, from a CUDA graph for each shape of its inputs.

    A small step is dozens of kernels that take less time than launching them. The step must work
    in place and never wait for a result. It gets its numbers as tensors, so that they can change.
    It is passed at each call, since a cycle through its owner would keep the graphs' memory.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._calls = device, 0
        self._recordings: dict[object, _Recording[Output]] = {}

    def _moved(self, given: tuple[Tensor | float, ...]) -> list[Tensor]:
        return [torch.as_tensor(each).to(self._device, copy=True) for each in given]

    def _unrecorded(self, step: Callable[..., Output], inputs: list[Tensor]) -> Output:
        """On the stream that will record it."""
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(_side_stream(self._device)):
            output = step(*inputs)
        torch.cuda.synchronize(self._device)
        return output

    def __call__(self, step: Callable[..., Output], *given: Tensor | float) -> Output:
        if self._device.type != "cuda":
            return step(*(x.to(self._device) if isinstance(x, Tensor) else x for x in given))
        self._calls += 1
        if self._calls <= UNRECORDED_CALLS:
            return self._unrecorded(step, self._moved(given))
        shapes = tuple(each.shape for each in given if isinstance(each, Tensor))
        if shapes not in self._recordings:
            graph, inputs = torch.cuda.CUDAGraph(), self._moved(given)
            stream = _side_stream(self._device)
            with (
                torch.cuda.device(self._device),
                torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
            ):
                self._recordings[shapes] = _Recording(graph, inputs, step(*inputs))
        graph, inputs, output = self._recordings[shapes]
        for place, value in zip(inputs, given, strict=True):
            place.copy_(value) if isinstance(value, Tensor) else place.fill_(value)
        graph.replay()
        return cast(Output, output.clone()) if isinstance(output, Tensor) else output
