"""Train variants of a recipe, and summarize their scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import kerasreg as kr
from benchmarks.tables import Row
from kerasreg.inference import scoring
from kerasreg.recipes import builders, comparison, datasets
from kerasreg_base import recipe_files


@dataclass(frozen=True)
class ExperimentResult:
    """The rows of a result table, and an optional plot."""

    rows: Sequence[Row]
    figure: Figure | None = None


class Experiment:
    """The recipe `reproductions/NAME.toml` and its dataset."""

    def __init__(self, name: str, data: kr.data.Dataset | None = None) -> None:
        self.recipe = recipe_files.read_recipe(Path(__file__).with_name(f"{name}.toml"))
        self.data = data or datasets.load_data(self.recipe)

    def train_model(
        self, techniques: str, seed: int = 0, build_network: Callable[[], keras.Model] | None = None
    ) -> kr.Regularized:
        """Train with the recipe's techniques followed by `techniques`, in the syntax of `kerasreg compare`."""
        config = self.recipe.model_dump(exclude_none=True)
        config |= {"seed": seed, "techniques": config["techniques"] + comparison.parse_techniques(techniques)}
        recipe = recipe_files.validate_recipe(config, techniques, None, ())
        fit_arguments, steps_per_epoch = datasets.create_fit_inputs(recipe, self.data)
        keras.utils.set_random_seed(seed)
        network = build_network() if build_network else None
        model = builders.build_model(recipe, self.data, steps_per_epoch * recipe.training.epochs, network)
        model.fit(**fit_arguments, epochs=recipe.training.epochs, verbose=0)
        return model

    def compute_test_error(self, model: keras.Model) -> float:
        """Return the test error in percent."""
        return 100 - 100 * scoring.compute_scores(model, self.data.test, self.data.class_names)["accuracy"]


def summarize_values(values: ArrayLike) -> dict[str, float]:
    """Return the mean and the sample standard deviation."""
    array = np.asarray(values)
    return {"mean": float(array.mean()), "std": float(array.std(ddof=1))}


def create_figure(width: float = 9, height: float = 3.2) -> Figure:
    return Figure((width, height), dpi=110, layout="constrained")
