"""The exception for invalid input, and helpers for its messages."""

import difflib
from collections.abc import Iterable


class KerasregError(ValueError):
    """An invalid argument, file or configuration. The message names the cause.

    Example:
        >>> try:
        ...     kr.Dropout(1.5)
        ... except kr.KerasregError as error:
        ...     print(isinstance(error, ValueError))
        True
    """

    # Tracebacks show the public name.
    __module__ = "kerasreg"


def suggest_names(name: object, valid_names: Iterable[str], max_count: int = 20) -> str:
    """Return a sentence with the closest matches of `name`, or with a list of `valid_names` if none is close."""
    name_by_lowercase = {valid_name.lower(): valid_name for valid_name in valid_names}
    matches = difflib.get_close_matches(str(name).lower(), name_by_lowercase, n=3)
    if len(name_by_lowercase) == 1:
        matches = list(name_by_lowercase)
    if matches:
        return f"Did you mean {' or '.join(repr(name_by_lowercase[match]) for match in matches)}?"
    return f"Choose from: {format_names(name_by_lowercase.values(), max_count)}."


def format_names(names: Iterable[object], max_count: int = 40) -> str:
    """Join `names` with commas, truncated to `max_count`."""
    strings = [str(name) for name in names]
    suffix = f" and {len(strings) - max_count} more" if len(strings) > max_count else ""
    return ", ".join(strings[:max_count]) + suffix
