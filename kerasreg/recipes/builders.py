"""Building Keras and kerasreg objects from a recipe."""

from collections.abc import Sequence

import keras
import numpy as np
from keras.optimizers.schedules import CosineDecay, LearningRateSchedule

from kerasreg import models, techniques
from kerasreg.callbacks import EarlyStopping
from kerasreg.core.technique import Technique
from kerasreg.data import Dataset
from kerasreg.data.dataset import Split
from kerasreg.data.targets import from_task_dict, to_task_dict
from kerasreg.losses import Ranking
from kerasreg.recipes.architectures import get_architecture, get_factory, resolve_architecture
from kerasreg.recipes.instantiation import call_with_arguments, get_default_arguments, instantiate_config
from kerasreg.recipes.warm_start import load_initial_weights
from kerasreg.training.regularized import Regularized, regularize
from kerasreg_base.recipe_files import validate_recipe
from kerasreg_base.recipe_schema import PretrainingSection, Recipe, TechniqueEntry, TomlTable, TrainingSection

type LearningRate = float | LearningRateSchedule
type Loss = keras.Loss | str

_TECHNIQUES = {name: getattr(techniques, name) for name in techniques.__all__}
_SCHEDULES = {name: value for name, value in vars(keras.optimizers.schedules).items() if "Decay" in name}
# An allowlist, so that a recipe cannot name a layer that loads files or runs code.
_AUGMENTATION_LAYERS = {
    name: value
    for name, value in vars(keras.layers).items()
    if isinstance(value, type)
    and (".image_preprocessing." in value.__module__ or ".regularization." in value.__module__)
} | {"ZeroPadding2D": keras.layers.ZeroPadding2D}


def resolve_defaults(recipe: Recipe) -> Recipe:
    """Validate all names and make all defaults explicit, so that the recipe is reproducible in later versions."""
    config = recipe.to_toml_table()
    config["model"] = resolve_architecture(recipe.model).to_toml_table()
    for index, technique in enumerate(build_techniques(recipe)):
        entry, arguments = config["techniques"][index], technique.get_arguments()
        scalars = {name: value for name, value in arguments.items() if isinstance(value, str | int | float)}
        config["techniques"][index] = scalars | entry
    if build_early_stopping(recipe, validation=()):
        config["early_stopping"] = get_default_arguments(EarlyStopping, ["verbose"]) | config["early_stopping"]
    return Recipe.model_validate(config)


def replace_techniques(recipe: Recipe, entries: list[TomlTable], label: str) -> Recipe:
    """Return a completed copy of `recipe` with other techniques. `label` is its name in error messages."""
    return resolve_defaults(validate_recipe(recipe.to_toml_table() | {"techniques": entries}, label))


def build_techniques(recipe: Recipe) -> list[Technique]:
    return build_technique_entries(recipe.techniques, "techniques")


def build_technique_entries(entries: Sequence[TechniqueEntry], section: str) -> list[Technique]:
    return [_build_technique(entry, f"{section}.{index}") for index, entry in enumerate(entries)]


def _build_technique(entry: TechniqueEntry, key: str) -> Technique:
    config: TomlTable = {"type": entry.type}
    for name, value in entry.arguments.items():
        if name == "layers":
            layers = value if isinstance(value, list) else [value]
            config[name] = [instantiate_config(_AUGMENTATION_LAYERS, layer, f"{key}.layers") for layer in layers]
        elif name == "task_weights" and isinstance(value, dict):
            config[name] = {task: _build_schedule(weight, f"{key}.{name}.{task}") for task, weight in value.items()}
        else:
            config[name] = _build_schedule(value, f"{key}.{name}")
    return instantiate_config(_TECHNIQUES, config, key)


def _build_schedule(value: object, key: str) -> object:
    """Return the schedule that a table specifies. Other values are returned unchanged."""
    return instantiate_config(_SCHEDULES, value, key) if isinstance(value, dict) else value


def build_early_stopping(recipe: Recipe, validation: Split | tuple[()]) -> EarlyStopping | None:
    if recipe.early_stopping is None:
        return None
    arguments = recipe.early_stopping.arguments
    fixed_arguments = {"validation_data": validation if "every" in arguments else None}
    return call_with_arguments(EarlyStopping, arguments, "early_stopping", fixed_arguments)


def build_network(recipe: Recipe, data: Dataset) -> keras.Model:
    """Seed the global generators with `recipe.seed`, and create the network."""
    keras.utils.set_random_seed(recipe.seed)
    return create_network(recipe, data)


def create_network(recipe: Recipe, data: Dataset) -> keras.Model:
    """Create the network, with its regression outputs rescaled to the units of the training targets."""
    section = resolve_architecture(recipe.model)
    factory = get_factory(section)
    network = call_with_arguments(factory.build, section.arguments, "model", factory.get_data_arguments(data))
    if section.start:
        load_initial_weights(section.start, network, get_architecture(section), data)
    if not (moments := _compute_target_moments(data)):
        return network
    outputs = to_task_dict(network.output)
    for task, (mean, stddev) in moments.items():
        name = f"{task}_units" if task else "units"
        rescaling = keras.layers.Rescaling(stddev.tolist(), mean.tolist(), dtype="float32", name=name)
        outputs[task] = rescaling(outputs[task])
    return keras.Model(network.input, from_task_dict(outputs), name=network.name)


def build_model(recipe: Recipe, data: Dataset, step_count: int, network: keras.Model | None = None) -> Regularized:
    """Return a compiled model, by default of a new network, with a learning rate schedule of `step_count` steps."""
    model = regularize(network or build_network(recipe, data), build_techniques(recipe), recipe.training.fast)
    compile_model(model, recipe, data, build_learning_rate(recipe.training, step_count))
    return model


def build_ranker(section: PretrainingSection, tagger: keras.Model, step_count: int) -> Regularized:
    model = regularize(models.window_ranker(tagger, section.hidden, section.replacements))
    training = TrainingSection(learning_rate=section.learning_rate, schedule="cosine")
    model.compile(keras.optimizers.Adam(build_learning_rate(training, step_count)), Ranking())
    return model


def compile_model(model: keras.Model, recipe: Recipe, data: Dataset, learning_rate: LearningRate) -> None:
    """Compile `model`. Regression losses are divided by the variance of the targets, to make them dimensionless."""
    training, moments = recipe.training, _compute_target_moments(data)
    if training.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(learning_rate, momentum=training.momentum, nesterov=training.momentum > 0)
    elif training.optimizer == "adam":
        optimizer = keras.optimizers.Adam(learning_rate, beta_1=training.momentum)
    else:
        optimizer = keras.optimizers.RMSprop(learning_rate)
    loss_weights, metrics = {}, {}
    for task, spec in data.task_specs.items():
        loss_weights[task] = 1 / float(np.mean(moments[task][1] ** 2)) if task in moments else 1.0
        metrics[task] = ["accuracy" if spec.is_classification else keras.metrics.RootMeanSquaredError(name="rmse")]
    losses = build_losses(data)
    model.compile(optimizer, losses, from_task_dict(loss_weights) if moments else None, from_task_dict(metrics))


def build_losses(data: Dataset) -> Loss | dict[str, Loss]:
    losses = {
        task: keras.losses.SparseCategoricalCrossentropy(from_logits=True) if spec.is_classification else "mse"
        for task, spec in data.task_specs.items()
    }
    return from_task_dict(losses)


def _compute_target_moments(data: Dataset) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the mean and standard deviation of the target columns, by regression task."""
    moments = {}
    for task, y in to_task_dict(data.train[1]).items():
        if data.task_specs[task].kind == "regression":
            values = np.ma.masked_invalid(y.astype("float64"))
            stddev = values.std(axis=0).filled(0)
            moments[task] = values.mean(axis=0).filled(0), np.where(stddev > 0, stddev, 1)
    return moments


def build_learning_rate(training: TrainingSection, step_count: int) -> LearningRate:
    if training.schedule == "constant":
        return training.learning_rate
    peak_rate, warmup_steps = training.learning_rate, int(training.warmup * step_count)
    initial_rate = peak_rate / max(warmup_steps, 1)
    return CosineDecay(initial_rate, step_count - warmup_steps, warmup_target=peak_rate, warmup_steps=warmup_steps)
