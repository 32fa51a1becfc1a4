"""Initializing a network from the checkpoint that `model.start` names."""

import json

import keras

from kerasreg.data import Dataset
from kerasreg.recipes.architectures import read_architecture
from kerasreg.zoo.checkpoints import load_model
from kerasreg_base import catalog
from kerasreg_base.checkpoints import Checkpoint, find_checkpoint
from kerasreg_base.errors import KerasregError
from kerasreg_base.recipe_schema import TomlTable


def load_initial_weights(name: str, network: keras.Model, architecture: TomlTable, data: Dataset) -> None:
    """Copy a checkpoint's weights by layer name. Output layers are copied only if the classes are the same."""
    checkpoint = find_checkpoint(name)
    if data.preprocessing or "preprocessing" in checkpoint.card:
        raise KerasregError("model.start requires images or arrays, since every run fits a new text or table encoding.")
    trained_weights = {layer.name: layer.get_weights() for layer in load_model(checkpoint).layers}
    is_same_task = bool(data.class_names) and checkpoint.card["class_names"] == data.class_names
    for layer in network.layers:
        if not layer.weights or (layer.name in network.output_names and not is_same_task):
            continue
        shapes = [tuple(weight.shape) for weight in layer.weights]
        trained_shapes = [weight.shape for weight in trained_weights.get(layer.name, [])]
        if shapes != trained_shapes:
            raise KerasregError(
                f"model.start: the layer {layer.name!r} has weights shaped {shapes}, but in {name} it has "
                f"{trained_shapes or 'none'}. {_suggest_fix(checkpoint, architecture, data)}"
            )
        layer.set_weights(trained_weights[layer.name])


def _suggest_fix(checkpoint: Checkpoint, architecture: TomlTable, data: Dataset) -> str:
    checkpoint_architecture = read_architecture(checkpoint.recipe_file)
    if architecture == checkpoint_architecture:
        return (
            f"The checkpoint has input shape {tuple(checkpoint.card['input_shape'])}. Received: {data.input_shape}. "
            "For images, set data.size and data.grey to match."
        )
    settings = ", ".join(f"{key} = {json.dumps(value)}" for key, value in checkpoint_architecture.items())
    suggestion = f"Remove all keys but `start` from [model] to use the checkpoint's architecture ({settings})."
    recipe_paths = catalog.list_recipe_files()
    architectures = {name: read_architecture(recipe_paths[name]) for name in catalog.list_pretrained()}
    if matching_names := " or ".join(repr(name) for name in architectures if architectures[name] == architecture):
        suggestion += f" To keep this architecture, set `start` to {matching_names} in the recipe file."
    return suggestion
