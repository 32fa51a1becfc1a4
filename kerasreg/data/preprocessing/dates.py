"""Parsing of dates."""

import re

import numpy as np
import pandas as pd

# The kinds of date column, by the order of day and month in a date such as 01/02/2024.
UNAMBIGUOUS, DAY_FIRST, MONTH_FIRST = "date", "day-first date", "month-first date"

_TIME = r"([T ]\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?( ?(Z|UTC|[+-]\d\d:?\d\d))?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_UNAMBIGUOUS_DATE = re.compile(
    rf"(\d{{4}}[./-]\d\d?[./-]\d\d?|(?:19|20)\d\d-(?:0[1-9]|1[0-2])|"
    rf"\d\d?[ -]{_MONTH}[ -]\d{{4}}|{_MONTH} \d\d?,? \d{{4}}){_TIME}",
    re.IGNORECASE,
)
_AMBIGUOUS_DATE = re.compile(
    rf"(\d\d?)(?P<separator>[./-])(\d\d?)(?P=separator)(\d{{4}}|(?<=/)\d\d){_TIME}", re.IGNORECASE
)


def is_date(text: str) -> bool:
    return bool(_UNAMBIGUOUS_DATE.fullmatch(text) or _AMBIGUOUS_DATE.fullmatch(text))


def infer_date_order(texts: np.ndarray) -> str | None:
    """Return the order that values above 12 imply, or None if they imply neither order or both."""
    fields = [(int(match[1]), int(match[3])) for match in map(_AMBIGUOUS_DATE.fullmatch, texts) if match]
    if not fields:
        return UNAMBIGUOUS
    is_day_first, is_month_first = np.max(fields, axis=0) > 12
    if is_day_first == is_month_first:
        return None
    return DAY_FIRST if is_day_first else MONTH_FIRST


def parse_dates(texts: np.ndarray, order: str) -> np.ndarray:
    """Return the days since 1970-01-01, with NaN for strings that are not dates."""
    dates = pd.to_datetime([_normalize_date(text, order) for text in texts], format="mixed", utc=True, errors="coerce")
    return np.asarray((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1), "float64")


def _normalize_date(text: str, order: str) -> str | None:
    """Return the date in an unambiguous format, or None if `text` is not a date."""
    if not (match := _AMBIGUOUS_DATE.fullmatch(text)):
        return text if _UNAMBIGUOUS_DATE.fullmatch(text) else None
    day, month = (match[1], match[3]) if order == DAY_FIRST else (match[3], match[1])
    year = int(match[4])
    if len(match[4]) == 2:
        year += 2000 if year < 69 else 1900
    return f"{year}-{month}-{day}{match[5] or ''}" if int(month) <= 12 else None
