"""Kumar and Herlitz's transformer, as a TransformerLens hooked module.

It computes what `torch.nn.TransformerEncoder` does with post-LayerNorm, GELU, no dropout and no
mask. The residual sites are therefore read after each LayerNorm.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformer_lens import HookedRootModule
from transformer_lens.hook_points import HookPoint

from .settings import Architecture

POSITIONS = 3


class Attention(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.heads = shape.heads
        self.qkv = nn.Linear(shape.width, 3 * shape.width)
        self.out = nn.Linear(shape.width, shape.width)
        self.hook_pattern = HookPoint()

    def forward(self, x: Tensor) -> Tensor:
        # Each is (batch, positions, heads, width). With three positions, sums beat matrix products.
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).unbind(2)
        scores = (q[:, :, None] * k[:, None]).sum(-1) * q.shape[-1] ** -0.5
        pattern = self.hook_pattern(scores.softmax(2).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        output: Tensor = self.out((pattern[..., None] * v[:, None]).sum(2).flatten(2))
        return output


class Mlp(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.up = nn.Linear(shape.width, shape.mlp_width)
        self.down = nn.Linear(shape.mlp_width, shape.width)
        self.hook_pre = HookPoint()
        self.hook_post = HookPoint()

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.down(self.hook_post(F.gelu(self.hook_pre(self.up(x)))))
        return output


class Block(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.attn = Attention(shape)
        self.ln1 = nn.LayerNorm(shape.width)
        self.mlp = Mlp(shape)
        self.ln2 = nn.LayerNorm(shape.width)
        self.hook_resid_pre = HookPoint()
        self.hook_attn_out = HookPoint()
        self.hook_resid_mid = HookPoint()
        self.hook_mlp_out = HookPoint()
        self.hook_resid_post = HookPoint()

    def forward(self, x: Tensor) -> Tensor:
        x = self.hook_resid_pre(x)
        x = self.hook_resid_mid(self.ln1(x + self.hook_attn_out(self.attn(x))))
        output: Tensor = self.hook_resid_post(self.ln2(x + self.hook_mlp_out(self.mlp(x))))
        return output


class GrokkingTransformer(HookedRootModule):
    """Maps (batch, 3) tokens to (batch, vocabulary) logits."""

    def __init__(self, vocabulary: int, shape: Architecture, seed: int = 0) -> None:
        super().__init__()
        self.shape = shape
        with torch.random.fork_rng(devices=[]):
            self.embed = nn.Embedding(vocabulary, shape.width)
            self.pos_embed = nn.Embedding(POSITIONS, shape.width)
            self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
            self.unembed = nn.Linear(shape.width, vocabulary)
        self.hook_embed = HookPoint()
        generator = torch.Generator().manual_seed(seed)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight, generator=generator)
                nn.init.zeros_(module.bias)
            elif isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=0.02, generator=generator)
        self.setup()  # type: ignore[no-untyped-call]

    @property
    def embedding(self) -> Tensor:
        """(vocabulary, width)"""
        return self.embed.weight

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.hook_embed(self.embed(tokens)) + self.pos_embed.weight
        for block in self.blocks:
            x = block(x)
        logits: Tensor = self.unembed(x[:, -1])
        return logits
