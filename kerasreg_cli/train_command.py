"""The implementation of `kerasreg train`."""

from contextlib import nullcontext
from pathlib import Path

from rich.console import Console

from kerasreg._backend import backend
from kerasreg.data import Dataset
from kerasreg.recipes import datasets, run_directory
from kerasreg.recipes.run_directory import RecipeMismatchError, RunDirectory
from kerasreg.recipes.runner import RecipeRunner, ScopeFactory
from kerasreg_base.catalog import CARD_FILE, Card
from kerasreg_base.errors import KerasregError
from kerasreg_base.recipe_schema import Recipe
from kerasreg_cli.progress import ProgressDisplay
from kerasreg_cli.recipe_request import RecipeRequest

SIGINT_EXIT_STATUS = 130


def run_training(request: RecipeRequest, output_directory: Path | None, overwrite: bool, console: Console) -> None:
    # A cluster must be joined before any other TensorFlow operation runs.
    scope, is_chief = backend.join_cluster()
    console.quiet = not is_chief
    recipe, data = request.resolve_recipe()
    if output_directory is None and request.run_directory and run_directory.is_unfinished(request.run_directory):
        output_directory = request.run_directory
    if output_directory is None and scope is not nullcontext:
        raise KerasregError("With TF_CONFIG, --out must name a directory that all workers can access.")
    train_recipe(recipe, data, request.name, output_directory, overwrite, console, scope, is_chief)


def train_recipe(
    recipe: Recipe,
    data: Dataset | None,
    name: str,
    output_directory: Path | None,
    overwrite: bool,
    console: Console,
    scope: ScopeFactory = nullcontext,
    is_chief: bool = True,
) -> Path:
    """Train, and return the run directory: `output_directory` or, by default, `runs/{name}`."""
    if output_directory is None:
        lock = run_directory.acquire_default_directory(name, recipe)
    else:
        lock = RunDirectory(output_directory, recipe, is_chief).acquire_lock(overwrite)
    try:
        with lock as directory:
            console.print(f"{'Resuming' if directory.is_resumed else 'Starting'} the run in {directory.path}")
            try:
                card = _train_with_progress(directory, data or datasets.load_data(recipe), console, scope)
            except KeyboardInterrupt:
                console.print(_format_interruption(directory, overwrite))
                raise SystemExit(SIGINT_EXIT_STATUS) from None
    except RecipeMismatchError as error:
        raise KerasregError(f"{error} To resume that run, use `kerasreg train {output_directory}`.") from error
    except backend.worker_errors as error:
        raise KerasregError("Another worker has stopped. Restart all workers to resume.") from error
    except backend.out_of_memory_errors as error:
        raise KerasregError("Out of memory. Lower training.batch_size, data.size or the model's widths.") from error
    if card:
        _print_summary(card, directory.path, console)
    return directory.path


def _train_with_progress(directory: RunDirectory, data: Dataset, console: Console, scope: ScopeFactory) -> Card | None:
    console.print(f"{directory.recipe.data.source}: {data.describe()}")
    if directory.recipe.model.start:
        console.print(f"The weights start from {directory.recipe.model.start}")
    display = ProgressDisplay(console)
    with display.progress_bar:
        return RecipeRunner(directory, data, display.get_phase_callbacks, scope).train()


def _format_interruption(directory: RunDirectory, overwrite: bool) -> str:
    has_model = directory.is_initialized and (directory.path / CARD_FILE).exists()
    # Repeating a command with --overwrite would restart the run.
    would_restart = overwrite and directory.is_initialized
    command = f"`kerasreg train {directory.path}`" if would_restart else "the same command again"
    return f"\nInterrupted. {'The best model so far is saved. ' if has_model else ''}Run {command} to resume."


def _print_summary(card: Card, path: Path, console: Console) -> None:
    best_epoch_suffix = f", best epoch {card['best_epoch']}" if card["best_epoch"] else ""
    console.print(f"\nTrained in {card['training_seconds']:.0f} s{best_epoch_suffix}.")
    for split, scores in card["metrics"].items():
        console.print(f"  {split:<10}  " + "  ".join(f"{metric} {value:.4f}" for metric, value in scores.items()))
    console.print(f"Verdict: {card['verdict']}. The model, its recipe and report.html are in {path}")
