"""Loads a tokenizer, without running its code unless asked."""

from pathlib import Path
from typing import Any

from probekit.errors import Fault, blaming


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
