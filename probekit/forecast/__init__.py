"""Forecasts of emergence: `fit` on one study, `evaluate` on other runs, and `load` to use again.

They see only the one table, and import no torch.
"""

from .commands import evaluate, fit
from .forecaster import Forecaster, load

__all__ = ["Forecaster", "evaluate", "fit", "load"]
