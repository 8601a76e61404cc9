"""A trained SAE, and its form on disk, which is SAELens's."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from probekit.errors import ProbekitError
from probekit.files import PathLike
from probekit.kernels.top_k import top_k
from probekit.store.integrity import write_sealed

CONFIG_FILE = "cfg.json"
WEIGHTS_FILE = "sae_weights.safetensors"
# SAELens picks its parser by this field; it names the format, not an installed version.
SAE_LENS_FORMAT = "6.0.0"


def sae_lens_library() -> Any:
    try:
        import sae_lens
    except ImportError:
        raise ProbekitError("this needs SAELens: pip install sae-lens") from None
    return sae_lens


class Weights(NamedTuple):
    """Both matrices have a row for each feature."""

    encoder: Tensor
    """(features, width)"""
    encoder_bias: Tensor
    decoder: Tensor
    """(features, width)"""
    decoder_bias: Tensor


class Autoencoder(Protocol):
    """What a probe needs of an SAE, whoever trained it."""

    @property
    def features(self) -> int: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def directions(self) -> Tensor:
        """(features, width): what each feature adds to the reconstruction."""

    def encode(self, x: Tensor) -> Tensor: ...

    def decode(self, codes: Tensor) -> Tensor: ...

    def sparse_codes(self, x: Tensor) -> sparse.csr_array:
        """Of (samples, width) activations that are on its device."""
        return sparse.csr_array(self.encode(x).cpu().numpy())

    def reconstruct(self, x: Tensor) -> Tensor:
        """Of (samples, width) activations that are on its device."""
        return self.decode(self.encode(x))

    def to_sae_lens(self) -> Any:
        """As a `sae_lens.SAE`."""


@dataclass(frozen=True)
class SAE(Autoencoder):
    """Encodes and decodes in the units of the activations that it was trained on."""

    weights: Weights
    k: int | None = None
    """A TopK SAE keeps `k` codes, and subtracts the decoder's bias first. None is a ReLU SAE."""

    @property
    def features(self) -> int:
        return len(self.weights.encoder)

    @property
    def device(self) -> torch.device:
        return self.weights.encoder.device

    @property
    def directions(self) -> Tensor:
        return self.weights.decoder

    def to(self, device: torch.device | str) -> Self:
        return type(self)(Weights(*(tensor.to(device) for tensor in self.weights)), self.k)

    def encode(self, x: Tensor) -> Tensor:
        """(..., width) activations to dense (..., features) codes, on the device of `x`."""
        x = torch.as_tensor(x, dtype=torch.float32)
        if x.shape[-1:] != (width := self.weights.decoder_bias.shape):
            raise ProbekitError(f"this SAE reads width {width[0]}, not {tuple(x.shape)}")
        scores = self.to(x.device)._scores(x)
        if self.k is None:
            return scores.relu_()
        values, features = scores.topk(self.k, sorted=False)
        return torch.zeros_like(scores).scatter_(-1, features, values.relu())

    def decode(self, codes: Tensor) -> Tensor:
        """Dense (..., features) codes to (..., width) activations."""
        codes = torch.as_tensor(codes, dtype=torch.float32)
        weights = self.to(codes.device).weights
        return codes @ weights.decoder + weights.decoder_bias

    def _scores(self, x: Tensor) -> Tensor:
        encoder, encoder_bias, _, decoder_bias = self.weights
        return F.linear(x if self.k is None else x - decoder_bias, encoder, encoder_bias)

    def sparse_codes(self, x: Tensor) -> sparse.csr_array:
        if self.k is None:
            return super().sparse_codes(x)
        values, features = (part.cpu().numpy().ravel() for part in top_k(self._scores(x), self.k))
        starts = np.arange(0, len(values) + 1, self.k, dtype=np.int32)
        arrays = values, features.astype(np.int32), starts
        codes = sparse.csr_array(arrays, shape=(len(x), self.features))
        codes.eliminate_zeros()
        codes.sort_indices()
        return codes

    def reconstruct(self, x: Tensor) -> Tensor:
        if self.k is None:
            return super().reconstruct(x)
        (values, features), (_, _, decoder, bias) = top_k(self._scores(x), self.k), self.weights
        return F.embedding_bag(features, decoder, mode="sum", per_sample_weights=values) + bias

    def save(self, folder: PathLike, site: str | None = None) -> None:
        """Writes a folder that `sae_lens.SAE.load_from_disk` reads. It replaces only its own."""
        encoder, encoder_bias, decoder, decoder_bias = self.to("cpu").weights
        config = {
            **({"architecture": "topk", "k": self.k} if self.k else {"architecture": "standard"}),
            "d_in": encoder.shape[1],
            "d_sae": encoder.shape[0],
            "dtype": "float32",
            "apply_b_dec_to_input": self.k is not None,
            "normalize_activations": "none",
            "metadata": {"sae_lens_version": SAE_LENS_FORMAT, "hook_name": site},
        }
        tensors = {
            "W_enc": encoder.T.contiguous(),
            "b_enc": encoder_bias,
            "W_dec": decoder,
            "b_dec": decoder_bias,
        }
        files = {
            WEIGHTS_FILE: safetensors.torch.save(tensors),
            CONFIG_FILE: json.dumps(config, indent=2).encode(),
        }
        write_sealed(Path(folder).expanduser(), files)

    def to_sae_lens(self) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            self.save(folder)
            return sae_lens_library().SAE.load_from_disk(folder)

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Reads a folder that `save` wrote."""
        folder = Path(folder).expanduser()
        config = json.loads((folder / CONFIG_FILE).read_bytes())
        saved = safetensors.torch.load_file(folder / WEIGHTS_FILE)
        weights = Weights(saved["W_enc"].T, saved["b_enc"], saved["W_dec"], saved["b_dec"])
        return cls(weights, config.get("k"))
