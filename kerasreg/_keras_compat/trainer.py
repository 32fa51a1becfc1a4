"""Overrides of the private methods of Keras's trainer."""

from collections.abc import Callable, Mapping
from typing import Any

import keras

from kerasreg._backend import Nest, backend


def assert_compiled(model: keras.Model, method_name: str) -> None:
    model._assert_compile_called(method_name)


def build_trainer(model: keras.Model, batch: Nest) -> None:
    """Create the variables of the model, its optimizer, its losses and its metrics."""
    model._symbolic_build(data_batch=batch)


def is_validation_call(evaluate_arguments: Mapping[str, object]) -> bool:
    """Return whether `fit` is calling `evaluate`, which then ignores its data arguments."""
    return bool(evaluate_arguments.get("_use_cached_eval_dataset"))


def is_regularized(model: object) -> bool:
    """Return whether `model` is a `Regularized`, a class that lower-level modules cannot import."""
    return isinstance(model, TrainerOverrides)


def get_network(model: keras.Model) -> keras.Model:
    """Return the network of a regularized model, or a plain model itself."""
    return model.network if is_regularized(model) else model


class TrainerOverrides:
    """The private methods of `keras.Model` that `Regularized` overrides."""

    penalty_names: Any
    # The `FitContext` of the running `fit`.
    fit_context: Any = None

    def _maybe_symbolic_build(self: Any, iterator: Any = None, data_batch: Nest = None) -> None:
        if getattr(self, "_distribute_strategy", None) is None:
            keras.Model._maybe_symbolic_build(self, iterator=iterator, data_batch=data_batch)
        elif any(self._get_unbuilt_components()):
            # Keras would average the replicas' first batches, which fails across workers and for unequal sizes.
            if iterator is not None:
                data_batch = backend.get_local_batch(self, next(next(iter(iterator))[2]))
            with backend.get_strategy_scope(self):
                self._symbolic_build(data_batch=data_batch)

    def _make_function(self: Any, step_function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        keras_function = keras.Model._make_function(self, step_function, *args, **kwargs)
        return backend.wrap_host_batches(self, step_function, keras_function)

    def _purge_model_variables(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing. Under JAX, the base method clears the variables, which an error in the first step would lose."""

    def _flatten_metrics_in_order(self, logs: dict[str, Any]) -> Any:
        # `loss, accuracy = model.evaluate(...)` must not depend on the set of logged penalties.
        metrics = {name: value for name, value in logs.items() if name not in self.penalty_names}
        return keras.Model._flatten_metrics_in_order(self, metrics)
