"""Validation of scalar arguments."""

import math
import numbers
from collections.abc import Collection
from typing import cast

from kerasreg_base.errors import KerasregError, suggest_names


def check_choice[T](argument: str, value: T, choices: Collection[object]) -> T:
    if value not in list(choices):
        raise KerasregError(f"Unknown {argument} {value!r}. {suggest_names(value, map(str, choices))}")
    return value


def check_number(
    argument: str, value: object, *, below: float = math.inf, at_most: float = math.inf, positive: bool = False
) -> float:
    """Return `value` as a float, or raise unless it is finite, non-negative and within the bounds."""
    number = cast(float, value) if isinstance(value, numbers.Real) and not isinstance(value, bool) else math.nan
    if 0 <= number < below and number <= at_most and (number > 0 or not positive):
        return float(number)
    expected_range = "above 0" if positive else "at least 0"
    if below < math.inf:
        expected_range += f" and below {below:g}"
    if at_most < math.inf:
        expected_range += f" and at most {at_most:g}"
    raise KerasregError(f"{argument} must be a number {expected_range}. Received: {value!r}")


def check_count(argument: str, value: object, *, at_least: int = 1) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= at_least:
        return int(value)
    raise KerasregError(f"{argument} must be an integer, at least {at_least}. Received: {value!r}")


def check_format_version(source: object, version: int, max_version: int) -> None:
    """Raise if the file or object `source` was stored by a later release."""
    if version > max_version:
        raise KerasregError(f"{source} is in format {version}, which requires a newer kerasreg.")
