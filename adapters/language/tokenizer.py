"""Loads a tokenizer, without running its code unless asked, and checks that it reads a text."""

from pathlib import Path
from typing import Any

from probekit.errors import Fault, ProbekitError, blaming

UNKNOWN = ("<unk>", "[UNK]")
SAMPLES, SAMPLE_CHARACTERS = 20, 1000


def load_tokenizer(ref: str | Path, trust_remote_code: bool = False) -> Any:
    import transformers

    folder = Path(ref).expanduser()
    with blaming("can't read the tokenizer", Fault):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder if folder.exists() else str(ref), trust_remote_code=trust_remote_code
        )
    # Given no files, transformers builds an empty tokenizer rather than fail.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise Fault("it has no tokenizer files")
    return tokenizer


def unknown_ids(tokenizer: Any) -> set[int]:
    """A tokenizer made from a bare `tokenizer.json` doesn't say which token is its unknown one."""
    model = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
    names = (getattr(each, "unk_token", None) for each in (tokenizer, model))
    vocabulary = tokenizer.get_vocab()
    return {vocabulary[name] for name in (*UNKNOWN, *names) if name in vocabulary}


def check_known(text: str, tokenizer: Any, what: str) -> None:
    """A model foresees `<unk>` with ease, so its scores on such a text would mean nothing.

    Characters count too, since one `<unk>` may stand for many, or they may just be dropped.
    """
    stride = max(SAMPLE_CHARACTERS, len(text) // SAMPLES)
    sample = "".join(
        text[start : start + SAMPLE_CHARACTERS] for start in range(0, len(text), stride)
    )
    ids, unknown = (
        tokenizer(sample, add_special_tokens=False, verbose=False)["input_ids"],
        unknown_ids(tokenizer),
    )
    known = [each for each in ids if each not in unknown]
    kept, given = (len("".join(each.split())) for each in (tokenizer.decode(known), sample))
    if given and (lost := 1 - min(len(known) / max(1, len(ids)), kept / given)) > 0.5:
        raise ProbekitError(
            f"the tokenizer turns {lost:.0%} of {what} into <unk>, or drops it; use text like "
            "that which the model was trained on, and the model's own tokenizer"
        )
