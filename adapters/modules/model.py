"""The hook interface on any torch module: its sites are found by running it."""

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from probekit.adapter import Batch, Inputs, Model
from probekit.config.sites import check_site
from probekit.errors import ProbekitError, blaming
from probekit.hooks import Tap, evaluating, log_odds, read_gradients, read_sites

from ..language.batches import padded
from ..language.evaluation import Evaluator
from ..language.model import LanguageModel
from ..language.tokenizer import check_known
from .bridge import is_bridge

PATTERN = re.compile(r"blocks\.\d+\.attn\.hook_pattern")
# A bridge has these around every part, as well as the usual names.
PLUMBING = (".hook_in", ".hook_out")


class Shape(NamedTuple):
    positions: int
    width: int


def candidates(module: nn.Module) -> dict[str, nn.Module]:
    """A TransformerLens model's hook points, or else every submodule."""
    hooks = getattr(module, "hook_dict", None)
    return dict(hooks) if hooks else {name: each for name, each in module.named_modules() if name}


def as_rows(x: Tensor) -> Tensor:
    """(inputs, positions, width). A convolution's channels are its width."""
    if x.ndim == 2:
        return x[:, None]
    return x.flatten(2).mT if x.ndim == 4 else x


def takes_mask(module: nn.Module) -> bool:
    return is_bridge(module) or "attention_mask" in inspect.signature(module.forward).parameters


def run_module(module: nn.Module, inputs: Tensor, mask: Tensor | None = None) -> Any:
    device = next(module.parameters()).device
    options = {}
    if mask is not None and not mask.all() and takes_mask(module):
        options["attention_mask"] = mask.long().to(device)
    with blaming("the model's forward pass failed"):
        output = module(inputs.to(device), **options)
    return getattr(output, "logits", output[0] if isinstance(output, tuple) else output)


def _shapes(module: nn.Module, inputs: Tensor) -> tuple[dict[str, Shape], Any]:
    """Of the outputs whose first axis is as long as the batch; and the model's own output."""
    most_axes = 3 if hasattr(module, "hook_dict") else 4
    shapes: dict[str, Shape] = {}

    def note(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        x = output[0] if isinstance(output, tuple | list) and output else output
        fits = isinstance(x, Tensor) and x.is_floating_point() and 1 < x.ndim <= most_axes
        if fits and len(x) == len(inputs):
            shapes.setdefault(name, Shape(*as_rows(x).shape[1:]))

    with ExitStack() as hooks, evaluating(module):
        for name, each in candidates(module).items():
            hooks.enter_context(each.register_forward_hook(partial(note, name)))
        return shapes, run_module(module, inputs)


@torch.no_grad()
def find_sites(module: nn.Module, example: Tensor) -> tuple[dict[str, Shape], Any]:
    """The sites with a row for each input, in the order of the pass; and the model's output."""
    # Two batch sizes tell the batch's axis from another of the same length.
    of_two, _ = _shapes(module, example[[0] * 2])
    of_three, output = _shapes(module, example[[0] * 3])
    return {name: shape for name, shape in of_two.items() if of_three.get(name) == shape}, output


def _tap(module: nn.Module, site: str) -> Tap:
    return Tap(candidates(module)[site])


def pattern_sites(module: nn.Module) -> list[str]:
    return [name for name in candidates(module) if PATTERN.fullmatch(name)]


def _patterns(module: nn.Module, inputs: Inputs) -> Iterator[Tensor]:
    taps = {site: _tap(module, site) for site in pattern_sites(module)}
    for tokens in inputs.tokens.split(8):
        yield torch.cat(list(read_sites(taps, partial(run_module, module, tokens)).values()), dim=1)


class TextModule(LanguageModel):
    """A module from tokens to the logits of each next token."""

    def __init__(self, module: nn.Module, evaluator: Evaluator | None = None) -> None:
        self.module, self.evaluator = module, evaluator
        self.masks_padding = takes_mask(module)

    def tap(self, site: str) -> Tap:
        return _tap(self.module, site)

    def logits(self, inputs: Inputs, targets: Inputs | None = None) -> Tensor:
        logits: Tensor = run_module(self.module, *inputs)
        return logits

    def attention(self, inputs: Inputs) -> Iterator[Tensor]:
        return _patterns(self.module, inputs)


def logits_for(output: Any, targets: Tensor) -> Tensor:
    """The logits that go with `targets`. With one class to an input, those of the last position."""
    if isinstance(output, Tensor) and output.ndim == 3 and targets.ndim == 1:
        output = output[:, -1]
    has_class_axis = isinstance(output, Tensor) and output.ndim == targets.ndim + 1
    if not has_class_axis or output.shape[1:-1] != targets.shape[1:]:
        shape = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise ProbekitError(
            f"model.data: the model gives {shape}, no logits for targets of {tuple(targets.shape)}"
        )
    if not 0 <= targets.min() <= targets.max() < output.shape[-1]:
        raise ProbekitError(
            f"model.data: the targets must be classes from 0 to {output.shape[-1] - 1}"
        )
    return cast(Tensor, output)


class DataModule(Model):
    """A module that reads the user's own tensors."""

    def __init__(
        self, module: nn.Module, inputs: Tensor, targets: Tensor | None, batch_size: int
    ) -> None:
        self.module = module
        self.inputs, self.targets = inputs, targets
        self.batch_size = batch_size

    def _batches(self, count: int) -> Iterator[slice]:
        return (slice(start, start + self.batch_size) for start in range(0, count, self.batch_size))

    def activations(self, sites: Sequence[str], inputs: Inputs) -> Iterator[Batch]:
        taps = {site: _tap(self.module, site) for site in sites}
        for rows in self._batches(len(inputs.mask)):
            read = read_sites(taps, partial(run_module, self.module, inputs.tokens[rows]))
            yield Batch({site: as_rows(x) for site, x in read.items()}, inputs.mask[rows])

    def _scored(self, rows: slice) -> tuple[Tensor, Tensor]:
        assert self.targets is not None
        logits = logits_for(run_module(self.module, self.inputs[rows]), self.targets[rows])
        return logits.flatten(0, -2).float(), self.targets[rows].flatten().to(logits.device)

    def _log_odds(self, rows: slice) -> Tensor:
        return log_odds(*self._scored(rows))

    def gradients(self, sites: Sequence[str], inputs: Inputs) -> Iterator[Batch]:
        taps = {site: _tap(self.module, site) for site in sites}
        for rows in self._batches(len(inputs.mask)):
            read = read_gradients(taps, partial(self._log_odds, rows))
            yield Batch({site: as_rows(x) for site, x in read.items()}, inputs.mask[rows])

    def attention(self, inputs: Inputs) -> Iterator[Tensor]:
        return _patterns(self.module, inputs)

    @torch.no_grad()
    def capabilities(self) -> dict[str, float]:
        if self.targets is None:
            return {}
        hits = loss = 0.0
        for rows in self._batches(len(self.inputs)):
            logits, targets = self._scored(rows)
            hits += (logits.argmax(-1) == targets).sum().item()
            loss += F.cross_entropy(logits.cpu().double(), targets.cpu(), reduction="sum").item()
        return {"accuracy": hits / self.targets.numel(), "loss": loss / self.targets.numel()}


def capture(model: Any, texts: Sequence[str], site: str, tokenizer: Any) -> Iterator[Batch] | None:
    """`probekit.capture` for a live TransformerLens model, or any module that reads tokens."""
    if not isinstance(model, nn.Module):
        return None
    check_site(site, candidates(model), ())
    if tokenizer is not None:
        check_known("\n".join(texts), tokenizer, "the texts")
        tokens = tokenizer(texts, verbose=False)["input_ids"]
    elif is_bridge(model) and model.tokenizer is not None:
        # As `run_with_cache` would, with the start token if the bridge is set to add one.
        bridge: Any = model
        tokens = [bridge.to_tokens(text, truncate=False)[0].tolist() for text in texts]
    else:
        raise ProbekitError("this model has no tokenizer; pass tokenizer=")
    return TextModule(model).activations([site], padded(tokens))
