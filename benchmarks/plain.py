"""The paper's model and SAE in plain torch: the benchmarks' peers, and the tests' references."""

import torch
import torch.nn.functional as F
from torch import nn

from probekit.sae.model import SAE, Weights
from probekit.sae.relu import initial_weights


class PlainTransformer(nn.Module):
    def __init__(self, vocabulary=97, width=128):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.pos_embedding = nn.Embedding(3, width)
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, 0, "gelu", batch_first=True)
        self.transformer = nn.TransformerEncoder(layer, 2)
        self.output = nn.Linear(width, vocabulary)

    def forward(self, tokens):
        x = self.embedding(tokens) + self.pos_embedding.weight
        return self.output(self.transformer(x)[:, -1])


def plain_relu_sae(x, settings, seed, fused=False):
    """The SAE and its last rate, from probekit's initial weights and order of batches."""
    generator = torch.Generator().manual_seed(seed)
    weights = initial_weights(settings, x.shape[1], generator)
    encoder, encoder_bias, decoder, decoder_bias = (w.to(x.device) for w in weights)
    trained = [encoder, decoder, *([encoder_bias, decoder_bias] if settings.biases else [])]
    optimizer = torch.optim.AdamW(
        [w.requires_grad_() for w in trained],
        settings.rate,
        weight_decay=settings.decay,
        fused=fused or None,
    )
    patience = settings.patience or settings.epochs
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=patience)
    for _ in range(settings.epochs):
        losses = []
        for rows in (
            torch.randperm(len(x), generator=generator).to(x.device).split(settings.batch_size)
        ):
            batch = x[rows]
            codes = F.linear(batch, encoder, encoder_bias).relu()
            loss = F.mse_loss(torch.addmm(decoder_bias, codes, decoder), batch)
            loss = loss + settings.l1 * codes.abs().mean()
            optimizer.zero_grad()
            loss.backward()
            if settings.clip:
                nn.utils.clip_grad_norm_(trained, settings.clip)
            optimizer.step()
            losses.append(loss.detach())
        schedule.step(torch.stack(losses).mean().item())
    weights = Weights(*(w.detach().cpu() for w in (encoder, encoder_bias, decoder, decoder_bias)))
    return SAE(weights), optimizer.param_groups[0]["lr"]


class PlainTopK:
    """The TopK SAE's step, by autograd."""

    def __init__(self, weights, k):
        self.k, self.weights = k, Weights(*(w.clone().requires_grad_() for w in weights))
        self.optimizer = torch.optim.Adam(self.weights)
        self.fired = torch.zeros(len(weights.encoder), dtype=torch.bool)

    def __call__(self, x, rate):
        encoder, encoder_bias, decoder, decoder_bias = self.weights
        scores = F.linear(x, encoder, encoder_bias)
        values, features = scores.topk(self.k)
        codes = torch.zeros_like(scores).scatter(-1, features, values.relu())
        self.optimizer.zero_grad()
        ((codes @ decoder + decoder_bias - x).square().sum() / len(x)).backward()
        with torch.no_grad():
            decoder.grad -= (decoder.grad * decoder).sum(1, keepdim=True) * decoder
            self.optimizer.param_groups[0]["lr"] = rate
            self.optimizer.step()
            decoder /= decoder.norm(dim=1, keepdim=True)
            self.fired |= (codes > 0).any(0)
