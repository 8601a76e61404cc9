"""The two grokking transformers, as TransformerLens hooked modules.

Kumar and Herlitz's computes what `torch.nn.TransformerEncoder` does with post-LayerNorm, GELU, no
dropout and no mask. The residual sites are therefore read after each LayerNorm.

Nanda et al.'s is one causal ReLU layer with no LayerNorm, and biases in the MLP only. Only the last
position is ever read, and no other feeds it. So the block computes that position alone, and its
sites after `hook_resid_pre` have one row. The weights have the names and shapes of their files.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformer_lens import HookedRootModule
from transformer_lens.hook_points import HookPoint

from .settings import Architecture, Task

POSITIONS = 3


def _unchanged(x: Tensor) -> Tensor:
    """`nn.Identity` would be listed as a site."""
    return x


class Block(nn.Module):
    """Given a `norm_width`, a LayerNorm follows each addition to the residual stream."""

    def __init__(
        self, attn: nn.Module, mlp: nn.Module, norm_width: int = 0, last_only: bool = False
    ) -> None:
        super().__init__()
        # A saved optimizer state goes by the order of the parameters.
        self.attn = attn
        self.ln1 = nn.LayerNorm(norm_width) if norm_width else _unchanged
        self.mlp = mlp
        self.ln2 = nn.LayerNorm(norm_width) if norm_width else _unchanged
        self.last_only = last_only
        self.hook_resid_pre = HookPoint()
        self.hook_attn_out = HookPoint()
        self.hook_resid_mid = HookPoint()
        self.hook_mlp_out = HookPoint()
        self.hook_resid_post = HookPoint()

    def forward(self, x: Tensor) -> Tensor:
        x = self.hook_resid_pre(x)
        kept = x[:, -1:] if self.last_only else x
        x = self.hook_resid_mid(self.ln1(kept + self.hook_attn_out(self.attn(x))))
        output: Tensor = self.hook_resid_post(self.ln2(x + self.hook_mlp_out(self.mlp(x))))
        return output


class EncoderAttention(nn.Module):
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


class GeluMlp(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.up = nn.Linear(shape.width, shape.mlp_width)
        self.down = nn.Linear(shape.mlp_width, shape.width)
        self.hook_pre = HookPoint()
        self.hook_post = HookPoint()

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.down(self.hook_post(F.gelu(self.hook_pre(self.up(x)))))
        return output


class GrokkingTransformer(HookedRootModule):
    """Maps (batch, 3) tokens to (batch, vocabulary) logits."""

    def __init__(self, vocabulary: int, shape: Architecture, seed: int = 0) -> None:
        super().__init__()
        self.shape = shape
        with torch.random.fork_rng(devices=[]):
            self.embed = nn.Embedding(vocabulary, shape.width)
            self.pos_embed = nn.Embedding(POSITIONS, shape.width)
            self.blocks = nn.ModuleList(
                Block(EncoderAttention(shape), GeluMlp(shape), shape.width)
                for _ in range(shape.layers)
            )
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


def _weight(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


class LastTokenAttention(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        each = shape.heads, shape.width // shape.heads, shape.width
        self.W_K, self.W_Q, self.W_V = _weight(*each), _weight(*each), _weight(*each)
        self.W_O = _weight(shape.width, shape.width)
        self.hook_pattern = HookPoint()

    def forward(self, x: Tensor) -> Tensor:
        query = torch.einsum("bd,hed->bhe", x[:, -1], self.W_Q) * self.W_Q.shape[1] ** -0.5
        scores = torch.einsum("bhe,hed->bhd", query, self.W_K) @ x.mT
        pattern = self.hook_pattern(scores.softmax(-1)[:, :, None])[:, :, 0]
        mixed = torch.einsum("bhd,hed->bhe", pattern @ x, self.W_V)
        return mixed.flatten(1)[:, None] @ self.W_O.T


class ReluMlp(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.W_in, self.b_in = _weight(shape.mlp_width, shape.width), _weight(shape.mlp_width)
        self.W_out, self.b_out = _weight(shape.width, shape.mlp_width), _weight(shape.width)
        self.hook_pre = HookPoint()
        self.hook_post = HookPoint()

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.hook_post(self.hook_pre(F.linear(x, self.W_in, self.b_in)).relu())
        return F.linear(hidden, self.W_out, self.b_out)


class OneLayerTransformer(HookedRootModule):
    """Maps (batch, positions) tokens to (batch, vocabulary) logits. The last token is `=`."""

    def __init__(self, task: Task, shape: Architecture, seed: int = 0) -> None:
        super().__init__()
        vocabulary = task.symbols + 1
        self.shape = shape
        self.embed = nn.ParameterDict({"W_E": _weight(shape.width, vocabulary)})
        self.pos_embed = nn.ParameterDict({"W_pos": _weight(task.positions, shape.width)})
        self.hook_embed = HookPoint()
        mlp = ReluMlp(shape)
        self.blocks = nn.ModuleList([Block(LastTokenAttention(shape), mlp, last_only=True)])
        self.unembed = nn.ParameterDict({"W_U": _weight(shape.width, vocabulary)})
        generator = torch.Generator().manual_seed(seed)
        for weight in self.parameters():
            if weight is not mlp.b_in and weight is not mlp.b_out:
                spread = vocabulary if weight is self.unembed["W_U"] else shape.width
                nn.init.normal_(weight, std=spread**-0.5, generator=generator)
        self.setup()  # type: ignore[no-untyped-call]

    @property
    def embedding(self) -> Tensor:
        """(vocabulary, width)"""
        table: Tensor = self.embed["W_E"].T
        return table

    @property
    def neuron_logit_map(self) -> Tensor:
        """(vocabulary, neurons): W_U·W_out."""
        weights: Tensor = self.unembed["W_U"].T @ self.get_parameter("blocks.0.mlp.W_out")
        return weights

    def forward(self, tokens: Tensor) -> Tensor:
        embedded = F.embedding(tokens, self.embedding.contiguous())
        x = self.blocks[0](self.hook_embed(embedded) + self.pos_embed["W_pos"])
        logits: Tensor = x[:, -1] @ self.unembed["W_U"]
        return logits
