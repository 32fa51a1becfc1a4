"""Type inference and locale-aware parsing of a table's cells."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kerasreg.data.preprocessing import dates
from kerasreg_base.errors import KerasregError

# Markers in number and date columns. In a categorical column only an empty cell is missing: "NA" may be Namibia.
_MISSING_MARKERS = {
    *("", "-", "--", "\u2013", "\u2014", "?", "."),
    *["na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "missing", "unknown"],
}
_CURRENCY_SYMBOLS = "$\u20ac\u00a3\u00a5"
_THOUSANDS_SEPARATORS = " '\u2019\u00a0\u202f"
_ZERO_PADDED_CODE = re.compile(r"0\d+")
_NUMBER_WITH_UNIT = re.compile(r"[+-]?\d[\d.,]*\s([^\d\s]{1,6})")
# If this fraction of a column parses as numbers or dates, the other cells are errors instead of categories.
_MIN_PARSED_FRACTION = 0.9
_MAX_NUMERIC_CATEGORIES = 20


def _compile_number_pattern(decimal_mark: str, thousands_separator: str) -> re.Pattern[str]:
    integer = rf"(?P<integer>\d*|[1-9]\d{{0,2}}([{thousands_separator}{_THOUSANDS_SEPARATORS}]\d{{3}})+)"
    digits = rf"{integer}(\{decimal_mark}(?P<fraction>\d*))?(?P<exponent>[eE][+-]?\d+)?"
    sign = r"[+\u2212-]?"
    prefix = rf"(?P<outer_sign>{sign})[{_CURRENCY_SYMBOLS}]?\s?(?P<inner_sign>{sign})"
    suffix = rf"\s?(?P<unit>[%{_CURRENCY_SYMBOLS}]?)"
    return re.compile(rf"(?=.*\d)(?P<parenthesis>\()?{prefix}{digits}{suffix}(?(parenthesis)\))", re.ASCII)


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}


class _ParsedColumn(NamedTuple):
    """Each row's index into the distinct `texts`, and the values of those texts by decimal mark."""

    codes: np.ndarray
    texts: np.ndarray
    numbers_by_mark: dict[str, np.ndarray]


class Cells:
    """A table of strings. The decimal mark is inferred from each column or, if that is ambiguous, from the file."""

    def __init__(self, frame: pd.DataFrame, path: Path) -> None:
        self.frame, self.path = frame, path
        self._parsed_columns: dict[str, _ParsedColumn] = {}

    def infer_kind(self, column: str, rows: np.ndarray) -> str:
        """Return "number", "category" or a kind of date, based on the cells in `rows`."""
        codes, texts, numbers_by_mark = self._parse_column(column)
        counts = np.bincount(codes[rows], minlength=len(texts)) * ~_is_missing(texts)
        is_number = ~(np.isnan(numbers_by_mark["."]) & np.isnan(numbers_by_mark[","]))
        texts, is_number, counts = (values[counts > 0] for values in (texts, is_number, counts))
        if not len(texts) or any(map(_ZERO_PADDED_CODE.fullmatch, texts)):
            return "category"
        if np.mean([dates.is_date(text) for text in texts[:1000]]) >= _MIN_PARSED_FRACTION:
            return self._infer_date_order(column, dates.UNAMBIGUOUS)
        # A few numbers and a word, such as 1, 2, 3 and "more", are categories.
        if is_number.all() or (counts[is_number].sum() >= _MIN_PARSED_FRACTION * counts.sum() and len(texts) > 10):
            return "number"
        # Many distinct quantities are not categories, even with a unit or with words in other cells.
        has_unit = _has_common_unit(texts)
        quantity_count = is_number.sum() + has_unit.sum()
        has_many_values = quantity_count > max(_MAX_NUMERIC_CATEGORIES, _MIN_PARSED_FRACTION * len(texts))
        return "number" if has_many_values and counts[is_number | has_unit].sum() > counts.sum() / 2 else "category"

    def parse_values(self, column: str, kind: str) -> np.ndarray:
        """Return numbers, or dates as days, with NaN for missing cells."""
        codes, texts, _ = self._parse_column(column)
        if kind == "number":
            values = self._select_numbers(column)
        else:
            values = dates.parse_dates(texts, self._infer_date_order(column, kind))
        is_invalid = ~np.isfinite(values) & ~_is_missing(texts)
        if is_invalid.any():
            reason = f"not a valid {kind}. Correct or clear the cell, or exclude the column with `ignore`"
            raise self._make_error(column, is_invalid[codes], reason)
        return values[codes]

    def get_categories(self, column: str) -> pd.Series:
        """Return the cells with case and whitespace normalized, so that "Yes" and "yes" are one category."""
        texts = self.frame[column]
        return texts.map({text: " ".join(text.casefold().split()) for text in texts.unique()}).astype(object)

    def get_category_indices(self, column: str, categories: list[str]) -> np.ndarray:
        """Return each cell's index in `categories`, or -1 if it is absent."""
        return pd.Index(categories, dtype=object).get_indexer(self.get_categories(column))

    def _infer_date_order(self, column: str, training_order: str) -> str:
        """Return the order that the column implies or, if it is ambiguous, `training_order`."""
        codes, texts, _ = self._parse_column(column)
        order = dates.infer_date_order(texts)
        if order is None and training_order == dates.UNAMBIGUOUS:
            reason = "a date whose day and month order is ambiguous. Write dates as 2024-01-31"
            raise self._make_error(column, ~_is_missing(texts)[codes], reason)
        return order or training_order

    def _select_numbers(self, column: str) -> np.ndarray:
        """Return the values of the column's distinct texts under the inferred decimal mark."""
        codes, texts, numbers_by_mark = self._parse_column(column)
        is_ambiguous = ~np.isclose(numbers_by_mark["."], numbers_by_mark[","], rtol=0, atol=0, equal_nan=True)
        if not is_ambiguous.any():
            return numbers_by_mark["."]
        decimal_marks = self._infer_decimal_marks(column)
        decimal_marks = decimal_marks or set().union(*map(self._infer_decimal_marks, self.frame.columns))
        if not decimal_marks and not any("," in text for text in texts):
            # A value such as 1.234 is a decimal number in a file without decimal commas.
            decimal_marks = {"."}
        if len(decimal_marks) != 1:
            reason = (
                "ambiguous: the file does not show whether its decimal mark is a point or a comma. "
                "Save it with one decimal mark and no thousands separators"
            )
            raise self._make_error(column, is_ambiguous[codes], reason)
        return numbers_by_mark[decimal_marks.pop()]

    def _infer_decimal_marks(self, column: str) -> set[str]:
        """Return the decimal mark under which more of the column's cells parse, or an empty set."""
        codes, texts, numbers_by_mark = self._parse_column(column)
        parsed_counts = {mark: np.isfinite(values)[codes].sum() for mark, values in numbers_by_mark.items()}
        is_numeric = max(parsed_counts.values()) >= _MIN_PARSED_FRACTION * (~_is_missing(texts))[codes].sum()
        is_tie = parsed_counts["."] == parsed_counts[","]
        return {max(parsed_counts, key=parsed_counts.__getitem__)} if is_numeric and not is_tie else set()

    def _parse_column(self, column: str) -> _ParsedColumn:
        if column not in self._parsed_columns:
            codes, texts = pd.factorize(self.frame[column].to_numpy())
            self._parsed_columns[column] = _ParsedColumn(codes, texts, _parse_numbers(texts))
        return self._parsed_columns[column]

    def _make_error(self, column: str, row_mask: np.ndarray, reason: str) -> KerasregError:
        """Return an error about the first cell in `row_mask`."""
        row = row_mask.argmax()
        cell = self.frame[column].iloc[row]
        return KerasregError(f"{self.path}, line {self.frame.index[row]}: {cell[:40]!r} in {column!r} is {reason}.")


def _has_common_unit(texts: np.ndarray) -> np.ndarray:
    """Return the mask of strings such as "72 kg". It is all false unless they have the same unit."""
    matches = list(map(_NUMBER_WITH_UNIT.fullmatch, texts))
    units = {match[1] for match in matches if match}
    return np.array([match is not None and len(units) == 1 for match in matches], bool)


def _parse_numbers(texts: np.ndarray) -> dict[str, np.ndarray]:
    """Return the values by decimal mark. `_parse_number` handles texts that pandas rejects, and those like 1.234."""
    point_values = np.array(pd.to_numeric(texts, errors="coerce"), "float64")
    comma_values = np.where([("." not in text) for text in texts], point_values, np.nan)
    for index in np.flatnonzero(np.isnan(point_values) | np.array([text[-4:-3] == "." for text in texts])):
        point_values[index], comma_values[index] = (_parse_number(texts[index], mark) for mark in ".,")
    return {".": point_values, ",": comma_values}


def _parse_number(text: str, decimal_mark: str) -> float:
    text = text.replace("\u00a0", " ").replace("\u202f", " ")
    match = _NUMBER_PATTERNS[decimal_mark].fullmatch(text) if len(text) < 64 else None
    if not match or not (match["integer"] or match["fraction"]):
        return np.nan
    integer = "".join(filter(str.isdigit, match["integer"]))
    is_negative = match["parenthesis"] or (match["outer_sign"] + match["inner_sign"]).strip("+")
    value = float(f"{integer}.{match['fraction'] or 0}{match['exponent'] or ''}")
    return (-value if is_negative else value) / (100 if match["unit"] == "%" else 1)


def _is_missing(texts: np.ndarray) -> np.ndarray:
    return np.array([text.lower() in _MISSING_MARKERS for text in texts], bool)
