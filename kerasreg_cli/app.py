"""The commands and their arguments. `kerasreg` is imported only after `import_keras()`."""

import fnmatch
import json
import sys
import tomllib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.console import Console

from kerasreg_base import catalog, files
from kerasreg_base.checkpoints import find_checkpoint
from kerasreg_base.errors import KerasregError, suggest_names
from kerasreg_cli.error_messages import format_error
from kerasreg_cli.startup import import_keras, suppress_stderr

app = typer.Typer(
    help="Train, tune, evaluate and export regularized Keras models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ModelArgument = Annotated[str, typer.Argument(metavar="RUN_OR_NAME", help="A run directory or a checkpoint name.")]
RecipeArgument = Annotated[
    str | None, typer.Argument(metavar="[RECIPE]", help="A name from `list`, a TOML file or a run directory.")
]
DataOption = Annotated[
    str | None,
    typer.Option(metavar="SOURCE", help="An image directory, a .csv, .npz, .conllu or IDX file, or a dataset name."),
]
TargetOption = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="The column to predict. Repeat it for several tasks.")
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key: training.epochs=5.")
]
SeedOption = Annotated[int | None, typer.Option(metavar="N", help="The seed of initial weights, noise and shuffling.")]
OutputOption = Annotated[
    Path | None, typer.Option("--out", metavar="RUN", help="By default in runs/. An unfinished run is resumed.")
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace the run that is in --out.")]


@app.command()
def train(
    recipe: RecipeArgument = None,
    data: DataOption = None,
    target: TargetOption = None,
    labels_per_class: Annotated[
        int | None, typer.Option(metavar="N", help="Keep only N labels per class; the rest become unlabeled.")
    ] = None,
    unlabeled: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Unlabeled images, rows or text. Repeatable.")
    ] = None,
    videos: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Videos or frame directories. Repeatable.")
    ] = None,
    assignments: SetOption = None,
    seed: SeedOption = None,
    output_directory: OutputOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Train a recipe. By default, infer one from --data, or train a convnet on a sample of Fashion-MNIST."""
    from kerasreg_cli.recipe_request import RecipeRequest

    options = {"target": target, "labels_per_class": labels_per_class, "unlabeled": unlabeled, "videos": videos}
    request = RecipeRequest(recipe, data, options, assignments, seed)
    import_keras()
    from kerasreg_cli import train_command

    train_command.run_training(request, output_directory, overwrite, _create_console())


@app.command()
def tune(
    recipe: RecipeArgument = None,
    data: DataOption = None,
    target: TargetOption = None,
    assignments: SetOption = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="By default 20, or no limit with --seconds.")
    ] = None,
    seconds: Annotated[float | None, typer.Option(metavar="S", min=1, help="A time budget for the search.")] = None,
    storage: Annotated[
        str | None,
        typer.Option(
            metavar="FILE_OR_URL", envvar="KERASREG_STORAGE", help="Optuna's storage. By default runs/tuning.db."
        ),
    ] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", min=1, help="Threads. By default one per core.")] = None,
    seed: SeedOption = None,
    output_directory: OutputOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Search for techniques and their strengths, then train the best recipe."""
    from kerasreg_cli.recipe_request import RecipeRequest

    request = RecipeRequest(recipe, data, {"target": target}, assignments, seed)
    import_keras()
    from kerasreg_cli import tune_command

    options = {"trials": trials, "seconds": seconds, "storage": storage, "workers": workers}
    tune_command.run_tuning(request, options, output_directory, overwrite, _create_console())


@app.command()
def compare(
    recipes: Annotated[
        list[str] | None, typer.Argument(metavar="[RECIPE]...", help="Names, files or run directories.")
    ] = None,
    techniques: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="Replace the recipe's: 'Dropout(0.3), L2(1e-4)' or none. Repeat it."),
    ] = None,
    data: DataOption = None,
    target: TargetOption = None,
    assignments: SetOption = None,
    seeds: Annotated[int, typer.Option(metavar="N", min=1, help="The number of runs per recipe.")] = 3,
    vary_splits: Annotated[
        bool, typer.Option("--vary-splits", help="Resample the splits and labels for every seed.")
    ] = False,
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIRECTORY", help="Finished runs in it are reused.")
    ] = None,
) -> None:
    """Train several recipes or lists of techniques on the same splits and seeds, and compare them."""
    from kerasreg_cli.recipe_request import RecipeRequest

    recipe_names: Sequence[str | None] = recipes or [None]
    requests = [RecipeRequest(name, data, {"target": target}, assignments) for name in recipe_names]
    import_keras()
    from kerasreg_cli import compare_command

    compare_command.run_comparison(requests, techniques or [], seeds, vary_splits, output_directory, _create_console())


@app.command()
def evaluate(
    model: ModelArgument,
    data: DataOption = None,
    target: TargetOption = None,
    split: Annotated[
        Literal["train", "validation", "test"] | None, typer.Option(help="The split to score. By default test.")
    ] = None,
) -> None:
    """Print a model's scores as JSON, on the dataset of its recipe or on --data."""
    checkpoint = find_checkpoint(model)
    import_keras()
    from kerasreg.recipes import evaluation

    scores, description = evaluation.evaluate_checkpoint(checkpoint, data, target or [], split)
    print(f"Scored {description}.", file=sys.stderr)
    print(json.dumps(scores))


@app.command()
def predict(
    model: ModelArgument,
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Images, directories, tables, text, .npy or .npz.")
    ],
) -> None:
    """Write predictions to standard output as CSV."""
    checkpoint = find_checkpoint(model)
    import_keras()
    from kerasreg.zoo import prediction

    # Collect all rows before writing, so that an unreadable file leaves no partial output.
    sys.stdout.write(files.format_csv(list(prediction.predict_files(checkpoint, inputs))))


@app.command()
def diagnose(
    model: ModelArgument,
    data: Annotated[str | None, typer.Option(metavar="SOURCE", help="The new path of the model's dataset.")] = None,
    report_file: Annotated[Path | None, typer.Option("--out", metavar="PAGE.html", help="The HTML report.")] = None,
) -> None:
    """Report whether a trained model overfits, with the evidence and recommendations."""
    if report_file is not None and report_file.suffix.lower() not in (".html", ".htm"):
        raise KerasregError(f"--out must end in .html. Received: {report_file}")
    checkpoint = find_checkpoint(model)
    import_keras()
    from kerasreg.recipes import evaluation

    diagnosis = evaluation.diagnose_checkpoint(checkpoint, data)
    print(diagnosis)
    if report_file is not None:
        files.write_file(report_file, diagnosis.to_html(checkpoint.directory.resolve().name, card=checkpoint.card))


@app.command()
def export(
    model: ModelArgument,
    file_format: Annotated[Literal["savedmodel", "litert", "both"], typer.Option("--format")] = "both",
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIRECTORY", help="By default exports/NAME.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the files that are in --out.")] = False,
) -> None:
    """Write a model as SavedModel and LiteRT files, and verify their predictions."""
    checkpoint = find_checkpoint(model)
    import_keras()
    from kerasreg.zoo.export import FILE_NAMES, METADATA_FILE, export_checkpoint

    directory = output_directory or Path("exports", checkpoint.directory.resolve().name)
    formats = list(FILE_NAMES) if file_format == "both" else [file_format]
    with suppress_stderr():
        differences = export_checkpoint(checkpoint, directory, formats, overwrite)
    for name, difference in differences.items():
        print(f"{directory / FILE_NAMES[name]} matches the model. Maximum absolute difference: {difference:.1g}")
    print(f"{directory / METADATA_FILE} describes the inputs and the classes.")


@app.command("list")
def list_recipes(pattern: Annotated[str, typer.Argument(help="A glob pattern or a substring.")] = "*") -> None:
    """List the bundled recipes, and the test scores of those that have a checkpoint."""
    console = _create_console()
    checkpoints, recipes = catalog.list_checkpoint_directories(), catalog.list_recipe_files()
    names = fnmatch.filter(recipes, pattern) or [name for name in recipes if pattern in name]
    if not names:
        raise KerasregError(f"No recipe matches {pattern!r}. {suggest_names(pattern, recipes)}")
    for name in names:
        status = "recipe"
        if name in checkpoints:
            scores = catalog.read_card(checkpoints[name])["metrics"]["test"]
            metrics = [f"{key} {value:.4f}" for key, value in scores.items() if not key.endswith("loss")]
            status = f"checkpoint, test {', '.join(metrics)}"
        description = tomllib.loads(files.read_text(recipes[name])).get("description", "")
        console.print(f"{name}  ({status})\n    {description}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Invalid input prints one line to standard error and exits with status 1."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            app(arguments, prog_name="kerasreg")
    except (KerasregError, OSError, MemoryError) as error:
        sys.exit(f"error: {format_error(error)}")


def _create_console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
