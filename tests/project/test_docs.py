"""The examples, recipes and links in the documentation and the docstrings, and the generated site."""

import doctest
import importlib
import inspect
import os
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import keras
import pytest

import kerasreg as kr
from kerasreg.recipes import builders
from kerasreg_base import recipe_files, recipe_schema

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
PAGES_IN_DEFAULT_RUN = {ROOT / "README.md", DOCS / "getting-started.md"}


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def format_page_id(page):
    return page.relative_to(ROOT).as_posix()


def list_public_names():
    """Return `NAME` and `MODULE.NAME` for the functions and classes that `kr` and its submodules export."""
    names = []
    for name in kr.__all__:
        value = getattr(kr, name)
        if inspect.ismodule(value):
            names += [f"{name}.{export}" for export in value.__all__]
        elif callable(value):
            names.append(name)
    return names


@pytest.fixture(scope="module")
def hooks():
    return runpy.run_path(str(DOCS / "hooks.py"))


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", directory]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    return directory


@pytest.mark.filterwarnings("ignore:Limiting", "ignore:Your input ran out", "ignore:The validation loss did not")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if page in PAGES_IN_DEFAULT_RUN else pytest.mark.slow)
        for page in PAGES
        if read_code_blocks(page, "python")
    ],
    ids=format_page_id,
)
def test_page_examples_run(page, limited_training):
    """Fails on any exception, including those of the page's own assertions."""
    exec(compile("\n".join(read_code_blocks(page, "python")), page.name, "exec"), {"__name__": "page"})


@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page, "toml")], ids=format_page_id)
def test_page_recipes_are_valid(page, tmp_path):
    recipe_file = tmp_path / "recipe.toml"
    for text in read_code_blocks(page, "toml"):
        recipe_file.write_text(text, encoding="utf-8")
        assert builders.resolve_defaults(recipe_files.read_recipe(recipe_file)).techniques


def test_page_links_point_to_existing_files():
    broken_links = [
        (format_page_id(page), link)
        for page in [*PAGES, ROOT / "CHANGELOG.md"]
        for link in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
        if not (page.parent / link).exists()
    ]
    assert broken_links == []


def test_technique_overview_links_to_every_card():
    links = re.findall(r"\]\(techniques/(\w+)\.md\)", (DOCS / "choosing-a-technique.md").read_text(encoding="utf-8"))
    assert set(links) == {card.stem for card in (DOCS / "techniques").glob("*.md")}


@pytest.mark.slow
def test_docstring_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example_count = 0
    for module in pkgutil.walk_packages(kr.__path__, "kerasreg."):
        result = doctest.testmod(importlib.import_module(module.name), extraglobs={"kr": kr, "keras": keras})
        assert not result.failed, module.name
        example_count += result.attempted
    assert example_count > 20


def test_every_pitfall_has_a_test():
    row_ids = re.findall(r"^\| ([A-Z]\d+) ", (DOCS / "pitfalls.md").read_text(encoding="utf-8"), re.MULTILINE)
    test_sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert row_ids
    assert [row_id for row_id in row_ids if f"def test_{row_id.lower()}_" not in test_sources] == []


def test_ci_runs_the_readme_test_command():
    assert read_code_blocks(ROOT / "README.md", "sh")[1] in (ROOT / ".ci" / "run").read_text()


def test_recipe_reference_lists_every_key(hooks):
    reference = hooks["render_recipe_reference"]()
    sections = [value for value in vars(recipe_schema).values() if hasattr(value, "model_fields")]
    expected_keys = {key for section in sections for key in section.model_fields}
    assert set(re.findall(r"^(?:\| `|## `\[+)(\w+)", reference, re.MULTILINE)) == expected_keys


def test_recipe_reference_lists_types_bounds_and_defaults(hooks):
    reference = hooks["render_recipe_reference"]()
    assert "| `momentum` | number ≥ 0 and < 1 | `0.9` |" in reference
    assert "| `target` | string or array of strings | unset |" in reference
    assert '| `schedule` | `"constant"`, `"cosine"` | `"constant"` |' in reference


def test_cli_reference_lists_usage_and_options(hooks):
    reference = hooks["render_cli_reference"]()
    assert "Usage: kerasreg compare" in reference
    assert "--vary-splits" in reference


@pytest.mark.slow
def test_site_documents_every_public_name(site_directory):
    html = "".join(page.read_text(encoding="utf-8") for page in (site_directory / "reference" / "api").glob("*.html"))
    anchors = set(re.findall(r'id="kerasreg\.(?:techniques\.)?([\w.]+)"', html))
    assert [name for name in list_public_names() if name not in anchors] == []


@pytest.mark.slow
def test_site_loads_no_remote_resources(site_directory):
    pattern = re.compile(r"""<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)=["']?(?:https?:)?//[^>]*""")
    pages = sorted(site_directory.rglob("*.html"))
    assert pages
    assert [tag for page in pages for tag in pattern.findall(page.read_text(encoding="utf-8"))] == []


def test_each_pitfall_has_a_test_named_after_it():
    pitfall_ids = re.findall(r"^\| ([A-Z]\d+) ", (DOCS / "pitfalls.md").read_text(), re.MULTILINE)
    test_source = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert pitfall_ids
    assert [name for name in pitfall_ids if f"def test_{name.lower()}_" not in test_source] == []
