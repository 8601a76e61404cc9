"""What kind of curve a metric is, and in which unit. A name is weak evidence, so values count."""

from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np

from .schema import CapabilityKind, words_of
from .table import Values

SPLIT_WORDS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test"}
PERPLEXITY_WORDS = {"ppl", "perplexity"}
LOSS_WORDS = {"loss", "losses", "nll", "xent", "ce", "bpb", "bpc", *PERPLEXITY_WORDS}
LOSS_PHRASES = ("cross entropy", "crossentropy", "bits per")
ERROR_WORDS = {"error", "err", "mse", "rmse", "mae", "wer", "cer", "fid", "kl", "regret", "cost"}
SCORE_WORDS = {"score", "reward", "return", "bleu", "rouge", "auc", "success", "win", "margin"}
ACCURACY_WORDS = {"acc", "accuracy", "em", "match", "f", "precision", "recall", "pass", "top"}
# After "loss", these make the name of something else, as in `loss_scale`.
OTHER_WORDS = {
    *("scale", "norm", "weight", "coef", "coefficient", "sharpness", "curvature", "recovered"),
    *("gap", "ratio", "std", "variance", "acc", "accuracy"),
}
# A share may pass 0 or 1 by this much, through rounding or smoothing.
OVERSHOOT = 0.05
# A loss that stays above 1 and falls by this factor is a perplexity, whatever its name.
PERPLEXITY_RANGE = 100


def _last_of(words: list[str], wanted: set[str]) -> int:
    return max((place for place, word in enumerate(words) if word in wanted), default=-1)


@cache
def is_named_loss(metric: str) -> bool:
    normalized = " ".join("loss" if word.endswith("loss") else word for word in words_of(metric))
    for phrase in LOSS_PHRASES:
        normalized = normalized.replace(phrase, "loss")
    words = normalized.split()
    is_in_bits = set(words) - SPLIT_WORDS == {"bits"}
    return is_in_bits or _last_of(words, LOSS_WORDS) > _last_of(words, OTHER_WORDS)


def _direction(runs: Sequence[Values]) -> int:
    """1 if the curve mostly moves up from its start, -1 if mostly down, and otherwise 0."""
    up = down = 0.0
    for values in runs:
        start = np.median(values[: max(1, len(values) // 20)])
        # The medians of threes, so that one stray value decides nothing.
        steady = np.median([values, np.roll(values, 1), np.roll(values, 2)], axis=0)[2:]
        up += steady.max(initial=start) - start
        down += start - steady.min(initial=start)
    return int(up > 3 * down) - int(down > 3 * up)


def is_loss(metric: str, runs: Sequence[Values]) -> bool:
    """Whether it is one of the model's losses. `runs` has its values in each run."""
    if not is_named_loss(metric):
        return False
    is_plain = len(set(words_of(metric)) - SPLIT_WORDS) == 1
    if is_plain and min(values.max() for values in runs) > 0:
        return True
    # A test loss may climb for a while, but a curve that ends near its highest is something else.
    ends_high = np.mean([v[-1] - v[0] > 0.5 * np.ptp(v) for v in runs]) > 0.5
    return not (ends_high and _direction(runs) > 0)


def is_named_falling(metric: str) -> bool:
    return is_named_loss(metric) or not ERROR_WORDS.isdisjoint(words_of(metric))


def kind_of(metric: str, runs: Sequence[Values]) -> CapabilityKind:
    words = words_of(metric)
    falling, rising = _last_of(words, LOSS_WORDS | ERROR_WORDS), _last_of(words, ACCURACY_WORDS)
    low, high = min(values.min() for values in runs), max(values.max() for values in runs)
    is_accuracy = rising > falling and (falling < 0 or words[rising] != "top")
    if not is_accuracy and (falling >= 0 or SCORE_WORDS.isdisjoint(words)):
        direction = _direction(runs)
        # A negated loss rises towards zero.
        if (is_named_falling(metric) and not (high <= 0 < direction)) or direction < 0:
            return "loss"
    top = 100 if is_accuracy else 1
    return "accuracy" if low >= -OVERSHOOT * top and high <= (1 + OVERSHOOT) * top else "score"


def is_in_percent(highest: Values | float) -> np.ndarray:
    """Of an accuracy that has reached `highest`."""
    return np.asarray(highest > 1 + OVERSHOOT)


def unit_of(runs: Sequence[Values], kind: CapabilityKind) -> Literal[1, 100]:
    """100 for an accuracy in percent."""
    return 100 if kind == "accuracy" and any(is_in_percent(v.max()) for v in runs) else 1


def is_perplexity(metric: str, runs: Sequence[Values]) -> bool:
    """Of a curve that falls. A perplexity is the exponential of a loss."""
    low, high = min(values.min() for values in runs), max(values.max() for values in runs)
    is_named = not PERPLEXITY_WORDS.isdisjoint(words_of(metric)) and "log" not in words_of(metric)
    start = np.median([values[0] for values in runs])
    return bool(low > 0 if is_named else low >= 1 and min(start, high) >= PERPLEXITY_RANGE * low)
