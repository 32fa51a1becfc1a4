"""Evaluating and diagnosing a checkpoint, on the dataset of its recipe or on another one."""

import csv
from collections.abc import Sequence

from kerasreg.data import Dataset, model_inputs
from kerasreg.data.loading import to_list
from kerasreg.diagnosis import Diagnosis
from kerasreg.inference import scoring
from kerasreg.recipes import datasets, results
from kerasreg.recipes.architectures import get_factory
from kerasreg.recipes.run_directory import HISTORY_FILE, REPORT_FILE
from kerasreg.zoo.checkpoints import create_data_spec, load_model, load_preprocessor
from kerasreg_base import catalog
from kerasreg_base.checkpoints import Checkpoint
from kerasreg_base.errors import KerasregError
from kerasreg_base.recipe_files import read_recipe
from kerasreg_base.recipe_schema import Recipe


def evaluate_checkpoint(
    checkpoint: Checkpoint, source: str | None, targets: Sequence[str], split: str | None
) -> tuple[dict[str, float], str]:
    """Return the scores on a split of `source`, by default the recipe's, and a description of the examples."""
    model, recipe = load_model(checkpoint), read_recipe(checkpoint.recipe_file)
    source = read_recipe(checkpoint.recipe_file, source).data.source if source else recipe.data.source
    training_targets = to_list(recipe.data.target)
    targets = _align_targets(targets, training_targets)
    if source == recipe.data.source and targets in ([], training_targets):
        split = split or "test"
        examples, description = _load_training_dataset(checkpoint, recipe).splits[split], f"the run's {split} split"
    else:
        spec = create_data_spec(checkpoint, model, get_factory(recipe.model).is_reconstruction)
        if targets and len(targets) != len(spec.task_specs):
            raise KerasregError(f"`target` must name {len(spec.task_specs)} column(s). Received: {targets}")
        examples, description = model_inputs.read_labeled_split(source, spec, split, targets, training_targets)
    scores = scoring.compute_scores(model, examples, checkpoint.card["class_names"])
    return scores, f"{len(examples[0]):,} examples: {description}"


def diagnose_checkpoint(checkpoint: Checkpoint, source: str | None) -> Diagnosis:
    """Diagnose a checkpoint on its training and validation splits. `source` is their new path, if they have moved."""
    recipe = read_recipe(checkpoint.recipe_file, overrides=[("data.source", source)] if source else [])
    if recipe.trains_on_validation_data:
        raise KerasregError(f"This model was trained on its validation data too. See the diagnosis in {REPORT_FILE}.")
    history_file = checkpoint.directory / HISTORY_FILE
    history = list(csv.DictReader(history_file.read_text("utf-8").splitlines())) if history_file.is_file() else []
    network, data = load_model(checkpoint), _load_training_dataset(checkpoint, recipe)
    return results.diagnose_run(network, recipe, data, history, checkpoint.card.get("best_epoch"))


def _load_training_dataset(checkpoint: Checkpoint, recipe: Recipe) -> Dataset:
    """Load the dataset that the checkpoint was trained on, and verify that it is unchanged."""
    data = datasets.load_labeled_data(recipe, load_preprocessor(checkpoint))
    if data.class_names != checkpoint.card["class_names"]:
        raise KerasregError(f"The classes of {recipe.data.source} have changed since the model was trained.")
    if catalog.is_path(recipe.data.source) and results.find_changed_splits(checkpoint.card, data) - {"train"}:
        raise KerasregError(
            f"{recipe.data.source} has changed since the model was trained, so its validation and test splits may now "
            "contain training examples. Train again, or evaluate on another `data.source`."
        )
    return data


def _align_targets(targets: Sequence[str], training_targets: list[str]) -> list[str]:
    """Order `targets` like `training_targets`. Equal names are matched first, and the others by position."""
    if len(targets) != len(training_targets):
        return list(targets)
    unmatched_targets = iter([*(name for name in targets if name not in training_targets), *targets])
    return [name if name in targets else next(unmatched_targets) for name in training_targets]
