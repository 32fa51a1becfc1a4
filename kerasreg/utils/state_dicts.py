"""Validation of stored state before it is restored."""

from collections.abc import Iterable

from kerasreg_base.errors import KerasregError


def check_state_keys(owner: str, keys: Iterable[str], expected_keys: Iterable[str]) -> None:
    """Raise unless the stored state of `owner` has exactly the `expected_keys`."""
    keys, expected_keys = set(keys), set(expected_keys)
    if keys != expected_keys:
        raise KerasregError(
            f"The stored state of {owner} must have the keys {sorted(expected_keys)}. "
            f"Missing: {sorted(expected_keys - keys)}. Unknown: {sorted(keys - expected_keys)}."
        )
