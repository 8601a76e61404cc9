"""One checkpoint's files, wherever they are."""

import json
from collections.abc import Iterable, Mapping
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Protocol

from probekit.errors import Fault, blaming
from probekit.store import digest, file_digest

CONFIGS = CONFIG, LORA_CONFIG = "config.json", "adapter_config.json"
# In the order that transformers and PEFT prefer them.
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
LORA_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model", "*.tiktoken", "*.spm")
TOKENIZER = (
    *VOCABULARIES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
)
CODE = ("*.py",)


class Snapshot(Protocol):
    name: str
    sizes: Mapping[str, int]
    """Of the files at its top level."""

    def content_id(self, file: str) -> str:
        """The same for the same bytes. For weights, their SHA-256. Downloads nothing."""

    def folder_with(self, files: Iterable[str]) -> Path:
        """A local folder that has these files. It stays."""

    def matching(self, patterns: Iterable[str]) -> list[str]:
        return sorted(
            {file for pattern in patterns for file in self.sizes if fnmatch(file, pattern)}
        )

    def id_of(self, patterns: Iterable[str]) -> str:
        return digest([(file, self.content_id(file)) for file in self.matching(patterns)])

    @property
    def is_lora(self) -> bool:
        return LORA_CONFIG in self.sizes


class Folder(Snapshot):
    def __init__(self, path: Path) -> None:
        self.path, self.name, self._hashes = path, path.name, dict[str, str]()
        self.sizes = {file.name: file.stat().st_size for file in path.iterdir() if file.is_file()}

    def content_id(self, file: str) -> str:
        if file not in self._hashes:
            self._hashes[file] = file_digest(self.path / file)
        return self._hashes[file]

    def folder_with(self, files: Iterable[str]) -> Path:
        return self.path


class WeightFiles:
    """Which of a snapshot's files hold its weights."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        names = LORA_WEIGHTS if snapshot.is_lora else WEIGHTS
        if not (entries := [name for name in names if name in snapshot.sizes]):
            raise Fault(f"it has no weights: no {names[0]} or {names[len(names) // 2]}, nor shards")
        self.entry = entries[0]

    @cached_property
    def shards(self) -> list[str]:
        if not self.entry.endswith(".json"):
            return [self.entry]
        folder = self.snapshot.folder_with([self.entry])
        with blaming(f"can't read {self.entry}", Fault):
            shards = sorted(
                set(json.loads((folder / self.entry).read_bytes())["weight_map"].values())
            )
        for shard in shards:
            if shard not in self.snapshot.sizes:
                raise Fault(f"its shard {shard} is missing")
        return shards

    @property
    def files(self) -> list[str]:
        """All that loading reads."""
        return sorted({self.entry, *self.shards, *self.snapshot.matching([LORA_CONFIG, CONFIG])})

    @property
    def hashes(self) -> tuple[tuple[str, str], ...]:
        return tuple((shard, self.snapshot.content_id(shard)) for shard in self.shards)

    @property
    def hash(self) -> str:
        """The file's SHA-256, or a hash of the shards'."""
        hashes = [each for _, each in self.hashes]
        return hashes[0] if len(hashes) == 1 else digest(hashes)
