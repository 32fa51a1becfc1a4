"""Constants and file readers for the CLI tests."""

import csv
import json
from pathlib import Path

ROOT = Path(__file__).parents[1]
# A spreadsheet formula and HTML markup, which outputs must escape.
CLASS_NAMES = ["=dark()", "<b>bright</b>"]


def read_json(path):
    return json.loads(path.read_text())


def read_history(run_directory):
    return list(csv.DictReader((run_directory / "history.csv").read_text().splitlines()))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
