import csv
import io
import json

import numpy as np
import pytest
from data_helpers import format_csv
from helpers import run_command
from sklearn.datasets import load_wine

import kerasreg as kr
from kerasreg.data.readers import csv_files

WINE = load_wine()
HEADER = [*WINE.feature_names, "cultivar"]
ROWS = [[*map(repr, row.tolist()), f"kind {label}"] for row, label in zip(WINE.data, WINE.target, strict=True)]


def load_table(directory, text, target="cultivar", **options):
    (directory / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return kr.data.load(directory / "table.csv", target, **options)


def reformat_cells(format_cell):
    return [HEADER, *([*map(format_cell, row[:-1]), row[-1]] for row in ROWS)]


CLEAN_CSV = format_csv([HEADER, *ROWS])
FILE_VARIANTS = {
    "tabs": format_csv([HEADER, *ROWS], delimiter="\t"),
    "windows": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "decimal commas": format_csv(reformat_cells(lambda cell: cell.replace(".", ",")), delimiter=";"),
    "quoted decimal commas": format_csv(reformat_cells(lambda cell: cell.replace(".", ","))),
    "thousands": format_csv(reformat_cells(lambda cell: f"{float(cell):,}")),
    "quoted": format_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "title": "Wines of Piedmont, by cultivar\ncultivar\n,,,\n\n" + CLEAN_CSV,
    "empty rows and columns": CLEAN_CSV.replace("\n", ",,\n\n,,,\n"),
    "a rule and totals": CLEAN_CSV.replace("\n", "\n-,-,-\n", 1) + "Total" + ",999" * 13,
    "spaces": CLEAN_CSV.replace(",", " , "),
    "reordered": format_csv(row[::-1] for row in [HEADER, *ROWS]),
    "row numbers": format_csv([number or "", *row] for number, row in enumerate([HEADER, *ROWS])),
    "identifiers": format_csv([["Id", "name", *HEADER], *([7 * n, f"bottle {n}", *row] for n, row in enumerate(ROWS))]),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_load_gives_same_result_for_file_variant(name, tmp_path):
    expected, actual = load_table(tmp_path, CLEAN_CSV), load_table(tmp_path, FILE_VARIANTS[name])
    assert actual.class_names == expected.class_names == ["kind 0", "kind 1", "kind 2"]
    for split in ("train", "validation", "test"):
        for arrays in zip(getattr(actual, split), getattr(expected, split), strict=True):
            np.testing.assert_array_equal(*arrays)


def test_s6_load_stratifies_sorted_table_and_standardizes_on_training_rows(tmp_path):
    data = load_table(tmp_path, CLEAN_CSV)
    np.testing.assert_allclose(np.bincount(data.test[1]), 0.2 * np.bincount(WINE.target), atol=1)
    all_rows = np.concatenate([data.train[0], data.validation[0], data.test[0]])
    assert len(np.unique(all_rows, axis=0)) == len(ROWS)
    np.testing.assert_allclose([data.train[0].mean(axis=0), data.train[0].std(axis=0) - 1], 0, atol=1e-5)
    assert np.abs(all_rows.mean(axis=0)).max() > 0.01


def test_d3_load_treats_blanks_as_missing_and_zero_padded_codes_as_categories(tmp_path):
    rows = [[["", "NA", "2", "4"][n % 4], ["01000", "1000", "NA"][n % 3], n % 2] for n in range(60)]
    data = load_table(tmp_path, format_csv([["amount", "code", "y"], *rows]), "y")
    amount, code = data.preprocessing.columns
    assert (amount.mean, code.categories) == (pytest.approx(3, abs=0.2), ["01000", "1000", "na"])
    x = data.train[0]
    assert np.isfinite(x).all()
    np.testing.assert_array_equal(x[:, 0] == 0, x[:, 1])


def format_labeled_column(*cells):
    return format_csv([["a", "cultivar"], *([cell, n % 2] for n, cell in enumerate(cells))])


INVALID_FILES = {
    "no column 'cultivar'. Did you mean 'cultivars'": CLEAN_CSV.replace("cultivar", "cultivars"),
    "line 180: 1 cells, where the header has 14": CLEAN_CSV + "Source: a cellar\n",
    "line 2: 15 cells": CLEAN_CSV.replace("14.23", "14,23"),
    "line 2: '14.2x' in 'alcohol' is not a valid number": CLEAN_CSV.replace("14.23", "14.2x"),
    "'inf' in 'alcohol' is not a valid number": CLEAN_CSV.replace("14.23", "inf"),
    "a quote is misplaced": CLEAN_CSV.replace("14.23", '"14.23'),
    "more than one column named 'ash'": CLEAN_CSV.replace("hue", "ash"),
    "not text in UTF-8": CLEAN_CSV.replace("kind", "sort\u00e9").encode("cp1252"),
    "no rows below": format_csv([HEADER]),
    "is empty": "",
    "decimal mark is a point or a comma": format_labeled_column(*(f"1,{n}" for n in range(100, 130))),
    "a date whose day and month order is ambiguous": format_labeled_column(
        *(f"01/{n % 12 + 1}/2024" for n in range(30))
    ),
    r"no usable input column.*a \(constant\)": format_labeled_column(*"x" * 30),
    "10,002 columns. The limit": ",".join(map(str, range(csv_files.MAX_COLUMNS + 1))) + ",cultivar\n",
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_load_rejects_ambiguous_or_malformed_table(message, tmp_path):
    with pytest.raises(kr.KerasregError, match=message):
        load_table(tmp_path, INVALID_FILES[message])


def test_load_infers_task_of_integer_targets(tmp_path):
    text = format_csv([["x", "sign", "count"], *([n % 7, (-1) ** n, 3 * n] for n in range(60))])
    assert load_table(tmp_path, text, ["sign", "count"]).class_names == {"sign": ["-1", "1"], "count": []}


@pytest.mark.slow
def test_commands_predict_and_evaluate_in_original_labels_and_units(tmp_path, capsys):
    rng = np.random.default_rng(0)
    sizes, towns = rng.uniform(50, 150, 300).round(1), rng.choice(["Oslo", "Bern"], 300)
    prices = (2000 * sizes + 1e5 * (towns == "Oslo")).round()
    rows = zip(range(300), sizes, towns, prices, np.where(sizes > 100, "=big", "small"), strict=True)
    (tmp_path / "homes.csv").write_text(format_csv([["id", "size", "town", "Sale price", "@kind"], *rows]))
    run_directory, targets = tmp_path / "run", ["--target", "Sale price", "--target", "@kind"]
    options = ["--set", "training.epochs=25", "--out", run_directory]
    assert run_command("train", "--data", tmp_path / "homes.csv", *targets, *options) == 0
    assert "dropped: id (identifier)" in capsys.readouterr().out

    (tmp_path / "new.csv").write_text("Town;extra;size;id\noslo;x;130,0;a1\nBern;x;60;a2\nRome;x;;a3\n")
    assert run_command("predict", run_directory, tmp_path / "new.csv") == 0
    oslo_row, bern_row, unseen_row = csv.DictReader(io.StringIO(capsys.readouterr().out))
    predicted_prices = [float(row["Sale price_prediction"]) for row in (oslo_row, bern_row)]
    assert predicted_prices == pytest.approx([36e4, 12e4], rel=0.15)
    assert [row["'@kind_prediction"] for row in (oslo_row, bern_row)] == ["'=big", "small"]
    assert (unseen_row["id"], 1e5 < float(unseen_row["Sale price_prediction"]) < 4e5) == ("a3", True)

    (tmp_path / "copy.csv").write_bytes((tmp_path / "homes.csv").read_bytes())
    assert run_command("evaluate", run_directory, "--data", tmp_path / "copy.csv") == 0
    assert json.loads(capsys.readouterr().out)["Sale_price_rmse"] < 0.3 * prices.std()
    (tmp_path / "new.csv").write_text("town\nOslo\n")
    assert "has no column 'size'" in run_command("predict", run_directory, tmp_path / "new.csv")


def format_survey(format_value):
    labels = ["Yes", "Yes", "yes", "no"]
    rows = ([format_value(index), f"2020-{index % 12 + 1:02}", labels[index % 4]] for index in range(100))
    return format_csv([["a", "month", "y"], *rows])


def test_load_infers_column_kinds_despite_missing_markers(tmp_path):
    data = load_table(tmp_path, format_survey(lambda index: index / 2 if index % 5 else "unknown"), "y")
    assert [column.kind for column in data.preprocessing.columns] == ["number", "date"]


def test_load_merges_classes_that_differ_in_case(tmp_path):
    assert load_table(tmp_path, format_survey(lambda index: index / 2), "y").class_names == ["Yes", "no"]


@pytest.mark.parametrize(
    ("format_value", "cell"),
    [(lambda index: index / 2 if index % 5 else "declined", "declined"), (lambda index: f"{index // 2} kg", "0 kg")],
)
def test_load_rejects_words_and_units_in_numeric_column(tmp_path, format_value, cell):
    with pytest.raises(kr.KerasregError, match=f"'{cell}' in 'a' is not a valid number"):
        load_table(tmp_path, format_survey(format_value), "y")


def test_load_without_target_lists_columns(tmp_path):
    with pytest.raises(kr.KerasregError, match=r"Set `target` .* to predict: , a, b"):
        load_table(tmp_path, ",a,b\n0,1,2\n", None)


@pytest.mark.slow
def test_evaluate_matches_targets_by_name_and_rejects_changed_table(tmp_path, capsys):
    path, targets = tmp_path / "wine.csv", ["--target", "alcohol", "--target", "ash"]
    for file in (path, tmp_path / "copy.csv"):
        file.write_text(CLEAN_CSV)
    assert run_command("train", "--data", path, *targets, "--set", "training.epochs=1", "--out", tmp_path / "run") == 0
    capsys.readouterr()
    for target_options in (targets, targets[2:] + targets[:2]):
        assert run_command("evaluate", tmp_path / "run", "--data", tmp_path / "copy.csv", *target_options) == 0
    assert len(set(capsys.readouterr().out.splitlines())) == 1
    path.write_text(format_csv([HEADER, *ROWS[1:], [*ROWS[0][:-1], "kind 9"]]))
    for command in ("evaluate", "diagnose"):
        assert "has changed since the model was trained" in run_command(command, tmp_path / "run")
    assert run_command("predict", tmp_path / "run", path) == 0
    assert "out-of-distribution values in cultivar (such as 'kind 9')" in capsys.readouterr().err
