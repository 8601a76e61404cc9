"""The formats of logs. A file is read by the first that matches it."""

from pkgutil import resolve_name

from .format import Format

# Each is a file in this folder, and a `Format` in it. The last takes any file that is given alone.
FORMATS: list[Format] = [
    resolve_name(f"{__name__}.{name}")
    for name in (
        "results:FORMAT",
        "tensorboard:FORMAT",
        "mlflow:FORMAT",
        "records:JSON_LINES",
        "trainer_state:FORMAT",
        "lm_eval:FORMAT",
        "records:JSON",
        "arrays:NPZ",
        "arrays:PARQUET",
        "spreadsheet:FORMAT",
        "delimited:FORMAT",
        "text:FORMAT",
    )
]
