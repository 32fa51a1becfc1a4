"""Scoring and diagnosing a run's model, and writing it with its card and report."""

from collections.abc import Sequence

import keras

from kerasreg.data import Dataset
from kerasreg.diagnosis import Diagnosis, diagnose
from kerasreg.inference import scoring
from kerasreg.recipes import builders
from kerasreg.recipes.run_directory import METRICS_FILE, REPORT_FILE, HistoryRow, RunDirectory
from kerasreg.training.regularized import Regularized, regularize
from kerasreg.zoo import checkpoints
from kerasreg_base import files
from kerasreg_base.catalog import CARD_FILE, MODEL_FILE, RECIPE_FILE, Card
from kerasreg_base.recipe_schema import Recipe

type ScoresBySplit = dict[str, dict[str, float]]


def copy_network(model: Regularized) -> keras.Model:
    """Copy the network out of any distribution scope, so that one worker can use it without the others."""
    network = keras.models.clone_model(model.network)
    network.set_weights(model.network.get_weights())
    return network


def score_splits(model: Regularized, network: keras.Model, data: Dataset, splits: Sequence[str]) -> ScoresBySplit:
    scores = {name: scoring.compute_scores(network, data.splits[name], data.class_names) for name in splits}
    inference_techniques = [technique for technique in model.techniques if technique.changes_inference]
    if inference_techniques and "test" in splits:
        inference_model = regularize(network, inference_techniques)
        scores["test_moment_matching"] = scoring.compute_scores(inference_model, data.test, data.class_names)
    return scores


def save_model(network: keras.Model, data: Dataset, directory: RunDirectory, run_metadata: Card) -> Card:
    """Write the plain network and its card, and return the card."""
    with files.write_atomically(directory.path / MODEL_FILE) as temporary_path:
        network.save(temporary_path)
    card = checkpoints.describe_model(network, directory.path / MODEL_FILE, directory.path / RECIPE_FILE)
    provenance = {
        "source": directory.recipe.data.source,
        "credit": data.credit,
        "fingerprints": data.compute_fingerprints(),
    }
    card |= {"class_names": data.class_names, "data": provenance} | run_metadata
    if data.preprocessing:
        card["preprocessing"] = data.preprocessing.get_config()
    files.write_json(directory.path / CARD_FILE, card)
    return card


def find_changed_splits(card: Card, data: Dataset) -> set[str]:
    """Return the splits whose fingerprints differ from those that the card records."""
    stored_hashes = card.get("data", {}).get("fingerprints", {})
    return {name for name, digest in data.compute_fingerprints().items() if stored_hashes.get(name, digest) != digest}


def diagnose_run(
    network: keras.Model, recipe: Recipe, data: Dataset, history: Sequence[HistoryRow], best_epoch: int | None
) -> Diagnosis:
    fit_rows = [row for row in history if row["phase"] == "fit"]
    first_row = fit_rows[0] if fit_rows else {}
    metric_names = [name for name, value in first_row.items() if name not in ("epoch", "phase") and value != ""]
    logs = {name: [row[name] for row in fit_rows] for name in metric_names}
    # `diagnose` infers the task types from the compiled losses. `compile` would discard the traced function.
    predict_function = network.predict_function
    network.compile(None, builders.build_losses(data))
    network.predict_function = predict_function
    techniques = [entry.type for entry in recipe.techniques] + (["EarlyStopping"] if recipe.early_stopping else [])
    return diagnose(network, data.train, data.validation, logs, data.class_names, best_epoch, techniques)


def save_report(
    model: Regularized, diagnosis: Diagnosis, card: Card, history: Sequence[HistoryRow], directory: RunDirectory
) -> None:
    files.write_json(directory.path / METRICS_FILE, card["metrics"])
    refit_epoch_count = sum(row["phase"] not in ("fit", "pretraining") for row in history)
    title = directory.path.resolve().name
    html = diagnosis.to_html(title, card=card, placements=model.placements(), later_epochs=refit_epoch_count)
    files.write_file(directory.path / REPORT_FILE, html)
