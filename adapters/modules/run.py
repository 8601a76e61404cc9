"""A folder of state dicts as a run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from probekit.adapter import Checkpoint, Inputs, Model, Run
from probekit.errors import ProbekitError, at, blaming
from probekit.execution.progress import Progress
from probekit.stats.schema import CapabilityKind
from probekit.store import tensor_digest
from probekit.usercode import load_function

from ..language.corpus import Corpus
from ..language.evaluation import Evaluator
from ..language.tokenizer import load_tokenizer
from ..state_dicts import checkpoints_of, files_by_step, load_exactly, read_state
from . import bridge
from .model import PLUMBING, DataModule, TextModule, find_sites, logits_for, pattern_sites
from .settings import LensSettings, ModuleSettings

TRIAL_TOKENS = 5
CONTEXT_NAMES = ("n_ctx", "block_size", "max_position_embeddings")


@contextmanager
def _seeded() -> Iterator[None]:
    """Random data, or a random buffer, is then the same each time, and the caller's state stays."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def _read_data(name: str) -> tuple[Tensor, Tensor | None]:
    with at("model.data"), _seeded():
        given = load_function(name)()
        with blaming(f"{name} must return a tensor of inputs, or a pair of inputs and classes"):
            given = given if isinstance(given, tuple) else [given]
            parts = [torch.as_tensor(part).detach().cpu() for part in given]
            inputs, targets = parts if len(parts) > 1 else (parts[0], None)
            classes = torch.arange(len(inputs)) if targets is None else targets
            if not len(inputs) or len(classes) != len(inputs) or classes.is_floating_point():
                raise ValueError("they must be as many, and the classes whole numbers")
    inputs = inputs.float() if inputs.is_floating_point() else inputs
    return inputs, None if targets is None else targets.long()


class ModuleRun(Run):
    def __init__(self, settings: ModuleSettings, device: torch.device) -> None:
        self.settings, self.device, self.files = settings, device, files_by_step(settings)
        self.name = Path(settings.ref or "").expanduser().resolve().name
        with at("model.factory"):
            self.factory = load_function(settings.factory) if settings.factory else None
        self.config = {}
        if isinstance(settings, LensSettings) and not self.factory:
            self.config = bridge.read_config(settings)
        module = self._build()
        self.data = _read_data(settings.data) if settings.data else None
        self.reads_text = self.has_sinks = self.data is None
        self._cfg = getattr(module, "cfg", getattr(module, "config", None))
        example = self.data[0][:1] if self.data else torch.zeros(1, TRIAL_TOKENS, dtype=torch.long)
        with at("model.data" if self.data else "with no model.data, the model must read tokens"):
            shapes, self._output = find_sites(module, example)
        self._is_bridge = bridge.is_bridge(module)
        absent = bridge.absent_sites(module) if self._is_bridge else ()
        self.shapes = {
            site: s
            for site, s in shapes.items()
            if (self.data or s.positions == TRIAL_TOKENS) and not site.endswith(absent)
        }
        if self.data and self.data[1] is not None:
            logits_for(self._output, self.data[1])
        scored = self.data[1] is not None if self.data else self._predicts_tokens
        attends = bool(pattern_sites(module))
        offers = {"gradients": scored, "attention": attends, "repeats": attends and not self.data}
        self.offers = [name for name, is_offered in offers.items() if is_offered]

    @property
    def _predicts_tokens(self) -> bool:
        is_causal = getattr(self._cfg, "attention_dir", "causal") == "causal"
        shape = self._output.shape if isinstance(self._output, Tensor) else ()
        return is_causal and shape[1:-1] == (TRIAL_TOKENS,)

    def _build(self) -> nn.Module:
        with _seeded():
            if self.factory:
                module = self.factory(**self.settings.arguments)
            else:
                module = bridge.build(self.config)
        if not isinstance(module, nn.Module) or not list(module.parameters()):
            raise ProbekitError(
                f"model.factory must return a torch module, not a {type(module).__name__}"
            )
        return module.float().eval()

    @cached_property
    def tokenizer(self) -> Any:
        if self.data and not self.settings.tokenizer:
            return None
        if (ref := self.settings.tokenizer or self.config.get("tokenizer_name")) is None:
            raise ProbekitError("say what the model reads: model.data, or model.tokenizer for text")
        with at("model.tokenizer"):
            return load_tokenizer(ref)

    @cached_property
    def evaluator(self) -> Evaluator:
        sizes = (getattr(self._cfg, name, None) for name in CONTEXT_NAMES)
        classes = self._output.shape[-1] if self._predicts_tokens else 0
        is_scored = classes >= len(self.tokenizer)
        vocabulary = getattr(self._cfg, "d_vocab", None) or len(self.tokenizer)
        corpus = Corpus(self.settings, self.tokenizer, next(filter(None, sizes), None), vocabulary)
        return Evaluator(corpus, "causal" if is_scored else None)

    @property
    def capabilities(self) -> Mapping[str, CapabilityKind]:
        if self.data is None:
            return self.evaluator.kinds
        return {} if self.data[1] is None else {"accuracy": "accuracy", "loss": "loss"}

    def identity(self) -> object:
        factory = self.factory and (self.factory.name.rpartition(":")[2], self.factory.source_hash)
        reading = filter(None, [self._is_bridge and bridge.VERSION, self.settings.prefix])
        return "module", factory, self.settings.arguments, self.config, *reading

    def provenance(self) -> Mapping[str, str]:
        if self.data is None:
            return self.evaluator.provenance()
        return {"data_sha256": tensor_digest(*(part for part in self.data if part is not None))}

    def sites(self) -> Mapping[str, int]:
        hidden = PLUMBING if self._is_bridge else ()
        return {
            site: shape.width for site, shape in self.shapes.items() if not site.endswith(hidden)
        }

    def module_paths(self) -> Sequence[str]:
        return list(self.shapes)

    def positions(self, site: str) -> int | None:
        return self.shapes[site].positions if self.data else None

    def inputs(self, name: str | None) -> Inputs:
        if self.data is None:
            return self.evaluator.corpus.inputs(name)
        if name not in (None, "data"):
            raise ProbekitError(f'no "{name}"; this model has only "data"')
        return Inputs(self.data[0], torch.ones(len(self.data[0]), 1, dtype=torch.bool))

    def checkpoints(self, progress: Progress) -> Sequence[Checkpoint]:
        return checkpoints_of(self.files)

    def load(self, checkpoint: Checkpoint) -> Model:
        state, module = read_state(self.files[checkpoint.step]), self._build()
        load = bridge.load_bridge if self._is_bridge else load_exactly
        load(module, state, self.settings.prefix)
        if self.device.type != "cpu":
            module.to(self.device)
        if self.data is None:
            return TextModule(module, self.evaluator)
        return DataModule(module, *self.data, self.settings.batch_size)
