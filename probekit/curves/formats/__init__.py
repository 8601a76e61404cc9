"""The formats of logs. A file is read by the first that matches it."""

from . import (
    arrays,
    delimited,
    lm_eval,
    mlflow,
    records,
    results,
    spreadsheet,
    tensorboard,
    text,
    trainer_state,
)
from .format import Format

FORMATS = (
    results.FORMAT,
    tensorboard.FORMAT,
    mlflow.FORMAT,
    records.JSON_LINES,
    trainer_state.FORMAT,
    lm_eval.FORMAT,
    records.JSON,
    arrays.NPZ,
    arrays.PARQUET,
    spreadsheet.FORMAT,
    delimited.FORMAT,
    text.FORMAT,
)

__all__ = ["FORMATS", "Format", "results"]
