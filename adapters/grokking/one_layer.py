"""Nanda et al.'s model: one causal ReLU layer with no LayerNorm, and biases in the MLP only.

Only the last position is ever read, and with one layer no other feeds it. So the block computes
that position alone, and its sites after `hook_resid_pre` have one row. The weights have the names
and shapes of the authors' files.
"""

import torch
from torch import Tensor, nn
from transformer_lens import HookedRootModule
from transformer_lens.hook_points import HookPoint

from .settings import Architecture, Task


def _weight(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


class Attention(nn.Module):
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


class Mlp(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.W_in, self.b_in = _weight(shape.mlp_width, shape.width), _weight(shape.mlp_width)
        self.W_out, self.b_out = _weight(shape.width, shape.mlp_width), _weight(shape.width)
        self.hook_pre = HookPoint()
        self.hook_post = HookPoint()

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.hook_post(self.hook_pre(nn.functional.linear(x, self.W_in, self.b_in)).relu())
        return nn.functional.linear(hidden, self.W_out, self.b_out)


class Block(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.hook_resid_pre = HookPoint()
        self.attn = Attention(shape)
        self.hook_attn_out = HookPoint()
        self.hook_resid_mid = HookPoint()
        self.mlp = Mlp(shape)
        self.hook_mlp_out = HookPoint()
        self.hook_resid_post = HookPoint()

    def forward(self, x: Tensor) -> Tensor:
        x = self.hook_resid_pre(x)
        x = self.hook_resid_mid(x[:, -1:] + self.hook_attn_out(self.attn(x)))
        output: Tensor = self.hook_resid_post(x + self.hook_mlp_out(self.mlp(x)))
        return output


class OneLayerTransformer(HookedRootModule):
    """Maps (batch, positions) tokens to (batch, vocabulary) logits. The last token is `=`."""

    def __init__(self, task: Task, shape: Architecture, seed: int = 0) -> None:
        super().__init__()
        vocabulary = task.symbols + 1
        self.shape = shape
        self.embed = nn.ParameterDict({"W_E": _weight(shape.width, vocabulary)})
        self.pos_embed = nn.ParameterDict({"W_pos": _weight(task.positions, shape.width)})
        self.hook_embed = HookPoint()
        self.blocks = nn.ModuleList([block := Block(shape)])
        self.unembed = nn.ParameterDict({"W_U": _weight(shape.width, vocabulary)})
        generator = torch.Generator().manual_seed(seed)
        for weight in self.parameters():
            if weight is not block.mlp.b_in and weight is not block.mlp.b_out:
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
        embedded = nn.functional.embedding(tokens, self.embedding.contiguous())
        x = self.blocks[0](self.hook_embed(embedded) + self.pos_embed["W_pos"])
        logits: Tensor = x[:, -1] @ self.unembed["W_U"]
        return logits
