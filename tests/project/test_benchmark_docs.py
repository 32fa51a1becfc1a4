"""The result files in benchmarks/results/, their writer, and the pages rendered from them."""

import importlib
import re
import runpy
import sys
import types
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs" / "benchmarks").glob("*.md"))
RESULT_NAMES = sorted(path.stem for path in (ROOT / "benchmarks" / "results").glob("*.json"))
ROW = {"dataset": "mnist", "image_count": np.int64(1000), "seconds": np.float32(2)}


@pytest.fixture
def reporting(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module("benchmarks.reporting")


@pytest.fixture
def tables(reporting):
    return importlib.import_module("benchmarks.tables")


@pytest.fixture
def renderer(reporting):
    return types.SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / "render_benchmarks.py")))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_committed_page_equals_rendered_page(page, renderer):
    text = page.read_text("utf-8")
    assert renderer.render_page(text) == text, "Run `python scripts/render_benchmarks.py`."


def test_render_page_replaces_only_text_between_markers(renderer):
    text = renderer.render_page("before\n<!-- table: lecture -->\nstale\n<!-- end table -->\nafter")
    assert re.fullmatch(
        r"before\n<!-- table: lecture -->\n\n\| Experiment .*<!-- end table -->\nafter", text, re.DOTALL
    )
    assert "stale" not in text


def test_every_result_file_is_rendered_once(renderer):
    text = "".join(page.read_text("utf-8") for page in PAGES)
    names = [name for match in renderer.TABLE_PATTERN.finditer(text) for name in match["names"].split()]
    assert sorted(names) == sorted([*RESULT_NAMES, *renderer.zoo_tables.COLUMNS])


def test_every_result_file_has_the_schema_keys(reporting):
    for name in RESULT_NAMES:
        assert set(reporting.read_results(name)) == set(reporting.ResultFile.__annotations__), name


def test_zoo_page_lists_every_checkpoint():
    text = (ROOT / "docs" / "benchmarks" / "zoo.md").read_text("utf-8")
    for card in (ROOT / "saved_models").glob("*/card.json"):
        assert f"| `{card.parent.name}` |" in text


def test_write_results_converts_numpy_scalars(reporting, tmp_path):
    reporting.write_results(tmp_path, "speed_neighbors", reporting.Measurements([ROW]), "command")
    assert reporting.read_results("speed_neighbors", tmp_path)["rows"] == [ROW]


def test_write_results_records_environment(reporting, tmp_path):
    reporting.write_results(tmp_path, "speed_neighbors", reporting.Measurements([ROW]), "command")
    results = reporting.read_results("speed_neighbors", tmp_path)
    assert results["versions"]["numpy"] == np.__version__
    assert "cores" in results["hardware"]
    assert results["commit"] == reporting.get_commit()


def test_get_commit_returns_none_outside_git_checkout(reporting, monkeypatch, tmp_path):
    monkeypatch.setattr(reporting, "ROOT", tmp_path / "missing")
    assert reporting.get_commit() is None


@pytest.mark.parametrize("options", [["--output", "results"], ["--output=results"], ["--out", "report"]])
def test_get_command_omits_output_directories(options, reporting, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(ROOT / "benchmarks" / "tune_images.py"), "mnist", *options, "--train", "10"])
    assert reporting.get_command() == "python benchmarks/tune_images.py mnist --train 10"


def test_speed_benchmark_writes_only_the_requested_part(reporting, monkeypatch, tmp_path):
    part = types.SimpleNamespace(DEFAULT_ROUNDS=1, run_benchmark=lambda rounds: reporting.Measurements([ROW]))
    monkeypatch.setitem(sys.modules, "benchmarks.speed.part_neighbors", part)
    monkeypatch.setattr(sys, "argv", ["speed", "neighbors", "--output", str(tmp_path)])
    runpy.run_path(str(ROOT / "benchmarks" / "speed" / "__main__.py"), run_name="__main__")
    assert [path.name for path in tmp_path.iterdir()] == ["speed_neighbors.json"]


def test_format_cell_skips_templates_with_null_values(tables):
    assert (
        tables.format_cell(("{speedup}x faster", "{slowdown}x slower"), {"speedup": None, "slowdown": 2}) == "2x slower"
    )


def test_format_table_omits_empty_columns(tables):
    assert tables.format_table({"A": "{a}", "B": "{b}"}, [{"a": 0, "b": None}]) == "| A |\n|---|\n| 0 |\n"
