"""Fingerprints that decide whether a stored resume state or tuning study belongs to the current call."""

from kerasreg.fingerprints.hasher import UNKNOWN
from kerasreg.fingerprints.initial_weights import hash_loaded_weights
from kerasreg.fingerprints.training_runs import (
    Fingerprint,
    find_differences,
    fingerprint_fit,
    fingerprint_fit_data,
    fingerprint_model,
    hash_search,
)

__all__ = [
    "UNKNOWN",
    "Fingerprint",
    "find_differences",
    "fingerprint_fit",
    "fingerprint_fit_data",
    "fingerprint_model",
    "hash_loaded_weights",
    "hash_search",
]
