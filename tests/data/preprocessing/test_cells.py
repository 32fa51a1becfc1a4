import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_helpers import format_csv
from hypothesis import given
from hypothesis import strategies as st

from kerasreg.data.preprocessing.cells import Cells
from kerasreg.data.readers import tables


def read_column(directory, *cells, other_cell="1.5"):
    text = format_csv([["a", "b"], *([cell, other_cell] for cell in cells)], delimiter=";")
    (directory / "table.csv").write_text(text, "utf-8")
    return tables.read_cells(directory / "table.csv", ["a"])


@pytest.mark.parametrize(
    ("cells", "other_cell", "expected"),
    [
        (["$1,200.50", "(3)", "\u22122", "12%", "1e3", "n/a"], "x", [1200.5, -3, -2, 0.12, 1000, np.nan]),
        (["1.234,5", "1 000", "2,5 \u20ac"], "x", [1234.5, 1000, 2.5]),
        (["1,234"], "1.5", [1234]),
        (["1,234"], "1,5", [1.234]),
        (["1.234"], "1,5", [1234]),
        (["1.234"], "x", [1.234]),
    ],
)
def test_parse_values_infers_number_format(cells, other_cell, expected, tmp_path):
    table = read_column(tmp_path, *cells, other_cell=other_cell)
    np.testing.assert_allclose(table.parse_values("a", "number"), expected)


@given(st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 2)), min_size=1, max_size=5), st.booleans())
def test_parse_values_round_trips_with_either_decimal_mark(tmp_path_factory, values, has_decimal_comma):
    cells = [f"{value:,.2f}".translate(str.maketrans(",.", ".,") if has_decimal_comma else {}) for value in values]
    table = read_column(tmp_path_factory.mktemp("table"), *cells, other_cell="x")
    np.testing.assert_allclose(table.parse_values("a", "number"), values)


def test_parse_values_converts_dates_to_days(tmp_path):
    cells = read_column(tmp_path, "1970-01-03", "1970-01-01T12:00", "")
    np.testing.assert_array_equal(cells.parse_values("a", cells.infer_kind("a", np.arange(3))), [2, 0.5, np.nan])


@pytest.mark.parametrize(
    "cells",
    [
        ("13/01/1970", "2/1/70"),
        ("1/13/1970", "01/02/1970 12:00 AM"),
        ("13.1.1970", "02.01.1970"),
        ("13 Jan 1970", "January 2, 1970"),
    ],
)
def test_date_order_inferred_in_training_applies_to_later_files(cells, tmp_path):
    table = read_column(tmp_path, *cells)
    kind = table.infer_kind("a", np.arange(2))
    np.testing.assert_array_equal(table.parse_values("a", kind), [12, 1])
    np.testing.assert_array_equal(read_column(tmp_path, cells[1]).parse_values("a", kind), [1])


def test_infer_kind_is_not_quadratic_in_distinct_values():
    # 50,000 distinct values take a fraction of a second in linear time, and over 10 s in quadratic time.
    texts = [f"{index}.5" for index in range(40_000)] + [f"{index} kg" for index in range(10_000)]
    cells = Cells(pd.DataFrame({"a": texts}, dtype=object), Path("table.csv"))
    start_time = time.process_time()
    assert cells.infer_kind("a", np.arange(len(texts))) == "number"
    assert time.process_time() - start_time < 3
