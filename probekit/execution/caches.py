"""Gives Numba, matplotlib and Hugging Face a place for their caches where home is read-only."""

import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path


def _is_writable(folder: Path) -> bool:
    """Or could be made."""
    nearest = next(filter(os.path.exists, (folder, *folder.parents)))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def ensure_cache_home() -> None:
    """They all follow XDG_CACHE_HOME. It is left alone unless nothing could be written there."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    if sys.platform == "win32" or _is_writable(usual):
        return
    with suppress(OSError):
        own = Path(tempfile.gettempdir(), f"probekit-cache-{os.getuid()}")
        own.mkdir(0o700, exist_ok=True)
        # Numba's cache holds code, so no other user may have made the folder, or write to it.
        if (found := own.lstat()).st_uid == os.getuid() and found.st_mode == stat.S_IFDIR | 0o700:
            # A container may come with its models and its login.
            if os.access(usual / "huggingface", os.R_OK):
                os.environ.setdefault("HF_HOME", str(usual / "huggingface"))
            os.environ["XDG_CACHE_HOME"] = str(own)
