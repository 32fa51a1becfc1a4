"""`kr.tune`: a search for techniques and their strengths."""

from kerasreg.tuning.api import tune
from kerasreg.tuning.result import TuningResult

__all__ = ["TuningResult", "tune"]
