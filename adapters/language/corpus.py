"""The user's text as sequences of tokens, which are the same at every checkpoint."""

import hashlib
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from probekit.adapter import Inputs
from probekit.errors import ProbekitError, suggestion

from .settings import DEFAULT_CONTEXT, LanguageSettings
from .text import read_text
from .tokenizer import check_known

PIECE_CHARACTERS = 10_000
PIECES_AT_ONCE = 64
LONGEST_REPEAT = 24
REPEATS_PER_SEQUENCE = 2
# Random tokens are drawn from those of this much text, so that the model has met them.
KNOWN_TOKENS = 20_000


def tokens_of(text: str, tokenizer: Any) -> Tensor:
    """In pieces, which keeps memory flat and lets the tokenizer use all cores."""
    pieces = [
        text[start : start + PIECE_CHARACTERS] for start in range(0, len(text), PIECE_CHARACTERS)
    ]
    stream = []
    for start in range(0, len(pieces), PIECES_AT_ONCE):
        encoded = tokenizer(
            pieces[start : start + PIECES_AT_ONCE], add_special_tokens=False, verbose=False
        )
        stream += [torch.tensor(ids, dtype=torch.int32) for ids in encoded["input_ids"]]
    return torch.cat(stream).long()


def _unpadded(rows: Tensor) -> Inputs:
    return Inputs(rows, torch.ones_like(rows, dtype=torch.bool))


class Corpus:
    """Nothing is read until it is asked for."""

    def __init__(
        self,
        settings: LanguageSettings,
        tokenizer: Any,
        longest: int | None,
        vocabulary: int,
        text: str | None = None,
    ) -> None:
        """`longest` is how many tokens the model takes. `text` stands in for `settings.text`."""
        self.settings, self.tokenizer, self._text = settings, tokenizer, text
        self.longest, self.vocabulary = longest, vocabulary
        self.context = settings.context or min(DEFAULT_CONTEXT, longest or DEFAULT_CONTEXT)
        if longest and self.context > longest:
            raise ProbekitError(
                f"model.context is {self.context:,}, but the model takes {longest:,} tokens"
            )

    @cached_property
    def text(self) -> str:
        return self._text or read_text(self.settings.text)

    @property
    def text_hash(self) -> str:
        return hashlib.sha256(self.text.encode(errors="replace")).hexdigest()

    @cached_property
    def special_tokens(self) -> tuple[list[int], list[int]]:
        """What the tokenizer puts before and after any text, such as a start token."""
        ids = self.tokenizer("a")["input_ids"]
        own = self.tokenizer("a", add_special_tokens=False)["input_ids"]
        start = next(i for i in range(len(ids) + 1) if ids[i : i + len(own)] == own)
        return ids[:start], ids[start + len(own) :]

    @property
    def prefix(self) -> list[int]:
        return self.special_tokens[0]

    @property
    def special_count(self) -> int:
        return sum(map(len, self.special_tokens))

    @property
    def body(self) -> int:
        return max(1, self.context - self.special_count)

    def _with_special_tokens(self, rows: Tensor) -> Inputs:
        before, after = (
            torch.tensor(ids, dtype=torch.long).expand(len(rows), -1) for ids in self.special_tokens
        )
        return _unpadded(torch.hstack([before, rows, after]))

    @cached_property
    def _bodies(self) -> Tensor:
        """Cut to length and shuffled, so that any first few are a fair sample of the text."""
        check_known(self.text, self.tokenizer, "the text (model.text sets it)")
        tokens = tokens_of(self.text, self.tokenizer)
        if (count := len(tokens) // self.body) == 0:
            raise ProbekitError(
                f"the text has {len(tokens)} tokens, fewer than the {self.body} of model.context"
            )
        if tokens.max() >= self.vocabulary:
            raise ProbekitError(
                f"the tokenizer gives tokens beyond the model's {self.vocabulary:,}"
            )
        order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
        return tokens[: count * self.body].view(count, self.body)[order]

    @cached_property
    def sequences(self) -> Inputs:
        return self._with_special_tokens(self._bodies)

    @property
    def scored(self) -> Tensor:
        """(sequences, tokens), without the special tokens."""
        return self._bodies[: self.settings.scored_sequences]

    @cached_property
    def repeats(self) -> list[tuple[list[int], list[int]]]:
        """Distinct random tokens: a lead-in, and a passage that is then repeated.

        The lead-ins differ in length and so do the passages, so position alone can't predict them.
        """
        known = self._bodies.flatten()[:KNOWN_TOKENS].unique()
        generator = torch.Generator().manual_seed(0)
        most = min(LONGEST_REPEAT, self.body // 2, len(known) // 2)
        found = []
        count = REPEATS_PER_SEQUENCE * self.settings.scored_sequences if most > 1 else 0
        for number in range(count):
            length = most - number % (most // 2)
            drawn = known[torch.randperm(len(known), generator=generator)].tolist()
            found.append((drawn[length : 2 * most - length], drawn[:length]))
        return found

    def inputs(self, name: str | None) -> Inputs:
        if name in (None, "text"):
            return self.sequences
        if name == "repeats" and self.repeats:
            rows = [lead + 2 * passage for lead, passage in self.repeats]
            return self._with_special_tokens(torch.tensor(rows))
        raise ProbekitError(f'no "{name}"; {suggestion(str(name), ["text", "repeats"])}')
