"""What every kind of result can do: draw itself, write itself, and show itself in a notebook."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probekit.receipts import receipt_in
from probekit.store import digest

from .drawing import drawn_files, figures_of
from .ownership import hashes_of
from .page import Sources, notebook_html
from .publish import publish

if TYPE_CHECKING:
    from .style import Figure


class Shown(ABC):
    folder: Path | None

    @property
    @abstractmethod
    def _sources(self) -> Sources: ...

    @abstractmethod
    def _tables(self) -> dict[str, bytes]:
        """All its files that aren't drawn."""

    @cached_property
    def figures(self) -> dict[str, "Figure"]:
        return figures_of(self._sources)

    def write(self, record: Mapping[str, Any], stamp: str | None = None) -> None:
        """`stamp` is that of all its inputs. What is already there isn't drawn again."""
        if self.folder is None:
            return
        tables = self._tables()
        content, receipt = digest(json.dumps(record), hashes_of(tables)), receipt_in(self.folder)
        if receipt is None or receipt.content != content:
            drawn = drawn_files(self._sources._replace(record=record), self.figures)
            receipt = publish(self.folder, tables | drawn, dict(record))
        receipt._replace(content=content, stamp=stamp, summary=repr(self)).leave(self.folder)

    def _repr_html_(self) -> str:
        first = next(iter(self.figures.values()), None)
        return notebook_html(self._sources, first._repr_png_() if first else None)
