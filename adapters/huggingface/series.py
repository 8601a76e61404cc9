"""A series of checkpoints, screened by their small files before any weights are read.

The model and the tokenizer that most of them share are the series'. One that differs is faulty.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from transformers import PreTrainedConfig, PreTrainedModel

from probekit.adapter import Checkpoint, Pending
from probekit.errors import Fault, ProbekitError, at
from probekit.execution.progress import Progress
from probekit.measure.faults import listed_faults
from probekit.store import digest

from ..language.tokenizer import load_tokenizer
from . import lora
from .downloads import Downloads
from .finding import Found, lone
from .loading import load_model, quietly, read_config, skeleton_of
from .settings import HuggingFaceSettings
from .snapshot import CODE, CONFIG, LORA_CONFIG, TOKENIZER, VOCABULARIES, Snapshot, Weights

Part = TypeVar("Part")
# Merges, normalisation and added tokens can change while the vocabulary stays.
SAMPLE_TEXT = "The Quick fox's 12,345 jumps.\n\tdef naïve(x):  return 'é中'  # unbelievably so"
INCIDENTAL = ("transformers_version", "_name_or_path", "use_cache", "dtype", "torch_dtype")


class Design(NamedTuple):
    """What a checkpoint's configuration makes it."""

    config: PreTrainedConfig
    skeleton: PreTrainedModel
    base: Weights | None = None
    """Of a LoRA checkpoint."""
    lora: object = None

    @property
    def shape(self) -> dict[str, object]:
        """What must stay the same through a series, with the plainest first."""
        text = self.config.get_text_config()
        sizes = {
            "width": "hidden_size",
            "depth": "num_hidden_layers",
            "number of heads": "num_attention_heads",
        }
        shape = {"model": type(self.skeleton).__name__} | {
            k: getattr(text, v, None) for k, v in sizes.items()
        }
        return shape | {
            name: tuple(tensor.shape) for name, tensor in self.skeleton.state_dict().items()
        }

    @property
    def key(self) -> object:
        config = {k: v for k, v in self.config.to_diff_dict().items() if k not in INCIDENTAL}
        return config, self.lora, self.base and self.base.hash


class Series:
    def __init__(self, found: Found, settings: HuggingFaceSettings, downloads: Path | None) -> None:
        self.found, self.settings, self.name, self.notes = found, settings, found.name, found.notes
        self.trusted = settings.trust_remote_code
        self.downloads = Downloads(
            downloads if len(found.snapshots) > 1 else None, settings.disk_budget
        )
        self.faults: dict[int, str] = {}
        self.weights = self._each(Weights, lambda snapshot: snapshot.name)
        self.designs = self._each(self._design, lambda s: s.id_of([CONFIG, LORA_CONFIG, *CODE]))
        shapes = {
            id(design): design.shape
            for design in {id(d): d for d in self.designs.values()}.values()
        }
        marks = {key: digest(shape) for key, shape in shapes.items()}
        usual = self.designs[self._usual({step: marks[id(d)] for step, d in self.designs.items()})]
        self.skeleton, expected = usual.skeleton, shapes[id(usual)]
        for step, design in self.designs.items():
            own = shapes[id(design)]
            if what := next(
                (key for key in expected | own if own.get(key) != expected.get(key)), None
            ):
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
        for step, snapshot in self.found.snapshots.items():
            if step not in self.faults:
                try:
                    if (key := kind(snapshot)) not in known:
                        known[key] = read(snapshot)
                    parts[step] = known[key]
                except Fault as fault:
                    self.faults[step] = str(fault)
        if not parts:
            raise Fault(listed_faults(self.name, self.faults))
        return parts

    @staticmethod
    def _usual(marks: dict[int, str]) -> int:
        """The first step with the commonest mark."""
        commonest = Counter(marks.values()).most_common(1)[0][0]
        return next(step for step, mark in marks.items() if mark == commonest)

    def _design(self, snapshot: Snapshot) -> Design:
        if not snapshot.is_lora:
            config = read_config(snapshot, self.trusted)
            return Design(config, skeleton_of(config, self.trusted))
        given = lora.read_lora_config(snapshot)
        if not (ref := self.settings.base or given.get("base_model_name_or_path")):
            raise ProbekitError("these LoRA checkpoints name no base model; set model.base")
        with at("the base model of these LoRA checkpoints (model.base sets it)"):
            base = Weights(lone(ref, None if self.settings.base else given.get("revision")))
            config = read_config(base.snapshot, self.trusted)
        skeleton = lora.lora_skeleton(config, self.trusted, given)
        return Design(config, skeleton, base, (lora.VERSION, snapshot.content_id(LORA_CONFIG)))

    def _tokenizer_in(self, snapshot: Snapshot) -> Any:
        with quietly():
            files = snapshot.matching([CONFIG, *TOKENIZER, *(CODE if self.trusted else ())])
            return load_tokenizer(snapshot.folder_with(files), self.trusted)

    @cached_property
    def tokenizer(self) -> Any:
        """Checkpoints that were saved without one share the others'."""

        def marked(snapshot: Snapshot) -> tuple[Any, str] | None:
            if not snapshot.matching(VOCABULARIES if len(self.found.snapshots) > 1 else TOKENIZER):
                return None
            try:
                tokenizer = self._tokenizer_in(snapshot)
            except Fault:
                if self.settings.tokenizer:
                    return None
                raise
            return tokenizer, digest(tokenizer.get_vocab(), tokenizer(SAMPLE_TEXT)["input_ids"])

        own = {
            step: each
            for step, each in self._each(marked, lambda s: s.id_of(TOKENIZER)).items()
            if each
        }
        if own:
            usual = self._usual({step: mark for step, (_, mark) in own.items()})
            for step, (_, mark) in own.items():
                if mark != own[usual][1]:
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
                weights, design = self.weights[step], self.designs[step]
                shards = weights.hashes if len(weights.shards) > 1 else ()
                return Checkpoint(
                    step, weights.hash, design.key, shards, self.downloads.bytes_ahead(weights)
                )
        except Fault as fault:
            self.faults[step] = str(fault)
        return Checkpoint(step, "", fault=self.faults[step])

    def checkpoints(self, progress: Progress) -> list[Checkpoint]:
        _ = self.tokenizer
        steps = self.found.snapshots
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
        weights, (config, skeleton, base, _) = self.weights[step], self.designs[step]
        folder = self.downloads.folder_of(weights)
        if base is None:
            return load_model(skeleton, config, folder, weights.shards)
        return lora.load_lora(
            type(skeleton), config, base.snapshot.folder_with(base.files), folder / weights.entry
        )
