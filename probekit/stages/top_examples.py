"""The samples that each drawn feature fires on most."""

import base64
from itertools import pairwise
from typing import Any

import numpy as np

from probekit.adapter import Run
from probekit.kernels import Ints
from probekit.report.privacy import scrubbed_pieces
from probekit.stages.probes import SaeJob
from probekit.stages.samples import origins

TEXTS, CELLS = 5, 300
TOKENS_BEFORE, TOKENS_AFTER = 12, 4


class TopExamples:
    """Each feature's strongest samples: cells of a grid, pieces of text, or inputs' numbers."""

    def __init__(self, run: Run, job: SaeJob) -> None:
        self.run, self.inputs = run, run.inputs(job.settings.inputs)
        self.origins = origins(
            self.inputs, job.settings, run.positions(job.site), job.samples.without or ()
        )
        self.cells = run.cells(self.inputs)
        otherwise = "text" if run.reads_text and run.tokenizer else "input"
        self.kind = otherwise if self.cells is None else "grid"
        self.texts: dict[str, list[str]] = {}

    def _text(self, row: int) -> list[str]:
        sequence, position = self.origins[row].tolist()
        tokens = self.inputs.tokens[sequence].tolist()
        start = max(0, position - TOKENS_BEFORE)
        # Decoding each longer piece keeps the spaces that tokens have only beside others.
        ends = start, position, position + 1, position + 1 + TOKENS_AFTER
        whole = self.run.tokenizer.decode(tokens)
        cuts = [0, *(len(self.run.tokenizer.decode(tokens[:end])) for end in ends), len(whole)]
        # Secrets are hidden before the cut, which might leave too little of one to be known.
        return scrubbed_pieces([whole[a:b] for a, b in pairwise(cuts)])[1:-1]

    def of(self, rows: Ints, codes: np.ndarray) -> Any:
        top = np.argsort(-codes, kind="stable")[: CELLS if self.kind == "grid" else TEXTS]
        rows, codes = rows[top], codes[top]
        if self.cells is not None:
            strengths = np.ceil(255 * codes / codes.max(initial=1e-30))
            packed = np.column_stack([self.cells.numpy()[self.origins[rows, 0]], strengths])
            return base64.b64encode(
                packed.astype(np.uint8 if self.cells.max() < 256 else "<u2").tobytes()
            ).decode()
        if self.kind == "text":
            self.texts |= {
                str(row): self._text(row) for row in rows.tolist() if str(row) not in self.texts
            }
        named = rows if self.kind == "text" else self.origins[rows, 0]
        return [
            [row, float(f"{code:.3g}")] for row, code in zip(named.tolist(), codes, strict=True)
        ]
