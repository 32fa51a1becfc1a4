"""The implementation of `kerasreg compare`."""

import re
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table

from kerasreg.diagnosis import plots
from kerasreg.recipes import builders, comparison, datasets, results
from kerasreg.recipes.comparison import ComparisonRow
from kerasreg.recipes.run_directory import RunDirectory
from kerasreg.recipes.runner import RecipeRunner
from kerasreg_base import catalog, files
from kerasreg_base.errors import KerasregError
from kerasreg_base.recipe_schema import Recipe
from kerasreg_cli.recipe_request import RecipeRequest

_CSV_FILE, _PLOT_FILE = "comparison.csv", "comparison.png"


def run_comparison(
    requests: Sequence[RecipeRequest],
    technique_lists: Sequence[str],
    seed_count: int,
    vary_splits: bool,
    output_directory: Path | None,
    console: Console,
) -> None:
    recipes = _create_candidates(requests, technique_lists)
    comparison.check_same_splits(recipes)
    output_directory = output_directory or Path("runs", f"{requests[0].name}-comparison")
    cards: dict[str, list[catalog.Card]] = {name: [] for name in recipes}
    for offset in range(seed_count):
        for number, (name, base_recipe) in enumerate(recipes.items(), start=1):
            recipe = comparison.offset_seeds(base_recipe, offset, vary_splits)
            slug = re.sub(r"[^A-Za-z0-9.]+", "_", name).strip("_.")[:60]
            card, is_cached = _train_or_reuse_run(output_directory / f"{number}-{slug}" / f"seed{recipe.seed}", recipe)
            cards[name].append(card)
            scores = ", ".join(f"{key} {value:.4f}" for key, value in card["metrics"]["validation"].items())
            console.print(f"{name}, seed {recipe.seed}: validation {scores}{' (an earlier run)' if is_cached else ''}")
    rows = comparison.summarize_runs(cards)
    files.write_file(output_directory / _CSV_FILE, files.format_csv([row.to_record() for row in rows]))
    intervals = [(row.metric, row.name, row.validation, row.test) for row in rows]
    files.write_file(output_directory / _PLOT_FILE, plots.plot_intervals(intervals))
    _print_table(rows, console)
    console.print(
        f"Means over {seed_count} seed(s), with 95% intervals. Choose by validation. All runs, {_CSV_FILE} and "
        f"{_PLOT_FILE} are in {output_directory}"
    )


def _create_candidates(requests: Sequence[RecipeRequest], technique_lists: Sequence[str]) -> dict[str, Recipe]:
    """Return the recipes to compare, by name: every request with every list of techniques."""
    parsed_lists = [(text.strip() or "none", comparison.parse_techniques(text)) for text in technique_lists]
    candidates = []
    for request in requests:
        recipe, _ = request.resolve_recipe()
        if not parsed_lists:
            candidates.append((request.name, recipe))
        for label, entries in parsed_lists:
            name = f"{request.name}: {label}" if len(requests) > 1 else label
            candidates.append((name, builders.replace_techniques(recipe, entries, label)))
    if len(candidates) < 2 or len(dict(candidates)) < len(candidates):
        raise KerasregError("Compare two or more recipes with different names, or two or more --techniques lists.")
    return dict(candidates)


def _train_or_reuse_run(path: Path, recipe: Recipe) -> tuple[catalog.Card, bool]:
    """Train unless `path` contains a finished run of `recipe`. Return the card, and whether the run was reused."""
    directory, data = RunDirectory(path, recipe), datasets.load_data(recipe)
    if not (is_cached := directory.has_finished_run()):
        with directory.acquire_lock():
            RecipeRunner(directory, data).train()
    card = catalog.read_card(path)
    if results.find_changed_splits(card, data):
        raise KerasregError(f"The data have changed since the run in {path}. Choose another --out.")
    return card, is_cached


def _print_table(rows: Sequence[ComparisonRow], console: Console) -> None:
    table = Table("", "", "validation", "test", "test minus first", "seconds", box=None)
    for row in rows:
        difference = f"{row.test_minus_first:+.4f}" if row.name != rows[0].name else ""
        scores = f"{row.validation:.4f}", f"{row.test:.4f}"
        table.add_row(row.name, row.metric, *scores, difference, f"{row.seconds:.0f}")
    for column in table.columns:
        column.overflow = "fold"
    if not console.is_terminal:
        # Do not wrap lines in a file or a pipe.
        console.width = 1000
    console.print(table)
