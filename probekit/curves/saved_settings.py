"""The settings that a script saves beside its log, such as `config.json` or `hparams.yaml`."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd
from ruamel.yaml import YAML

from probekit.errors import blaming

from .log import ENCODING, NotALog, Part, ReadNotes

NAME = re.compile(
    r"(config|args|hparams|hyperparameters|params|options)\.(json|ya?ml)", re.IGNORECASE
)
MAX_BYTES = 10**6


def _read(path: Path) -> dict[str, str]:
    with blaming("its settings can't be read", NotALog):
        text = path.read_text(ENCODING)
        # The base loader makes only text, lists and mappings, whatever tags the file has.
        content: Any = (
            json.loads(text) if path.suffix.lower() == ".json" else YAML(typ="base").load(text)
        )
        flat = pd.json_normalize(content or {}, max_level=3).to_dict("records")
    pairs = (pair for record in flat[:1] for pair in record.items())
    return {str(name): str(value) for name, value in pairs if not isinstance(value, dict | list)}


def add_saved_settings(parts: list[Part], root: Path, notes: ReadNotes) -> None:
    """From each part's own folder. The settings of a lone run tell nothing apart."""
    found: dict[Path, dict[str, str]] = {}
    for part in parts if len(parts) > 1 else ():
        folder = root / part.place if (root / part.place).is_dir() else (root / part.place).parent
        if folder not in found:
            found[folder] = {}
            for path in sorted(folder.iterdir()) if folder.is_dir() else ():
                try:
                    if NAME.fullmatch(path.name) and path.stat().st_size <= MAX_BYTES:
                        found[folder] |= _read(path)
                        notes.unread.pop(path.relative_to(root).as_posix(), None)
                except NotALog as error:
                    notes.unread[path.relative_to(root).as_posix()] = str(error)
        part.settings = found[folder] | part.settings
