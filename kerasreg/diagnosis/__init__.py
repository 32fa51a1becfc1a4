"""`kr.diagnose`: detection of overfitting and underfitting, with evidence and suggestions."""

from kerasreg.diagnosis.api import diagnose
from kerasreg.diagnosis.result import Diagnosis

__all__ = ["Diagnosis", "diagnose"]
