"""A series of Hugging Face checkpoints as a run."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import torch

from probekit.adapter import Checkpoint, Inputs, Pending, Run
from probekit.execution.progress import Progress
from probekit.stats.schema import CapabilityKind
from probekit.store import Store

from ..language.corpus import Corpus
from ..language.evaluation import Evaluator
from .checkpoints import find_snapshots
from .model import HuggingFaceModel, check_reads_text, longest_input, objective_of
from .series import CheckpointSeries
from .settings import HuggingFaceSettings
from .sites import Sites
from .trainer import TrainedSeries


class HuggingFaceRun(Run):
    reads_text = has_sinks = True

    def __init__(self, settings: HuggingFaceSettings, store: Store, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.series: CheckpointSeries | TrainedSeries
        if settings.ref is None:
            self.series = TrainedSeries(settings, store, device)
        else:
            found = find_snapshots(settings.ref, settings, store if store.is_shared else None)
            self.series = CheckpointSeries(found, settings, store.root / "downloads")
            self.is_whole = found.is_whole
        self.name, self.notes, skeleton = self.series.name, self.series.notes, self.series.skeleton
        check_reads_text(skeleton)
        # Only a LoRA's own files say which base model it reads.
        self.is_stamped = not self.series.is_lora or settings.base is not None
        self._sites, self.objective = Sites(skeleton), objective_of(skeleton)
        attends = getattr(skeleton.config.get_text_config(), "num_attention_heads", None)
        offers = {"attention": attends, "repeats": attends, "gradients": self.objective == "causal"}
        self.offers = [name for name, is_offered in offers.items() if is_offered]

    @cached_property
    def evaluator(self) -> Evaluator:
        """Listing sites needs neither a tokenizer nor text."""
        skeleton = self.series.skeleton
        text = self.series.held_out if isinstance(self.series, TrainedSeries) else None
        vocabulary = skeleton.config.get_text_config().vocab_size
        # A LoRA adapter may have grown its base model's vocabulary to fit the tokenizer.
        if self.series.is_lora:
            vocabulary = max(vocabulary, len(self.tokenizer))
        corpus = Corpus(self.settings, self.tokenizer, longest_input(skeleton), vocabulary, text)
        return Evaluator(corpus, self.objective)

    @property
    def tokenizer(self) -> Any:
        return self.series.tokenizer

    @property
    def capabilities(self) -> Mapping[str, CapabilityKind]:
        return self.evaluator.kinds

    def identity(self) -> object:
        return "huggingface"

    def provenance(self) -> Mapping[str, str]:
        return self.evaluator.provenance()

    def sites(self) -> Mapping[str, int]:
        return {site: place.width for site, place in self._sites.named.items()}

    def module_paths(self) -> Sequence[str]:
        return self._sites.module_paths

    def inputs(self, name: str | None) -> Inputs:
        return self.evaluator.corpus.inputs(name)

    def pending(self) -> Pending | None:
        return self.series.pending()

    def checkpoints(self, progress: Progress) -> Sequence[Checkpoint]:
        return self.series.checkpoints(progress)

    def fetching(self, checkpoints: Sequence[Checkpoint]) -> AbstractContextManager[object]:
        return self.series.fetching(checkpoints)

    def load(self, checkpoint: Checkpoint) -> HuggingFaceModel:
        module: Any = self.series.load(checkpoint.step)
        return HuggingFaceModel(module.to(self.device).eval(), self._sites, self.evaluator)
