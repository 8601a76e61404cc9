"""A series of checkpoints, screened by their small files before any weights are read.

The model and the tokenizer that most of them share are the series'. One that differs is faulty.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from transformers import PreTrainedConfig, PreTrainedModel

from probekit.adapter import Checkpoint, Pending
from probekit.errors import Fault, ProbekitError, at, no_usable_checkpoint
from probekit.execution.progress import Progress
from probekit.store import digest

from ..language.tokenizer import load_tokenizer
from . import lora
from .checkpoints import Snapshots, single_snapshot
from .downloads import Downloads
from .loading import load_model, quietly, read_config, skeleton_of
from .settings import HuggingFaceSettings
from .snapshot import CODE, CONFIG, LORA_CONFIG, TOKENIZER, VOCABULARIES, Snapshot, WeightFiles

Part = TypeVar("Part")
# Merges, normalisation and added tokens can change while the vocabulary stays.
SAMPLE_TEXT = "The Quick fox's 12,345 jumps.\n\tdef naïve(x):  return 'é中'  # unbelievably so"
SIZES = {
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "number of heads": "num_attention_heads",
}
INCIDENTAL = ("transformers_version", "_name_or_path", "use_cache", "dtype", "torch_dtype")


@dataclass
class ModelSpec:
    """The model that a checkpoint's configuration describes."""

    config: PreTrainedConfig
    skeleton: PreTrainedModel
    """With no weights."""
    base: WeightFiles | None = None
    """Of a LoRA checkpoint."""
    lora: object = None

    @cached_property
    def shape(self) -> dict[str, object]:
        """What must stay the same through a series, with the plainest first."""
        text, weights = self.config.get_text_config(), self.skeleton.state_dict()
        sizes = {what: getattr(text, name, None) for what, name in SIZES.items()}
        shapes = {name: tuple(tensor.shape) for name, tensor in weights.items()}
        return {"model": type(self.skeleton).__name__} | sizes | shapes

    @cached_property
    def shape_hash(self) -> str:
        return digest(self.shape)

    @property
    def key(self) -> object:
        config = {k: v for k, v in self.config.to_diff_dict().items() if k not in INCIDENTAL}
        return config, self.lora, self.base and self.base.hash


def _commonest(hashes: dict[int, str]) -> int:
    """The first step with the commonest hash."""
    commonest = Counter(hashes.values()).most_common(1)[0][0]
    return next(step for step, each in hashes.items() if each == commonest)


class CheckpointSeries:
    def __init__(
        self, found: Snapshots, settings: HuggingFaceSettings, downloads: Path | None
    ) -> None:
        self.found, self.settings, self.name, self.notes = found, settings, found.name, found.notes
        self.trusted = settings.trust_remote_code
        is_series = len(found.by_step) > 1
        self.downloads = Downloads(downloads if is_series else None, settings.disk_budget)
        self.faults: dict[int, str] = {}
        self.weights = self._each(WeightFiles, lambda snapshot: snapshot.name)
        self.specs = self._each(self._spec, lambda s: s.id_of([CONFIG, LORA_CONFIG, *CODE]))
        usual = self.specs[_commonest({step: spec.shape_hash for step, spec in self.specs.items()})]
        self.skeleton, expected = usual.skeleton, usual.shape
        for step, spec in self.specs.items():
            own = spec.shape
            if differing := [key for key in expected | own if own.get(key) != expected.get(key)]:
                what = differing[0]
                self.faults[step] = (
                    f"its {what} is {own.get(what)}, where the series has {expected.get(what)}"
                )
        self.is_lora = usual.base is not None
        self._base = usual.base.snapshot if usual.base else None

    def _each(
        self, read: Callable[[Snapshot], Part], kind: Callable[[Snapshot], str]
    ) -> dict[int, Part]:
        """`read` of each sound checkpoint, done once for each `kind` of them."""
        known: dict[str, Part] = {}
        parts = {}
        for step, snapshot in self.found.by_step.items():
            if step not in self.faults:
                try:
                    if (key := kind(snapshot)) not in known:
                        known[key] = read(snapshot)
                    parts[step] = known[key]
                except Fault as fault:
                    self.faults[step] = str(fault)
        if not parts:
            raise no_usable_checkpoint(self.name, self.faults)
        return parts

    def _spec(self, snapshot: Snapshot) -> ModelSpec:
        if not snapshot.is_lora:
            config = read_config(snapshot, self.trusted)
            return ModelSpec(config, skeleton_of(config, self.trusted))
        given = lora.read_lora_config(snapshot)
        if not (ref := self.settings.base or given.get("base_model_name_or_path")):
            raise ProbekitError("these LoRA checkpoints name no base model; set model.base")
        with at("the base model of these LoRA checkpoints (model.base sets it)"):
            revision = None if self.settings.base else given.get("revision")
            base = WeightFiles(single_snapshot(ref, revision))
            config = read_config(base.snapshot, self.trusted)
        skeleton = lora.lora_skeleton(config, self.trusted, given)
        return ModelSpec(config, skeleton, base, (lora.VERSION, snapshot.content_id(LORA_CONFIG)))

    def _tokenizer_in(self, snapshot: Snapshot) -> Any:
        with quietly():
            files = snapshot.matching([CONFIG, *TOKENIZER, *(CODE if self.trusted else ())])
            return load_tokenizer(snapshot.folder_with(files), self.trusted)

    @cached_property
    def tokenizer(self) -> Any:
        """Checkpoints that were saved without one share the others'."""

        def hashed(snapshot: Snapshot) -> tuple[Any, str] | None:
            if not snapshot.matching(VOCABULARIES if len(self.found.by_step) > 1 else TOKENIZER):
                return None
            try:
                tokenizer = self._tokenizer_in(snapshot)
            except Fault:
                if self.settings.tokenizer:
                    return None
                raise
            return tokenizer, digest(tokenizer.get_vocab(), tokenizer(SAMPLE_TEXT)["input_ids"])

        read = self._each(hashed, lambda snapshot: snapshot.id_of(TOKENIZER))
        own = {step: each for step, each in read.items() if each}
        if own:
            usual = _commonest({step: fingerprint for step, (_, fingerprint) in own.items()})
            for step, (_, fingerprint) in own.items():
                if fingerprint != own[usual][1]:
                    self.faults[step] = f"its tokenizer differs from that of step {usual:,}"
        if self.settings.tokenizer:
            with at("model.tokenizer"):
                return load_tokenizer(self.settings.tokenizer, self.trusted)
        if own:
            return own[usual][0]
        for snapshot in self.found.around, self._base:
            if snapshot is not None and snapshot.matching(VOCABULARIES):
                return self._tokenizer_in(snapshot)
        raise ProbekitError(
            f"{self.name} has no tokenizer files; name its tokenizer in model.tokenizer"
        )

    def pending(self) -> Pending | None:
        return None

    def _checkpoint(self, step: int) -> Checkpoint:
        try:
            if step not in self.faults:
                weights, spec = self.weights[step], self.specs[step]
                shards = weights.hashes if len(weights.shards) > 1 else ()
                to_fetch = self.downloads.bytes_ahead(weights)
                return Checkpoint(step, weights.hash, spec.key, shards, to_fetch)
        except Fault as fault:
            self.faults[step] = str(fault)
        return Checkpoint(step, "", fault=self.faults[step])

    def checkpoints(self, progress: Progress) -> list[Checkpoint]:
        _ = self.tokenizer
        steps = self.found.by_step
        with progress.bar("Listing checkpoints", len(steps) * (len(steps) > 1)) as bar:
            found = []
            for step in steps:
                found.append(self._checkpoint(step))
                bar.advance()
        return found

    def fetching(self, checkpoints: Sequence[Checkpoint]) -> AbstractContextManager[object]:
        # A repeat of earlier weights is in the store by its turn, and is never loaded.
        firsts = {digest(c.weights_hash, c.configuration): c.step for c in reversed(checkpoints)}
        return self.downloads.expecting([self.weights[step] for step in sorted(firsts.values())])

    def load(self, step: int) -> PreTrainedModel:
        weights, spec = self.weights[step], self.specs[step]
        folder = self.downloads.folder_of(weights)
        if spec.base is None:
            return load_model(spec.skeleton, spec.config, folder, weights.shards)
        base = spec.base.snapshot.folder_with(spec.base.files)
        return lora.load_lora(type(spec.skeleton), spec.config, base, folder / weights.entry)
