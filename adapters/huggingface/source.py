"""A model's files, in a folder or on the Hub, and loading them without running their code."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
import torch
import transformers
from huggingface_hub.errors import DryRunError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars
from safetensors import SafetensorError
from transformers import PreTrainedConfig, PreTrainedModel

from probekit.errors import ProbekitError
from probekit.store import digest, file_digest

SMALL_FILES = ["*.json", "*.txt", "*.model"]
# In the order that transformers prefers them.
WEIGHT_FILES = (
    ["model.safetensors", "model-*-of-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model-*.bin"],
)


@contextmanager
def _reading(what: str) -> Iterator[None]:
    """Turns the ways in which a model's files can be wrong into one plain error."""
    try:
        yield
    except (
        OSError,
        ValueError,
        RuntimeError,
        SafetensorError,
        pickle.UnpicklingError,
        EOFError,
    ) as error:
        raise ProbekitError(
            f"can't read {what}: {str(error).strip().partition(chr(10))[0]}"
        ) from error


class Source:
    """Opening one fetches the configuration and the tokenizer, but not the weights."""

    def __init__(self, ref: str) -> None:
        self.ref, path = ref, Path(ref).expanduser()
        self.on_hub = not path.exists()
        self.name = ref if self.on_hub else path.resolve().name
        with disable_progress_bars():
            self.folder = self._download(SMALL_FILES) if self.on_hub else path
        if not (self.folder / "config.json").is_file():
            raise ProbekitError(
                f'"{ref}" has no config.json; name a folder that save_pretrained wrote'
            )

    def _download(self, patterns: list[str], **options: Any) -> Any:
        try:
            found = huggingface_hub.snapshot_download(
                self.ref, allow_patterns=patterns, ignore_patterns="*/*", **options
            )
        except (HFValidationError, RepositoryNotFoundError) as error:
            raise ProbekitError(
                f'"{self.ref}" is neither a folder nor a model on the Hub that you have access to'
            ) from error
        except (OSError, httpx2.HTTPError) as error:
            if getattr(error, "errno", None):
                raise
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ProbekitError(
                f'"{self.ref}" is not a folder, and the Hub can\'t be reached or refuses it '
                f"({cause}); check the name and the network"
            ) from error
        return Path(found) if isinstance(found, str) else found

    @cached_property
    def config(self) -> PreTrainedConfig:
        with _reading(f"the configuration of {self.ref}"):
            config: PreTrainedConfig = transformers.AutoConfig.from_pretrained(
                self.folder, trust_remote_code=False
            )
        return config

    @cached_property
    def tokenizer(self) -> Any:
        with _reading(f"the tokenizer of {self.ref}"):
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self.folder, trust_remote_code=False
            )
        # Given no files, transformers builds an empty tokenizer rather than fail.
        if not set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens):
            raise ProbekitError(
                f"{self.ref} has no tokenizer files; save the tokenizer beside the model"
            )
        return tokenizer

    @cached_property
    def skeleton(self) -> PreTrainedModel:
        """The saved class, with no weights."""
        saved: Any = getattr(transformers, (self.config.architectures or [""])[0], None)
        with torch.device("meta"), _reading(f"the configuration of {self.ref}"):
            known = isinstance(saved, type) and issubclass(saved, PreTrainedModel)
            model: PreTrainedModel = (
                saved(self.config) if known else transformers.AutoModel.from_config(self.config)
            )
        return model

    def _local_weights(self) -> list[Path]:
        for patterns in WEIGHT_FILES:
            if files := sorted(file for pattern in patterns for file in self.folder.glob(pattern)):
                return files
        return []

    @cached_property
    def _missing(self) -> dict[str, int]:
        """The sizes of the weight files that are on the Hub but not yet in its cache."""
        for patterns in WEIGHT_FILES if self.on_hub else ():
            try:
                with disable_progress_bars():
                    files = self._download(patterns, revision=self.folder.name, dry_run=True)
            except DryRunError:
                # The Hub is out of reach, so what the cache holds is all there is.
                break
            if files:
                return {file.filename: file.file_size for file in files if not file.is_cached}
        return {}

    @property
    def download_bytes(self) -> int:
        return sum(self._missing.values())

    def fetch_weights(self) -> list[Path]:
        if self._missing:
            self._download(list(self._missing), revision=self.folder.name)
            self._missing.clear()
        if not (files := self._local_weights()):
            where = "in the cache or on the Hub, if that can be reached" if self.on_hub else "in it"
            raise ProbekitError(f"{self.ref}: no model.safetensors or pytorch_model.bin {where}")
        return files

    def weights_hash(self) -> str:
        """The file's SHA-256, or a hash of the shards'."""
        hashes = [file_digest(file) for file in self.fetch_weights()]
        return hashes[0] if len(hashes) == 1 else digest(hashes)

    def load(self, device: torch.device) -> PreTrainedModel:
        """In float32: bfloat16 has a median error of 7.5% in Pythia-410M's layer 20."""
        self.fetch_weights()
        with _reading(f"the weights of {self.ref}"):
            read: Any = type(self.skeleton).from_pretrained(
                self.folder,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        model, found = read
        absent = sorted([*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])])
        if absent:
            raise ProbekitError(
                f"{self.ref}: {len(absent)} tensors, such as {absent[0]}, are missing or have the "
                "wrong shape, and would be random"
            )
        loaded: PreTrainedModel = model.to(device).eval()
        return loaded
