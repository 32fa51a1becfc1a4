"""Validating the arguments of `kr.regularize`, and binding techniques to a network."""

import itertools
from collections.abc import Iterable

import keras

from kerasreg import _keras_compat as compat
from kerasreg._backend import Nest, backend
from kerasreg._backend.scopes import suspend_stateless_scope
from kerasreg.core.technique import Technique
from kerasreg.graph.model_info import ModelInfo, create_specs, get_input_specs
from kerasreg.graph.traversal import list_layers
from kerasreg.training.logs import NETWORK_LOSSES, NETWORK_REGULARIZERS
from kerasreg_base.errors import KerasregError

TRAINING_METHODS = (
    *("train_step", "test_step", "compute_loss", "compute_metrics", "make_train_function", "make_test_function"),
    *("fit", "evaluate", "train_on_batch", "test_on_batch"),
)
PREDICTION_METHODS = ("predict_step", "make_predict_function", "predict", "predict_on_batch")


def check_network(network: object) -> None:
    if not isinstance(network, keras.Model):
        raise KerasregError(f"`network` must be a keras.Model. Received: {type(network).__name__}")
    if any(map(compat.is_regularized, list_layers(network))):
        raise KerasregError("This model is already regularized. Pass its `.network`, with all techniques in one list.")


def find_overrides(network: keras.Model, method_names: Iterable[str]) -> list[str]:
    """Return the methods among `method_names` that `network` overrides. KerasHub's preprocessing is exempt."""
    methods = {name: vars(network).get(name, getattr(type(network), name)) for name in method_names}
    return [
        name
        for name, method in methods.items()
        if method is not getattr(keras.Model, name) and getattr(method, "__qualname__", "") != f"PipelineModel.{name}"
    ]


def check_overrides(network: keras.Model, techniques: Iterable[Technique]) -> None:
    """Raise if the regularized model would bypass an overridden method of `network`."""
    changes_inference = any(technique.changes_inference for technique in techniques)
    if overrides := find_overrides(network, TRAINING_METHODS + (PREDICTION_METHODS if changes_inference else ())):
        raise KerasregError(
            f"{type(network).__name__} overrides `{overrides[0]}`, which the regularized model would not call. Move "
            "extra terms into `add_loss`, or use kr.layers, kr.regularizers and kr.constraints instead."
        )


def copy_techniques(techniques: Technique | Iterable[Technique]) -> list[Technique]:
    """Return a copy of each technique for one model, with unique names."""
    is_collection = isinstance(techniques, Iterable) and not isinstance(techniques, str)
    used_names, copies = {"loss", NETWORK_REGULARIZERS, NETWORK_LOSSES}, []
    for technique in techniques if is_collection else [techniques]:
        if not isinstance(technique, Technique):
            raise KerasregError(
                f"`techniques` must contain objects such as kr.L2(1e-4) or kr.Dropout(0.5). Received: {technique!r}"
            )
        copy = technique.create_bound_copy()
        if copy.name in used_names and not copy.has_default_name:
            raise KerasregError(f"Each technique requires a unique `name`. Received: {copy.name!r} more than once")
        numbered_names = (f"{technique.name}_{number}" for number in itertools.count(1))
        while copy.name in used_names:
            copy.name = next(numbered_names)
        used_names.add(copy.name)
        copies.append(copy)
    return copies


def bind_techniques(model: keras.Model, input_specs: Nest) -> ModelInfo:
    """Build the network if necessary, and let each technique select its layers and create its state."""
    backend.reuse_freed_memory()
    with backend.enter_eager_scope(), suspend_stateless_scope(), backend.get_strategy_scope(model):
        if get_input_specs(model.network) is None:
            model.network(create_specs(input_specs))
        if compat.get_functional(model.network):
            input_specs = get_input_specs(model.network)
        model_info = ModelInfo(model.network, input_specs)
        for technique in model.techniques:
            technique.model_info = model_info
            technique.bind(model_info)
            technique.built = True
    return model_info
