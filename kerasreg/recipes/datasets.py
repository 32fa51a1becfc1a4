"""Loading a recipe's dataset, and creating its training batches."""

import math
from typing import Any

from kerasreg.core.mixed_inputs import CLIPS, NEIGHBORS, UNLABELED
from kerasreg.data import Dataset, Preprocessor, load, mix
from kerasreg.data.neighbors import DEFAULT_NEIGHBOR_COUNT
from kerasreg.recipes import builders
from kerasreg.recipes.architectures import get_factory
from kerasreg_base.errors import KerasregError
from kerasreg_base.recipe_schema import DataSection, Recipe


def load_data(recipe: Recipe) -> Dataset:
    """Load the recipe's dataset for training, with the unlabeled data that its techniques use."""
    unlabeled = (recipe.data.unlabeled or True) if uses_unlabeled_data(recipe) else False
    return adapt_targets(recipe, load_section(recipe.data, unlabeled=unlabeled))


def load_labeled_data(recipe: Recipe, preprocessor: Preprocessor | None) -> Dataset:
    """Load only the labeled splits, with a trained model's preprocessor."""
    return adapt_targets(recipe, load_section(recipe.data, preprocessing=preprocessor, unlabeled=False, videos=None))


def load_section(section: DataSection, **overrides: Any) -> Dataset:
    data = load(**section.model_dump(exclude={"neighbors"}) | overrides)
    data.check_value_range(section.source)
    return data


def adapt_targets(recipe: Recipe, data: Dataset) -> Dataset:
    """Return `data` with the targets that the recipe's model trains on."""
    return get_factory(recipe.model).adapt_dataset(data)


def create_fit_inputs(recipe: Recipe, data: Dataset) -> tuple[dict[str, Any], int]:
    """Return the arguments of `fit` for the training data, and the number of steps per epoch."""
    (x, y), training, groups = data.train, recipe.training, _get_required_groups(recipe)
    if CLIPS in groups and not data.clips:
        raise KerasregError("TemporalCoherence requires videos. Set `data.videos` to a directory of them.")
    extra_inputs: dict[str, Any] = {
        UNLABELED: data.unlabeled if groups & {UNLABELED, NEIGHBORS} else None,
        NEIGHBORS: (recipe.data.neighbors or DEFAULT_NEIGHBOR_COUNT) if NEIGHBORS in groups else None,
        CLIPS: data.clips if CLIPS in groups else None,
    }
    if training.steps_per_epoch is None and all(value is None for value in extra_inputs.values()):
        return {"x": x, "y": y, "batch_size": training.batch_size}, math.ceil(len(x) / training.batch_size)
    if recipe.trains_on_validation_data:
        raise KerasregError("early_stopping.then supports neither unlabeled data nor training.steps_per_epoch.")
    mix_arguments = training.model_dump(include={"batch_size", "unlabeled_batch_size", "steps_per_epoch"})
    batches = mix(x, y, **extra_inputs, **mix_arguments)
    return {"x": batches}, len(batches)


def uses_unlabeled_data(recipe: Recipe) -> bool:
    """Return whether the recipe trains on unlabeled examples. Raise if it names unused data."""
    groups = _get_required_groups(recipe)
    if recipe.pretraining:
        groups.add(UNLABELED)
    for key, supported_groups, technique_names in (
        ("unlabeled", {UNLABELED, NEIGHBORS}, "Consistency, VAT, NeighborEmbedding or, for text, [pretraining]"),
        ("videos", {CLIPS}, "TemporalCoherence"),
        ("neighbors", {NEIGHBORS}, "NeighborEmbedding"),
    ):
        if getattr(recipe.data, key) and not groups & supported_groups:
            raise KerasregError(f"No technique in the recipe uses data.{key}. Add {technique_names}.")
    return bool(groups & {UNLABELED, NEIGHBORS})


def _get_required_groups(recipe: Recipe) -> set[str]:
    return {group for technique in builders.build_techniques(recipe) for group in technique.get_required_groups()}
