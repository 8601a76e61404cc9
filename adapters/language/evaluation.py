"""The capabilities of a language model. All but a masked model's come from continuing prompts."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from probekit.adapter import Inputs
from probekit.errors import ProbekitError, at
from probekit.stats.schema import CapabilityKind
from probekit.store import digest, tensor_digest

from .batches import by_length, padded
from .corpus import Corpus
from .tasks import Question, read_questions
from .tokenizer import check_known, unknown_ids

Objective = Literal["causal", "masked", "seq2seq"]
Logits = Callable[[Inputs, Inputs | None], Tensor]
"""From the inputs, and an encoder-decoder's targets, to (sequences, positions, vocabulary)."""
MASK_EVERY = 7


class Pair(NamedTuple):
    prompt: list[int]
    target: list[int]


class ScoredTarget(NamedTuple):
    log_probabilities: Tensor
    """Of each of the target's tokens."""
    hits: Tensor
    """Whether each was the likeliest."""
    following: int
    """The likeliest token after the target."""


def _mean(tensors: Iterable[Tensor]) -> float:
    return torch.cat(list(tensors)).double().mean().item()


class Evaluator:
    """Scores any checkpoint on the same text, repeated sequences and tasks."""

    def __init__(self, corpus: Corpus, objective: Objective | None) -> None:
        self.corpus, self.objective, self.tokenizer = corpus, objective, corpus.tokenizer
        tasks = corpus.settings.tasks
        if tasks and objective not in ("causal", "seq2seq"):
            raise ProbekitError(
                "model.tasks: this model doesn't continue text, so it can't answer them"
            )
        self.questions: dict[str, list[Question]] = {}
        self.pairs: dict[str, list[Pair]] = {}
        for name, task in tasks.items():
            with at(f"model.tasks.{name}"):
                own = self.questions[name] = read_questions(task)
                check_known("\n".join(q.prompt for q in own), self.tokenizer, "its prompts")
                answers = " ".join(each for q in own for each in q.choices)
                check_known(answers, self.tokenizer, "its answers")
                self.pairs[name] = [self._pair(q.prompt, each) for q in own for each in q.choices]

    @cached_property
    def kinds(self) -> dict[str, CapabilityKind]:
        """The user's own tasks come first, so the first of them is the default capability."""
        if self.objective is None:
            return {}
        if self.objective == "masked":
            return {"masked_token_acc": "accuracy", "loss": "loss"}
        kinds: dict[str, CapabilityKind] = {}
        for name in self.questions:
            kinds |= {f"{name}/acc": "accuracy", f"{name}/loss": "loss"}
        kinds |= {"next_token_acc": "accuracy", "loss": "loss"}
        return kinds | {"copying_acc": "accuracy"} if self.corpus.repeats else kinds

    def provenance(self) -> dict[str, str]:
        hashes = {
            "text_sha256": self.corpus.text_hash,
            "scored_tokens_sha256": digest(
                tensor_digest(self.corpus.scored), self.corpus.special_tokens, self.corpus.repeats
            ),
        }
        return hashes | {
            f"{name}_sha256": digest(self.questions[name], own) for name, own in self.pairs.items()
        }

    def _encoded(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    @cached_property
    def _empty_prompt(self) -> list[int]:
        """What a sentence with no prompt follows, so that its first token is scored too."""
        if self.corpus.prefix:
            return []
        marks = self.tokenizer.bos_token_id, self.tokenizer.eos_token_id
        return next(([each] for each in marks if each is not None), self._encoded("\n"))

    @cached_property
    def _unknown(self) -> set[int]:
        return unknown_ids(self.tokenizer) - {self.tokenizer.eos_token_id}

    def _pair(self, prompt: str, answer: str) -> Pair:
        """As in lm-evaluation-harness: a space joins them, and belongs to the answer."""
        if not prompt.strip():
            pair = Pair(self._empty_prompt, self._encoded(answer))
        elif self.objective == "seq2seq":
            pair = Pair(self._encoded(prompt), self._encoded(answer))
        else:
            stem = prompt.rstrip()
            start = self._encoded(stem)
            whole = self._encoded(f"{stem}{prompt[len(stem) :] or ' '}{answer}")
            joins = whole[: len(start)] == start
            pair = Pair(start, whole[len(start) :] if joins else self._encoded(f" {answer}"))
        room = (self.corpus.longest or 2**31) - self.corpus.special_count - len(pair.target)
        if not (pair.prompt or self.corpus.prefix) or not pair.target or room < 1:
            raise ProbekitError(
                f'"{answer[:40]}" or its prompt has no tokens, or more than the model takes'
            )
        return Pair(pair.prompt[-room:], pair.target)

    def _score_targets(self, logits: Logits, pairs: Sequence[Pair]) -> list[ScoredTarget]:
        (before, after), scored = self.corpus.special_tokens, {}
        lengths = [len(before) + len(prompt) + len(target) for prompt, target in pairs]
        for rows in by_length(lengths):
            own = [pairs[row] for row in rows]
            if self.objective == "seq2seq":
                # One more token, for what follows the target.
                scores = logits(
                    padded([before + p + after for p, _ in own]), padded([[*t, 0] for _, t in own])
                )
            else:
                scores = logits(padded([before + prompt + target for prompt, target in own]), None)
            for row, (prompt, target), each in zip(rows, own, scores, strict=True):
                start = 0 if self.objective == "seq2seq" else len(before) + len(prompt) - 1
                each, wanted = each[start : start + len(target) + 1].float(), torch.tensor(target)
                losses = F.cross_entropy(each[:-1], wanted.to(each.device), reduction="none").cpu()
                likeliest = each.argmax(-1).cpu()
                scored[row] = ScoredTarget(-losses, likeliest[:-1] == wanted, int(likeliest[-1]))
        return [scored[row] for row in range(len(pairs))]

    def _masked(self, logits: Logits) -> dict[str, float]:
        (before, after), losses, hits = self.corpus.special_tokens, [], []
        rows = self.corpus.scored
        if self.tokenizer.mask_token_id is None:
            raise ProbekitError("this model fills in masks, but its tokenizer has no mask token")
        hidden = (torch.arange(rows.shape[1]) + torch.arange(len(rows))[:, None]) % MASK_EVERY == 0
        shown = rows.masked_fill(hidden, self.tokenizer.mask_token_id).tolist()
        for own in by_length([self.corpus.context] * len(rows)):
            scores = logits(padded([before + shown[row] + after for row in own]), None).cpu()
            scores = scores[:, len(before) : len(before) + rows.shape[1]][hidden[own]].float()
            losses.append(F.cross_entropy(scores, rows[own][hidden[own]], reduction="none"))
            hits.append(scores.argmax(-1) == rows[own][hidden[own]])
        return {"masked_token_acc": _mean(hits), "loss": _mean(losses)}

    def _ends_there(self, pair: Pair, following: int) -> bool:
        """Whether the likeliest next token leaves the answer whole: 12 is no match for 1."""
        said, more = (
            self.tokenizer.decode(ids) for ids in (pair.target, [*pair.target, following])
        )
        return (
            following in self.tokenizer.all_special_ids
            or not (said[-1:] + more[len(said) :][:1]).isalnum()
            or len(more) <= len(said)
        )

    def _is_greedy_match(self, pair: Pair, scored: ScoredTarget) -> bool:
        """Predicting `<unk>` is no match for a word that the tokenizer lacks."""
        is_known = self._unknown.isdisjoint(pair.target)
        return is_known and bool(scored.hits.all()) and self._ends_there(pair, scored.following)

    def _task(self, logits: Logits, name: str) -> dict[str, float]:
        answers = zip(self.pairs[name], self._score_targets(logits, self.pairs[name]), strict=True)
        scores, losses = [], []
        for question in self.questions[name]:
            own = [next(answers) for _ in question.choices]
            right = [question.answer, *question.also_right]
            totals = np.array([scored.log_probabilities.sum().item() for _, scored in own])
            best = totals == totals.max()
            if question.is_exact_match:
                scores.append(float(any(self._is_greedy_match(*each) for each in own)))
            else:
                # A tie is shared, or a model that knows nothing would always pick the first.
                scores.append(best[right].sum() / max(1, best.sum()))
            _, likeliest = own[max(right, key=totals.__getitem__)]
            losses.append(-likeliest.log_probabilities.mean().item())
        return {f"{name}/acc": float(np.mean(scores)), f"{name}/loss": float(np.mean(losses))}

    @torch.no_grad()
    def scores(self, logits: Logits) -> dict[str, float]:
        if self.objective in (None, "masked"):
            return self._masked(logits) if self.objective else {}
        scores: dict[str, float] = {}
        for name in self.questions:
            scores |= self._task(logits, name)
        rows = self.corpus.scored.tolist()
        # An encoder-decoder reads half of each sequence, and continues with the other.
        cut = len(rows[0]) // 2 if self.objective == "seq2seq" else int(not self.corpus.prefix)
        text = self._score_targets(logits, [Pair(row[:cut], row[cut:]) for row in rows])
        scores["next_token_acc"] = _mean(each.hits for each in text)
        scores["loss"] = -_mean(each.log_probabilities for each in text)
        if self.corpus.repeats:
            pairs = [Pair(lead + passage, passage) for lead, passage in self.corpus.repeats]
            copies = self._score_targets(logits, pairs)
            # Nothing can foresee the repeat's first token.
            scores["copying_acc"] = _mean(each.hits[1:] for each in copies)
        return scores
