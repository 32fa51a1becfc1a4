"""Compare a tuned MLP with the untuned MLP and with scikit-learn models on small tabular datasets."""

import argparse
import functools
import math
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import statsmodels.datasets
from sklearn import datasets, ensemble, linear_model

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerasreg as kr
from benchmarks.reporting import Measurements, add_output_argument, write_results
from benchmarks.tables import Row
from kerasreg.recipes import builders, defaults
from kerasreg_base.recipe_schema import DataSection, Recipe

# Maps a dataset's name to a function that returns its DataFrame, and to its target column.
DATASETS = {
    "Breast cancer": (lambda: datasets.load_breast_cancer(as_frame=True).frame, "target"),
    "Diabetes": (lambda: datasets.load_diabetes(as_frame=True, scaled=False).frame, "target"),
    "1996 US election": (lambda: statsmodels.datasets.anes96.load_pandas().data, "vote"),
    "Fair's marriage survey": (lambda: statsmodels.datasets.fair.load_pandas().data, "rate_marriage"),
}
EPOCHS = 40


def build_network(recipe: Recipe, data: kr.data.Dataset) -> keras.Model:
    network = builders.create_network(recipe, data)
    step_count = EPOCHS * math.ceil(len(data.train[0]) / recipe.training.batch_size)
    builders.compile_model(network, recipe, data, builders.build_learning_rate(recipe.training, step_count))
    return network


def compute_row_errors(data: kr.data.Dataset, trial_count: int) -> dict[str, np.ndarray]:
    """Return each model's error per test row: 0 or 100 for classification, the squared error for regression."""
    recipe = Recipe.model_validate(defaults.create_default_recipe(data, DataSection()))
    result = kr.tune(
        functools.partial(build_network, recipe, data),
        data.train,
        data.validation,
        trial_count,
        epochs=EPOCHS,
        batch_size=recipe.training.batch_size,
        storage=None,
        verbose=False,
    )
    x_test, y_test = data.test[0], data.test[1].ravel()
    outputs = {"tuned": result.model(x_test), "untuned": result.baseline.model(x_test)}
    if data.class_names:
        predictions = {name: np.argmax(output, axis=1) for name, output in outputs.items()}
        linear = linear_model.LogisticRegressionCV(max_iter=2000)
        boosting = ensemble.HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    else:
        predictions = {name: np.ravel(output) for name, output in outputs.items()}
        linear = linear_model.RidgeCV(np.logspace(-3, 3, 13))
        boosting = ensemble.HistGradientBoostingRegressor(early_stopping=True, random_state=0)
    # These estimators validate internally, so they are fitted on the training and validation rows.
    x, y = (np.concatenate(arrays) for arrays in zip(data.train, data.validation, strict=True))
    for name, estimator in (("linear", linear), ("boosting", boosting)):
        predictions[name] = estimator.fit(x, y.ravel()).predict(x_test)
    if data.class_names:
        return {name: 100.0 * (y_pred != y_test) for name, y_pred in predictions.items()}
    return {name: (y_pred - y_test) ** 2 for name, y_pred in predictions.items()}


def estimate_mean(values: np.ndarray) -> dict[str, float]:
    """Return the mean and the half-width of its 95% confidence interval."""
    return {"mean": values.mean(), "margin": 1.96 * values.std() / len(values) ** 0.5}


def evaluate_dataset(name: str, split_count: int, trial_count: int) -> Row:
    load_dataframe, target = DATASETS[name]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        load_dataframe().to_csv(path, index=False)
        splits = [kr.data.load(path, target, validation=0.2, seed=seed) for seed in range(split_count)]
    runs = [compute_row_errors(data, trial_count) for data in splits]
    errors = {model: np.concatenate([run[model] for run in runs]) for model in runs[0]}
    best_sklearn_errors = min(errors["linear"], errors["boosting"], key=np.mean)
    return {
        "dataset": name,
        "metric": "Error, %" if splits[0].class_names else "MSE",
        "decimals": 1 if splits[0].class_names else 0,
        **{model: row_errors.mean() for model, row_errors in errors.items()},
        "minus_best_peer": estimate_mean(errors["tuned"] - best_sklearn_errors),
        "minus_untuned": estimate_mean(errors["tuned"] - errors["untuned"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=3, help="the number of random splits per dataset")
    parser.add_argument("--trials", type=int, default=20, help="the number of trials per split")
    add_output_argument(parser)
    arguments = parser.parse_args()
    rows = [evaluate_dataset(name, arguments.splits, arguments.trials) for name in DATASETS]
    print(write_results(arguments.output, "tune_tables", Measurements(rows)))


if __name__ == "__main__":
    main()
