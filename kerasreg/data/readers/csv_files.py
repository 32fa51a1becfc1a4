"""Parsing of CSV and TSV files into tables of strings."""

import csv
import itertools
import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from kerasreg.data.file_access import read_lines
from kerasreg_base.errors import KerasregError, format_names, suggest_names

MAX_COLUMNS, MAX_CELLS = 10_000, 100_000_000
_DELIMITERS = "\t;,|"
_MAX_HEADER_LINE_NUMBER = 100
_TOTALS_LABEL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def read_csv(path: Path, required_columns: Collection[str]) -> pd.DataFrame:
    """Return the stripped cells, indexed by line number, without empty rows and unnamed columns.

    The header is the line that contains the most `required_columns`. This determines the delimiter and skips titles.
    """
    header, rows = _read_rows(path, *_find_header(path, required_columns))
    if not rows:
        raise KerasregError(f"{path} has no rows below its header.")
    frame = pd.DataFrame(list(rows.values()), list(rows), header, dtype=object)
    # An unnamed column contains row numbers or padding.
    frame = frame.drop(columns="", errors="ignore")
    if len(duplicate_names := frame.columns[frame.columns.duplicated()].unique()):
        raise KerasregError(f"{path} has more than one column named {format_names(map(repr, duplicate_names), 5)}.")
    name_by_casefold = {name.casefold(): name for name in required_columns if name not in frame.columns}
    other_columns = [name for name in frame.columns if name not in required_columns]
    frame = frame.rename(columns={name: name_by_casefold.get(name.casefold(), name) for name in other_columns})
    if missing_columns := [name for name in required_columns if name not in frame.columns]:
        suggestion = suggest_names(missing_columns[0], frame.columns)
        raise KerasregError(f"{path} has no column {format_names(map(repr, missing_columns))}. {suggestion}")
    return frame


def _read_rows(path: Path, header_index: int, delimiter: str) -> tuple[list[str], dict[int, list[str]]]:
    """Return the column names, and the data rows by line number."""
    lines = itertools.islice(read_lines(path), header_index, None)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    rows: dict[int, list[str]] = {}
    try:
        header = [_normalize_whitespace(name) for name in next(reader)]
        if len(header) > MAX_COLUMNS:
            raise KerasregError(f"{path} has {len(header):,} columns. The limit is {MAX_COLUMNS:,}.")
        column_count = max(index for index, name in enumerate(header) if name) + 1
        for row in reader:
            cells, line_number = list(map(str.strip, row)), header_index + reader.line_num
            if not "".join(cells).strip("-") or cells[:column_count] == header[:column_count]:
                continue
            if len(cells) < column_count or any(cells[len(header) :]):
                raise KerasregError(
                    f"{path}, line {line_number}: {len(cells)} cells, where the header has {column_count}. "
                    f"Remove notes below the table, and quote any cell that contains {delimiter!r}."
                )
            rows[line_number] = cells[:column_count]
            if len(rows) * column_count > MAX_CELLS:
                raise KerasregError(f"{path} has more than the limit of {MAX_CELLS:,} cells.")
    except csv.Error as error:
        line_number = header_index + reader.line_num
        raise KerasregError(f"{path}, line {line_number}: a quote is misplaced or not closed ({error}).") from error
    if rows and _ends_with_totals(list(rows.values())):
        rows.popitem()
    return header[:column_count], rows


def _ends_with_totals(rows: list[list[str]]) -> bool:
    column, label = next(((index, cell) for index, cell in enumerate(rows[-1]) if cell), (0, ""))
    return bool(_TOTALS_LABEL.fullmatch(label)) and sum(row[column] == label for row in rows) == 1


def _find_header(path: Path, required_columns: Collection[str]) -> tuple[int, str]:
    """Return the index of the header line, and the delimiter."""
    expected_names = {name.casefold() for name in required_columns}
    candidates = []
    for line_index, line in enumerate(itertools.islice(read_lines(path), _MAX_HEADER_LINE_NUMBER)):
        if len(line) >= csv.field_size_limit():
            continue
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [_normalize_whitespace(cell) for cell in cells]
            match_count = len(expected_names & {name.casefold() for name in names})
            # The first name counts even if it is empty, as pandas writes it for the index.
            column_count = 1 + sum(map(bool, names[1:])) if any(names) else 0
            candidates.append((match_count, column_count, line_index, delimiter, names))
    if not any(names for *_, names in candidates):
        raise KerasregError(f"{path} is empty, or its header is longer than {csv.field_size_limit():,} characters.")
    # Of equal candidates, `max` returns the first.
    match_count, _, line_index, delimiter, names = max(candidates, key=lambda candidate: candidate[:2])
    if not expected_names:
        raise KerasregError(f"Set `target` to the column of {path} to predict: {format_names(names)}.")
    if not match_count:
        missing_column = next(iter(required_columns))
        raise KerasregError(f"{path} has no column {missing_column!r}. {suggest_names(missing_column, names)}")
    return line_index, delimiter


def _normalize_whitespace(name: str) -> str:
    return " ".join(name.split())
