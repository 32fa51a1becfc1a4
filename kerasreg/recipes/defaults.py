"""The default recipe for a dataset."""

import math

from kerasreg.data import Dataset
from kerasreg.recipes.architectures import resolve_architecture
from kerasreg_base.recipe_schema import DataSection, ModelSection, TomlTable

_FINAL_FEATURE_MAP_SIZE, _MAX_FILTERS, _MAX_EPOCHS = 8, 128, 150


def create_default_recipe(data: Dataset, section: DataSection, model: ModelSection | None = None) -> TomlTable:
    """Return all sections but `data`, chosen by modality. `model` has the keys that the user has set, if any."""
    match data.input_spec.modality:
        case "text":
            config = _create_text_recipe(data)
        case "image":
            config = _add_semi_supervision(_create_image_recipe(data, model or ModelSection()), data, section)
        case _:
            config = _add_semi_supervision(_create_table_recipe(data), data, section)
    if len(data.task_specs) > 1:
        config["techniques"].append({"type": "MultiTask"})
    elif data.class_names and data.unlabeled is None:
        config["techniques"].append({"type": "LabelSmoothing", "strength": 0.05})
    # With a decaying learning rate the best epoch is near the end, so early stopping mainly restores weights.
    return config | {"early_stopping": {"patience": max(config["training"]["epochs"] // 2, 5)}}


def _create_image_recipe(data: Dataset, model: ModelSection) -> TomlTable:
    stage_count = max(math.ceil(math.log2(min(data.input_shape[:2]) / _FINAL_FEATURE_MAP_SIZE)), 2)
    filters = [min((32 if stage_count == 2 else 16) * 2**stage, _MAX_FILTERS) for stage in range(stage_count)]
    dropout_layers = "dense*" if resolve_architecture(model).arguments.get("hidden") else "embedding"
    techniques = [{"type": "Dropout", "rate": 0.3, "where": dropout_layers}, {"type": "WeightDecay", "strength": 0.05}]
    # A regression target may be a position, a size or an angle, which a geometric transform would invalidate.
    if all(spec.is_classification for spec in data.task_specs.values()):
        # Flips are omitted, since they would change digits and letters.
        small_dataset_transforms = {"rotate": 8.0, "scale": 0.08} if len(data.train[0]) < 2000 else {}
        techniques.insert(0, {"type": "Augment", "translate": 0.04, **small_dataset_transforms})
    return {
        "model": {"factory": "convnet", "filters": filters},
        "training": _create_training_section(data, batch_size=64, step_count=950, min_epochs=8),
        "techniques": techniques,
    }


def _create_table_recipe(data: Dataset) -> TomlTable:
    batch_size = 64 if len(data.train[0]) < 20_000 else 256
    return {
        "model": {"factory": "mlp", "hidden": [128, 128]},
        "training": _create_training_section(data, batch_size, step_count=1500, min_epochs=20),
        "techniques": [{"type": "Dropout", "rate": 0.1}, {"type": "WeightDecay", "strength": 0.3}],
    }


def _create_text_recipe(data: Dataset) -> TomlTable:
    config = {
        "model": {"factory": "window_tagger"},
        "training": _create_training_section(data, batch_size=128, step_count=1600, min_epochs=5),
        "techniques": [{"type": "Dropout", "rate": 0.3, "where": ["window", "dense1"]}],
    }
    if data.unlabeled is not None:
        epochs = _compute_epochs(len(data.unlabeled), batch_size=2048, step_count=1000, min_epochs=1)
        config["pretraining"] = {"epochs": min(epochs, 20)}
    return config


def _add_semi_supervision(config: TomlTable, data: Dataset, section: DataSection) -> TomlTable:
    """Add a technique for each kind of unlabeled data, and size the epochs by the largest kind."""
    unlabeled_counts = []
    if data.unlabeled is not None:
        config["techniques"].append({"type": "Consistency"})
        unlabeled_counts.append(len(data.unlabeled))
    if data.clips:
        config["techniques"].append({"type": "TemporalCoherence"})
        unlabeled_counts.append(sum(map(len, data.clips)))
    if section.neighbors:
        config["techniques"].append({"type": "NeighborEmbedding"})
    if unlabeled_counts:
        example_count = max(len(data.train[0]), *unlabeled_counts)
        epochs = _compute_epochs(example_count, batch_size=64, step_count=1500, min_epochs=4)
        config["training"] |= {"batch_size": 32, "unlabeled_batch_size": 64, "epochs": epochs}
    return config


def _create_training_section(data: Dataset, batch_size: int, step_count: int, min_epochs: int) -> TomlTable:
    epochs = _compute_epochs(len(data.train[0]), batch_size, step_count, min_epochs)
    return {"epochs": epochs, "batch_size": batch_size, "learning_rate": 0.003, "schedule": "cosine"}


def _compute_epochs(example_count: int, batch_size: int, step_count: int, min_epochs: int) -> int:
    """Return the number of epochs that takes about `step_count` steps."""
    return min(max(round(step_count / math.ceil(example_count / batch_size)), min_epochs), _MAX_EPOCHS)
