"""The implementation of `kerasreg tune`."""

from pathlib import Path
from typing import Any

import keras
from rich.console import Console

from kerasreg.recipes import builders, datasets, run_directory
from kerasreg.tuning import space, tune
from kerasreg_base import files
from kerasreg_base.errors import KerasregError
from kerasreg_cli import train_command
from kerasreg_cli.recipe_request import RecipeRequest


def run_tuning(
    request: RecipeRequest, options: dict[str, Any], output_directory: Path | None, overwrite: bool, console: Console
) -> None:
    """Search for techniques with `options` as arguments of `kr.tune`, then train the best recipe."""
    recipe, data = request.resolve_recipe()
    if recipe.pretraining:
        raise KerasregError("Tuning does not support [pretraining]. Remove it, or use the technique WordRanking.")
    if output_directory is not None and not overwrite:
        run_directory.check_no_results(output_directory)
    data = data or datasets.load_data(recipe)
    console.print(f"{recipe.data.source}: {data.describe()}")
    fit_inputs, steps_per_epoch = datasets.create_fit_inputs(recipe, data)
    config, training = recipe.to_toml_table(), recipe.training

    def build_compiled_network() -> keras.Model:
        network = builders.create_network(recipe, data)
        learning_rate = builders.build_learning_rate(training, steps_per_epoch * training.epochs)
        builders.compile_model(network, recipe, data, learning_rate)
        return network

    arguments = {name: value for name, value in options.items() if value is not None}
    arguments["patience"] = training.epochs
    if early_stopping := builders.build_early_stopping(recipe, data.validation):
        arguments |= {"patience": early_stopping.patience, "unit": early_stopping.unit, "every": early_stopping.every}
    try:
        result = tune(
            build_compiled_network,
            data.train if "y" in fit_inputs else fit_inputs["x"],
            data.validation,
            space=config.get("space"),
            keep=[entry for entry in config["techniques"] if not space.is_searched(entry)],
            epochs=training.epochs,
            batch_size=training.batch_size,
            fast=training.fast,
            seed=recipe.seed,
            **arguments,
        )
    except KeyboardInterrupt:
        console.print("\nInterrupted. Run the same command again to resume.")
        raise SystemExit(train_command.SIGINT_EXIT_STATUS) from None
    best_recipe = builders.replace_techniques(recipe, result.finalists[0].entries, "The best recipe")
    path = train_command.train_recipe(best_recipe, data, f"{request.name}-tuned", output_directory, overwrite, console)
    files.write_file(path / run_directory.TRIALS_FILE, files.format_csv(result.trials))
    result.plot(path / run_directory.TRIALS_PLOT_FILE)
